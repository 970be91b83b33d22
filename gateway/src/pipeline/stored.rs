//! What came of a call that must not run again, kept sealed in the shared state.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolgate_crds::ApprovalRequest;
use toolgate_engine::keys::Digest;
use toolgate_engine::limits;
use toolgate_engine::packed::{pack, unpack};
use toolgate_engine::verdict::{Ran, Reason, Refusal};

use crate::Gateway;
use crate::metrics::Check;
use crate::state::Spend;

/// How long results and idempotency keys are remembered.
pub const KEPT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub enum Stored {
    Reply(StatusCode, HeaderMap, Bytes),
    Refused(Refusal),
}

#[derive(Serialize, Deserialize)]
struct About {
    status: u16,
    /// The reason, the detail, and whether the tool ran.
    refusal: Option<(String, String, Ran)>,
}

/// Where the result of an approved call is.
pub fn of_request(gateway: &Gateway, uid: Option<&str>) -> Digest {
    gateway.keys.digest(&["result", uid.unwrap_or_default()])
}

/// Where the server's request for input is, within an approved call.
pub fn of_round(gateway: &Gateway, request: &ApprovalRequest, state: &str) -> Digest {
    gateway.keys.digest(&["round", request.metadata.uid.as_deref().unwrap_or_default(), state])
}

pub fn unreachable(gateway: &Gateway) -> Refusal {
    gateway.metrics.failed(Check::State, "the shared state is unreachable")
}

/// The refusal for a call that ran, but whose result was not kept.
pub fn missing() -> Refusal {
    let detail = "its result was not kept, being past the agent's quota (--max-stored-size), too old, or lost with the store";
    Refusal::new(Reason::Conflict, detail).ran(Ran::Yes)
}

impl Stored {
    /// Keeps the result, if the agent's quota has room. The agent has its own copy, so a failure is only logged.
    pub(super) async fn save(&self, gateway: &Gateway, agent: &str, key: Digest) {
        let packed = match self {
            Self::Reply(status, headers, body) => {
                pack(About { status: status.as_u16(), refusal: None }, headers, body)
            }
            Self::Refused(Refusal { reason, detail, ran, status, .. }) => pack(
                About {
                    status: status.as_u16(),
                    refusal: Some((reason.name().into(), detail.clone(), *ran)),
                },
                &HeaderMap::new(),
                b"",
            ),
        };
        let (counter, slice) =
            (gateway.keys.digest(&["stored", agent]), limits::slice(KEPT, Timestamp::now()));
        let spend = Spend { counter, per: KEPT, slice, units: packed.len() as i64 };
        let saved = async {
            let usage = gateway.state.spend(&[spend]).await?.concat();
            if limits::counted(&usage, slice).iter().map(|(_, bytes)| *bytes).sum::<i64>()
                > gateway.limits.stored_bytes as i64
            {
                tracing::warn!("a result is not kept, because agent {agent} has used up --max-stored-size");
                return gateway.state.spend(&[Spend { units: -spend.units, ..spend }]).await.map(drop);
            }
            gateway.state.put(key, &gateway.keys.seal(packed, &key.to_string(), rand::random()), KEPT).await
        };
        if let Err(error) = saved.await {
            tracing::warn!("a result is not kept: {error}");
        }
    }

    pub(super) async fn load(gateway: &Gateway, key: Digest) -> Result<Option<Self>, Refusal> {
        let open = |sealed: String| {
            let (about, headers, body) = unpack::<About>(gateway.keys.open(&sealed, &key.to_string())?)?;
            let status = StatusCode::from_u16(about.status).ok()?;
            Some(match about.refusal {
                Some((reason, detail, ran)) => {
                    Self::Refused(Refusal::new(Reason::named(&reason)?, detail).ran(ran).status(status))
                }
                None => Self::Reply(status, headers, body.into()),
            })
        };
        Ok(gateway.state.get(key).await.map_err(|_| unreachable(gateway))?.and_then(open))
    }

    /// The request for input that an approved call is waiting on, if it is.
    pub(super) async fn of_round(gateway: &Gateway, request: &ApprovalRequest) -> Option<Self> {
        Self::load(gateway, of_round(gateway, request, request.status.as_ref()?.awaiting_input.as_ref()?))
            .await
            .ok()?
    }

    /// The result of an approved call.
    pub(crate) async fn of(gateway: &Gateway, request: &ApprovalRequest) -> Result<Option<Self>, Refusal> {
        Self::load(gateway, of_request(gateway, request.metadata.uid.as_deref())).await
    }
}
