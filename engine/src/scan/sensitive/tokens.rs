//! Secrets that can be told by their shape. A checksum is never required: a token with one wrong
//! character is still nearly a token.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::WEB_TOKEN;
use super::assignments::{is_placeholder, looks_random};
use crate::scan::{before, slice};

/// The length of the shortest token, and of the shortest URL with a password.
pub const SHORTEST: usize = 16;

/// How much a match proves.
#[derive(Clone, Copy, PartialEq)]
enum Proof {
    /// The shape is enough.
    Shape,
    /// Names and words have this shape too, so the match must look random.
    Random,
    /// New providers keep to the custom of a short prefix and a long random part. So do some ids.
    Prefixed,
    /// The password is between the last `:` and the `@`.
    Userinfo,
}

const FORMATS: &[(&str, Proof, &str)] = &[
    ("a Toolgate agent key", Proof::Shape, r"agt_[0-9a-f]{64}"),
    ("a GitHub token", Proof::Shape, r"gh[pousr]_(?:[A-Za-z0-9]{30,}|\d+_[\w.-]{30,})|github_pat_\w{40,}"),
    (
        "a GitLab token",
        Proof::Random,
        r"\bgl(?:pat|ptt|rt|dt|soat|cbt|oas|ft|imt|agent)-[\w.-]{20,}|\bGR1348941[\w-]{20,}",
    ),
    (
        "an AWS access key",
        Proof::Shape,
        r"\b(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|\bABSK[A-Za-z0-9+/]{100,}|amzn\.mws\.[0-9a-f-]{36}",
    ),
    (
        "a Google key",
        Proof::Shape,
        r"AIza[\w-]{35}|GOCSPX-[\w-]{24,}|\bya29\.[\w.-]{20,}|\b1//0[\w-]{40,}|\bAAAA[\w-]{7}:APA91[\w-]{100,}",
    ),
    (
        "an Azure secret",
        Proof::Random,
        r"[\w.~-]{3}[78]Q~[\w.~-]{31,}|[A-Za-z0-9]{52}JQQJ9[9A-Za-z][A-Za-z0-9]{18,}|\bsig=[A-Za-z0-9%+/]{43,}",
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
        r"(?:\b|\dm)sk-[\w-]{20,}|\b(?:(?:hf|gsk|r8|api_org|pcsk|lsv2_pt|lsv2_sk)_\w{30,}|(?:xai|pplx|nvapi|tvly|csk)-[\w-]{30,})",
    ),
    (
        "a package registry token",
        Proof::Random,
        r"\bnpm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{30,}|rubygems_[0-9a-f]{48}|\boy2[a-z0-9]{43}\b|dckr_(?:pat|oat)_[\w-]{24,}|\bAKCp[A-Za-z0-9]{60,}|\bcmVmdGtu[A-Za-z0-9]{50,}|CLOJARS_[a-z0-9]{60}",
    ),
    (
        "a mail service key",
        Proof::Shape,
        r"\bSG\.[\w-]{16,}\.[\w-]{16,}|\b[0-9a-f]{32}-[0-9a-f]{8}-[0-9a-f]{8}\b|\b[0-9A-Za-z]{32}-us\d{1,2}\b|\bkey-[0-9a-z]{32}\b|xkeysib-[0-9a-f]{64}[\w-]*|\bre_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}\b",
    ),
    (
        "a messaging token",
        Proof::Random,
        r"\bSK[0-9a-fA-F]{32}\b|\bIG(?:QV|AA)[\w-]{80,}|\d{8,10}:AA[\w-]{32,}|\b[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}|\bEAA[A-Z][\w-]{59,}",
    ),
    (
        "a shop or payment token",
        Proof::Shape,
        r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}|sq0(?:atp|csp)-[\w-]{22,}|access_token\$production\$\w{16}\$\w{32}|FLWSECK[\w-]{20,}",
    ),
    (
        "a cloud platform token",
        Proof::Random,
        r"\bdo[opr]_v1_[0-9a-f]{64}|\bhv[sbr]\.[\w-]{24,}|\w{14}\.atlasv1\.[\w=-]{60,}|\bdapi[0-9a-f]{32}|\bdp\.(?:pt|st|sa|ct)\.[\w.-]{40,}|\b(?:sbp|pul|nfp|fo1|fm2|vcp|rnd|ops|sb_secret|pscale_(?:tkn|pw|oauth))[_-][\w=-]{30,}|\bHRKU-[\w-]{36,}|\btskey-[\w-]{24,}|\bLTAI[A-Za-z0-9]{12,20}\b|\bAKID[A-Za-z0-9]{32}\b|\bsha256~[\w-]{43}",
    ),
    (
        "a developer service token",
        Proof::Random,
        r"\bAT[AC]TT3[\w=-]{60,}|\b(?:ATBB|BBDC-)[\w+/=-]{24,}|\b(?:glsa|glc|sntry[su]|lin_api|ntn|figd|sq[apu]|bkua|CCIPAT|sgp)_[\w+/=-]{30,}|\bsecret_[A-Za-z0-9]{43}\b|\bPMA[KT]-[\w-]{26,}|\bNR(?:AK|II|IQ|AA|RA)-[\w-]{25,}|\b[0-9a-z]{36}NRAL\b|\beyJrIjoi[\w+/]{40,}|\bakab-\w{16}-\w{16}|\bdt0[a-z]\d\d\.\w{24}\.\w{64}|\bpat[A-Za-z0-9]{14}\.[0-9a-f]{64}|\bpat-(?:na|eu)\d-[0-9a-f-]{36}|\bsl\.[\w.-]{130,}",
    ),
    (
        "a private key",
        Proof::Shape,
        r"AGE-SECRET-KEY-1[A-Z0-9]{58}|b3BlbnNzaC1rZXktdjE[A-Za-z0-9+/]{20,}|\bMII[A-Za-z0-9+/]{3}IBA(?:AKC|AKB|AJB|DANBgkqhkiG9w0)[A-Za-z0-9+/]{20,}|\b[xyzt]prv[1-9A-Za-z]{100,}",
    ),
    (
        WEB_TOKEN,
        Proof::Shape,
        r"\bey[JA][\w-]{10,}\.(?:ey[JA][\w-]{6,}\.[\w-]*|[\w-]*\.[\w-]{12,}\.[\w-]{12,}\.[\w-]{12,})",
    ),
    ("a prefixed token", Proof::Prefixed, r"\b[a-z]{2,10}[_-](?:[a-z0-9]{1,6}[_-])?[\w-]{36,}"),
    ("a password in a URL", Proof::Userinfo, r"://[^/:@?#]*:[^/@]{3,}@[\w\[]|\w:[^/:@]{3,}@(?:tcp|unix)\b"),
];

