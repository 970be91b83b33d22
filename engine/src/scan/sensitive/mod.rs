//! Finding and masking secrets and personal data.

mod assignments;
mod emails;
mod numbers;
mod tokens;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use numbers::iban_length;
use regex::bytes::Regex;

use super::census::Census;
use super::reveal::Revealed;
use super::runs::Class;
use super::{Credentials, MAX_LAYERS, before, encoded, lossy, replace, slice};

/// Nothing that the built-in finders know is shorter.
const SHORTEST: usize = 6;
pub(super) const HELD_CREDENTIAL: &str = "a credential that the gateway holds";
pub(super) const WEB_TOKEN: &str = "a JSON Web Token";

/// What tokens, URLs and encoded text are made of.
static WORD: Class = Class::alphanumeric_and(b"_-+/=.:@~%!$*#&?^|");

/// A kind of sensitive data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A token, key or password.
    Secret,
    /// A payment card number.
    Card,
    /// A bank account number.
    Iban,
    /// A national identity or social security number.
    NationalId,
    /// An e-mail address.
    Email,
    /// A phone number.
    Phone,
    /// One that a policy defines.
    Custom(Arc<str>),
}

impl Kind {
    pub(super) const BUILT_IN: [Self; 6] =
        [Self::Secret, Self::Card, Self::Iban, Self::NationalId, Self::Email, Self::Phone];

    /// The name that policies use.
    pub fn name(&self) -> &str {
        match self {
            Self::Secret => "secret",
            Self::Card => "card",
            Self::Iban => "iban",
            Self::NationalId => "national_id",
            Self::Email => "email",
            Self::Phone => "phone",
            Self::Custom(name) => name,
        }
    }
}

/// One piece of sensitive data.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Its kind.
    pub kind: Kind,
    /// What it looks like, such as "a GitHub token".
    pub label: &'static str,
    /// The bytes that hold it. For encoded data, the whole encoded run.
    pub range: Range<usize>,
}

/// The built-in finders, with a policy's own patterns and the credentials held for its namespace.
#[derive(Clone, Copy, Default)]
pub struct Detector<'a> {
    pub(super) patterns: &'a [(Kind, Regex)],
    pub(super) held: Option<&'a Credentials>,
}

impl Detector<'_> {
    /// Everything in `text`, which is the value of the field `key`, if that is not empty.
    pub fn find(&self, key: &str, text: &[u8]) -> Vec<Finding> {
        let mut found = Vec::new();
        if text.len() >= SHORTEST || !self.patterns.is_empty() {
            // Only its end names the value, and one long key may stand over many values.
            self.search(before(key.as_bytes(), key.len(), 64), text, MAX_LAYERS, &mut found);
        }
        if found.len() > 1 {
            found.sort_by(|a, b| {
                (a.range.start, a.range.end, a.kind.name()).cmp(&(b.range.start, b.range.end, b.kind.name()))
            });
            found.dedup();
        }
        found
    }

    /// `text` with everything sensitive replaced by the name of its kind.
    pub fn mask<'t>(&self, key: &str, text: &'t str) -> Cow<'t, str> {
        self.mask_where(key, text.as_bytes(), |_| true).map_or(text.into(), |masked| lossy(masked).into())
    }

    /// `text` with the chosen kinds masked, if it holds any.
    pub(super) fn mask_where(
        &self,
        key: &str,
        text: &[u8],
        chosen: impl Fn(&Kind) -> bool,
    ) -> Option<Vec<u8>> {
        let found = self.find(key, text);
        let cuts: Vec<_> = found
            .iter()
            .filter(|one| chosen(&one.kind))
            .map(|one| (one.range.clone(), one.kind.name()))
            .collect();
        (!cuts.is_empty()).then(|| replace(text, cuts))
    }

    fn search(&self, key: &[u8], text: &[u8], layers: usize, found: &mut Vec<Finding>) {
        let mut report = |kind, label, range| found.push(Finding { kind, label, range });
        self.held
            .iter()
            .flat_map(|held| held.find(text))
            .for_each(|range| report(Kind::Secret, HELD_CREDENTIAL, range));
        for (kind, pattern) in self.patterns {
            pattern
                .find_iter(text)
                .for_each(|hit| report(kind.clone(), "data that the policy protects", hit.range()));
        }
        assignments::find(key, text, &mut |label, range| report(Kind::Secret, label, range));
        emails::find(text, &mut |range| report(Kind::Email, "an e-mail address", range));
        numbers::find(key, text, &mut report);

        let mut decoded_to = 0;
        for word in WORD.runs(text, tokens::SHORTEST) {
            let census = Census::of(slice(text, &word));
            tokens::find(text, word.clone(), &census, &mut |label, range| {
                found.push(Finding { kind: Kind::Secret, label, range })
            });
            if layers > 0 && word.start >= decoded_to && encoded::may_hold_text(slice(text, &word), &census) {
                decoded_to = encoded::texts(text, word, &mut |run, inner| {
                    self.within(key, inner, layers, found, |_| run.clone())
                });
            }
        }
        if layers > 0 {
            let revealed = Revealed::traced(text);
            for stretch in revealed.changed_stretches() {
                let key = if stretch.start == 0 { key } else { b"" };
                let back = |inner: Range<usize>| {
                    revealed.original(stretch.start + inner.start..stretch.start + inner.end)
                };
                self.within(key, slice(&revealed.text, &stretch), layers, found, back);
            }
        }
    }

    /// Searches a decoded text, and reports what it holds at its place in the encoded one.
    fn within(
        &self,
        key: &[u8],
        inner: &[u8],
        layers: usize,
        found: &mut Vec<Finding>,
        back: impl Fn(Range<usize>) -> Range<usize>,
    ) {
        let known = found.len();
        self.search(key, inner, layers - 1, found);
        found.iter_mut().skip(known).for_each(|finding| finding.range = back(finding.range.clone()));
    }
}

#[cfg(test)]
mod tests;
