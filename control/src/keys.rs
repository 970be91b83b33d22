//! Where the gateway's keys are kept. They are made on first start and never replaced.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use toolgate_engine::keys::{Keyring, StoredKeys};

use crate::cluster::describe;
use crate::disk;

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

/// The keys in a data folder, if a standalone gateway has made them.
pub fn kept_in(data: &Path) -> Result<Option<Keyring>> {
    let path = data.join(FILE);
    let load = || anyhow::Ok(disk::read(&path)?.map(|stored| Keyring::load(&stored)).transpose()?);
    load().with_context(|| format!("cannot use `{}`", path.display()))
}

/// Creates a Secret with one key, unless one of that name exists.
pub async fn ensure_secret(secrets: &Api<Secret>, name: &str, key: &str, value: Vec<u8>) -> Result<()> {
    let secret = Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        data: Some([(key.into(), ByteString(value))].into()),
        ..Secret::default()
    };
    match secrets.create(&PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => {
            created.map(drop).map_err(|error| anyhow!("cannot create Secret `{name}`: {}", describe(&error)))
        }
    }
}

/// The keys in the install namespace, which the operator makes if they are not there.
pub async fn ensure_in_cluster(secrets: &Api<Secret>, name: &str) -> Result<Keyring> {
    ensure_secret(secrets, name, FILE, generate()?).await?;
    await_in_cluster(secrets, name).await
}

/// The keys in the install namespace, as soon as they are there.
pub async fn await_in_cluster(secrets: &Api<Secret>, name: &str) -> Result<Keyring> {
    let mut reported = String::new();
    loop {
        let cause = match secrets.get(name).await {
            Ok(secret) => {
                let stored = secret.data.unwrap_or_default().remove(FILE);
                return Ok(Keyring::load(
                    &stored.with_context(|| format!("Secret `{name}` has no key `{FILE}`"))?.0,
                )?);
            }
            Err(error) => describe(&error),
        };
        if cause != reported {
            tracing::warn!("waiting for the operator to create Secret `{name}`: {cause}");
            reported = cause;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
