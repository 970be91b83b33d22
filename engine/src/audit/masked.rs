//! A call's JSON as others may see it: masked, and shortened to a budget.

use std::borrow::Cow;
use std::cell::Cell;

use serde::ser::{Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::value::RawValue;

use crate::json::{Json, Value};
use crate::scan::Detector;
use crate::scan::egress::may_be_utf16;
use crate::text::shorten;

/// Serialises values with secrets and personal data masked, within a budget of bytes.
pub struct Masked<'a> {
    /// Nothing if the call is known to hold nothing to mask.
    detector: Option<Detector<'a>>,
    longest_string: usize,
    left: Cell<usize>,
    cut: Cell<bool>,
    hid: Cell<bool>,
}

struct Shown<'a> {
    masked: &'a Masked<'a>,
    key: &'a str,
    json: &'a Json<'a>,
}

impl<'a> Masked<'a> {
    /// Shows about `budget` bytes in all, and at most `longest_string` of any one string.
    pub fn new(detector: Option<Detector<'a>>, budget: usize, longest_string: usize) -> Self {
        Self {
            detector,
            longest_string,
            left: Cell::new(budget),
            cut: Cell::new(false),
            hid: Cell::new(false),
        }
    }

    /// The value of the field `key`. It is masked before it is cut, so that no half of a secret stays.
    pub fn text<'t>(&self, key: &str, text: &'t str) -> Cow<'t, str> {
        let masked = self.mask(key, text);
        let room = self.longest_string.min(self.left.get().max(64));
        self.left.set(self.left.get().saturating_sub(masked.len().min(room) + 4));
        if masked.len() <= room {
            return masked;
        }
        self.cut.set(true);
        shorten(&masked, room).into_owned().into()
    }

    /// A body that has no fields, masked in each reading that the egress scan gives it.
    pub fn opaque(&self, body: &[u8]) -> String {
        let text = String::from_utf8_lossy(body);
        let text = if may_be_utf16(body) { self.mask("", &text).replace('\0', "").into() } else { text };
        self.text("", &text).into_owned()
    }

    fn mask<'t>(&self, key: &str, text: &'t str) -> Cow<'t, str> {
        let masked = self.detector.map_or(text.into(), |detector| detector.mask(key, text));
        self.hid.set(self.hid.get() || matches!(masked, Cow::Owned(_)) && masked != text);
        masked
    }

    /// A whole value.
    pub fn json(&'a self, json: &'a Json<'a>) -> impl Serialize + 'a {
        Shown { masked: self, key: "", json }
    }

    /// Whether anything was left out so far.
    pub fn was_cut(&self) -> bool {
        self.cut.get()
    }

    /// Whether anything was masked so far.
    pub fn hid_something(&self) -> bool {
        self.hid.get()
    }

    fn is_spent(&self) -> bool {
        let spent = self.left.get() == 0;
        self.left.set(self.left.get().saturating_sub(2));
        self.cut.set(self.cut.get() || spent);
        spent
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { masked, key, json } = *self;
        match &json.value {
            Value::Null => out.serialize_unit(),
            Value::Bool(value) => out.serialize_bool(*value),
            Value::String(text) => out.serialize_str(&masked.text(key, text)),
            Value::Number => {
                match (masked.text(key, json.raw), serde_json::from_str::<&RawValue>(json.raw)) {
                    (Cow::Borrowed(_), Ok(digits)) => digits.serialize(out),
                    (changed, _) => out.serialize_str(&changed),
                }
            }
            Value::Array(items) => {
                let mut list = out.serialize_seq(None)?;
                for json in items.iter().take_while(|_| !masked.is_spent()) {
                    list.serialize_element(&Shown { masked, key, json })?;
                }
                list.end()
            }
            Value::Object(members) => {
                let mut map = out.serialize_map(None)?;
                for (key, value) in members.iter().take_while(|_| !masked.is_spent()) {
                    map.serialize_entry(
                        &masked.text("", key),
                        &Shown { masked, key: json.label_of(key), json: value },
                    )?;
                }
                map.end()
            }
        }
    }
}
