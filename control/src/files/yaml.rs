//! Reading YAML as people save it, and finding the line of a field.

use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::EnforcingPolicy;
use serde_saphyr::{Spanned, UserMessageFormatter};

/// The documents in `text`, without the empty ones. The error has a line and a message.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, (u64, String)> {
    // A snippet could show a Secret's value.
    let options = serde_saphyr::options! { with_snippet: false, budget_scope: EnforcingPolicy::PerDocument };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&UserMessageFormatter);
        let cause = message.split(" at line ").next().unwrap_or(&message);
        (
            error.location().map_or(1, |at| at.line()),
            format!("invalid YAML: {cause}; check the indentation and quotes here"),
        )
    })
}

/// The line of `field`, such as `spec.rules[2].when`, in a document; or of the nearest thing above it.
pub fn line_of(text: &str, document: usize, field: &str) -> u64 {
    let documents: Vec<Spanned<Outline>> = documents(text).unwrap_or_default();
    let Some(root) = documents.get(document) else { return 1 };
    let (mut line, mut outline) = (root.referenced.line(), &root.value);
    for step in field.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        let Some((_, at, inner)) = outline.0.iter().find(|(key, ..)| key == step) else { break };
        (line, outline) = (*at, inner);
    }
    line
}

/// The keys or indices of a value, each with its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:ty)?))*) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    leaves! { visit_unit() visit_none() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = members.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}
