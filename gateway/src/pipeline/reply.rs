//! Getting an upstream's reply into a form that can be checked, and checking it.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use toolgate_crds::Tier;
use toolgate_engine::call::headers;
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Ran, Reason, Refusal};

use super::forward::{Received, Unchecked, is_event_stream, unreadable};
use super::inspect::Inspector;
use super::ledger::Answer;
use super::{Ledger, Request, Stored};
use crate::metrics::Check;
use crate::{body, heavy, upstream};

pub(super) enum Checked {
    Whole(Answer),
    /// Only the head is checked so far.
    Events(Parts, Received, Inspector),
}

pub(super) async fn check(
    reply: Result<Unchecked, Refusal>,
    request: &Request<'_>,
    terms: &Terms<'_>,
    ledger: &mut Ledger,
) -> Checked {
    // Only a read is worth repeating.
    let refused = |refusal: Refusal| match (refusal.reason, terms.tier.unwrap_or(request.call.usual_tier())) {
        (Reason::Overloaded, Tier::Read) => {
            Checked::Whole(refusal.retry_after(Duration::from_secs(1)).into())
        }
        _ => Checked::Whole(refusal.into()),
    };
    let (mut head, received, credentials) = match reply {
        Ok(reply) => reply,
        Err(refusal) => return refused(refusal),
    };
    ledger.outcome.status = Some(head.status.as_u16());
    let inspector = Inspector { credentials, on_injection: (!terms.trusted).then_some(terms.on_injection) };
    match (decoded(&mut head, received, &inspector, ledger).await, is_event_stream(&head)) {
        (Err(refusal), _) => refused(refusal),
        (Ok(Received::Whole(body)), streams) if !streams || body.is_empty() => {
            Checked::Whole(whole(head, body, &inspector, ledger).await)
        }
        (Ok(events), _) => Checked::Events(head, events, inspector),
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
    let (headers, raw, room) = (head.headers.clone(), raw.clone(), ledger.room.clone());
    // Only gzip bounds what a few bytes can become.
    let work = if raw.starts_with(b"\x1f\x8b") { raw.len().saturating_mul(100) } else { heavy::BYTES };
    let _turn = body::turn_to_decode(&headers).await;
    match heavy::work_on(work, move || body::decode(&headers, &raw, limit, room.as_deref())).await {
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
