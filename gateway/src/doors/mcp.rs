//! `/mcp/NAMESPACE/NAME`: Streamable HTTP, in both eras.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use hyper::body::Incoming;
use serde_json::json;
use toolgate_crds::Protocol;
use toolgate_engine::call::mcp::mismatched_header;
use toolgate_engine::call::{Call, Target, headers};
use toolgate_engine::json::{self, Json};
use toolgate_engine::verdict::{Reason, Refusal};

use super::{Remarks, Response, Visit, reply};
use crate::catalog::no_such_service;
use crate::mcp::{Exchange, sessions, tasks};
use crate::pipeline::{self, Door, Outcome};

/// The `requestState` with which a modern client is asked to keep waiting; a count of rounds follows.
/// It grants nothing, so it needs no protection.
const WAITING: &str = "toolgate.dev/waiting:";
/// Official clients give up after ten rounds, and the server may need some of its own.
const MOST_ROUNDS: u32 = 7;

const PARSE_ERROR: i32 = -32700;
const NO_SUCH_METHOD: i32 = -32601;
const HEADER_MISMATCH: i32 = -32020;

/// A refusal at the level of HTTP, with its JSON-RPC code if it has one of its own.
struct Rejection(Refusal, Option<i32>);

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self(refusal, None)
    }
}

pub(super) async fn serve(visit: &Visit, path: &str, head: Parts, body: Incoming) -> Response {
    if ![Method::POST, Method::GET, Method::DELETE].contains(&head.method) {
        return super::wrong_method("POST, GET, DELETE");
    }
    let mut id = None;
    translate(visit, path, head, body, &mut id).await.unwrap_or_else(|Rejection(refusal, code)| {
        visit.rejected(&refusal);
        reply::refusal_with(&refusal, Exchange::answering(id).refusal(&refusal, code))
    })
}

async fn translate(
    visit: &Visit,
    path: &str,
    mut head: Parts,
    body: Incoming,
    id: &mut Option<String>,
) -> Result<Response, Rejection> {
    let (gateway, depth) = (&visit.gateway, visit.gateway.limits.json_depth);
    check_origin(&head.headers, &gateway.origins)?;
    let (route, "" | "/") = visit.enter(path, &head, Protocol::Mcp).await? else {
        return Err(no_such_service().into());
    };
    let remarks = Remarks::of(&head.headers)?;
    let posts = head.method == Method::POST;
    let sent =
        if posts { visit.decode(&head.headers, &visit.read(body).await?).await? } else { Bytes::new() };
    head.headers.remove(CONTENT_ENCODING);
    headers::keep_forwarded(&mut head.headers);
    sessions::unbind(&mut head.headers, &gateway.keys, &route)?;

    let parse = |bytes| {
        Json::parse(bytes, depth).map_err(|error| Rejection(Refusal::malformed(error), Some(PARSE_ERROR)))
    };
    let message = posts.then(|| parse(&sent)).transpose()?;
    let retry = message.as_ref().and_then(|message| without_waiting_state(&sent, message));
    let (rounds, wire, message) = match &retry {
        Some((rounds, original)) => (*rounds, original, Some(parse(original)?)),
        None => (0, &sent, message),
    };
    let call = remarks.on(Call::mcp(message.as_ref(), &head.headers, wire)?);
    let exchange = Exchange::new(message.as_ref(), &head.headers, head.method == Method::GET, &gateway.keys);
    id.clone_from(&exchange.id);
    if let Some(header) = message.as_ref().and_then(|message| mismatched_header(message, &head.headers)) {
        return Err(Rejection(
            Refusal::malformed(format!("the {header} header is missing or disagrees with the body")),
            Some(HEADER_MISMATCH),
        ));
    }
    if call.method.starts_with("tasks/") && call.method != "tasks/list" {
        let task = call.param("taskId").and_then(Json::as_str).unwrap_or_default();
        if !tasks::is_own(gateway, &route, task).await? {
            return Err(Rejection(
                Refusal::new(Reason::NotFound, "this agent has no such task"),
                Some(-32602),
            ));
        }
    }
    if let Some(cancelled) = call.param("requestId").filter(|_| call.method == "notifications/cancelled") {
        exchange.cancel(gateway, &route, cancelled.raw).await;
    }

    let is_unknown = matches!(call.target, Target::Unknown);
    let may_ask_again = exchange.modern
        && exchange.input.is_none()
        && call.method != "resources/subscribe"
        && rounds < MOST_ROUNDS;
    let door = Door::Mcp(exchange.clone());
    Ok(
        match pipeline::run(
            &visit.gateway,
            &mut visit.request(route.clone(), call, head.method.clone(), wire.clone(), door),
        )
        .await
        {
            Outcome::Reply(mut reply) => {
                sessions::bind(&mut reply.headers, &gateway.keys, &route);
                reply::relayed(reply)
            }
            Outcome::Refused(refusal) if exchange.id.is_none() => {
                reply::refusal_with(&refusal, exchange.refusal(&refusal, None))
            }
            Outcome::Refused(refusal) if is_unknown => reply::json(
                if exchange.modern { StatusCode::NOT_FOUND } else { StatusCode::OK },
                exchange.refusal(&refusal, Some(NO_SUCH_METHOD)),
            ),
            Outcome::Refused(refusal) => reply::json(StatusCode::OK, exchange.refusal(&refusal, None)),
            Outcome::Held(_) if may_ask_again => {
                let again = json!({"resultType": "input_required", "requestState": format!("{WAITING}{}", rounds + 1)});
                reply::json(StatusCode::OK, exchange.response("result", &again))
            }
            Outcome::Held(held) => reply::json(
                StatusCode::OK,
                exchange.pending(held.request.metadata.name.as_deref().unwrap_or_default()),
            ),
        },
    )
}

/// Keeps a web page that has got hold of a key from using it through DNS rebinding.
fn check_origin(headers: &HeaderMap, allowed: &[String]) -> Result<(), Refusal> {
    let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
    let host = http::Uri::try_from(origin.as_bytes()).ok().and_then(|uri| uri.host().map(str::to_owned));
    if matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "[::1]"))
        || allowed.iter().any(|one| origin == one.trim_end_matches('/'))
    {
        return Ok(());
    }
    Err(Refusal::new(Reason::Unauthorized, "this Origin is not allowed (--allow-origin)")
        .status(StatusCode::FORBIDDEN))
}

/// If this is a retry that we asked for: how many rounds it has waited, and the message without our
/// state, which the server would not know.
fn without_waiting_state(body: &[u8], message: &Json) -> Option<(u32, Bytes)> {
    let params = message.get("params")?;
    let rounds = params.str_at("requestState")?.strip_prefix(WAITING)?.parse().ok()?;
    let is_ours = |key: &str, value: &Json| {
        key == "requestState" || key == "inputResponses" && value.members().is_empty()
    };
    let kept = params.members().iter().filter(|(key, value)| !is_ours(key, value));
    Some((rounds, json::splice(body, [(params.raw, json::object(kept))]).into()))
}
