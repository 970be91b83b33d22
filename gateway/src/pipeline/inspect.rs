//! Running the result checks over a reply's headers and messages.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use toolgate_crds::OnInjection;
use toolgate_engine::json::span;
use toolgate_engine::scan::Credentials;
use toolgate_engine::scan::ingress::{Checks, Mark};
use toolgate_engine::verdict::Refusal;

use super::{Ledger, assess, flow};
use crate::catalog::Service;
use crate::heavy;
use crate::mcp::{self, lists};

/// What one call's results are checked for.
#[derive(Clone)]
pub(super) struct Inspector {
    pub credentials: Arc<Credentials>,
    /// Nothing for a trusted result.
    pub on_injection: Option<OnInjection>,
}

/// A body, or one event's data, after the checks.
pub(super) struct Checked {
    /// What to deliver instead, if anything was taken out; or why it is withheld.
    pub changed: Result<Option<Bytes>, Refusal>,
    /// A hash of it, less any JSON-RPC id.
    pub hash: u64,
    /// The id that it answers, if it is a JSON-RPC response.
    pub answers: Option<String>,
    pub awaiting_input: Option<String>,
}

impl Inspector {
    pub fn checks<'a>(&'a self, service: &'a Service) -> Checks<'a> {
        let policy = &service.policy;
        Checks {
            credentials: &self.credentials,
            on_injection: self.on_injection,
            mask: &policy.mask,
            detector: service.detector(),
            shadow: policy.shadow,
        }
    }

    pub fn headers(&self, headers: &mut HeaderMap, ledger: &mut Ledger) -> Result<(), Refusal> {
        for value in headers.values_mut() {
            if let Some(scrubbed) = self.checks(&ledger.route.service).clean_header(value.as_bytes()) {
                *value = HeaderValue::from_bytes(&scrubbed).unwrap_or(HeaderValue::from_static(""));
            }
            // Dates, types and ids are too short to hold an instruction.
            if value.len() > 40 {
                self.screen(value.as_bytes(), ledger)?;
            }
        }
        Ok(())
    }

    /// Checks text that is not a result by itself.
    pub fn screen(&self, text: &[u8], ledger: &mut Ledger) -> Result<(), Refusal> {
        self.checks(&ledger.route.service).screen(text).map_or(Ok(()), |refusal| ledger.withhold(refusal))
    }

    pub async fn message(&self, body: &Bytes, ledger: &mut Ledger) -> Checked {
        let message = ledger.mcp.as_ref().and_then(|_| mcp::Message::read(body));
        let id = message.as_ref().and_then(mcp::Message::answers);
        let own = id.and_then(|id| span(body, id.as_bytes())).unwrap_or_default();
        let mut hash = ledger.gateway.keys.hasher();
        [body.get(..own.start), body.get(own.end..)].into_iter().flatten().for_each(|part| hash.update(part));
        Checked {
            hash: hash.digest(),
            answers: id.map(str::to_owned),
            awaiting_input: message.as_ref().and_then(|message| message.awaiting_input(&ledger.gateway.keys)),
            changed: self.edit(body, message.as_ref(), ledger).await,
        }
    }

    async fn edit(
        &self,
        body: &Bytes,
        message: Option<&mcp::Message<'_>>,
        ledger: &mut Ledger,
    ) -> Result<Option<Bytes>, Refusal> {
        let service = ledger.route.service.clone();
        let (mut checks, mut filtered) = (self.checks(&service), None);
        if let Some(exchange) = ledger.mcp.as_ref().filter(|exchange| exchange.may_list)
            && let Some(list) =
                Box::pin(lists::filter(&ledger.gateway, &ledger.route, exchange, body, message, &checks))
                    .await?
        {
            ledger.outcome.result = ledger.outcome.result.max(list.mark);
            list.refusal.map_or(Ok(()), |refusal| ledger.withhold(refusal))?;
            // Its entries were scanned one by one, so that one bad tool does not take the others with it.
            checks.on_injection.take_if(|action| *action != OnInjection::Flag);
            filtered = list.changed.map(Bytes::from);
        }
        let inspection = match filtered.as_ref().unwrap_or(body) {
            large if large.len() >= heavy::BYTES => {
                let (inspector, service, body) = (
                    Self { on_injection: checks.on_injection, ..self.clone() },
                    service.clone(),
                    large.clone(),
                );
                Box::pin(heavy::work_on(body.len(), move || inspector.checks(&service).inspect(&body))).await
            }
            light => checks.inspect(light),
        };
        ledger.outcome.result = ledger.outcome.result.max(inspection.mark);
        let passed = inspection.refusal.is_none() && inspection.mark < Some(Mark::Flagged);
        inspection.refusal.map_or(Ok(()), |refusal| ledger.withhold(refusal))?;
        // A server's handshake and its tool descriptions are meant to instruct, so no model is asked about them.
        let is_result = ledger.mcp.as_ref().is_none_or(|exchange| !exchange.describes_server);
        if let (Some(model), Some(on_injection)) =
            (&service.result_model, checks.on_injection.filter(|_| passed && is_result))
        {
            Box::pin(assess::result(
                model,
                inspection.changed.as_deref().unwrap_or(body),
                on_injection,
                ledger,
            ))
            .await?;
        }
        if let Some(task) = message.filter(|_| ledger.step.is_some()).and_then(mcp::Message::new_task) {
            Box::pin(mcp::tasks::register(&ledger.gateway, &ledger.route, &task)).await?;
        }
        let changed = inspection.changed.map(Bytes::from).or(filtered);
        if ledger.trail.is_some() && !message.is_some_and(mcp::Message::says_nothing) {
            Box::pin(flow::note(ledger, changed.as_ref().unwrap_or(body), self.on_injection.is_none())).await;
        }
        Ok(changed)
    }
}
