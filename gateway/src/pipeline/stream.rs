//! Relaying server-sent events, each checked before the agent sees it. A hit ends the stream, and
//! earlier events stay delivered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts as Head;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;
use toolgate_engine::scan::seam::{Seam, running_text};
use toolgate_engine::verdict::{Ran, Refusal};

use super::forward::{Received, unreadable};
use super::inspect::Inspector;
use super::ledger::Answer;
use super::{Body, Ledger, Reply, Request, Stage, Stored, assess, flow};
use crate::capacity::Room;
use crate::sse::{Parts, Splitter};
use crate::{body, doors, upstream};

/// How much text of short events is gathered for one question to the result model.
const MODEL_BATCH: usize = 2000;
/// How long an agent may leave an event unread.
const READING_TIME: Duration = Duration::from_secs(60);
struct Relay {
    inspector: Inspector,
    agent: mpsc::Sender<Bytes>,
    status: StatusCode,
    headers: HeaderMap,
    /// Whether the stream is meant to stay open, and so has no deadline and no total size.
    listens: bool,
    splitter: Splitter,
    total: usize,
    unread_sizes: [usize; 3],
    seam: Seam,
    /// The text of events that were each too short for the result model.
    unread: String,
    hash: u64,
    /// All that was delivered, if the result is to be stored.
    kept: Vec<u8>,
}

/// How a stream ended.
enum End {
    /// With the answer to an MCP request, in this event.
    Answered(Answer, Bytes),
    /// With a refusal, for the request with this id if the stream carries others' answers.
    Refused(Refusal, Option<String>),
    Closed,
    AgentLeft,
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal, None)
    }
}

/// An event counts against the budget until the agent has read it, even after the call has ended.
fn counted(room: Option<&Arc<Room>>, event: Bytes) -> Bytes {
    match room {
        Some(room) => room.keep_for(event),
        None => event,
    }
}

pub(super) fn relay(
    request: &Request,
    mut head: Head,
    source: Received,
    inspector: Inspector,
    ledger: Ledger,
) -> Reply {
    head.headers.remove(CONTENT_LENGTH);
    let listens = ledger.mcp.as_ref().map_or(request.method == Method::GET, |exchange| exchange.listens);
    let (agent, events) = mpsc::channel(2);
    let relay = Relay {
        inspector,
        agent,
        status: head.status,
        headers: head.headers.clone(),
        listens,
        splitter: Splitter::default(),
        total: 0,
        unread_sizes: [0; 3],
        seam: Seam::default(),
        unread: String::new(),
        hash: 0,
        kept: Vec::new(),
    };
    let approved = ledger.is_claimed();
    ledger.gateway.clone().tasks.spawn(relay.run(source, ledger));
    Reply { status: head.status, headers: head.headers, body: Body::Stream(events), approved }
}

impl Relay {
    async fn run(mut self, mut source: Received, mut ledger: Ledger) {
        ledger.stages.begin(Stage::Upstream);
        let Err(end) = self.pump(&mut source, &mut ledger).await;
        ledger.outcome.timings.upstream_us = ledger.sent.elapsed().as_micros() as u64;
        ledger.hung_up = self.agent.is_closed();
        let (exchange, room) = (ledger.mcp.clone(), ledger.room.clone());
        let (answer, last_event, id) = match end {
            End::AgentLeft => return ledger.abandon(),
            End::Answered(answer, event) => (answer, Some(event), None),
            End::Refused(refusal, id) => (refusal.into(), None, id),
            End::Closed => {
                ledger.unanswered =
                    !self.listens && exchange.as_ref().is_some_and(|exchange| exchange.id.is_some());
                let result = Stored::Reply(
                    self.status,
                    std::mem::take(&mut self.headers),
                    std::mem::take(&mut self.kept).into(),
                );
                (Answer { result, hash: Some(self.hash), awaiting_input: None }, None, None)
            }
        };
        let last_event = match (ledger.close(answer).await, exchange) {
            (Stored::Reply(..), _) => last_event,
            (Stored::Refused(refusal), Some(exchange)) => exchange.refusal_event(&refusal, id),
            (Stored::Refused(refusal), None) => Some(
                Parts {
                    data: doors::refusal_body(&refusal).to_string().into(),
                    other: b"event: error\n".into(),
                }
                .to_event(),
            ),
        };
        if let Some(event) = last_event {
            let _ = self.agent.send_timeout(counted(room.as_ref(), event), READING_TIME).await;
        }
        drop(self);
        // The server ends the stream after its answer; reading that end keeps the connection for reuse.
        if let Received::Events(mut rest) = source {
            let _ = tokio::time::timeout(Duration::from_millis(200), rest.frame()).await;
        }
    }

    async fn pump(
        &mut self,
        source: &mut Received,
        ledger: &mut Ledger,
    ) -> Result<std::convert::Infallible, End> {
        let limit = ledger.gateway.limits.result_bytes;
        while let Some(chunk) = self.read(source, ledger).await? {
            let room = ledger.room.clone();
            room.as_ref().map_or(Ok(()), |room| room.grow(chunk.len())).map_err(|full| full.ran(Ran::Yes))?;
            self.splitter.push(&chunk);
            self.total = if self.listens && !ledger.keeps_result() {
                self.splitter.held()
            } else {
                self.total + chunk.len()
            };
            if self.total > limit {
                return Err(unreadable(&body::Error::TooLarge, limit).into());
            }
            while let Some(event) = self.splitter.next() {
                let size = event.len();
                self.deliver(event, ledger).await?;
                // The agent may have yet to take the last few.
                self.unread_sizes.rotate_left(1);
                let [.., oldest] = &mut self.unread_sizes;
                room.iter().filter(|_| !ledger.keeps_result()).for_each(|room| room.shrink(*oldest));
                *oldest = size;
            }
        }
        if let Some(rest) = self.splitter.finish() {
            self.deliver(rest, ledger).await?;
        }
        self.catch_up(ledger).await?;
        Err(End::Closed)
    }

