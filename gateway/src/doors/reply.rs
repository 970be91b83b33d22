//! Outcomes as HTTP responses.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use hyper::body::{Frame, SizeHint};
use serde_json::{Value, json};
use toolgate_crds::ApprovalRequest;
use toolgate_engine::verdict::Refusal;

use crate::pipeline::{Body, Outcome, Reply};

pub type Response = http::Response<Body>;

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty())),
            Self::Stream(events) => events.poll_recv(context),
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        if let Self::Whole(bytes) = self { SizeHint::with_exact(bytes.len() as u64) } else { SizeHint::new() }
    }
}

pub fn json(status: StatusCode, body: String) -> Response {
    let mut response = Response::new(Body::Whole(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// A refusal as the HTTP doors word it. SDKs differ on which member they show, so the text is in three.
pub fn refusal_body(refusal: &Refusal) -> Value {
    let text = refusal.to_string();
    json!({"error": text, "error_description": text, "message": text, "statusCode": refusal.status.as_u16(), "reason": refusal.reason.name(), "rule": refusal.rule})
}

pub fn refusal(refusal: &Refusal) -> Response {
    refusal_with(refusal, refusal_body(refusal).to_string())
}

/// A refusal's status and headers, with this body.
pub fn refusal_with(refusal: &Refusal, body: String) -> Response {
    let mut response = json(refusal.status, body);
    response.headers_mut().extend(refusal.retry_seconds().map(|seconds| (RETRY_AFTER, seconds.into())));
    if refusal.status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"toolgate\""));
    }
    response
}

fn held(request: &ApprovalRequest) -> Response {
    let (id, call) = (request.metadata.name.as_deref().unwrap_or_default(), &request.spec.call);
    let text = format!(
        "Toolgate is holding this request for approval by a person (request {id}). Repeat it once it is approved."
    );
    let body = json!({
        "error": "Request requires human approval",
        "error_description": text,
        "message": text,
        "action_id": id,
        "risk_score": call.score,
        "risk_explanation": call.explanation,
        "status_url": format!("/status/{id}"),
        "reason": call.holds.first().map(|hold| &hold.reason),
        "rule": call.holds.first().and_then(|hold| hold.rule.as_ref()),
    });
    let mut response = json(StatusCode::PRECONDITION_REQUIRED, body.to_string());
    response.headers_mut().insert(RETRY_AFTER, 5.into());
    response
}

pub fn relayed(reply: Reply) -> Response {
    let streams = matches!(reply.body, Body::Stream(_));
    let mut response = Response::new(reply.body);
    (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
    if streams {
        response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    response
}

/// An outcome on an HTTP door. `finish` adds that door's own touches to the upstream's reply.
pub fn outcome(outcome: Outcome, finish: impl FnOnce(&mut Reply)) -> Response {
    match outcome {
        Outcome::Reply(mut reply) => {
            finish(&mut reply);
            relayed(reply)
        }
        Outcome::Refused(cause) => refusal(&cause),
        Outcome::Held(tracked) => held(&tracked.request),
    }
}
