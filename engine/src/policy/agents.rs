//! Who a policy admits.

use foldhash::HashMap;
use std::sync::Arc;

use toolgate_crds::Agent;

use super::GatewayConfig;
use super::problem::Problems;
use crate::keys::{KeyHash, is_agent_key};

/// An agent under one policy.
#[derive(Debug)]
pub struct Caller {
    /// Who it is, the same under every policy.
    pub id: Arc<str>,
    /// What this policy calls it.
    pub name: String,
    /// The hash of its key, unless it is a ServiceAccount.
    pub key: Option<KeyHash>,
}

impl Caller {
    /// The agent under a name that no policy chose: `namespace/name` of its ServiceAccount, or its key's id.
    pub fn unlabelled(&self) -> Self {
        let name = self.id.strip_prefix("system:serviceaccount:").map(|account| account.replace(':', "/"));
        Self { id: self.id.clone(), name: name.unwrap_or_else(|| self.id.to_string()), key: self.key }
    }
}

/// The valid agents among those that a policy in `namespace` lists.
pub fn callers(agents: &[Agent], namespace: &str) -> Vec<Caller> {
    agents.iter().filter_map(|agent| caller(agent, namespace).ok()).collect()
}

pub(super) fn compile(config: &GatewayConfig, problems: &mut Problems) -> HashMap<Arc<str>, Arc<Caller>> {
    let mut callers = HashMap::default();
    for (index, agent) in config.spec.agents.iter().enumerate() {
        match caller(agent, &config.namespace) {
            Ok(caller) => {
                if callers.insert(caller.id.clone(), Arc::new(caller)).is_some() {
                    problems.add(format!("agents[{index}]"), "this agent is listed twice; remove one entry");
                }
            }
            Err((field, message)) => problems.add(format!("agents[{index}]{field}"), message),
        }
    }
    callers
}

fn caller(agent: &Agent, namespace: &str) -> Result<Caller, (&'static str, &'static str)> {
    match (&agent.service_account, &agent.key_sha256, &agent.name) {
        (Some(account), None, name) => {
            let (namespace, short) = account.split_once('/').unwrap_or((namespace, account));
            if !super::is_name(namespace) || !super::is_name(short) {
                return Err((
                    ".serviceAccount",
                    "this is not a ServiceAccount; write `name` or `namespace/name`",
                ));
            }
            let id = format!("system:serviceaccount:{namespace}:{short}").into();
            Ok(Caller { id, name: name.as_ref().unwrap_or(account).clone(), key: None })
        }
        (None, Some(hash), _) if is_agent_key(hash) => Err((
            ".keySha256",
            "this is the key itself; write its SHA-256, which `toolgate keygen` prints beside it",
        )),
        (None, Some(hash), Some(name)) => {
            let mut key = KeyHash::default();
            hex::decode_to_slice(hash.trim(), &mut key).map_err(|_| {
                (".keySha256", "this is not 64 hex digits; `toolgate keygen` makes a key and its hash")
            })?;
            let id = format!("key:{}", crate::text::head(&hex::encode(key), 32)).into();
            Ok(Caller { id, name: name.clone(), key: Some(key) })
        }
        (None, Some(_), None) => Err(("", "an agent with a key needs a `name`; add one")),
        _ => Err(("", "set exactly one of `serviceAccount` and `keySha256`")),
    }
}
