//! Secrets that can be told by their shape. A checksum is never required: a token with one wrong
//! character is still nearly a token.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use super::WEB_TOKEN;
use super::assignments::{is_placeholder, looks_random};
use crate::scan::census::Census;
use crate::scan::runs::Class;
use crate::scan::{after, before, pattern, slice};

/// The length of the shortest token, and of the shortest URL with a password.
pub const SHORTEST: usize = 16;

static PART: Class = Class::alphanumeric_and(b"");
static TAIL: Class = Class::alphanumeric_and(b"_-.+/=");

/// How much a match proves.
#[derive(Clone, Copy, PartialEq)]
enum Proof {
    /// The shape is enough.
    Shape,
    /// Names and words have this shape too, so the match must look random.
    Random,
    /// New providers keep to the custom of a short prefix and a long random part. So do some ids.
    Prefixed,
}

const FORMATS: &[(&str, Proof, &str)] = &[
    ("a Toolgate agent key", Proof::Shape, r"agt_[0-9a-f]{64}"),
    ("a GitHub token", Proof::Shape, r"gh[pousr]_(?:[A-Za-z0-9]{30,}|\d+_[\w.-]{30,})|github_pat_\w{40,}"),
    (
        "a GitLab token",
        Proof::Random,
        r"gl(?:pat|ptt|rt|dt|soat|cbt|oas|ft|imt|agent)-[\w.-]{20,}|GR1348941[\w-]{20,}",
    ),
    (
        "an AWS access key",
        Proof::Shape,
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/]{100,}|amzn\.mws\.[0-9a-f-]{36}",
    ),
    (
        "a Google key",
        Proof::Shape,
        r"AIza[\w-]{35}|GOCSPX-[\w-]{24,}|ya29\.[\w.-]{20,}|1//0[\w-]{40,}|AAAA[\w-]{7}:APA91[\w-]{100,}",
    ),
    (
        "an Azure secret",
        Proof::Random,
        r"[\w.~-]{3}[78]Q~[\w.~-]{31,}|[A-Za-z0-9]{52}JQQJ9[9A-Za-z][A-Za-z0-9]{18,}|sig=[A-Za-z0-9%+/]{43,}",
    ),
    ("a Slack token", Proof::Random, r"xox[abeoprs][.-][\w.-]{16,}|xapp-\d-[\w-]{20,}"),
    (
        "a webhook URL",
        Proof::Shape,
        r"hooks\.slack\.com/(?:services|workflows|triggers)/T\w+/\w+/[\w/]{16,}|discord(?:app)?\.com/api/webhooks/\d+/[\w-]{40,}",
    ),
    ("a Stripe key", Proof::Shape, r"[sr]k_(?:live|test|prod)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}"),
    (
        "a model provider's key",
        Proof::Random,
        r"(?:\d+m)?sk-[\w-]{20,}|(?:(?:hf|gsk|r8|api_org|pcsk|lsv2_pt|lsv2_sk)_\w{30,}|(?:xai|pplx|nvapi|tvly|csk)-[\w-]{30,})",
    ),
    (
        "a package registry token",
        Proof::Random,
        r"npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{30,}|rubygems_[0-9a-f]{48}|oy2[a-z0-9]{43}\b|dckr_(?:pat|oat)_[\w-]{24,}|AKCp[A-Za-z0-9]{60,}|cmVmdGtu[A-Za-z0-9]{50,}|CLOJARS_[a-z0-9]{60}",
    ),
    (
        "a mail service key",
        Proof::Shape,
        r"SG\.[\w-]{16,}\.[\w-]{16,}|[0-9a-f]{32}-[0-9a-f]{8}-[0-9a-f]{8}\b|[0-9A-Za-z]{32}-us\d{1,2}\b|key-[0-9a-z]{32}\b|xkeysib-[0-9a-f]{64}[\w-]*|re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}\b",
    ),
    (
        "a messaging token",
        Proof::Random,
        r"SK[0-9a-fA-F]{32}\b|IG(?:QV|AA)[\w-]{80,}|\d{8,10}:AA[\w-]{32,}|[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}|EAA[A-Z][\w-]{59,}",
    ),
    (
        "a shop or payment token",
        Proof::Shape,
        r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}|sq0(?:atp|csp)-[\w-]{22,}|access_token\$production\$\w{16}\$\w{32}|FLWSECK[\w-]{20,}",
    ),
    (
        "a cloud platform token",
        Proof::Random,
        r"do[opr]_v1_[0-9a-f]{64}|hv[sbr]\.[\w-]{24,}|\w{14}\.atlasv1\.[\w=-]{60,}|dapi[0-9a-f]{32}|dp\.(?:pt|st|sa|ct)\.[\w.-]{40,}|(?:sbp|pul|nfp|fo1|fm2|vcp|rnd|ops|sb_secret|pscale_(?:tkn|pw|oauth))[_-][\w=-]{30,}|HRKU-[\w-]{36,}|tskey-[\w-]{24,}|LTAI[A-Za-z0-9]{12,20}\b|AKID[A-Za-z0-9]{32}\b|sha256~[\w-]{43}",
    ),
    (
        "a developer service token",
        Proof::Random,
        r"AT[AC]TT3[\w=-]{60,}|(?:ATBB|BBDC-)[\w+/=-]{24,}|(?:glsa|glc|sntry[su]|lin_api|ntn|figd|sq[apu]|bkua|CCIPAT|sgp)_[\w+/=-]{30,}|secret_[A-Za-z0-9]{43}\b|PMA[KT]-[\w-]{26,}|NR(?:AK|II|IQ|AA|RA)-[\w-]{25,}|[0-9a-z]{36}NRAL\b|eyJrIjoi[\w+/]{40,}|akab-\w{16}-\w{16}|dt0[a-z]\d\d\.\w{24}\.\w{64}|pat[A-Za-z0-9]{14}\.[0-9a-f]{64}|pat-(?:na|eu)\d-[0-9a-f-]{36}|sl\.[\w.-]{130,}",
    ),
    (
        "a private key",
        Proof::Shape,
        r"AGE-SECRET-KEY-1[A-Z0-9]{58}|b3BlbnNzaC1rZXktdjE[A-Za-z0-9+/]{20,}|MII[A-Za-z0-9+/]{3}IBA(?:AKC|AKB|AJB|DANBgkqhkiG9w0)[A-Za-z0-9+/]{20,}|[xyzt]prv[1-9A-Za-z]{100,}",
    ),
    (
        WEB_TOKEN,
        Proof::Shape,
        r"ey[JA][A-Za-z0-9]{10,}(?:[_-][A-Za-z0-9]*){0,6}\.(?:ey[JA][\w-]{6,}(?:\.[\w-]*)?|[\w-]*\.[\w-]{12,}\.[\w-]{12,})",
    ),
    ("a prefixed token", Proof::Prefixed, r"[a-z]{2,10}[_-](?:[a-z0-9]{1,6}[_-])?[\w-]{36,}"),
];

