//! Reading an MCP client's JSON-RPC message as a call.

use std::borrow::Cow;

use base64::prelude::*;
use http::HeaderMap;

use super::{Call, Payload, Target, headers, path, payload};
use crate::json::{Json, Value};
use crate::text::fold_case;
use crate::verdict::Refusal;

/// The first revision without sessions, in which every result names its type.
pub const MODERN: &str = "2026-07-28";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const INTENT_KEY: &str = "toolgate.dev/intent";

/// What an MCP server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Selected by `tools`.
    Tool,
    /// Selected by `resources`.
    Resource,
    /// Selected by `prompts`.
    Prompt,
}

/// The methods that do no work of their own, in any revision.
const PROTOCOL_METHODS: [&str; 16] = [
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/unsubscribe",
    "logging/setLevel",
    "completion/complete",
    "subscriptions/listen",
    "tasks/get",
    "tasks/result",
    "tasks/list",
    "tasks/cancel",
    "tasks/update",
];

impl<'a> Call<'a> {
    /// Reads one message, refusing any that a server could read differently. A GET or DELETE has none.
    pub fn mcp(
        message: Option<&'a Json<'a>>,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Result<Self, Refusal> {
        let (method, target) = message.map_or(Ok(("", Target::Protocol)), read)?;
        if !payload::is_ascii_compatible(headers, headers::content_type(headers).as_ref()) {
            return Err(Refusal::malformed("the Content-Type must be `application/json`, in UTF-8"));
        }
        Ok(Self {
            method,
            target,
            raw_query: "",
            query: Value::Object(Vec::new()).into(),
            headers,
            body,
            payload: message.map_or(Payload::Empty, Payload::Message),
            intent: message.and_then(|message| meta(message, INTENT_KEY)),
            session: None,
            task: None,
            gaps: None,
        })
    }

    /// The prompts and resources that a protocol message asks about without fetching them.
    pub(crate) fn mentions(&self) -> impl Iterator<Item = (Feature, &'a str)> {
        let reference = self.param("ref").filter(|_| self.method == "completion/complete");
        let named = [(Feature::Prompt, "name"), (Feature::Resource, "uri")];
        let completed =
            named.into_iter().filter_map(move |(feature, key)| Some((feature, reference?.str_at(key)?)));
        let subscribed = self.param("notifications").and_then(|wanted| wanted.get("resourceSubscriptions"));
        completed.chain(
            subscribed
                .into_iter()
                .flat_map(Json::items)
                .filter_map(|uri| Some((Feature::Resource, uri.as_str()?))),
        )
    }

    /// A member of an MCP message's `params`.
    pub fn param(&self, key: &str) -> Option<&'a Json<'a>> {
        if let Payload::Message(message) = self.payload { message.get("params")?.get(key) } else { None }
    }
}

fn read<'a>(message: &'a Json<'a>) -> Result<(&'a str, Target<'a>), Refusal> {
    match message.value {
        Value::Object(_) => {}
        Value::Array(_) => {
            return Err(Refusal::malformed("JSON-RPC batches are not accepted; send one message at a time"));
        }
        _ => return Err(Refusal::malformed("a JSON-RPC message is an object")),
    }
    refuse_lookalikes(message, &["jsonrpc", "id", "method", "params", "result", "error"])?;
    if message.get("_method").is_some() {
        return Err(Refusal::malformed(
            "`_method` is no part of JSON-RPC, and some servers take it for the HTTP method",
        ));
    }
    if message.get("id").is_some_and(|id| !matches!(id.value, Value::String(_) | Value::Number | Value::Null))
    {
        return Err(Refusal::malformed("`id` must be a string or a number"));
    }
    let Some(method) = message.get("method") else {
        let is_answer = message.get("result").or(message.get("error")).is_some();
        return if is_answer {
            Ok(("", Target::Protocol))
        } else {
            Err(Refusal::malformed("the message has no `method`"))
        };
    };
    let method = method.as_str().ok_or_else(|| Refusal::malformed("`method` must be a string"))?;
    let params = message.get("params");
    if let Some(params) = params.filter(|params| params.value != Value::Null) {
        if !params.is_object() {
            return Err(Refusal::malformed("`params` must be an object"));
        }
        let known =
            ["name", "uri", "arguments", "_meta", "task", "taskId", "ref", "notifications", "requestState"];
        refuse_lookalikes(params, &known)?;
    }
    let (feature, key) = match method {
        "tools/call" => (Feature::Tool, "name"),
        "prompts/get" => (Feature::Prompt, "name"),
        "resources/subscribe" if is_modern(message) => return Ok((method, Target::Unknown)),
        "resources/read" | "resources/subscribe" => (Feature::Resource, "uri"),
        _ if PROTOCOL_METHODS.contains(&method) || method.starts_with("notifications/") => {
            return Ok((method, Target::Protocol));
        }
        _ => return Ok((method, Target::Unknown)),
    };
    if message.get("id").is_none_or(|id| id.value == Value::Null) {
        return Err(Refusal::malformed(format!("`{method}` needs an `id`")));
    }
    let name = params.and_then(|params| params.str_at(key));
    let name = name.ok_or_else(|| Refusal::malformed(format!("`{method}` needs a string `params.{key}`")))?;
    let arguments = params.and_then(|params| params.get("arguments"));
    if arguments.is_some_and(|arguments| !matches!(arguments.value, Value::Object(_) | Value::Null)) {
        return Err(Refusal::malformed("`params.arguments` must be an object"));
    }
    if feature == Feature::Resource {
        path::refuse_traversal(name)?;
    }
    Ok((method, Target::Mcp(feature, name)))
}

