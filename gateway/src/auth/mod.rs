//! Which agent is calling.

mod accounts;
mod signers;

use std::borrow::Cow;
use std::sync::Arc;

pub use accounts::Accounts;
use base64::prelude::*;
use http::HeaderMap;
use toolgate_engine::keys::{is_agent_key, sha256};
use toolgate_engine::verdict::{Reason, Refusal};

use crate::Gateway;

/// The agent's identity, from a key or a ServiceAccount token wherever its SDK put it.
pub async fn authenticate(gateway: &Gateway, headers: &HeaderMap) -> Result<Arc<str>, Refusal> {
    let presented = ["authorization", "agent-key", "x-api-key"]
        .into_iter()
        .filter_map(|name| headers.get(name)?.to_str().ok());
    let mut refusal = None;
    for credential in presented.flat_map(credentials) {
        let known = match &gateway.accounts {
            _ if is_agent_key(&credential) => {
                let agent = gateway.catalog.load().agent_with_key(&sha256(credential.as_bytes()));
                agent.ok_or_else(|| unknown("no policy lists this agent key"))
            }
            Some(accounts) if credential.starts_with("ey") => {
                Box::pin(accounts.identify(gateway, &credential)).await
            }
            _ => continue,
        };
        match known {
            Ok(agent) => return Ok(agent),
            Err(cause) => refusal = Some(cause),
        }
    }
    let accepted =
        if gateway.accounts.is_some() { "an agent key or a ServiceAccount token" } else { "an agent key" };
    Err(refusal.unwrap_or_else(|| unknown(&format!("send {accepted} as `Authorization: Bearer …`"))))
}

fn unknown(cause: &str) -> Refusal {
    Refusal::new(Reason::Unauthorized, format!("the agent is unknown; {cause}"))
}

/// A header's value without its scheme. For Basic, both the user name and the password.
fn credentials(value: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let (scheme, token) = value.trim().rsplit_once(' ').unwrap_or(("", value.trim()));
    let basic = scheme
        .trim()
        .eq_ignore_ascii_case("basic")
        .then(|| String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok());
    let pair: Vec<_> = basic
        .flatten()
        .iter()
        .flat_map(|pair| pair.splitn(2, ':'))
        .map(|part| part.to_owned().into())
        .collect();
    std::iter::once(token.into()).chain(pair)
}
