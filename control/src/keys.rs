//! Where the gateway's keys are kept. They are made on first start and never replaced.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use toolgate_engine::keys::{Keyring, StoredKeys};

use crate::disk;

const SECRET: &str = "toolgate-keys";
const FILE: &str = "keys.json";

fn generate() -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&StoredKeys::new(rand::random(), rand::random()))?)
}

/// The keys in a data folder.
pub fn in_folder(data: &Path) -> Result<Keyring> {
    let path = data.join(FILE);
    let load = || {
        disk::create_folder(data)?;
        let _only_us = disk::lock(data)?;
        if !path.exists() {
            disk::replace(&path, &generate()?)?;
        }
        anyhow::Ok(Keyring::load(&std::fs::read(&path)?)?)
    };
    load().with_context(|| format!("cannot use `{}`", path.display()))
}

/// The keys in the install namespace, which the operator makes if they are not there.
pub async fn ensure_in_cluster(secrets: &Api<Secret>) -> Result<Keyring> {
    let secret = Secret {
        metadata: ObjectMeta { name: Some(SECRET.into()), ..ObjectMeta::default() },
        data: Some([(FILE.into(), ByteString(generate()?))].into()),
        ..Secret::default()
    };
    match secrets.create(&PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        created => drop(created.with_context(|| format!("cannot create Secret `{SECRET}`"))?),
    }
    await_in_cluster(secrets).await
}

/// The keys in the install namespace, as soon as they are there.
pub async fn await_in_cluster(secrets: &Api<Secret>) -> Result<Keyring> {
    let mut reported = String::new();
    loop {
        let cause = match secrets.get(SECRET).await {
            Ok(secret) => {
                let stored = secret.data.unwrap_or_default().remove(FILE);
                return Ok(Keyring::load(
                    &stored.with_context(|| format!("Secret `{SECRET}` has no key `{FILE}`"))?.0,
                )?);
            }
            Err(error) => crate::cluster::describe(&error),
        };
        if cause != reported {
            tracing::warn!("waiting for the operator to create Secret `{SECRET}`: {cause}");
            reported = cause;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