#[expect(clippy::expect_used, reason = "the tests compile every built-in pattern")]
static ALL: LazyLock<Regex> = LazyLock::new(|| {
    let patterns: Vec<_> = FORMATS.iter().map(|(.., pattern)| pattern).collect();
    let mut builder = Regex::builder();
    builder
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .configure(Regex::config().utf8_empty(false));
    builder.build_many(&patterns).expect("valid built-in patterns")
});

/// Reports the tokens within one `word` of `text`.
pub fn find(text: &[u8], word: Range<usize>, report: &mut impl FnMut(&'static str, Range<usize>)) {
    for hit in ALL.find_iter(Input::new(text).range(word)) {
        let Some((label, proof, _)) = FORMATS.get(hit.pattern().as_usize()) else { continue };
        let matched = slice(text, &hit.range());
        match proof {
            Proof::Shape => report(label, hit.range()),
            Proof::Random if looks_random(matched) => report(label, hit.range()),
            Proof::Prefixed if is_token(matched, before(text, hit.start(), 1)) => report(label, hit.range()),
            Proof::Prefixed | Proof::Random => {}
            Proof::Userinfo => {
                let skip = if matched.starts_with(b"://") { 3 } else { 0 };
                let colon = matched.iter().skip(skip).position(|byte| *byte == b':').unwrap_or(0) + skip;
                let password =
                    hit.start() + colon + 1..hit.start() + memchr::memrchr(b'@', matched).unwrap_or(0);
                if !is_placeholder(slice(text, &password)) {
                    report(label, password);
                }
            }
        }
    }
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
    is_random && !matches!(lead, b"/" | b"-" | b"." | b"+") && !IDS.iter().any(|id| id.as_bytes() == prefix)
}
