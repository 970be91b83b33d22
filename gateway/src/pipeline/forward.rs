//! Sending an admitted call, and bringing back its reply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::response::Parts;
use http::{HeaderValue, Method};
use http_body_util::Full;
use hyper::body::Incoming;
use toolgate_crds::Tier;
use toolgate_engine::call::headers;
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Ran, Reason, Refusal};

use super::inspect::Inspector;
use super::ledger::Answer;
use super::{Body, Ledger, Outcome, Reply, Request, Stage, Stored, stream};
use crate::metrics::Check;
use crate::{body, upstream};

/// A reply's body, as far as it has been read.
pub(super) enum Received {
    Whole(Bytes),
    Events(Incoming),
}

pub(super) async fn call(request: &Request<'_>, terms: &Terms<'_>, mut ledger: Ledger) -> Outcome {
    let (timeout, sent) = (request.route.service.policy.upstream.timeout, Instant::now());
    // A listening stream may stay silent, headers and all, for as long as it likes.
    let listens = ledger.mcp.as_ref().is_some_and(|exchange| exchange.listens);
    let stopping = if listens { &ledger.gateway.draining } else { &ledger.gateway.out_of_time };
    ledger.stages.begin(Stage::Upstream);
    let received = tokio::select! {
        biased;
        received = exchange(request, &ledger) => received,
        refusal = ledger.gateway.suspensions.of(&request.route.caller.id) => Err(refusal.ran(Ran::Maybe)),
        () = request.hangup.cancelled(), if !ledger.keeps_result() => {
            ledger.abandon();
            return Outcome::Refused(upstream::failed("the agent hung up"));
        }
        () = tokio::time::sleep(timeout), if !listens => Err(upstream::timed_out(timeout)),
        () = stopping.cancelled() => Err(upstream::stopped()),
    };
    ledger.outcome.timings.upstream_us = sent.elapsed().as_micros() as u64;
    ledger.stages.begin(Stage::Result);
    ledger.hung_up = request.hangup.is_cancelled();
    let approved = ledger.is_claimed();

    // Only a read is worth repeating.
    let refused = |refusal: Refusal| match (refusal.reason, terms.tier.unwrap_or(request.call.usual_tier())) {
        (Reason::Overloaded, Tier::Read) => refusal.retry_after(Duration::from_secs(1)).into(),
        _ => refusal.into(),
    };
    let answer = match received {
        Err(refusal) => refused(refusal),
        Ok((mut head, received, credentials)) => {
            ledger.outcome.status = Some(head.status.as_u16());
            let inspector =
                Inspector { credentials, on_injection: (!terms.trusted).then_some(terms.on_injection) };
            match (decoded(&mut head, received, &inspector, &mut ledger).await, is_event_stream(&head)) {
                (Err(refusal), _) => refused(refusal),
                (Ok(Received::Whole(body)), streams) if !streams || body.is_empty() => {
                    whole(head, body, &inspector, &mut ledger).await
                }
                (Ok(events), _) => {
                    let listens = listens || ledger.mcp.is_none() && request.method == Method::GET;
                    head.headers.remove(CONTENT_LENGTH);
                    let body = Body::Stream(stream::relay(&head, events, inspector, ledger, listens, sent));
                    return Outcome::Reply(Reply {
                        status: head.status,
                        headers: head.headers,
                        body,
                        approved,
                    });
                }
            }
        }
    };
    match ledger.close(answer).await {
        Stored::Reply(status, headers, body) => {
            Outcome::Reply(Reply { status, headers, body: Body::Whole(body), approved })
        }
        Stored::Refused(refusal) => Outcome::Refused(refusal),
    }
}

async fn exchange(
    request: &Request<'_>,
    ledger: &Ledger,
) -> Result<(Parts, Received, Arc<toolgate_engine::scan::Credentials>), Refusal> {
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
                body::collect(incoming, limit, ledger.room_for_result().map(Arc::as_ref))
                    .await
                    .map_err(|error| unreadable(&error, limit))?,
            ),
        };
    Ok((head, received, credentials))
}

