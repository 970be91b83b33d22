//! Fitting a call into a budget so that padding cannot push a field out of sight.
//!
//! Long strings lose their middle first. Then long lists lose repeated items, and then others, but never one with a shape that
//! no shown item has. Every key stays, or there is no excerpt.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use regex::Regex;

use crate::json::{Json, Value, quote};
use crate::scan::Detector;
use crate::text::builtin;

/// No string is cut below this many characters.
const SHORTEST: usize = 24;
const LONGEST_KEY: usize = 80;

/// A masked value.
pub(super) enum Node {
    /// A number, `true`, `false` or `null`.
    Literal(String),
    /// With its length in characters.
    Text(String, usize),
    List(Vec<(Node, Novelty)>),
    Object(Vec<(Node, Node)>),
}

/// What a list item has that no earlier one had.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Novelty {
    Repeat,
    Content,
    Shape,
}

impl Node {
    /// Long runs of white space become one, or they would push what lies between them into the cut.
    pub fn text(text: String) -> Self {
        static PADDING: LazyLock<Regex> = LazyLock::new(|| builtin(r"\s{16,}"));
        let text = if PADDING.is_match(&text) { PADDING.replace_all(&text, " ").into_owned() } else { text };
        let length = text.chars().count();
        Self::Text(text, length)
    }

    pub fn of(key: &str, json: &Json, detector: Detector) -> Self {
        Self::with_shape(key, json, detector).0
    }

    /// A shape is the keys and types within a value, and its booleans.
    fn with_shape<'j>(key: &str, json: &'j Json, detector: Detector) -> (Self, u64) {
        let mut shape = DefaultHasher::new();
        std::mem::discriminant(&json.value).hash(&mut shape);
        let node = match &json.value {
            Value::String(text) => Self::text(detector.mask(key, text).into_owned()),
            Value::Number if json.raw.len() > SHORTEST || detector.mask(key, json.raw) != json.raw => {
                Self::text(detector.mask(key, json.raw).into_owned())
            }
            Value::Number => Self::Literal(json.raw.into()),
            Value::Null | Value::Bool(_) => {
                json.raw.hash(&mut shape);
                Self::Literal(json.raw.into())
            }
            Value::Array(items) => {
                let (mut seen, mut contents) = (HashSet::new(), HashSet::new());
                let item = |item: &'j Json| {
                    let (node, own) = Self::with_shape(key, item, detector);
                    let is_new_shape = seen.insert(own).then(|| own.hash(&mut shape)).is_some();
                    let is_new_content = contents.insert(item.as_str().unwrap_or(item.raw));
                    (
                        node,
                        if is_new_shape {
                            Novelty::Shape
                        } else if is_new_content {
                            Novelty::Content
                        } else {
                            Novelty::Repeat
                        },
                    )
                };
                Self::List(items.iter().map(item).collect())
            }
            Value::Object(members) => Self::Object(
                members
                    .iter()
                    .map(|(key, value)| {
                        let (node, own) = Self::with_shape(json.label_of(key), value, detector);
                        (key, own).hash(&mut shape);
                        (Self::text(detector.mask("", key).into_owned()), node)
                    })
                    .collect(),
            ),
        };
        (node, shape.finish())
    }
}

struct Writer {
    out: String,
    room: usize,
    longest_text: usize,
    /// How many items stay at each end of a list.
    ends: usize,
    /// Items as novel as this stay anywhere.
    kept: Novelty,
    cut_texts: usize,
    cut_items: usize,
}

impl Writer {
    fn push(&mut self, text: &str) -> Option<()> {
        self.room = self.room.checked_sub(text.chars().count())?;
        self.out.push_str(text);
        Some(())
    }

    fn text(&mut self, text: &str, length: usize, longest: usize) -> Option<()> {
        if length <= longest.saturating_add(12) {
            return self.push(&quote(text));
        }
        self.cut_texts += 1;
        let start: String = text.chars().take(longest - longest / 3).collect();
        let end = text.char_indices().rev().nth(longest / 3 - 1).and_then(|(at, _)| text.get(at..))?;
        self.push(&quote(&format!("{start}…[{} cut]…{end}", length - longest)))
    }

    fn node(&mut self, node: &Node) -> Option<()> {
        match node {
            Node::Literal(literal) => self.push(literal),
            Node::Text(text, length) => self.text(text, *length, self.longest_text),
            Node::List(items) => {
                let (mut separator, mut skipped) = ("", 0);
                self.push("[")?;
                for (index, (item, novelty)) in items.iter().enumerate() {
                    if *novelty < self.kept && index >= self.ends && items.len() - index > self.ends {
                        skipped += 1;
                        continue;
                    }
                    if skipped > 0 {
                        self.push(&format!(",\"[{skipped} items cut]\""))?;
                        self.cut_items += std::mem::take(&mut skipped);
                    }
                    self.push(std::mem::replace(&mut separator, ","))?;
                    self.node(item)?;
                }
                self.push("]")
            }
            Node::Object(members) => {
                self.push("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    let Node::Text(key, length) = key else { continue };
                    self.push(if index == 0 { "" } else { "," })?;
                    self.text(key, *length, LONGEST_KEY)?;
                    self.push(":")?;
                    self.node(value)?;
                }
                self.push("}")
            }
        }
    }
}

/// The value as JSON within `room` characters, and what that left out.
pub(super) fn excerpt(node: &Node, room: usize) -> Option<(String, Option<String>)> {
    let write = |longest_text, (kept, ends)| {
        let mut writer =
            Writer { out: String::new(), room, longest_text, ends, kept, cut_texts: 0, cut_items: 0 };
        writer.node(node).map(|()| writer)
    };
    let fullest = write(room, (Novelty::Repeat, 0)).or_else(|| {
        let (ends, mut best) = [
            (Novelty::Repeat, 0),
            (Novelty::Content, 1),
            (Novelty::Shape, 32),
            (Novelty::Shape, 8),
            (Novelty::Shape, 1),
        ]
        .into_iter()
        .find_map(|ends| Some((ends, write(SHORTEST, ends)?)))?;
        let mut too_long = room;
        while best.longest_text + 8 < too_long {
            let middle = best.longest_text.midpoint(too_long);
            match write(middle, ends) {
                Some(fuller) => best = fuller,
                None => too_long = middle,
            }
        }
        Some(best)
    })?;
    let Writer { out, cut_texts, cut_items, .. } = fullest;
    let note = || {
        format!(
            "the middles of {cut_texts} long values, and {cut_items} list items with the same fields as those shown, are cut where marked"
        )
    };
    Some((out, (cut_texts + cut_items > 0).then(note)))
}
