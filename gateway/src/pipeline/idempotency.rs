//! The envelope's idempotency keys. A key is marked before anything is sent, so that a crash leaves
//! it refusing rather than forgotten.

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolgate_control::approvals::{self, Key};
use toolgate_crds::{ApprovalRequest, Phase};
use toolgate_engine::approval::{fingerprint, lifecycle};
use toolgate_engine::keys::Digest;
use toolgate_engine::verdict::{Ran, Reason, Refusal};

use super::stored::{self, KEPT, Stored};
use super::{Ledger, Request, Stop, hold};
use crate::Gateway;

#[derive(Serialize, Deserialize)]
struct Record {
    /// The fingerprint of the request that used the key.
    call: String,
    state: State,
}

#[derive(Serialize, Deserialize)]
enum State {
    /// In flight, or its outcome is unknown.
    Sent,
    Answered,
    /// This request, with this uid, now answers for the key.
    Held(Key, Option<String>),
}

/// A key that this call has marked, and must settle.
pub struct Marked {
    key: Digest,
    call: String,
}

impl Marked {
    fn record(&self, state: State) -> String {
        serde_json::to_string(&Record { call: self.call.clone(), state }).unwrap_or_default()
    }

    fn result_key(&self, gateway: &Gateway) -> Digest {
        gateway.keys.digest(&["answer", &self.key.to_string(), &self.call])
    }

    /// Hands the key over to the request that holds its call.
    pub(super) async fn hold(&self, gateway: &Gateway, request: &ApprovalRequest) -> Result<(), Refusal> {
        let record = self.record(State::Held(approvals::key(request), request.metadata.uid.clone()));
        gateway.state.put(self.key, &record, KEPT).await.map_err(|_| stored::unreachable(gateway))
    }

    /// Frees the key of a call that was never sent, or keeps what came of one that was. If the store
    /// fails, the key stays marked.
    pub(super) async fn settle(self, gateway: &Gateway, agent: &str, result: &Stored) {
        let _ = match result {
            Stored::Refused(Refusal { ran: Ran::Maybe, .. }) => return,
            Stored::Refused(Refusal { ran: Ran::No, .. }) => {
                gateway.state.swap(self.key, Some(&self.record(State::Sent)), None, KEPT).await.map(drop)
            }
            _ => {
                result.save(gateway, agent, self.result_key(gateway)).await;
                gateway.state.put(self.key, &self.record(State::Answered), KEPT).await
            }
        };
    }
}

pub fn unsettled() -> Refusal {
    Refusal::new(
        Reason::Conflict,
        "a request with this idempotency key is in flight, or its outcome is unknown",
    )
    .ran(Ran::Maybe)
}

/// Marks the key, or stops the call with what an earlier one with that key came to.
pub(super) async fn look_up(request: &Request<'_>, key: &str, ledger: &mut Ledger) -> Result<(), Stop> {
    let (gateway, caller) = (ledger.gateway.clone(), &request.route.caller);
    let call = fingerprint(&gateway.keys, &request.route.service.policy, caller, &request.call);
    let marked = Marked { key: gateway.keys.digest(&["idempotency", &caller.id, key]), call };
    let mut expected = None;
    loop {
        let swapped = gateway
            .state
            .swap(marked.key, expected.as_deref(), Some(&marked.record(State::Sent)), KEPT)
            .await;
        let found = swapped.map_err(|_| stored::unreachable(&gateway))?;
        if found == expected {
            ledger.key = Some(marked);
            return Ok(());
        }
        expected = found;
        let Some(text) = &expected else { continue };
        let record: Record = serde_json::from_str(text).map_err(|_| unsettled())?;
        if record.call != marked.call {
            let refusal = Refusal::new(
                Reason::Conflict,
                "this idempotency key was used for a different request; use a new key",
            );
            return Err(refusal.status(StatusCode::UNPROCESSABLE_ENTITY).into());
        }
        let (name, uid) = match record.state {
            State::Sent => return Err(unsettled().into()),
            State::Answered => {
                return Err(Stop::Replay(
                    Stored::load(&gateway, marked.result_key(&gateway)).await?.ok_or_else(stored::missing)?,
                ));
            }
            State::Held(name, uid) => (name, uid),
        };
        let held =
            gateway.approvals.find(&name).await.map_err(|error| hold::store_failed(&gateway, &error))?;
        let now = Timestamp::now();
        let phase = match held.filter(|held| held.authentic && held.request.metadata.uid == uid) {
            Some(held) if lifecycle::is_open(&held.request, now) => {
                let approved = lifecycle::settled(&held.request, now).phase == Phase::Approved;
                ledger.approval = approved.then(|| held.clone());
                return if approved { Ok(()) } else { Err(Stop::Wait(held)) };
            }
            other => other.map(|held| lifecycle::settled(&held.request, now).phase),
        };
        match (phase, Stored::load(&gateway, stored::of_request(&gateway, uid.as_deref())).await?) {
            // It never reached the upstream, so the key may be used again.
            (Some(Phase::Denied | Phase::Expired), _)
            | (_, Some(Stored::Refused(Refusal { ran: Ran::No, .. }))) => {}
            (Some(Phase::Executed), None) => return Err(stored::missing().into()),
            (_, None | Some(Stored::Refused(Refusal { ran: Ran::Maybe, .. }))) => {
                return Err(unsettled().into());
            }
            (_, Some(result)) => return Err(Stop::Replay(result)),
        }
    }
}
