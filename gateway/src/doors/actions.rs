//! `GET /status/ID` and `POST /proxy/execute/ID`: coming back for a held HTTP call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use toolgate_control::approvals::{self, Tracked};
use toolgate_crds::Phase;
use toolgate_engine::approval::{SealedRequest, lifecycle};
use toolgate_engine::call::{Call, headers};
use toolgate_engine::verdict::{Reason, Refusal};

use super::{Response, Visit, envelope, reply};
use crate::pipeline::{self, Door, Stored};

/// The request that the path's last segment names, if it is this agent's.
async fn find(visit: &Visit, head: &Parts) -> Result<Arc<Tracked>, Refusal> {
    let gateway = &visit.gateway;
    let agent = visit.identify(&head.headers).await?;
    gateway.suspensions.check(&agent.id)?;
    let unknown = || Refusal::new(Reason::NotFound, "this agent has no such action");
    let id = head
        .uri
        .path()
        .rsplit('/')
        .next()
        .and_then(|id| uuid::Uuid::try_parse(id).ok())
        .ok_or_else(unknown)?;
    let mut keys = BTreeSet::new();
    for route in agent.routes() {
        let baselines = route.service.baselines.iter().map(|baseline| &baseline.namespace);
        keys.extend(
            baselines
                .chain([&route.service.policy.namespace])
                .map(|namespace| (namespace.clone(), id.to_string())),
        );
    }
    let is_own = |found: &Arc<Tracked>| {
        found.authentic
            && found.request.spec.tool_change.is_none()
            && *found.request.spec.call.agent_id == *agent.id
    };
    if let Some(known) = keys.iter().find_map(|key| gateway.approvals.known(key).filter(is_own)) {
        return Ok(known);
    }
    for key in &keys {
        // Another replica may have made it so recently that this one has not seen it whole.
        let found =
            gateway.approvals.find(key).await.map_err(|error| pipeline::store_failed(gateway, &error))?;
        if let Some(found) = found.filter(is_own) {
            return Ok(found);
        }
    }
    Err(unknown())
}

pub(super) async fn status(visit: &Visit, head: &Parts) -> Result<Response, Refusal> {
    let tracked = find(visit, head).await?;
    let (request, id) = (&tracked.request, approvals::key(&tracked.request).1);
    let status = lifecycle::settled(request, Timestamp::now());
    let mut body = BTreeMap::from([
        ("status", json!(format!("{:?}", status.phase).to_uppercase())),
        ("action_id", json!(id)),
    ]);
    body.extend(match status.phase {
        Phase::Pending => vec![
            ("created_at", json!(request.spec.call.held_at)),
            ("expires_at", json!(request.spec.call.expires_at)),
        ],
        Phase::Approved => vec![("execute_url", json!(format!("/proxy/execute/{id}")))],
        Phase::Denied => vec![("resolved_at", json!(status.decided_at)), ("note", json!(request.spec.note))],
        Phase::Expired | Phase::Failed => vec![("message", json!(status.message))],
        Phase::Executing => vec![],
        Phase::Executed => {
            vec![("result", Stored::of(&visit.gateway, request).await?.map_or(Value::Null, result))]
        }
    });
    Ok(reply::json(StatusCode::OK, json!(body).to_string()))
}

fn result(stored: Stored) -> Value {
    match stored {
        Stored::Refused(refusal) => {
            json!({"status": refusal.status.as_u16(), "headers": {}, "body": reply::refusal_body(&refusal).to_string()})
        }
        Stored::Reply(status, headers, body) => {
            let (status, headers) = (status.as_u16(), headers::joined(&headers).collect::<BTreeMap<_, _>>());
            match str::from_utf8(&body) {
                Ok(text) => json!({"status": status, "headers": headers, "body": text}),
                Err(_) => {
                    json!({"status": status, "headers": headers, "body": BASE64_STANDARD.encode(&body), "bodyEncoding": "base64"})
                }
            }
        }
    }
}

pub(super) async fn execute(visit: &Visit, head: &Parts) -> Result<Response, Refusal> {
    let (gateway, tracked) = (&visit.gateway, find(visit, head).await?);
    let held = &tracked.request.spec.call;
    let phase = lifecycle::settled(&tracked.request, Timestamp::now()).phase;
    if !matches!(phase, Phase::Pending | Phase::Approved) {
        return Err(pipeline::not_executable(phase));
    }
    let sealed = SealedRequest::open(held, &gateway.keys);
    let sealed = sealed.ok_or_else(|| {
        Refusal::new(Reason::Conflict, "this is not an HTTP request; repeat the call itself")
    })?;
    let route = visit.take(gateway.catalog.load().route(&tracked.request.policy_key(), &held.agent_id)?)?;

    let (wire, method) =
        (Bytes::from(sealed.body), held.method.parse::<Method>().map_err(Refusal::malformed)?);
    let plain = visit.decode(&sealed.headers, &wire).await?;
    let call = Call::http(
        &held.method,
        held.path.as_deref().unwrap_or_default(),
        &sealed.query,
        &sealed.headers,
        &plain,
        gateway.limits.json_depth,
    )?;
    let call = Call { intent: held.intent.as_deref(), session: held.session.as_deref(), ..call };
    Ok(reply::outcome(
        pipeline::run(
            &visit.gateway,
            &mut visit.request(route, call, method, wire, Door::Execute(tracked.clone())),
        )
        .await,
        envelope::stamp,
    ))
}
