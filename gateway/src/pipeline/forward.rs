//! Sending an admitted call, and waiting for its reply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::response::Parts;
use http::{HeaderValue, Method};
use http_body_util::Full;
use hyper::body::Incoming;
use toolgate_engine::scan::Credentials;
use toolgate_engine::verdict::{Ran, Refusal};

use super::{Ledger, Request};
use crate::{body, upstream};

/// Many calls end within this time, which spares them the cost of watching for an interruption.
const UNWATCHED: Duration = Duration::from_millis(250);

/// A reply's body, as far as it has been read.
pub(super) enum Received {
    Whole(Bytes),
    Events(Incoming),
}

/// A reply that nothing has checked yet, and what must be scrubbed from it.
pub(super) type Unchecked = (Parts, Received, Arc<Credentials>);

/// Answers nothing if the agent hangs up first, and the result is not needed without it.
pub(super) async fn send(request: &Request<'_>, ledger: &mut Ledger) -> Option<Result<Unchecked, Refusal>> {
    // A result that is to be stored is shed last.
    ledger.room.iter().filter(|_| ledger.keeps_result()).for_each(|room| room.insist());
    ledger.sent = Instant::now();
    let interrupted = async {
        tokio::time::sleep(UNWATCHED.min(request.route.service.policy.upstream.timeout)).await;
        Box::pin(interruption(request, ledger)).await
    };
    let reply = tokio::select! {
        biased;
        reply = exchange(request, ledger) => {
            let suspension = ledger.gateway.suspensions.check(&request.route.caller.id);
            reply.and_then(|reply| suspension.map(|()| reply).map_err(|refusal| refusal.ran(Ran::Yes)))
        }
        refusal = interrupted => Err(refusal?),
    };
    ledger.outcome.timings.upstream_us = ledger.sent.elapsed().as_micros() as u64;
    ledger.hung_up = request.hangup.is_cancelled();
    Some(reply)
}

/// Completes when the wait is to end, with the reason unless that is the agent's hanging up.
async fn interruption(request: &Request<'_>, ledger: &Ledger) -> Option<Refusal> {
    let timeout = request.route.service.policy.upstream.timeout;
    // A listening stream may stay silent, headers and all, for as long as it likes.
    let listens = ledger.mcp.as_ref().is_some_and(|exchange| exchange.listens);
    let stopping = if listens { &ledger.gateway.draining } else { &ledger.gateway.out_of_time };
    tokio::select! {
        biased;
        refusal = ledger.gateway.suspensions.of(&request.route.caller.id) => Some(refusal.ran(Ran::Maybe)),
        () = request.hangup.cancelled(), if !ledger.keeps_result() => None,
        () = tokio::time::sleep_until((ledger.sent + timeout).into()), if !listens => Some(upstream::timed_out(timeout)),
        () = stopping.cancelled() => Some(upstream::stopped()),
    }
}

async fn exchange(request: &Request<'_>, ledger: &Ledger) -> Result<Unchecked, Refusal> {
    let (service, call) = (&request.route.service, &request.call);
    if let Some(scene) = &ledger.gateway.rehearsal {
        let (head, body) = scene.lock().result.clone().into_parts();
        return Ok((head, Received::Whole(body), service.policy.credentials.clone()));
    }
    let target = service.policy.upstream.target(call.path().map_or("", |path| path.raw), call.raw_query);
    let mut outbound = http::Request::new(Full::new(request.body.clone()));
    (*outbound.method_mut(), *outbound.uri_mut()) =
        (request.method.clone(), target.map_err(Refusal::malformed)?);
    *outbound.headers_mut() = call.headers.clone();
    outbound.headers_mut().insert(HOST, service.policy.upstream.host.clone());
    outbound.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    ledger.stages.hand_on(outbound.headers_mut());
    if request.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&request.method) {
        outbound.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }

    let (response, credentials) = service.client.send(outbound).await?;
    let (head, incoming) = response.into_parts();
    let limit = ledger.gateway.limits.result_bytes;
    let received =
        match is_event_stream(&head) && !body::is_encoded(&head.headers) && request.method != Method::HEAD {
            true => Received::Events(incoming),
            false => Received::Whole(
                body::collect(incoming, limit, ledger.room.as_deref())
                    .await
                    .map_err(|error| unreadable(&error, limit))?,
            ),
        };
    Ok((head, received, credentials))
}

pub(super) fn is_event_stream(head: &Parts) -> bool {
    let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..17));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
}

pub(super) fn unreadable(error: &body::Error, limit: usize) -> Refusal {
    match error {
        body::Error::TooLarge => {
            upstream::failed(&format!("the result is larger than {} (--max-result-size)", body::size(limit)))
                .ran(Ran::Yes)
        }
        body::Error::Full(refusal) => refusal.clone().ran(Ran::Yes),
        _ => upstream::failed("the connection broke in the middle of the answer"),
    }
}
