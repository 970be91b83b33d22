//! `toolgate keygen`.

use clap::Args;
use toolgate_engine::json::quote;
use toolgate_engine::keys::{agent_key, sha256};
use toolgate_engine::policy::is_name;

use crate::style::say;

/// Make an agent key, and the entry that admits it to a policy
#[derive(Args)]
pub struct Keygen {
    /// What the policy will call the agent
    #[arg(default_value = "my-agent")]
    name: String,
    /// Print one JSON object with name, key and keySha256
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

/// A new key, and its hash in hex.
pub(crate) fn generate() -> (String, String) {
    let key = agent_key(rand::random());
    let hash = hex::encode(sha256(key.as_bytes()));
    (key, hash)
}

impl Keygen {
    /// Prints the key. It is stored nowhere.
    pub fn run(self) -> anyhow::Result<()> {
        let (key, hash) = generate();
        if self.output.is_some() {
            return Ok(say!("{}", serde_json::json!({"name": self.name, "key": key, "keySha256": hash}))?);
        }
        let is_plain = is_name(&self.name)
            && serde_saphyr::from_str::<serde_json::Value>(&self.name).is_ok_and(|read| read.is_string());
        let name = if is_plain { self.name } else { quote(&self.name) };
        say!("Give this key to the agent. It is not stored, and cannot be shown again:\n\n  {key}\n")?;
        Ok(say!(
            "Add this to the policy's spec:\n\n  agents:\n    - name: {name}\n      keySha256: \"{hash}\""
        )?)
    }
}
