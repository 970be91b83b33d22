//! The few members of a server's message that the gateway acts on. The rest is skipped, not built.

use serde::Deserialize;
use serde_json::value::RawValue;
use toolgate_engine::keys::Keyring;

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    pub(super) result: Option<Outline<'a>>,
}

/// Each is raw, since a tool's result may use these names in its own way.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outline<'a> {
    #[serde(borrow)]
    result_type: Option<&'a RawValue>,
    request_state: Option<&'a RawValue>,
    task: Option<&'a RawValue>,
    task_id: Option<&'a RawValue>,
    pub tools: Option<&'a RawValue>,
    pub prompts: Option<&'a RawValue>,
    pub resources: Option<&'a RawValue>,
    pub resource_templates: Option<&'a RawValue>,
    pub tasks: Option<&'a RawValue>,
    pub cache_scope: Option<&'a RawValue>,
    pub next_cursor: Option<&'a RawValue>,
}

/// What names an entry of a list, or a task.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Names {
    pub name: Option<String>,
    pub uri: Option<String>,
    pub uri_template: Option<String>,
    pub task_id: Option<String>,
}

impl Names {
    pub fn of(entry: &RawValue) -> Self {
        serde_json::from_str(entry.get()).unwrap_or_default()
    }
}

fn text(value: Option<&RawValue>) -> Option<String> {
    serde_json::from_str(value?.get()).ok()
}

impl<'a> Message<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        bytes.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(bytes).ok())?
    }

    /// The id, as written, of the request that this answers.
    pub fn answers(&self) -> Option<&'a str> {
        self.id.filter(|_| self.method.is_none()).map(RawValue::get)
    }

    /// Whether it is a ping, or only says that a list has changed.
    pub fn says_nothing(&self) -> bool {
        text(self.method).is_some_and(|method| {
            method == "ping" || method.ends_with("/list_changed") || method.ends_with("/acknowledged")
        })
    }

    /// The digest of the state that the client must bring back, if this asks it for input.
    pub fn awaiting_input(&self, keys: &Keyring) -> Option<String> {
        let result = self.result.as_ref()?;
        (text(result.result_type)? == "input_required")
            .then(|| super::input_digest(keys, text(result.request_state).as_deref()))
    }

    /// The id of the task that this result starts, in either era's shape.
    pub fn new_task(&self) -> Option<String> {
        let result = self.result.as_ref()?;
        text(result.task_id).or_else(|| Names::of(result.task?).task_id)
    }
}