fn is_event_stream(head: &Parts) -> bool {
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

/// Checks the reply's headers and undoes any compression.
async fn decoded(
    head: &mut Parts,
    received: Received,
    inspector: &Inspector,
    ledger: &mut Ledger,
) -> Result<Received, Refusal> {
    if ledger.mcp.is_some() && head.status.is_redirection() {
        return Err(
            upstream::failed("the MCP server redirects; set upstream.url to where it points").ran(Ran::No)
        );
    }
    headers::keep_returned(&mut head.headers);
    inspector.headers(&mut head.headers, ledger)?;
    let Received::Whole(raw) = &received else { return Ok(received) };
    if raw.is_empty() || !body::is_encoded(&head.headers) {
        return Ok(received);
    }
    let (limit, policy) = (ledger.gateway.limits.result_bytes, ledger.route.service.policy.clone());
    let (headers, raw, room) = (head.headers.clone(), raw.clone(), ledger.room_for_result().cloned());
    // Only gzip bounds what a few bytes can become.
    let work = if raw.starts_with(b"\x1f\x8b") { raw.len().saturating_mul(100) } else { body::HEAVY };
    let _turn = body::turn_to_decode(&headers).await;
    match body::work_on(work, move || body::decode(&headers, &raw, limit, room.as_deref())).await {
        Ok(plain) => {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
            Ok(Received::Whole(plain))
        }
        Err(body::Error::Undecodable) => {
            let refusal = ledger
                .gateway
                .metrics
                .failed(Check::Result, "its Content-Encoding cannot be undone, so it cannot be scanned");
            // Scrubbing holds in every mode, and what cannot be read cannot be scrubbed.
            if policy.upstream.credential.is_some() {
                Err(refusal.ran(Ran::Yes))
            } else {
                ledger.check_failed(refusal.ran(Ran::Yes)).map(|()| received)
            }
        }
        Err(error) => Err(unreadable(&error, limit)),
    }
}

async fn whole(mut head: Parts, body: Bytes, inspector: &Inspector, ledger: &mut Ledger) -> Answer {
    // An agent's client may decode UTF-16 or hand over the bytes, so both readings are checked.
    let mut text = utf16_as_utf8(&head, &body);
    let mut checked = inspector.message(&body, ledger).await;
    match (&text, &checked.changed) {
        (Some(text), Ok(None)) => checked = Box::pin(inspector.message(text, ledger)).await,
        (Some(_), Ok(Some(_))) => {
            checked.changed = Err(ledger
                .gateway
                .metrics
                .failed(Check::Result, "it reads as both UTF-8 and UTF-16")
                .ran(Ran::Yes));
        }
        _ => text = None,
    }
    let result = match checked.changed {
        Err(refusal) => Stored::Refused(refusal),
        Ok(None) => Stored::Reply(head.status, head.headers, body),
        Ok(Some(changed)) => {
            head.headers.remove(CONTENT_LENGTH);
            let kind = text.and_then(|_| headers::content_type(&head.headers));
            head.headers.extend(
                kind.and_then(|kind| format!("{}; charset=utf-8", kind.essence_str()).parse().ok())
                    .map(|kind| (Some(CONTENT_TYPE), kind)),
            );
            Stored::Reply(head.status, head.headers, changed)
        }
    };
    Answer {
        result,
        hash: Some(checked.hash ^ u64::from(head.status.as_u16())),
        awaiting_input: checked.awaiting_input,
    }
}

fn utf16_as_utf8(head: &Parts, body: &Bytes) -> Option<Bytes> {
    let has_mark = matches!(body.get(..2)?, b"\xff\xfe" | b"\xfe\xff");
    if !has_mark && !body.get(..body.len().min(64))?.contains(&0) {
        return None;
    }
    let kind = headers::content_type(&head.headers)?;
    let declared = kind
        .get_param("charset")
        .and_then(|charset| encoding_rs::Encoding::for_label(charset.as_str().as_bytes()));
    let is_text =
        kind.type_() == "text" || ["json", "xml"].iter().any(|format| kind.essence_str().ends_with(format));
    let encoding = declared
        .filter(|encoding| !encoding.is_ascii_compatible())
        .or((has_mark && is_text).then_some(encoding_rs::UTF_16LE))?;
    Some(encoding.decode(body).0.into_owned().into())
}
