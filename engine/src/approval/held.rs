//! Turning a call into an ApprovalRequest that only this gateway's keys can have made.

use std::collections::BTreeSet;

use base64::prelude::*;
use http::HeaderMap;
use jiff::Timestamp;
use toolgate_crds::{ApprovalRequest, HeldCall, Hold};

use super::lifecycle::time;
use crate::call::{Call, headers, mcp};
use crate::json::object;
use crate::keys::{Keyring, feed};
use crate::packed::{pack, unpack};
use crate::policy::{ApprovalSettings, Baseline, Caller, Policy};
use crate::risk::{FAILURE_HOLD, Score};
use crate::text::{inert, shorten};
use crate::verdict::{Reason, Refusal};

/// The largest body that a person is asked to review.
pub const MAX_REVIEWED_BYTES: usize = 320 * 1024;
/// etcd takes 1.5 MiB, and the status and the decision need room too.
const MAX_STORED_BYTES: usize = 1400 * 1024;

/// Equal for the same call by the same agent to the same upstream.
pub fn fingerprint(keys: &Keyring, policy: &Policy, caller: &Caller, call: &Call) -> String {
    let digest = keys.digest_with(|sink| {
        feed(&["call", &caller.id, &policy.key, policy.upstream.url.as_str()], sink);
        call.identity(sink);
    });
    digest.to_string()
}

/// A call that the checks have held.
pub struct Held<'a> {
    /// The policy that holds it.
    pub policy: &'a Policy,
    /// Who made it.
    pub caller: &'a Caller,
    /// The call.
    pub call: &'a Call<'a>,
    /// Its [`fingerprint`].
    pub fingerprint: &'a str,
    /// Why it is held.
    pub holds: &'a [Hold],
    /// Its risk score.
    pub score: &'a Score,
    /// The baseline whose rule holds it, if one does. Its namespace and settings then apply.
    pub baseline: Option<&'a Baseline>,
}

impl Held<'_> {
    /// Where its request is created.
    pub fn namespace(&self) -> &str {
        self.baseline.map_or(&self.policy.namespace, |baseline| &baseline.namespace)
    }

    /// Its deadlines and limits.
    pub fn settings(&self) -> &ApprovalSettings {
        self.baseline
            .map_or(&self.policy.approval, |baseline| baseline.approval(self.policy.upstream.protocol))
    }

    /// What the reviewer sees, with the request that will run sealed beside it. `wire_body` is the
    /// body as it will be sent, which may be compressed.
    pub fn for_review(
        &self,
        wire_body: &[u8],
        keys: &Keyring,
        nonce: [u8; 12],
        now: Timestamp,
    ) -> Result<HeldCall, Refusal> {
        let Self { policy, call, .. } = self;
        let too_large = || {
            let detail = format!(
                "it needs approval, and is too large to review (the limit is {} KiB)",
                MAX_REVIEWED_BYTES / 1024
            );
            Refusal::new(Reason::TooLarge, detail)
        };
        if call.body.len() > MAX_REVIEWED_BYTES {
            return Err(too_large());
        }
        let (body, binary) = match (call.name(), str::from_utf8(call.body)) {
            (Some(_), _) => (shown_arguments(call), false),
            (None, Ok(text)) => (text.to_owned(), false),
            (None, Err(_)) => (BASE64_STANDARD.encode(call.body), true),
        };
        let path = call.path().map(|path| path.raw);
        let separator = if call.raw_query.is_empty() { "" } else { "?" };
        let below = [path.unwrap_or_default(), separator, call.raw_query].concat();
        let summary = call.name().map_or_else(|| format!("{} {below}", call.method), str::to_owned);
        let shown_headers =
            headers::joined(call.headers).filter(|(name, _)| !matches!(*name, "cookie" | "mcp-session-id"));
        let settings = self.settings();
        let only_the_model_failed = self.score.is_fallback()
            && self.holds.len() == 1
            && self.holds.iter().all(|hold| hold.reason == Reason::Risk.name());
        let timeout =
            if only_the_model_failed { settings.timeout.min(FAILURE_HOLD) } else { settings.timeout };
        let held = HeldCall {
            summary: inert(&shorten(&summary, 60)),
            agent: self.caller.name.clone(),
            agent_id: self.caller.id.to_string(),
            policy: policy.name.clone(),
            policy_namespace: (self.namespace() != policy.namespace).then(|| policy.namespace.clone()),
            recent: Vec::new(),
            method: call.method.into(),
            url: format!("{}{below}", policy.upstream.base()),
            tool: call.name().map(str::to_owned),
            path: path.map(str::to_owned),
            headers: shown_headers.map(|(name, value)| (name.to_owned(), value)).collect(),
            body,
            binary,
            intent: call.intent.map(|intent| shorten(intent, 2000).into_owned()),
            session: call.session.map(str::to_owned),
            score: self.score.value,
            explanation: self.score.explanation(call),
            holds: self.holds.to_vec(),
            reviewers: self
                .holds
                .iter()
                .map(|hold| hold.reviewers.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            held_at: time(now),
            // Rounded up, since stored times have whole seconds.
            expires_at: time(now + timeout + std::time::Duration::from_millis(999)),
            valid_for_seconds: settings.valid_for.as_secs_f64().ceil() as i64,
            max_grant: settings
                .max_grant
                .filter(|_| self.holds.iter().any(|hold| super::grant::may_cover(self.policy, hold)))
                .map(|longest| format!("{}s", longest.as_secs())),
            fingerprint: self.fingerprint.into(),
            sealed: path
                .map(|_| keys.seal(pack(call.raw_query, call.headers, wire_body), self.fingerprint, nonce)),
        };
        let fits = serde_json::to_vec(&held).is_ok_and(|stored| stored.len() <= MAX_STORED_BYTES);
        if fits { Ok(held) } else { Err(too_large()) }
    }
}

