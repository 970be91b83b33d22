//! Secrets that can be told by what they are called: `password = …`, `--token …`, `Bearer …`, and
//! private keys under their banner.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::bytes::Regex;

use crate::scan::runs::Class;
use crate::scan::{after, before, pattern, slice};

const LONGEST_NAME: usize = 48;
const LONGEST_VALUE: usize = 4096;

static NAME: Class = Class::alphanumeric_and(b"_-.").and_between(0x80, 0xff);
static BARE_VALUE: Class = Class::alphanumeric_and(b"_-+/=.:@~%!$*#?^|").and_between(0x80, 0xff);

/// Parts of every name that [`role`] knows, and the commands that take a password without one.
#[expect(clippy::expect_used, reason = "the tests build it")]
static STEMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let stems = ["pass", "pwd", "pw:", "pw=", "sswd", "secret", "token", "key", "auth", "cred", "bearer"];
    let cased = stems.iter().flat_map(|stem| {
        let (first, rest) = stem.split_at(1);
        [stem.to_string(), first.to_uppercase() + rest, stem.to_uppercase()]
    });
    let others = [
        "ifre",
        "arola",
        "ennwort",
        "ontrase",
        "enha",
        "Basic ",
        "curl ",
        "mysql",
        "redis-cli",
        "ароль",
        "密码",
        "パスワード",
        "SecureString",
        "\"kty\"",
    ];
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(cased.chain(others.map(String::from)))
        .expect("few patterns")
});

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Chosen by a person, so it may be short and plain.
    Password,
    /// Made by a machine.
    Token,
    /// Often no secret at all, so it must look like key material.
    Key,
}

/// Reports the secrets in `text`, which is the value of the field `key`.
pub fn find(key: &[u8], text: &[u8], report: &mut impl FnMut(&'static str, Range<usize>)) {
    if let Some(role) =
        Some(key).filter(|key| STEMS.is_match(key)).and_then(role).filter(|role| fits(*role, text, true))
    {
        report(label(role), 0..text.len());
    }
    let mut done = 0;
    for stem in STEMS.find_iter(text) {
        if stem.start() < done {
            continue;
        }
        let sign = usize::from(matches!(text.get(stem.end() - 1), Some(b':' | b'=')));
        let (found, end) = at_stem(text, stem.start()..stem.end() - sign);
        done = found.as_ref().map_or(end, |(_, value)| value.end);
        found.into_iter().for_each(|(label, value)| report(label, value));
    }
}

/// The secret that the name round `stem` introduces, and how far that was looked for.
fn at_stem(text: &[u8], stem: Range<usize>) -> (Option<(&'static str, Range<usize>)>, usize) {
    static SCHEME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?i:bearer|basic) +([\w.~+/=-]{12,4096})"));
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"^(?:curl (?:[^\n|;]*? )?(?:-u ?|--user[ =])["']?[^\s:"']*:([^\s"']{4,})"#,
            r#"|(?:mysql\w* (?:[^\n|;&]*? )?-p|redis-cli (?:[^\n|;&]*? )?-a )["']?([^\s"']{4,})|pass -p ?["']?([^\s"']{4,})"#,
            r#"|SecureString (?:-String )?["']([^"'\n]{4,})["'])"#,
        ))
    });
    static SPOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[^\n!-~]{4,60}[:=]? *([!-~]{6,64})"));
    static WEB_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^[^}]*?"[dk]"\s*:\s*"([\w-]{20,})"#));
    let line = after(text, stem.start, 300);
    let captured = |regex: &Regex, haystack| {
        let value = regex.captures(haystack)?.iter().skip(1).flatten().next()?;
        Some(stem.start + value.start()..stem.start + value.end())
    };
    let is_command = [b"curl ".as_slice(), b"mysql", b"redis-cli", b"pass -p", b"SecureString"]
        .iter()
        .any(|name| line.starts_with(name));
    let found = if is_command {
        captured(&COMMAND, line)
            .filter(|value| !is_placeholder(slice(text, value)))
            .map(|value| ("a password in a command", value))
    } else if matches!(line.first(), Some(b'b' | b'B')) {
        let value = captured(&SCHEME, after(text, stem.start, LONGEST_VALUE));
        value
            .filter(|value| fits(Role::Token, slice(text, value), false))
            .map(|value| ("an HTTP credential", value))
    } else if line.first().is_some_and(|byte| !byte.is_ascii()) {
        captured(&SPOKEN, line)
            .filter(|value| fits(Role::Password, slice(text, value), false))
            .map(|value| ("a password", value))
    } else if line.starts_with(b"\"kty") {
        captured(&WEB_KEY, after(text, stem.start, 1200)).map(|value| ("a private key", value))
    } else if line.starts_with(b"KEY") && before(text, stem.start, 8) == b"PRIVATE " {
        private_key(text, stem.end).map(|value| ("a private key", value))
    } else {
        let mut start = stem.start - NAME.trailing(before(text, stem.start, LONGEST_NAME));
        // In prose the name is two words, as in `access key`.
        if line.get(..3).is_some_and(|word| word.eq_ignore_ascii_case(b"key"))
            && before(text, stem.start, 1) == b" "
        {
            start -= 1 + NAME.trailing(before(text, start - 1, 16));
        }
        let end = stem.end + NAME.leading(after(text, stem.end, LONGEST_NAME));
        return (assigned(text, start..end), end);
    };
    (found, stem.end)
}