/// Some servers match keys without regard to case, and would read `Name` where we read `name`.
fn refuse_lookalikes(object: &Json, known: &[&str]) -> Result<(), Refusal> {
    match object.members().iter().find_map(|(key, _)| mistaken_for(key, known)) {
        Some(meant) => Err(Refusal::malformed(format!("a key differs from `{meant}` only in letter case"))),
        None => Ok(()),
    }
}

/// The known key that `key` is not, but that a reader which ignores case would take it for.
pub fn mistaken_for<'k>(key: &str, known: &[&'k str]) -> Option<&'k str> {
    let folded = (!known.contains(&key)).then(|| fold_case(key))?;
    known.iter().find(|name| name.eq_ignore_ascii_case(&folded)).copied()
}

/// A string in the `_meta` of a message's `params`.
pub fn meta<'a>(message: &'a Json, key: &str) -> Option<&'a str> {
    message.get("params")?.get("_meta")?.str_at(key)
}

/// Whether the client speaks revision 2026-07-28 or a later one.
pub fn is_modern(message: &Json) -> bool {
    meta(message, VERSION_KEY).is_some_and(|version| version >= MODERN)
}

/// The name of a routing header that disagrees with the body, or that a modern request lacks.
pub fn mismatched_header(message: &Json, headers: &HeaderMap) -> Option<&'static str> {
    let method = message.str_at("method")?;
    let name_key = match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => method.starts_with("tasks/").then_some("taskId"),
    };
    let name = name_key.and_then(|key| message.get("params")?.str_at(key));
    let required = is_modern(message) && message.get("id").is_some();
    let mirrored = [
        ("mcp-method", Some(method), required),
        ("mcp-name", name, required && name_key != Some("taskId")),
        ("mcp-protocol-version", meta(message, VERSION_KEY), required),
    ];
    mirrored.into_iter().find_map(|(header, expected, required)| {
        let expected = expected?;
        let mut values = headers.get_all(header).iter().peekable();
        let missing = required && values.peek().is_none();
        (missing || values.any(|value| *header_text(value.as_bytes()) != *expected.as_bytes()))
            .then_some(header)
    })
}

fn header_text(value: &[u8]) -> Cow<'_, [u8]> {
    let encoded = value.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?="));
    encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()).map_or(value.into(), Cow::Owned)
}

/// Whether a member of `params` says what to do, as opposed to carrying one round's state.
pub(crate) fn is_part_of_the_call(key: &str, value: &Json) -> bool {
    match key {
        "_meta" | "requestState" | "inputResponses" => false,
        "arguments" => !value.members().is_empty(),
        _ => true,
    }
}
