//! The credentials that the gateway holds, in the forms in which they get echoed.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::*;

use super::reveal::Revealed;
use crate::json::quote;

/// Anything shorter would match ordinary words in results.
const SHORTEST_SCRUBBED: usize = 6;
/// A call is refused for these, so the bar is higher.
const SHORTEST_BLOCKED: usize = 12;

/// Known values to look for.
#[derive(Default)]
pub struct Credentials(Option<AhoCorasick>);

impl Credentials {
    /// For taking out of results.
    pub fn to_scrub<'v>(values: impl IntoIterator<Item = &'v String>) -> Self {
        Self::new(values, SHORTEST_SCRUBBED)
    }

    /// For stopping calls that carry them.
    pub fn to_block<'v>(values: impl IntoIterator<Item = &'v String>) -> Self {
        Self::new(values, SHORTEST_BLOCKED)
    }

    fn new<'v>(values: impl IntoIterator<Item = &'v String>, shortest: usize) -> Self {
        let mut forms: Vec<_> = values
            .into_iter()
            .filter(|value| value.len() >= shortest)
            .flat_map(|value| forms(value))
            .collect();
        forms.sort();
        forms.dedup();
        let finder = (!forms.is_empty())
            .then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms));
        // Building fails only past billions of states, and a Secret holds at most 1 MiB.
        Self(finder.and_then(Result::ok))
    }

    pub(super) fn find<'s>(&'s self, text: &'s [u8]) -> impl Iterator<Item = Range<usize>> + 's {
        self.0.iter().flat_map(move |finder| finder.find_iter(text)).map(|found| found.range())
    }

    /// `text` with each credential replaced, if it holds any.
    pub fn scrub(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.0.as_ref()?;
        self.scrub_revealed(text, &Revealed::of(text))
    }

    pub(super) fn scrub_revealed(&self, text: &[u8], revealed: &Revealed) -> Option<Vec<u8>> {
        let mut found: Vec<_> = self.find(text).collect();
        if revealed.is_changed() && self.0.is_some() {
            found.extend(self.find(&revealed.text).map(|range| revealed.original(range)));
            // A redirect's target, itself percent-encoded, is often encoded again.
            if memchr::memmem::find(text, b"%25").is_some() {
                let twice = Revealed::of(&revealed.text);
                found.extend(self.find(&twice.text).map(|range| revealed.original(twice.original(range))));
            }
        }
        (!found.is_empty())
            .then(|| super::replace(text, found.into_iter().map(|range| (range, "REDACTED")).collect()))
    }
}

fn forms(value: &str) -> Vec<String> {
    let escaped = quote(value);
    let mut forms =
        vec![value.to_owned(), value.replace(' ', "+"), hex::encode(value), hex::encode_upper(value)];
    forms.extend(escaped.get(1..escaped.len() - 1).map(str::to_owned));
    // Within a longer text, base64 has three alignments. The symbols at each end also depend on
    // the neighbouring bytes, and are left out.
    for lead in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&vec![0; lead], value.as_bytes()].concat());
        let own = encoded.get((lead * 8).div_ceil(6)..(lead + value.len()) * 8 / 6).unwrap_or_default();
        forms.extend([own.to_owned(), own.replace('+', "-").replace('/', "_")]);
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_scrubbed_in_every_echoed_form() {
        let value = "ab/cd+ef>>>???12".to_owned();
        let credentials = Credentials::to_scrub([&value]);
        let scrub =
            |text: &str| credentials.scrub(text.as_bytes()).map(|bytes| String::from_utf8(bytes).unwrap());
        for form in [
            &value,
            r"ab\/cd\u002Bef\u003e\u003e\u003e???12",
            "ab%2fcd%2Bef%3E%3E%3E%3F%3F%3F12",
            "ab%252Fcd%252Bef>>>???12",
            "ab&#x2F;cd+ef&gt;&gt;&gt;???12",
            &hex::encode(&value),
        ] {
            assert_eq!(scrub(&format!("\\n({form})")).as_deref(), Some("\\n([REDACTED])"), "{form}");
        }
        for prefix in ["", "u", "u:", "Bearer "] {
            for encoded in [
                BASE64_STANDARD.encode(format!("{prefix}{value}!")),
                BASE64_URL_SAFE.encode(format!("{prefix}{value}")),
            ] {
                assert!(scrub(&encoded).unwrap().len() < encoded.len() - 8, "{encoded}");
            }
        }
        assert_eq!(scrub("ab/cd"), None);
    }
}