/// The key material after a `BEGIN … PRIVATE KEY` banner. A banner alone is no secret.
fn private_key(text: &[u8], banner_end: usize) -> Option<Range<usize>> {
    static MATERIAL: Class = Class::alphanumeric_and(b"+/");
    static GAP: Class = Class::between(b' ', b' ').and(b"=\\\"',\r\n\t");
    let rest = after(text, banner_end, 200);
    if !before(text, banner_end, 40).windows(5).any(|word| word == b"BEGIN") {
        return None;
    }
    let start = banner_end + MATERIAL.runs(rest, 16).find(|run| !is_placeholder(slice(rest, run)))?.start;
    // Only key material is taken, or masking would hide any prose that stands before an `END` banner.
    let mut end = start;
    loop {
        let gap = GAP.leading(after(text, end, 24));
        let line = MATERIAL.leading(after(text, end + gap, usize::MAX));
        let is_last = after(text, end + gap + line, 32).windows(8).any(|word| word == b"-----END");
        if line == 0 || line < 16 && !is_last {
            break;
        }
        end += gap + line;
    }
    (start < end).then_some(start..end)
}

fn assigned(text: &[u8], name: Range<usize>) -> Option<(&'static str, Range<usize>)> {
    const LINKS: [&str; 11] =
        ["is", "es", "lautet", "for ", "to ", "on ", "für ", "de ", "para ", "value", "string "];
    static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"^(?:\\*["'`]\]?|\*\*|\[\d*\])?[ \t]*"#,
            r#"(?:(?:: ?&?(?:'static )?\w+ |string )?(?::=|=>|[!=]?==?)|:(?:\*\*)?|>|(?:(?:for|to|on|für|de|para) [^\n:=]{1,30} )?(?:is|ist|lautet|es|est):? |,?\s*["']?value["']?\s*[:=]|(?:\|\||\?\?)=?|\(|\)?,|\) (?:or|\|\||\?\?))?[ \t]*"#,
            r#"(?:\(?[bru@]?\\*(?:"""|\x27{3}|["'`]))?"#,
        ))
    });
    let rest = after(text, name.end, 64);
    let is_flag = slice(text, &name).starts_with(b"-") || before(text, name.start, 4) == b"ENV ";
    // Nearly every mention in prose ends here, before any pattern runs.
    let next = rest.trim_ascii_start();
    let next_word = after(text, name.end + rest.len() - next.len(), 20);
    let is_long = BARE_VALUE.leading(next_word) == 20 && next_word.iter().any(u8::is_ascii_digit);
    let goes_on = next
        .first()
        .is_none_or(|byte| byte.is_ascii_alphanumeric() || b".;)".contains(byte) && !next.starts_with(b") "));
    let in_resource_name = before(text, name.start, 1) == b":" && rest.starts_with(b":");
    if in_resource_name
        || goes_on && !is_long && !is_flag && !LINKS.iter().any(|link| next.starts_with(link.as_bytes()))
    {
        return None;
    }
    let role = role(slice(text, &name))?;
    let separator = SEPARATOR.find(rest)?.as_bytes();
    let quote = separator.last().filter(|byte| b"\"'`".contains(byte) && separator.len() > 1);
    let signed = separator.iter().any(|byte| b":=>".contains(byte));
    let spoken = separator.trim_ascii_start().first().is_some_and(u8::is_ascii_alphabetic)
        && separator.contains(&b' ');
    let quoted_pair = quote.is_some_and(|quote| *quote != b'`')
        && (!separator.contains(&b',') || b"\"'".contains(separator.first()?));
    if !(signed
        || spoken
        || (is_flag || is_long && role != Role::Key) && !separator.is_empty()
        || quoted_pair)
    {
        return None;
    }
    let start = name.end + separator.len();
    let rest = after(text, start, LONGEST_VALUE);
    let is_variable = separator == b"="
        && !slice(text, &name).iter().any(u8::is_ascii_lowercase)
        && !matches!(before(text, name.start, 1), b"&" | b"?" | b"(");
    let value = match quote {
        Some(quote) => rest.get(..memchr::memchr2(*quote, b'\n', rest)?)?,
        None if is_variable => {
            rest.split(|byte| byte.is_ascii_whitespace() || b"\"'\\;`".contains(byte)).next()?
        }
        None => rest.get(..BARE_VALUE.leading(rest))?,
    };
    let is_code = quote.is_none() && matches!(rest.get(BARE_VALUE.leading(rest)), Some(b'(' | b'[' | b'{'));
    let kept =
        value.iter().rposition(|byte| *byte != b'\\' && (quote.is_some() || !b".:?".contains(byte)))? + 1;
    let value = value.get(..kept)?;
    // In a file of settings or a command, a plain word after the name is the value itself.
    let setting = is_variable || is_flag && signed;
    let literal = signed && quote.is_some() || setting;
    let role = if signed || spoken || is_flag || quote.is_some() { role } else { Role::Key };
    (!is_code && fits(role, value, literal)).then_some((label(role), start..start + kept))
}