    async fn read(&self, source: &mut Received, ledger: &Ledger) -> Result<Option<Bytes>, End> {
        let incoming = match source {
            Received::Whole(all) => return Ok(Some(std::mem::take(all)).filter(|all| !all.is_empty())),
            Received::Events(incoming) => incoming,
        };
        // A stream may last while it keeps talking, but an approved run has the deadline that it claimed.
        let timeout = ledger.route.service.policy.upstream.timeout;
        let due = if ledger.is_claimed() { ledger.sent } else { Instant::now() } + timeout;
        tokio::select! {
            biased;
            refusal = ledger.gateway.suspensions.of(&ledger.route.caller.id) => Err(refusal.ran(Ran::Yes).into()),
            () = ledger.gateway.draining.cancelled(), if self.listens => Ok(None),
            () = ledger.gateway.out_of_time.cancelled() => Err(upstream::stopped().into()),
            frame = incoming.frame() => match frame.transpose() {
                Ok(frame) => Ok(frame.map(|frame| frame.into_data().unwrap_or_default())),
                Err(_) => Err(unreadable(&body::Error::Cut, 0).into()),
            },
            () = self.agent.closed(), if !ledger.keeps_result() || self.listens && !ledger.is_claimed() => {
                if ledger.keeps_result() { Ok(None) } else { Err(End::AgentLeft) }
            }
            () = tokio::time::sleep_until(due.into()), if !self.listens || ledger.is_claimed() => Err(upstream::timed_out(timeout).into()),
        }
    }

    async fn deliver(&mut self, mut event: Bytes, ledger: &mut Ledger) -> Result<(), End> {
        let mut parts = Parts::of(&event);
        let checked = self.inspector.message(&parts.data, ledger).await;
        let refused = |refusal: Refusal| End::Refused(refusal.ran(Ran::Yes), checked.answers.clone());
        let data = checked.changed.map_err(refused)?;
        self.inspector.screen(&parts.other, ledger).map_err(refused)?;
        let other = self.inspector.credentials.scrub(&parts.other);
        if data.is_some() || other.is_some() {
            parts = Parts { data: data.unwrap_or(parts.data), other: other.unwrap_or(parts.other) };
            event = parts.to_event();
        }

        let is_last = checked.answers.is_some() && !self.listens;
        if !(is_last && self.seam.is_empty()) {
            self.screen_seam(&parts.data, ledger).map_err(refused)?;
        }
        if is_last || self.unread.len() > MODEL_BATCH {
            self.catch_up(ledger).await.map_err(refused)?;
        }
        if is_last {
            let headers =
                HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
            let result = Stored::Reply(self.status, headers, parts.data);
            // The stream ends here, so a CR may not wait for its LF.
            let event =
                if event.ends_with(b"\r\n\r") { [&event, b"\n".as_slice()].concat().into() } else { event };
            return Err(End::Answered(
                Answer { result, hash: Some(checked.hash), awaiting_input: checked.awaiting_input },
                event,
            ));
        }
        flow::remember(ledger, None).await.map_err(refused)?;
        self.hash = self.hash.rotate_left(1) ^ checked.hash;
        if ledger.keeps_result() {
            self.kept.extend_from_slice(&event);
        }
        match ledger
            .gateway
            .out_of_time
            .run_until_cancelled(self.agent.send_timeout(counted(ledger.room.as_ref(), event), READING_TIME))
            .await
        {
            None => Err(upstream::stopped().into()),
            Some(Err(SendTimeoutError::Timeout(_))) => {
                Err(upstream::failed("the agent stopped reading the stream").into())
            }
            Some(Err(SendTimeoutError::Closed(_))) if !ledger.keeps_result() => Err(End::AgentLeft),
            Some(_) => Ok(()),
        }
    }

    /// Has the result model read what short events have added up to.
    async fn catch_up(&mut self, ledger: &mut Ledger) -> Result<(), Refusal> {
        let (text, model) = (std::mem::take(&mut self.unread), ledger.route.service.result_model.clone());
        match model.zip(self.inspector.on_injection) {
            Some((model, on_injection)) => {
                assess::result(&model, text.as_bytes(), on_injection, ledger).await
            }
            None => Ok(()),
        }
    }

    fn screen_seam(&mut self, data: &[u8], ledger: &mut Ledger) -> Result<(), Refusal> {
        let running = running_text(data);
        let injection = self.seam.join(&running, &self.inspector.checks(&ledger.route.service))?;
        injection.map_or(Ok(()), |refusal| ledger.withhold(refusal))?;
        let policy = &ledger.route.service.policy;
        if policy.result_model.is_some() && running.len() <= policy.result_limits.min_length {
            self.unread.push_str(&running);
        }
        Ok(())
    }
}
