//! Session ids carry proof of whose they are, so no replica needs to remember one.

use http::{HeaderMap, HeaderName, HeaderValue};
use toolgate_engine::keys::{Digest, Keyring};
use toolgate_engine::verdict::{Reason, Refusal};

use crate::catalog::Route;

pub const HEADER: HeaderName = HeaderName::from_static("mcp-session-id");

fn proof(keys: &Keyring, route: &Route, id: &str) -> Digest {
    keys.digest(&["session", &route.caller.id, &route.service.policy.key, id])
}

/// Adds the proof to the id in a reply.
pub fn bind(headers: &mut HeaderMap, keys: &Keyring, route: &Route) {
    let Some(id) = headers.remove(HEADER) else { return };
    let bound = id
        .to_str()
        .ok()
        .and_then(|id| HeaderValue::try_from(format!("{id}.{}", proof(keys, route, id))).ok());
    headers.extend(bound.map(|bound| (HEADER, bound)));
}

/// Leaves the upstream's own id in a request, if the session is this agent's.
pub fn unbind(headers: &mut HeaderMap, keys: &Keyring, route: &Route) -> Result<(), Refusal> {
    let Some(bound) = headers.get(HEADER) else { return Ok(()) };
    let own = bound
        .to_str()
        .ok()
        .and_then(|bound| bound.rsplit_once('.'))
        .filter(|(id, given)| proof(keys, route, id).matches(given));
    let id = own.and_then(|(id, _)| HeaderValue::from_str(id).ok());
    headers.insert(
        HEADER,
        id.ok_or_else(|| {
            Refusal::new(Reason::NotFound, "this agent has no such session; initialize a new one")
        })?,
    );
    Ok(())
}
