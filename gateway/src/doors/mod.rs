//! The doors. Each only translates: a wire message to a call, and an outcome to a wire message.

mod actions;
mod envelope;
mod mcp;
mod reply;
mod transparent;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
pub use reply::{Response, refusal_body};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use toolgate_crds::Protocol;
use toolgate_engine::audit::{Event, Outcome, Subject};
use toolgate_engine::call::Call;
use toolgate_engine::json::{MAX_VALUES, Member};
use toolgate_engine::verdict::{Reason, Refusal, Verdict};

use crate::capacity::Room;
use crate::catalog::{Agent, Route};
use crate::pipeline::{Body, Door, Request};
use crate::{Gateway, auth, body};

/// How long an agent may take to send a body.
const UPLOAD_TIME: Duration = Duration::from_secs(60);
const LONGEST_SESSION: usize = 256;

/// What every door starts from.
pub struct Visit {
    gateway: Arc<Gateway>,
    hangup: CancellationToken,
    method: Method,
    is_tls: bool,
    /// Taken once the agent is known.
    room: OnceLock<Arc<Room>>,
    /// The agent and the policy, once they are known.
    route: OnceLock<Route>,
}

pub async fn route(visit: Visit, request: http::Request<Incoming>) -> Response {
    let mut response = choose(&visit, request).await;
    if let (Body::Whole(bytes), Some(room)) = (response.body_mut(), visit.room.get()) {
        *bytes = room.keep_for(std::mem::take(bytes));
    }
    response
}

/// The answer on a connection beyond the limit.
pub fn crowded(gateway: &Gateway) -> Response {
    let refusal =
        Refusal::new(Reason::Overloaded, "the gateway has too many connections (--max-connections)");
    gateway.metrics.rejected(&refusal);
    reply::refusal(&refusal.retry_after(Duration::from_secs(1)))
}

async fn choose(visit: &Visit, request: http::Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let uri = head.uri.clone();
    let (door, rest) = uri
        .path()
        .strip_prefix('/')
        .map(|path| path.split_once('/').unwrap_or((path, "")))
        .unwrap_or_default();
    let answered = match (door, rest, &head.method) {
        ("mcp", ..) => return mcp::serve(visit, rest, head, body).await,
        ("http", ..) => match visit.enter(rest, &head, Protocol::Http).await {
            Ok((route, path)) => transparent::serve(visit, route, true, path, head, body).await,
            Err(refusal) => Err(refusal),
        },
        ("proxy", "", &Method::POST) => Box::pin(envelope::serve(visit, head, body)).await,
        ("proxy", _, &Method::POST) if rest.starts_with("execute/") => {
            Box::pin(actions::execute(visit, &head)).await
        }
        ("status", _, &Method::GET) => Box::pin(actions::status(visit, &head)).await,
        ("ready", "", &Method::GET) if visit.gateway.leaving.is_cancelled() => {
            Ok(reply::json(StatusCode::SERVICE_UNAVAILABLE, json!({"status": "stopping"}).to_string()))
        }
        ("health" | "ready", "", &Method::GET) => {
            Ok(reply::json(StatusCode::OK, json!({"status": "ok"}).to_string()))
        }
        ("proxy", ..) => return wrong_method("POST"),
        ("status" | "health" | "ready", ..) => return wrong_method("GET"),
        _ => Box::pin(transparent::serve_unprefixed(visit, uri.path(), head, body)).await,
    };
    answered.unwrap_or_else(|refusal| {
        visit.rejected(&refusal);
        reply::refusal(&refusal)
    })
}

