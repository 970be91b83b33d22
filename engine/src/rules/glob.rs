//! Globs that admit narrowly and restrict broadly.

use std::sync::OnceLock;

use globset::{Candidate, GlobBuilder, GlobSet};

use crate::call::Path;
use crate::text::fold_case;

/// What a list of globs is matched against.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// Names, in which `*` matches anything.
    Name,
    /// URIs, in which `*` stops at a slash.
    Uri,
    /// Paths, likewise.
    Path,
}

/// How well a rule fits a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// Not at all.
    None,
    /// Only as a lenient server would read the call. Enough to restrict it, but not to admit it.
    Loose,
    /// As written.
    Exact,
}

pub struct Globs {
    exact: Set,
    /// Absent if folding changes no pattern.
    folded: Option<Set>,
    /// What precedes the first wildcard of each pattern as it was written.
    prefixes: Vec<String>,
}

/// Patterns that are compiled once a text starts as one of them does. Most never are, and a compiled
/// one takes kilobytes.
struct Set {
    /// Each with the length of what precedes its first wildcard.
    patterns: Vec<(String, usize)>,
    subject: Subject,
    compiled: OnceLock<Box<GlobSet>>,
}

impl Set {
    fn new(patterns: Vec<(usize, String)>, subject: Subject) -> Result<Self, (usize, String)> {
        compile(patterns.iter().map(|(index, pattern)| (*index, pattern)), subject)?;
        let measured = |(_, pattern): (_, String)| {
            let length = literal_prefix(&pattern).len();
            (pattern, length)
        };
        Ok(Self {
            patterns: patterns.into_iter().map(measured).collect(),
            subject,
            compiled: OnceLock::new(),
        })
    }

    fn matches(&self, text: &str) -> bool {
        let again = || compile(self.patterns.iter().map(|(pattern, _)| (0, pattern)), self.subject);
        self.patterns.iter().any(|(pattern, length)| text.get(..*length) == pattern.get(..*length))
            && self
                .compiled
                .get_or_init(|| again().unwrap_or_default().into())
                .is_match_candidate(&Candidate::from_bytes(text))
    }
}

impl Globs {
    /// The error has the index of the pattern at fault.
    pub fn new(patterns: &[String], subject: Subject) -> Result<Self, (usize, String)> {
        let mut expanded = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            let pattern = normal(pattern, subject).map_err(|message| (index, message.to_owned()))?;
            let parent = pattern.strip_suffix("/**").filter(|_| subject != Subject::Name).map(str::to_owned);
            expanded.extend(parent.into_iter().chain([pattern]).map(|pattern| (index, pattern)));
        }
        let loosen = |(index, pattern): &(usize, String)| {
            let bare = pattern.strip_suffix('/').filter(|rest| subject == Subject::Path && !rest.is_empty());
            (*index, fold_case(bare.unwrap_or(pattern)).into_owned())
        };
        let folded: Vec<_> = expanded.iter().map(loosen).collect();
        let differs = folded != expanded;
        Ok(Self {
            exact: Set::new(expanded, subject)?,
            folded: differs.then(|| Set::new(folded, subject)).transpose()?,
            prefixes: patterns.iter().map(|pattern| literal_prefix(pattern).to_owned()).collect(),
        })
    }

    /// `readings` are the case-folded ways in which a server might read `exact`.
    pub fn fit(&self, exact: &str, readings: &[impl AsRef<str>]) -> Fit {
        let loosely = |reading: &str| match &self.folded {
            Some(folded) => folded.matches(reading),
            None => reading != exact && self.exact.matches(reading),
        };
        if self.exact.matches(exact) {
            Fit::Exact
        } else if readings.iter().any(|reading| loosely(reading.as_ref())) {
            Fit::Loose
        } else {
            Fit::None
        }
    }

    /// Whether some expansion of a URI template could match.
    pub fn overlaps(&self, template: &str) -> bool {
        let start = literal_prefix(template);
        self.prefixes.iter().any(|prefix| prefix.starts_with(start) || start.starts_with(prefix.as_str()))
    }
}

fn literal_prefix(pattern: &str) -> &str {
    pattern.split(['*', '?', '[', '{', '}', '\\']).next().unwrap_or_default()
}

fn normal(pattern: &str, subject: Subject) -> Result<String, &'static str> {
    let placeholder =
        |segment: &str| segment.starts_with(':') || segment.contains('{') && !pattern.contains(',');
    match subject {
        _ if pattern.trim() != pattern || pattern.is_empty() => {
            Err("this is empty or has spaces round it; remove them")
        }
        _ if pattern == "*" || pattern == "**" => Ok("**".into()),
        Subject::Name if pattern.contains([',', '|']) && !pattern.contains('{') => {
            Err("this would be one name; write each as an entry of its own")
        }
        Subject::Name => Ok(pattern.into()),
        _ if pattern.split('/').any(placeholder) => {
            Err("placeholders are not globs; write `*` for one segment")
        }
        _ if pattern.split('/').any(|segment| segment.contains("**") && segment != "**") => {
            Err("`**` must be a whole segment; write it as in `/a/**`")
        }
        Subject::Uri => Ok(pattern.into()),
        Subject::Path if !pattern.starts_with('/') && !pattern.starts_with("**/") => {
            Err("a path is relative to the upstream URL; start it with `/`")
        }
        Subject::Path if pattern.contains('?') => {
            Err("a path has no query; test `query` in `when` or `constraints`")
        }
        Subject::Path => Ok(Path::decode(pattern).into_owned()),
    }
}

fn compile<'p>(
    patterns: impl Iterator<Item = (usize, &'p String)>,
    subject: Subject,
) -> Result<GlobSet, (usize, String)> {
    let invalid = |index, error: globset::Error| (index, format!("this is not a glob: {}", error.kind()));
    let mut set = GlobSet::builder();
    for (index, pattern) in patterns {
        let glob = GlobBuilder::new(pattern)
            .literal_separator(subject != Subject::Name)
            .backslash_escape(true)
            .build();
        set.add(glob.map_err(|error| invalid(index, error))?);
    }
    set.build().map_err(|error| invalid(0, error))
}