fn label(role: Role) -> &'static str {
    if role == Role::Password { "a password" } else { "a key or token" }
}

fn role(name: &[u8]) -> Option<Role> {
    static ROLES: LazyLock<[(Regex, Option<Role>); 4]> = LazyLock::new(|| {
        [
            (
                concat!(
                    r"(?:(?:page|paging|next|prev|continuation|cursor|sync|delta|csrf|xsrf|cancel|cancellation|progress|",
                    r"idempotency|public|pub|publishable|site|resume|request|client|source|card|lock|starting|action|change|export|task|upload|bos|eos|pad|unk|sep|cls|mask)",
                    r"token|(?:public|pub|publishable|site|idempotency|cache|partition|sort|object|row|primary|foreign|host)key",
                    r"|(?:by|com|sur|encom|over|under|tres|first|second|render|low|high|band|multi|one|boarding|day)pass",
                    r"|(?:existing|pull|tls)secret)$|(?:id|ids|name|arn|hash|digest|url|uri|path|file|fingerprint|type|version|pattern|ref)$|pub",
                ),
                None,
            ),
            (r"(?:pass(?:word|wd|wort|phrase|code)?|pwd?|psswd|secret|ifre[mn]?i?z?|parola[mn]?|kennwort|contrase.{1,2}a|senha)(?:\d|value|prod)?$", Some(Role::Password)),
            (
                concat!(
                    r"(?:token|credentials?|creds?|auth|authorization|(?:api|secret|access|private|priv|auth|signing|",
                    r"encryption|master|client|account|license|app|application|shared|subscription|admin|service|",
                    r"consumer|session|storage|hmac|aes|jwt)key(?:base|data)?)(?:\d|value|prod)?$",
                ),
                Some(Role::Token),
            ),
            (r"(?:key|secret|token|password)(?:[^i]|i[^d]|$)", Some(Role::Key)),
        ]
        .map(|(source, role)| (pattern(source), role))
    });
    let plain: Vec<u8> = before(name, name.len(), LONGEST_NAME)
        .iter()
        .filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
        .map(u8::to_ascii_lowercase)
        .collect();

    ROLES.iter().find(|(names, _)| names.is_match(&plain))?.1
}