fn wrong_method(allowed: &'static str) -> Response {
    let mut response = reply::refusal(
        &Refusal::malformed(format!("this door takes {allowed}")).status(StatusCode::METHOD_NOT_ALLOWED),
    );
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

impl Visit {
    pub fn new(gateway: Arc<Gateway>, method: Method, hangup: CancellationToken, is_tls: bool) -> Self {
        Self { gateway, hangup, method, is_tls, room: OnceLock::new(), route: OnceLock::new() }
    }

    /// The agent that calls, if there is room for one more of its calls.
    async fn identify(&self, headers: &HeaderMap) -> Result<Arc<Agent>, Refusal> {
        let id = auth::authenticate(&self.gateway, headers).await?;
        let agent = self.gateway.catalog.load().agent(&id)?.clone();
        let _ = self.room.set(self.gateway.capacity.enter(&agent.share)?);
        Ok(agent)
    }

    /// Notes the policy that the call is made under.
    fn take(&self, route: Route) -> Result<Route, Refusal> {
        self.room()
            .zip(route.service.shares.get(&route.agent.id))
            .map_or(Ok(()), |(room, shares)| room.assign(shares))?;
        Ok(self.route.get_or_init(|| route).clone())
    }

    fn room(&self) -> Option<&Room> {
        self.room.get().map(Arc::as_ref)
    }

    /// A call as the pipeline takes it. `method` and `body` are what goes on the wire.
    fn request<'a>(
        &'a self,
        route: Route,
        call: Call<'a>,
        method: Method,
        body: Bytes,
        door: Door<'a>,
    ) -> Request<'a> {
        Request { route, call, method, body, door, hangup: &self.hangup, room: self.room.get() }
    }

    /// Records a request that no rule got to judge. A known agent's is audited, since such
    /// requests are how rules get probed.
    fn rejected(&self, refusal: &Refusal) {
        self.gateway.metrics.rejected(refusal);
        if let Some(Route { service, caller, .. }) =
            self.route.get().filter(|_| refusal.reason != Reason::Overloaded)
        {
            let mut outcome = Outcome::default();
            outcome.refused(Verdict::Block, refusal);
            let subject = Subject::unread(&service.policy, caller, self.method.as_str());
            self.gateway.audit.write_or_keep(Event::call(
                crate::random_id(),
                jiff::Timestamp::now(),
                &subject,
                &outcome,
            ));
        }
    }

    /// The policy that `NAMESPACE/NAME/…` names, if it admits the agent; and the rest of the path.
    async fn enter<'p>(
        &self,
        path: &'p str,
        head: &Parts,
        protocol: Protocol,
    ) -> Result<(Route, &'p str), Refusal> {
        let agent = self.identify(&head.headers).await?;
        let (policy, rest) = path.split_at(path.match_indices('/').nth(1).map_or(path.len(), |(at, _)| at));
        let route = self.gateway.catalog.load().route(policy, &agent.id)?;
        match route.service.policy.upstream.protocol {
            actual if actual == protocol => Ok((self.take(route)?, rest)),
            Protocol::Mcp => Err(Refusal::new(
                Reason::NotFound,
                format!("this service is an MCP server; use /mcp/{policy}"),
            )),
            Protocol::Http => Err(Refusal::new(
                Reason::NotFound,
                format!("this service is an HTTP API; use /http/{policy}"),
            )),
        }
    }

    /// The body as it was sent.
    async fn read(&self, body: Incoming) -> Result<Bytes, Refusal> {
        let slow =
            |_| Refusal::malformed("the body took too long to arrive").status(StatusCode::REQUEST_TIMEOUT);
        let read = tokio::time::timeout(
            UPLOAD_TIME,
            body::collect(body, self.gateway.limits.request_bytes, self.room()),
        )
        .await
        .map_err(slow)?;
        read.map_err(|error| self.unreadable(&error))
    }

    /// The body as the upstream will read it.
    async fn decode(&self, headers: &HeaderMap, body: &Bytes) -> Result<Bytes, Refusal> {
        let _turn = body::turn_to_decode(headers).await;
        let plain = body::decode(headers, body, self.gateway.limits.request_bytes, self.room());
        let plain = plain.map_err(|error| self.unreadable(&error))?;
        // Parsed, a body of many small values takes far more than its own size.
        let values = memchr::memchr2_iter(b',', b'&', &plain).take(MAX_VALUES).count();
        self.room().map_or(Ok(()), |room| room.grow(values * size_of::<Member>()))?;
        Ok(plain)
    }

    fn unreadable(&self, error: &body::Error) -> Refusal {
        match error {
            body::Error::TooLarge => {
                let limit = body::size(self.gateway.limits.request_bytes);
                Refusal::new(
                    Reason::TooLarge,
                    format!("the request is larger than {limit} (--max-request-size)"),
                )
            }
            body::Error::Full(refusal) => refusal.clone(),
            body::Error::Cut => Refusal::malformed("the body was cut short"),
            body::Error::Undecodable => Refusal::malformed(
                "the body is not in its Content-Encoding, or that is not gzip, deflate, br or zstd",
            ),
        }
    }
}

/// What the agent's host program says about a call, in headers that are not forwarded.
struct Remarks {
    intent: Option<String>,
    session: Option<String>,
    task: Option<String>,
}

impl Remarks {
    fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        let text =
            |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let session = text("agent-session");
        if session.as_ref().is_some_and(|session| session.len() > LONGEST_SESSION) {
            return Err(Refusal::malformed(format!("Agent-Session is longer than {LONGEST_SESSION} bytes")));
        }
        Ok(Self { intent: text("agent-intent"), session, task: text("agent-task") })
    }

    /// The call with these remarks. An intent that it states itself stands.
    fn on<'a>(&'a self, call: Call<'a>) -> Call<'a> {
        Call {
            intent: call.intent.or(self.intent.as_deref()),
            session: self.session.as_deref(),
            task: self.task.as_deref(),
            ..call
        }
    }
}
