//! What MCP adds to a call: an id to answer under, sessions and tasks that belong to one agent, and
//! lists to filter.

pub mod lists;
mod message;
pub mod pins;
pub mod sessions;
pub mod tasks;

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use jiff::Timestamp;
pub use message::Message;
use serde_json::{Value, json};
use toolgate_engine::call::mcp::is_modern;
use toolgate_engine::json::{Json, splice};
use toolgate_engine::keys::{Digest, Keyring};
use toolgate_engine::verdict::{Reason, Refusal};

use crate::catalog::Route;
use crate::sse::Parts;
use crate::{Gateway, state};

/// Outside the range that JSON-RPC and MCP reserve.
const REFUSED: i32 = -31000;
const META_KEY: &str = "toolgate.dev/refusal";

/// One MCP request, as far as its reply depends on it.
#[derive(Clone, Default)]
pub struct Exchange {
    /// The id as written. Notifications, answers, GETs and DELETEs have none.
    pub id: Option<String>,
    is_tool_call: bool,
    pub modern: bool,
    /// Whether the reply is a stream that stays open.
    pub listens: bool,
    /// Whether the reply must be a list, and whether it may hold one, as a resumed stream may.
    lists: bool,
    has_cursor: bool,
    pub may_list: bool,
    /// Whether the reply may bring what a call came to, though the request is not that call.
    pub brings_results: bool,
    /// Whether the reply is a handshake or a list.
    pub describes_server: bool,
    /// The digest of the state that a retry brings, if it answers a server's request for input.
    pub input: Option<String>,
    /// The upstream's id for the session.
    session: String,
}

impl Exchange {
    pub fn new(message: Option<&Json>, headers: &HeaderMap, is_get: bool, keys: &Keyring) -> Self {
        let method = message.and_then(|message| message.str_at("method"));
        let params = message.and_then(|message| message.get("params"));
        let state = params.and_then(|params| params.str_at("requestState"));
        let answers_input =
            state.is_some() || params.is_some_and(|params| params.get("inputResponses").is_some());
        let lists = method.is_some_and(|method| method.ends_with("/list"));
        Self {
            id: method.and(message).and_then(|message| message.get("id")).map(|id| id.raw.to_owned()),
            is_tool_call: method == Some("tools/call"),
            modern: message.is_some_and(is_modern),
            listens: is_get || method == Some("subscriptions/listen"),
            lists,
            has_cursor: lists
                && message.and_then(|message| message.get("params")?.str_at("cursor")).is_some(),
            may_list: lists || is_get,
            brings_results: is_get
                || method
                    .is_some_and(|method| method.starts_with("tasks/") || method == "subscriptions/listen"),
            describes_server: lists || matches!(method, Some("initialize" | "server/discover")),
            input: answers_input.then(|| input_digest(keys, state)),
            session: headers
                .get(sessions::HEADER)
                .and_then(|id| id.to_str().ok())
                .unwrap_or_default()
                .to_owned(),
        }
    }

    /// For a request that is known by its id at most.
    pub fn answering(id: Option<String>) -> Self {
        Self { id, ..Self::default() }
    }

    /// A response to this request with this `result` or `error`.
    pub fn response(&self, member: &str, content: &Value) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"{member}":{content}}}"#, self.id.as_deref().unwrap_or("null"))
    }

    /// Says `text` where the client will show it: to the model for a tool call, else as an error.
    pub fn failure(&self, code: i32, text: &str, facts: Value) -> String {
        if !self.is_tool_call || code != REFUSED {
            return self.response("error", &json!({"code": code, "message": text, "data": facts}));
        }
        let mut result =
            json!({"content": [{"type": "text", "text": text}], "isError": true, "_meta": {META_KEY: facts}});
        if let Some(result) = result.as_object_mut().filter(|_| self.modern) {
            result.insert("resultType".into(), "complete".into());
        }
        self.response("result", &result)
    }

    pub fn refusal(&self, refusal: &Refusal, code: Option<i32>) -> String {
        let usual = if refusal.reason == Reason::Malformed { -32600 } else { REFUSED };
        let facts = json!({"reason": refusal.reason.name(), "rule": refusal.rule, "retryAfter": refusal.retry_seconds()});
        self.failure(code.unwrap_or(usual), &refusal.to_string(), facts)
    }

    /// Tells the agent that its call waits for a person.
    pub fn pending(&self, request: &str) -> String {
        let text = format!(
            "Toolgate is holding this call, waiting for approval by a person (request {request}). \
             Repeat this call with the same arguments to keep waiting; it will run at most once."
        );
        self.failure(REFUSED, &text, json!({"reason": "approval_pending", "approval": request}))
    }

    /// The event that ends a stream with a refusal, if a request is waiting for it. `withheld` is
    /// the id that the withheld message answered.
    pub fn refusal_event(&self, refusal: &Refusal, withheld: Option<String>) -> Option<Bytes> {
        let waiting = Self { id: Some(self.id.clone().or(withheld)?), ..self.clone() };
        Some(
            Parts { data: waiting.refusal(refusal, None).into(), other: b"event: message\n".into() }
                .to_event(),
        )
    }

    /// Another request's stored response, under this one's id.
    pub fn readdress(&self, response: Bytes) -> Bytes {
        let old = Message::read(&response).as_ref().and_then(Message::answers);
        old.zip(self.id.as_deref())
            .map_or_else(|| response.clone(), |(old, new)| splice(&response, [(old, new.to_owned())]).into())
    }

    fn cancel_key(&self, gateway: &Gateway, route: &Route, id: &str) -> Digest {
        gateway.keys.digest(&["cancel", &route.caller.id, &route.service.policy.key, &self.session, id])
    }

    /// Notes a `notifications/cancelled`. The request that it names may be waiting on another replica.
    pub async fn cancel(&self, gateway: &Gateway, route: &Route, id: &str) {
        let policy = &route.service.policy;
        let (key, now) = (self.cancel_key(gateway, route, id), Timestamp::now().as_millisecond());
        let _ =
            gateway.state.put(key, &now.to_string(), policy.approval.wait + policy.upstream.timeout).await;
    }

    /// Whether this request, which arrived `age` ago, has been cancelled. Clients without a session
    /// reuse ids, so an older cancellation does not count.
    pub async fn was_cancelled(
        &self,
        gateway: &Gateway,
        route: &Route,
        age: Duration,
    ) -> Result<bool, state::Error> {
        let Some(id) = self.id.as_deref().filter(|_| !self.modern) else { return Ok(false) };
        let cancelled_at = gateway
            .state
            .get(self.cancel_key(gateway, route, id))
            .await?
            .and_then(|at| at.parse::<i64>().ok());
        Ok(cancelled_at.is_some_and(|at| at >= (Timestamp::now() - age).as_millisecond()))
    }
}

fn input_digest(keys: &Keyring, state: Option<&str>) -> String {
    keys.digest(&["input", state.unwrap_or_default()]).to_string()
}