#[expect(clippy::expect_used, reason = "the tests compile every built-in pattern")]
static ALL: LazyLock<Regex> = LazyLock::new(|| {
    let patterns: Vec<_> = FORMATS.iter().map(|(.., pattern)| pattern).collect();
    let mut builder = Regex::builder();
    builder
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .configure(Regex::config().utf8_empty(false).auto_prefilter(false));
    builder.build_many(&patterns).expect("valid built-in patterns")
});

/// Reports the tokens within one `word` of `text`.
///
/// The formats are tried only where a token can start. Searching for them all at once would make the
/// automaton track every counted repeat from every byte, and it would thrash on base64.
pub fn find(
    text: &[u8],
    word: Range<usize>,
    census: &Census,
    report: &mut impl FnMut(&'static str, Range<usize>),
) {
    static GLUED: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| pattern("gh[pousr]_|github_pat_|[sr]k_live_|agt_|AIza|xox[bp]-"));
    let bytes = slice(text, &word);
    let Census { capitals, digits, at_signs, not_hex } = *census;
    if at_signs > 0 {
        passwords(bytes, &mut |range| {
            report("a password in a URL", word.start + range.start..word.start + range.end)
        });
    }
    let shortest_part = if capitals >= 3 || digits >= 6 { 8 } else { 20 };
    if digits >= 6 && not_hex == 0 || PART.runs(bytes, shortest_part).next().is_none() {
        return;
    }
    let (mut start, mut glued) = (0, GLUED.find_iter(bytes).map(|hit| hit.start()).peekable());
    while start + SHORTEST <= bytes.len() {
        let found = token_at(text, word.start + start..word.end);
        start = found.as_ref().map_or_else(
            || start + PART.leading(after(bytes, start, usize::MAX)) + 1,
            |(_, token)| token.end - word.start,
        );
        while let Some(inside) = glued.next_if(|inside| *inside < start) {
            let inner = found.is_none().then(|| token_at(text, word.start + inside..word.end)).flatten();
            if let Some((label, token)) = inner {
                start = start.max(token.end - word.start);
                report(label, token);
                while glued.next_if(|inside| *inside < start).is_some() {}
            }
        }
        found.into_iter().for_each(|(label, token)| report(label, token));
    }
}

