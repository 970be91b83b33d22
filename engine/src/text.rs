//! Small operations on untrusted text.

use std::borrow::Cow;
use std::fmt::Write;

use regex::Regex;

const MOST_SUGGESTED: usize = 25;

/// Folds letter case as the most lenient servers do, including the Kelvin sign and the long s.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return Cow::Borrowed(text);
    }
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// At most `bytes` of the start of `text`, cut between characters.
pub fn head(text: &str, bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(bytes)).unwrap_or_default()
}

/// At most `bytes` of the end of `text`, cut between characters.
pub fn tail(text: &str, bytes: usize) -> &str {
    text.get(text.ceil_char_boundary(text.len().saturating_sub(bytes))..).unwrap_or_default()
}

/// `text` within about `bytes`, with an ellipsis where it was cut.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}…", head(text, bytes)).into() }
}

/// Whether a character takes no room on screen, or changes the direction of what follows.
pub fn is_invisible(character: char) -> bool {
    matches!(character,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
        | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}')
}

/// One line that shows all of `text` and does nothing to a terminal.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_invisible(character) {
            let _ = write!(shown, "{}", character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// "did you mean" for a misspelt name, or else the list of valid ones.
pub fn suggest(given: &str, valid: &[&str]) -> String {
    let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&plain(given), &plain(name));
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) > 0.85 => format!("did you mean `{best}`?"),
        None => "there is none".into(),
        _ => format!(
            "use one of `{}`{}",
            valid.get(..MOST_SUGGESTED).unwrap_or(valid).join("`, `"),
            if valid.len() > MOST_SUGGESTED { ", …" } else { "" }
        ),
    }
}

/// The lower-case words of a name in snake_case or camelCase, or of a path.
pub fn name_words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in name.chars().take(200) {
        spaced.extend((after_lower && letter.is_ascii_uppercase()).then_some(' '));
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        after_lower = letter.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The innermost error, which names what really went wrong.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Compiles a pattern that is part of the program.
#[expect(clippy::expect_used, reason = "the tests compile every built-in pattern")]
pub(crate) fn builtin(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid built-in pattern")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inert_text_holds_no_escape_newline_or_direction_mark() {
        assert_eq!(inert("a\u{1b}[2J\n\u{202e}é\u{9b}"), r"a\u{1b}[2J\n\u{202e}é\u{9b}");
    }

    #[test]
    fn folding_covers_what_go_servers_fold() {
        assert_eq!(fold_case("Tas\u{212a}\u{17f}"), "tasks");
    }
}
