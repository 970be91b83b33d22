//! An event read back.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::verdict::Verdict;

/// A string that borrows from its line unless it has escapes.
#[derive(Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// The members of an event that commands use. They are named as in the log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the manual describes the log's fields")]
pub struct Record<'a> {
    pub time: Timestamp,
    pub id: &'a str,
    #[serde(borrow)]
    pub agent: Option<Text<'a>>,
    pub agent_id: Option<Text<'a>>,
    pub session: Option<Text<'a>>,
    pub policy: Option<Text<'a>>,
    pub call: Option<RecordedCall<'a>>,
    pub verdict: Option<Verdict>,
    pub reason: Option<Text<'a>>,
    pub rule: Option<Text<'a>>,
    pub detail: Option<Text<'a>>,
    pub score: Option<f64>,
    pub approval: Option<RecordedApproval<'a>>,
    pub status: Option<u16>,
    #[serde(default)]
    pub replayed: bool,
    pub notice: Option<Text<'a>>,
}

/// An event's `call`.
#[derive(Deserialize)]
#[expect(missing_docs, reason = "the manual describes the log's fields")]
pub struct RecordedCall<'a> {
    #[serde(borrow)]
    pub method: Text<'a>,
    pub tool: Option<Text<'a>>,
    pub path: Option<Text<'a>>,
    pub intent: Option<Text<'a>>,
    pub query: Option<&'a RawValue>,
    pub args: Option<&'a RawValue>,
    #[serde(default)]
    pub form: bool,
    pub body: Option<Text<'a>>,
    pub cut: Option<IgnoredAny>,
    #[serde(default)]
    pub masked: bool,
}

/// An event's `approval`.
#[derive(Deserialize)]
pub struct RecordedApproval<'a> {
    pub id: &'a str,
    pub decision: Option<&'a str>,
    #[serde(borrow)]
    pub by: Option<Text<'a>>,
    pub note: Option<Text<'a>>,
    #[serde(default)]
    pub grant: bool,
}

impl<'a> Record<'a> {
    /// Reads a line.
    pub fn read(line: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(line)
    }

    /// The tool, the method and path, or the notice.
    pub fn summary(&self) -> Cow<'_, str> {
        match &self.call {
            Some(RecordedCall { tool: Some(tool), .. }) => Cow::Borrowed(tool),
            Some(RecordedCall { method, path: Some(path), .. }) => [method, " ", path].concat().into(),
            Some(call) => Cow::Borrowed(&call.method),
            None => self.notice.as_deref().unwrap_or_default().into(),
        }
    }

    /// Who decided.
    pub fn approver(&self) -> Option<&str> {
        self.approval.as_ref()?.by.as_deref()
    }
}
