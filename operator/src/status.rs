//! What a GatePolicy's status should say.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use toolgate_control::cluster::short_id;
use toolgate_control::report::Report;
use toolgate_crds::{GatePolicyStatus, Protocol};
use toolgate_engine::approval::lifecycle::time;
use toolgate_engine::policy::{Problem, Resolution};
use toolgate_engine::text::shorten;

/// What the operator knows about one policy.
pub struct Observed<'a> {
    pub generation: Option<i64>,
    pub resolution: &'a Resolution,
    /// The revision of its config.
    pub revision: Option<&'a str>,
    /// What each live gateway runs.
    pub gateways: &'a [Report],
    pub gateway_url: &'a str,
}

impl Observed<'_> {
    /// Equal to `previous` if nothing has changed, so that an idle operator writes nothing.
    pub fn status(&self, previous: &GatePolicyStatus, now: Timestamp) -> GatePolicyStatus {
        let Resolution { config, problems } = self.resolution;
        let served = config.as_ref().map(|config| config.key()).zip(self.revision);
        let runs_it =
            |gateway: &&Report| served.as_ref().is_some_and(|(key, revision)| gateway.runs(key, revision));
        let failure = served.as_ref().and_then(|(key, _)| {
            self.gateways.iter().find_map(|gateway| gateway.failures.get(&short_id(key)))
        });
        let (running, all) = (self.gateways.iter().filter(runs_it).count(), self.gateways.len());

        let accepted = match problems.as_slice() {
            [] => (true, "Accepted", "the policy compiles and its Secrets exist".to_owned()),
            _ => (false, "Invalid", problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n")),
        };
        let ready = match &served {
            None => (false, "NotAccepted", "the policy is not served; see the Accepted condition".to_owned()),
            Some((_, revision)) if !accepted.0 => {
                (false, "LastGoodServed", format!("revision {revision} is served until the policy is fixed"))
            }
            _ if all == 0 => (false, "NoGateways", "no gateway is running".into()),
            _ if let Some(cause) = failure => {
                (false, "LoadFailed", format!("a gateway cannot load this revision: {cause}"))
            }
            _ if running < all => {
                (false, "RollingOut", format!("{running} of {all} gateways run this revision"))
            }
            _ => (true, "Ready", "every gateway runs this revision".into()),
        };
        let condition = |kind: &str, (holds, reason, message): (bool, &str, String)| {
            let status = if holds { "True" } else { "False" };
            let unflipped = previous.conditions.iter().find(|old| old.type_ == kind && old.status == status);
            Condition {
                type_: kind.into(),
                status: status.into(),
                reason: reason.into(),
                message: shorten(&message, 30_000).into_owned(),
                observed_generation: self.generation,
                last_transition_time: unflipped
                    .map_or_else(|| time(now), |old| old.last_transition_time.clone()),
            }
        };
        let url = config.as_ref().and_then(|config| {
            let door = if config.spec.upstream.as_ref()?.protocol == Protocol::Mcp { "mcp" } else { "http" };
            Some(format!("{}/{door}/{}", self.gateway_url.trim_end_matches('/'), config.key()))
        });
        let conditions = vec![condition("Accepted", accepted), condition("Ready", ready)];
        GatePolicyStatus { conditions, revision: self.revision.map(Into::into), url }
    }
}