/// Whether `value` is a secret of this role. A `literal` is certainly data, and not a variable.
fn fits(role: Role, value: &[u8], literal: bool) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:[*:@]*[A-Za-z_]+\d{0,2}(?:(?:\.|::|[_-])[A-Za-z_]+\d{0,3})+[?!]?|[A-Za-z]+(?:256|512|64|32|16|8)[A-Za-z]*",
            r"|[\^~=v]*\d+(?:\.\d+)+\S*|\d{4}-\d\d-\d\d\S*|:.*|(?i:[a-z_]*password)\d?|SHA\d+\S*)$",
        ))
    });
    static LOCATION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:arn:|0x[0-9a-fA-F]{40}$|(?:\w+:)?//|[.~]*/[a-z_.-]{2,}(?:/|$))"));
    let has = |class: fn(&u8) -> bool| value.iter().any(class);
    if !(6..=LONGEST_VALUE).contains(&value.len()) || has(u8::is_ascii_whitespace) || is_placeholder(value) {
        return false;
    }
    let random = looks_random(value);
    if LOCATION.is_match(value) {
        return false;
    }
    let is_chosen =
        literal && role == Role::Password && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    if REFERENCE.is_match(value) && !((random || is_chosen) && has(u8::is_ascii_digit)) {
        return false;
    }
    match role {
        // Any binary file spells `pw=` somewhere.
        Role::Password if !value.is_ascii() => {
            let is_text = str::from_utf8(value).is_ok()
                || value.iter().filter(|byte| !byte.is_ascii()).count() * 5 <= value.len();
            is_text && has(u8::is_ascii_digit)
        }
        Role::Password => {
            let symbol = has(|byte| b"!@#$%^*+?~".contains(byte));
            (has(u8::is_ascii_digit) || symbol) && has(u8::is_ascii_alphabetic)
                || random
                || literal && !is_label(value)
        }
        Role::Token => value.len() >= 10 && random,
        Role::Key => {
            let material = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
            let is_mixed =
                has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
            (value.len() >= 16 && is_mixed || value.len() == 64 && !literal)
                && material
                && random
                && !value.starts_with(b"AAAA")
        }
    }
}

/// Whether a plain word is a caption or a type, as in `"password": "Required"`.
fn is_label(value: &[u8]) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^[A-Z]?[a-z]*(?:[A-Z][a-z]+)+$|^[A-Z_]+$|(?i)pass|secret|string|require|option|hidden|enable|disable|default|unknown|invalid|missing|prompt|include|change|update|\W",
        )
    });
    WORDS.is_match(value)
}

/// Whether a value stands in for a secret, as `<your-key>` and `${TOKEN}` do.
pub fn is_placeholder(value: &[u8]) -> bool {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^\$[A-Z_][A-Z0-9_]*$|^\$[a-z_:]+$|^\$\d$|^%\w+%$|^%[sdv(]|^<.*>|^\[.*\]|^\{.*\}|^\(.*\)$|^[<\[{(][A-Za-z_ -]*$|^__\w+__$|\$[{(]|\{\{|#\{|\{\w*\}|\.\.\.|\*\*\*|\xe2\x80[\xa2\xa6]",
            r"|(?i:xxxx|your|[_-]here$|example|placeholder|redacted|change[_-]?(?:me|it|this)|replace|dummy|sample|^insert|^fake|^todo",
            r"|^(?:my|the|some|a|new|old|test|db|user)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|(?:api[_-]?)?key)$|^(?:null|none|nil|undefined|true|false|bar|x+)$)",
        ))
    });
    PLACEHOLDER.is_match(value)
}

/// Whether a value switches between letter cases and digits more often than names and words do.
pub fn looks_random(value: &[u8]) -> bool {
    let class = |byte: &u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase(), byte.is_ascii_digit());
    let (mut switches, mut digit_switches, mut pairs) = (0, 0, 0);
    for (a, b) in value
        .iter()
        .zip(value.iter().skip(1))
        .filter(|(a, b)| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric())
    {
        pairs += 1;
        // A capital that starts a word is one switch, not two.
        switches += usize::from(class(a) != class(b) && !(a.is_ascii_uppercase() && b.is_ascii_lowercase()));
        digit_switches += usize::from(a.is_ascii_digit() != b.is_ascii_digit());
    }
    let hexadecimal = value.len() >= 16 && value.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    digit_switches >= 3 && switches * 10 >= pairs
        || switches >= 4 && switches * 5 >= pairs
        || digit_switches > 0
            && (hexadecimal || pairs >= 15 && value.iter().filter(|byte| byte.is_ascii_digit()).count() >= 6)
}
