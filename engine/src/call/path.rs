//! Request paths, and the other ways in which a server might read them.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::text::fold_case;
use crate::verdict::Refusal;

/// A path below the upstream's URL that no server can resolve to a place outside it.
#[derive(Clone, Debug)]
pub struct Path<'a> {
    /// As sent, and as forwarded.
    pub raw: &'a str,
    /// Percent-decoded, except for `%2F`. Only this spelling is admitted.
    pub exact: Cow<'a, str>,
}

impl<'a> Path<'a> {
    /// Refuses dot segments, empty segments and control characters, however they are encoded.
    pub fn parse(raw: &'a str) -> Result<Self, Refusal> {
        if raw.contains("//") || raw.contains(['\\', '#']) || !(raw.is_empty() || raw.starts_with('/')) {
            return Err(Refusal::malformed(
                "the path holds `//`, `#` or a backslash, which servers read differently",
            ));
        }
        if percent_decode_str(raw).decode_utf8().is_err() {
            return Err(Refusal::malformed("the path is not percent-encoded UTF-8"));
        }
        refuse_traversal(raw)?;
        Ok(Self { raw, exact: if raw.is_empty() { "/".into() } else { Self::decode(raw) } })
    }

    /// Percent-decodes each segment, so that `group%2Fproject` stays one.
    pub fn decode(raw: &str) -> Cow<'_, str> {
        if !raw.contains('%') {
            return raw.into();
        }
        let segment = |text| percent_decode_str(text).decode_utf8_lossy().replace('/', "%2F");
        raw.split('/').map(segment).collect::<Vec<_>>().join("/").into()
    }

    /// What a lenient server might take the path for. A restriction applies if it matches any.
    pub fn readings(&self) -> Vec<Cow<'_, str>> {
        let plain = !self.exact.contains(['%', ';', ' ', '\\']) && !self.exact.ends_with(['/', '.']);
        if plain {
            return vec![fold_case(&self.exact)];
        }
        let lenient = |path: &str| {
            let segments = path.split(['/', '\\']).map(|segment| bare(segment).trim_end_matches('.'));
            let kept: Vec<_> = segments.filter(|segment| !segment.is_empty()).collect();
            fold_case(&format!("/{}", kept.join("/"))).into_owned().into()
        };
        vec![fold_case(&self.exact), lenient(&self.exact), lenient(&fully_decoded(self.raw))]
    }
}

/// Refuses a path or URI in which `.` or `..` stands as a segment.
pub(super) fn refuse_traversal(raw: &str) -> Result<(), Refusal> {
    let decoded = fully_decoded(raw);
    if decoded.chars().any(char::is_control) {
        return Err(Refusal::malformed("the path holds a control character"));
    }
    if decoded.split(['/', '\\']).any(|segment| matches!(bare(segment), "." | "..")) {
        return Err(Refusal::malformed("the path holds a `.` or `..` segment; send the resolved path"));
    }
    Ok(())
}

/// A segment without `;parameters` or padding.
fn bare(segment: &str) -> &str {
    segment.split([';', '?', '#']).next().unwrap_or_default().trim()
}

/// Decodes twice, as a proxy in front of a server does.
pub(crate) fn fully_decoded(raw: &str) -> Cow<'_, str> {
    match percent_decode_str(raw).decode_utf8_lossy() {
        Cow::Borrowed(same) => same.into(),
        Cow::Owned(once) => percent_decode_str(&once).decode_utf8_lossy().into_owned().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_resolve_elsewhere_are_refused() {
        for (path, cause) in [
            ("/a/../b", "`..`"),
            ("/a/%2e%2E/b", "`..`"),
            ("/a/%252e%252e/b", "`..`"),
            ("/a/x%2F..%2Fb", "`..`"),
            ("/a/..;x/b", "`..`"),
            ("/a/..%5Cb", "`..`"),
            ("/a/.", "`..`"),
            ("/a//b", "`//`"),
            ("/a%00", "control"),
            ("/a/%c0%ae", "UTF-8"),
        ] {
            assert!(Path::parse(path).unwrap_err().detail.contains(cause), "{path}");
        }
    }

    #[test]
    fn an_encoded_slash_stays_within_its_segment() {
        assert_eq!(
            Path::parse("/projects/group%2fmy%20app/.git").unwrap().exact,
            "/projects/group%2Fmy app/.git"
        );
    }
}
