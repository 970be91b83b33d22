//! `POST /proxy`: a request in an envelope, with a stated intent.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use hyper::body::Incoming;
use toolgate_crds::Protocol;
use toolgate_engine::call::{Call, headers};
use toolgate_engine::json::{Json, Value};
use toolgate_engine::text::suggest;
use toolgate_engine::verdict::{Reason, Refusal};

use super::{Remarks, Response, Visit, reply};
use crate::catalog::{Agent, Route, no_such_service};
use crate::pipeline::{self, Door, Reply};

const FIELDS: [&str; 6] = ["targetUrl", "method", "headers", "body", "intent", "idempotencyKey"];

struct Envelope<'a> {
    target: Uri,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
    intent: &'a str,
    idempotency_key: Option<&'a str>,
}

pub(super) async fn serve(visit: &Visit, head: Parts, body: Incoming) -> Result<Response, Refusal> {
    let (agent, depth) = (visit.identify(&head.headers).await?, visit.gateway.limits.json_depth);
    let (remarks, bytes) =
        (Remarks::of(&head.headers)?, visit.decode(&head.headers, &visit.read(body).await?).await?);
    let json = Json::parse(&bytes, depth).map_err(Refusal::malformed)?;
    let Envelope { target, method, headers, body, intent, idempotency_key } =
        Envelope::read(&json, &head.headers)?;
    let chosen = head.headers.get("toolgate-policy").map(HeaderValue::as_bytes);
    let (route, path) = choose(&agent, &target, chosen)?;
    let route = visit.take(route)?;

    let plain = visit.decode(&headers, &body).await?;
    let call =
        Call::http(method.as_str(), path, target.query().unwrap_or_default(), &headers, &plain, depth)?;
    let call = remarks.on(Call { intent: Some(intent), ..call });
    let outcome = pipeline::run(
        &visit.gateway,
        &mut visit.request(route, call, method.clone(), body, Door::Envelope { idempotency_key }),
    )
    .await;
    Ok(reply::outcome(outcome, |reply| {
        stamp(reply);
        reply.headers.extend(idempotency_key.map(|_| {
            (HeaderName::from_static("x-idempotency-status"), HeaderValue::from_static("processed"))
        }));
    }))
}

/// Marks a reply as the upstream's own, as opposed to a refusal with the same status.
pub(super) fn stamp(reply: &mut Reply) {
    // After a HEAD it would promise a body that this reply does not have.
    reply.headers.remove(CONTENT_LENGTH);
    reply.headers.insert(
        "x-proxy-status",
        HeaderValue::from_static(if reply.approved { "executed-approved" } else { "forwarded" }),
    );
}

impl<'a> Envelope<'a> {
    fn read(json: &'a Json, outer: &'a HeaderMap) -> Result<Self, Refusal> {
        let bad = Refusal::malformed;
        if !json.is_object() {
            return Err(bad("the envelope must be a JSON object".to_owned()));
        }
        // A misspelt `body` must not turn into a call without one.
        if let Some((unknown, _)) = json.members().iter().find(|(key, _)| !FIELDS.contains(&key.as_ref())) {
            return Err(bad(format!(
                "the envelope has an unknown field; {}",
                suggest(toolgate_engine::text::head(unknown, 40), &FIELDS)
            )));
        }
        let given = |key: &str| json.get(key).filter(|value| value.value != Value::Null);
        let text = |key: &str| {
            given(key)
                .map(|value| value.as_str().ok_or_else(|| bad(format!("`{key}` must be a string"))))
                .transpose()
        };
        let required = |key: &str| text(key)?.ok_or_else(|| bad(format!("`{key}` is missing")));
        let within = |key: &str, value: &'a str, most: usize| match (1..=most)
            .contains(&value.chars().count())
            && !value.trim().is_empty()
        {
            true => Ok(value),
            false => Err(bad(format!("`{key}` must have 1 to {most} characters"))),
        };

        let target = required("targetUrl")?
            .parse::<Uri>()
            .ok()
            .filter(|target| matches!(target.scheme_str(), Some("http" | "https")));
        let target =
            target.ok_or_else(|| bad("`targetUrl` must be a full, percent-encoded HTTP URL".into()))?;
        let method: Method = required("method")?
            .to_ascii_uppercase()
            .parse()
            .map_err(|_| bad("`method` is not an HTTP method".into()))?;
        let in_header = outer.get("idempotency-key").and_then(|key| key.to_str().ok());
        let idempotency_key = match (text("idempotencyKey")?, in_header) {
            (Some(one), Some(other)) if one != other => {
                return Err(bad("`idempotencyKey` and the Idempotency-Key header differ".into()));
            }
            (None, None) if [Method::POST, Method::PATCH].contains(&method) => {
                return Err(bad(format!("a {method} needs an `idempotencyKey`")));
            }
            (one, other) => one.or(other).map(|key| within("idempotencyKey", key, 255)).transpose()?,
        };
        let headers = given("headers").map_or(Some(HeaderMap::new()), read_headers);
        Ok(Self {
            target,
            method,
            headers: headers.ok_or_else(|| {
                bad("`headers` must be an object of header names and one-line strings".into())
            })?,
            body: Bytes::copy_from_slice(text("body")?.unwrap_or_default().as_bytes()),
            intent: within("intent", required("intent")?, 500)?,
            idempotency_key,
        })
    }
}

fn read_headers(object: &Json) -> Option<HeaderMap> {
    let mut all = HeaderMap::new();
    for (name, value) in
        Some(object).filter(|object| object.is_object() && object.members().len() <= 100)?.members()
    {
        all.append(
            name.parse::<HeaderName>().ok()?,
            HeaderValue::from_bytes(value.as_str()?.as_bytes()).ok()?,
        );
    }
    headers::keep_forwarded(&mut all);
    Some(all)
}

/// The agent's policy whose URL is the longest match, and the path below it.
fn choose<'t>(
    agent: &std::sync::Arc<Agent>,
    target: &'t Uri,
    chosen: Option<&[u8]>,
) -> Result<(Route, &'t str), Refusal> {
    let fits = |route: &Route| {
        let policy = &route.service.policy;
        policy.upstream.protocol == Protocol::Http && chosen.is_none_or(|name| name == policy.key.as_bytes())
    };
    let mut matches: Vec<_> = agent
        .routes()
        .filter(fits)
        .filter_map(|route| route.service.policy.upstream.below(target).map(|rest| (route, rest)))
        .collect();
    matches.sort_by_key(|(route, rest)| (rest.len(), route.service.policy.key.clone()));
    let ((best, path), others) = matches.split_first().ok_or_else(no_such_service)?;
    // Another team's policy must not capture this agent's calls by naming a longer URL.
    if others.iter().any(|(other, rest)| {
        rest.len() == path.len() || other.service.policy.namespace != best.service.policy.namespace
    }) {
        let names: Vec<_> = matches.iter().map(|(route, _)| route.service.policy.key.as_str()).collect();
        return Err(Refusal::new(
            Reason::Conflict,
            format!("several policies match ({}); name one in the Toolgate-Policy header", names.join(", ")),
        ));
    }
    Ok((best.clone(), path))
}