/// The token that `rest` starts with. Only its start is matched, so that one attempt costs little.
fn token_at(text: &[u8], rest: Range<usize>) -> Option<(&'static str, Range<usize>)> {
    let enough = if slice(text, &rest).starts_with(b"ey") { 2048 } else { 200 };
    let seen = rest.start..rest.end.min(rest.start + enough);
    let hit = ALL.search_half(&Input::new(text).range(seen.clone()).anchored(Anchored::Yes))?;
    let ((label, proof, _), matched) =
        (FORMATS.get(hit.pattern().as_usize())?, slice(text, &(rest.start..hit.offset())));
    let is_proven = match proof {
        Proof::Shape => true,
        Proof::Random => looks_random(matched),
        Proof::Prefixed => is_token(matched, before(text, rest.start, 1)),
    };
    let more = || {
        if hit.offset() == seen.end || *label == WEB_TOKEN {
            TAIL.leading(slice(text, &(hit.offset()..rest.end)))
        } else {
            0
        }
    };
    is_proven.then(|| (*label, rest.start..hit.offset() + more()))
}

fn passwords(word: &[u8], report: &mut impl FnMut(Range<usize>)) {
    static USERINFO: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| pattern(r"://[^/:@?#]*:([^/@]{3,})@[\w\[]|\w:([^/:@]{3,})@(?:tcp|unix)\b"));
    let passwords = USERINFO.captures_iter(word).filter_map(|found| found.iter().skip(1).flatten().next());
    passwords
        .filter(|password| !is_placeholder(password.as_bytes()))
        .for_each(|password| report(password.range()));
}

fn is_token(matched: &[u8], lead: &[u8]) -> bool {
    const IDS: [&str; 22] = [
        "sha", "md", "pk", "pub", "cs", "id", "ids", "req", "msg", "resp", "call", "run", "file", "user",
        "page", "cursor", "next", "session", "upload", "test", "tmp", "bpc",
    ];
    let mut parts = matched.split(|byte| b"_-".contains(byte));
    let prefix = parts.next().unwrap_or_default();
    let share =
        |class: fn(&u8) -> bool| matched.iter().filter(|byte| class(byte)).count() * 100 / matched.len();
    let is_mixed = share(u8::is_ascii_uppercase) >= 15
        && share(u8::is_ascii_lowercase) >= 20
        && share(u8::is_ascii_digit) >= 3;
    let is_random =
        matched.len() <= 160 && is_mixed && parts.any(|part| part.len() >= 16 && looks_random(part));
    is_random
        && !matches!(lead, b"/" | b"-" | b"." | b"+" | b"_")
        && !IDS.iter().any(|id| id.as_bytes() == prefix)
}
