//! Recording how the one run of an approval ended.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_control::approvals::Tracked;
use toolgate_crds::{ApprovalRequest, Protocol};
use toolgate_engine::approval::lifecycle::{self, Ending};
use toolgate_engine::verdict::{Ran, Reason};

use super::{Ledger, Stored, wait};
use crate::Gateway;

pub(super) const UNANSWERED: &str = "the server closed its stream before answering; the outcome is unknown";

impl Ledger {
    pub(super) async fn finish_run(
        &self,
        claimed: Arc<Tracked>,
        result: &Stored,
        awaiting_input: Option<String>,
        audited: bool,
    ) {
        let gateway = self.gateway.clone();
        let ending = match (awaiting_input, result) {
            (Some(state), _) => Ending::AwaitingInput(state),
            (None, Stored::Reply(..)) if self.unanswered => Ending::Failed(UNANSWERED.into()),
            (None, Stored::Reply(status, ..))
                if self.route.service.policy.upstream.protocol == Protocol::Http =>
            {
                Ending::Executed(format!("the upstream answered {status}"))
            }
            (None, Stored::Reply(..)) => Ending::Executed("the server answered".into()),
            (None, Stored::Refused(refusal))
                if matches!(refusal.reason, Reason::UpstreamError | Reason::Suspended)
                    && refusal.ran != Ran::Yes =>
            {
                Ending::Failed(refusal.detail.clone())
            }
            (None, Stored::Refused(refusal)) => {
                Ending::Executed(format!("it ran, and its result was withheld: {}", refusal.detail))
            }
        };
        if let Ending::AwaitingInput(state) = &ending {
            result
                .save(
                    &gateway,
                    &self.route.caller.id,
                    super::stored::of_round(&gateway, &claimed.request, state),
                )
                .await;
        } else if !self.unanswered {
            let key = super::stored::of_request(&gateway, claimed.request.metadata.uid.as_deref());
            result.save(&gateway, &self.route.caller.id, key).await;
            if self.hung_up || self.was_cancelled().await.unwrap_or(false) {
                wait::owe(&gateway, &claimed.request).await;
            }
        }
        let audited = audited && gateway.audit.sync().await;
        if !matches!(ending, Ending::AwaitingInput(_)) {
            gateway.metrics.closed(&claimed.request);
        }
        if !record_ending(&gateway, &claimed, &ending, audited).await {
            self.gateway.tasks.spawn(async move {
                for _ in 0..20 {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    if record_ending(&gateway, &claimed, &ending, audited).await {
                        break;
                    }
                }
            });
        }
    }
}

async fn record_ending(gateway: &Gateway, claimed: &Arc<Tracked>, ending: &Ending, audited: bool) -> bool {
    let finish = |request: &ApprovalRequest| lifecycle::finish(request, ending, audited, Timestamp::now());
    let recorded = gateway.approvals.update(claimed.clone(), finish).await;
    recorded.inspect_err(|error| tracing::warn!("cannot record how an approved call ended: {error}")).is_ok()
}
