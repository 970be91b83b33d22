//! The emergency stop.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::{inert, suggest};
use crate::verdict::{Reason, Refusal};

/// An order to stop one agent, under every policy and in every mode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspension {
    version: u32,
    /// The agent's identity.
    pub agent_id: String,
    /// What it was called.
    pub agent: String,
    /// Why.
    pub reason: String,
    /// Who stopped it.
    pub by: String,
    /// Since when.
    pub since: Timestamp,
}

impl Suspension {
    /// Stops the agent with this name and identity.
    pub fn new((agent, agent_id): (String, String), reason: String, by: String, since: Timestamp) -> Self {
        Self { version: 1, agent_id, agent, reason, by, since }
    }
}

/// What a suspended agent is told. The reason is for people, and may describe an incident.
pub fn refusal() -> Refusal {
    Refusal::new(Reason::Suspended, "an administrator has suspended this agent")
}

/// The one agent that `given` means among these names and identities. A ServiceAccount also goes by
/// `namespace/name`.
pub fn identify(given: &str, known: &BTreeSet<(String, String)>) -> Result<(String, String), String> {
    let account = format!("system:serviceaccount:{}", given.replace('/', ":"));
    let is_it = |(name, id): &&(String, String)| {
        *id == given || *id == account || name == given && !given.contains(':')
    };
    let exact = known.iter().find(|(_, id)| *id == given || *id == account);
    let ids: BTreeSet<_> = known.iter().filter(is_it).map(|(_, id)| id.as_str()).collect();
    match exact.or(known.iter().find(is_it).filter(|_| ids.len() == 1)) {
        Some(only) => Ok(only.clone()),
        None if known.is_empty() => Err(format!("there is no agent `{}`, nor any other", inert(given))),
        None if ids.is_empty() => {
            let names: BTreeSet<_> = known.iter().map(|(name, _)| name.as_str()).collect();
            Err(format!(
                "there is no agent `{}`; {}",
                inert(given),
                inert(&suggest(given, &Vec::from_iter(names)))
            ))
        }
        None => Err(format!(
            "`{}` names several agents; use one of `{}`",
            inert(given),
            Vec::from_iter(ids).join("`, `")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_mean_one_agent() {
        let known = [
            ("bot", "system:serviceaccount:a:bot"),
            ("bot", "key:1"),
            ("a/bot", "key:2"),
            ("laptop", "key:1"),
        ];
        let known = known.map(|(name, id)| (name.to_owned(), id.to_owned())).into();
        let id = |given| identify(given, &known).map(|(_, id)| id);
        assert_eq!(id("laptop").unwrap(), "key:1");
        assert_eq!(id("a/bot").unwrap(), "system:serviceaccount:a:bot");
        assert!(id("bot").unwrap_err().contains("several agents; use one of `key:1`"));
        assert!(id("lapto").unwrap_err().contains("did you mean `laptop`?"));
    }
}