/// The arguments as written. If `params` holds anything else that the server may act on, all of it.
fn shown_arguments(call: &Call) -> String {
    let crate::call::Payload::Message(message) = call.payload else { return String::new() };
    let params = message.get("params").map(|params| params.members()).unwrap_or_default();
    let own_key = if call.method.starts_with("resources/") { "uri" } else { "name" };
    let counted: Vec<_> =
        params.iter().filter(|(key, value)| key != own_key && mcp::is_part_of_the_call(key, value)).collect();
    match counted.as_slice() {
        [(key, arguments)] if key == "arguments" => arguments.raw.to_owned(),
        _ => object(counted),
    }
}

/// The parts of an HTTP request that a review leaves out or cannot show byte for byte.
pub struct SealedRequest {
    /// The query, without its `?`.
    pub query: String,
    /// The headers to forward.
    pub headers: HeaderMap,
    /// The body as sent.
    pub body: Vec<u8>,
}

impl SealedRequest {
    /// Opens the request of a held HTTP call.
    pub fn open(held: &HeldCall, keys: &Keyring) -> Option<Self> {
        let (query, headers, body) = unpack(keys.open(held.sealed.as_ref()?, &held.fingerprint)?)?;
        Some(Self { query, headers, body })
    }
}

/// The proof, for `status.binding`, that a gateway made this very object with this very call. A copy
/// has another uid, so it proves nothing there.
pub fn binding(request: &ApprovalRequest, keys: &Keyring) -> String {
    with_bound_parts(request, |parts| keys.sign(parts))
}

/// Whether the request carries its own [`binding`].
pub fn is_authentic(request: &ApprovalRequest, keys: &Keyring) -> bool {
    let given = request.status.as_ref().and_then(|status| status.binding.as_deref());
    given.is_some_and(|given| with_bound_parts(request, |parts| keys.verify(parts, given)))
}

/// Fields added later must be skipped when absent, or stored requests would stop verifying.
fn with_bound_parts<T>(request: &ApprovalRequest, use_parts: impl FnOnce(&[&str]) -> T) -> T {
    let [uid, namespace, name] = [&request.metadata.uid, &request.metadata.namespace, &request.metadata.name]
        .map(|part| part.as_deref().unwrap_or_default());
    let [call, change] =
        [serde_json::to_string(&request.spec.call), serde_json::to_string(&request.spec.tool_change)];
    use_parts(&["binding/1", uid, namespace, name, &call.unwrap_or_default(), &change.unwrap_or_default()])
}

/// Whether the groups that reviewed `held` include all that hold the call now. A team's group never
/// stands in for a baseline's of the same name.
pub fn covers(held: &HeldCall, holds: &[Hold]) -> bool {
    let is_a_baselines = held.holds.iter().any(|hold| hold.baseline.is_some());
    holds
        .iter()
        .all(|hold| held.reviewers.contains(&hold.reviewers) && (hold.baseline.is_none() || is_a_baselines))
}
