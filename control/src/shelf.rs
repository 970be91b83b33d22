//! Small objects that gateways watch directly, with no operator between: labelled ConfigMaps in the
//! install namespace, or files in the data folder.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::cluster::{Mirror, labelled, short_id};
use crate::disk;
use crate::store::{Error, attempt};

const SUBJECT_ANNOTATION: &str = "toolgate.dev/subject";
const PLAIN_KEY: &str = "content.json";
/// For what a ConfigMap could not hold otherwise.
const PACKED_KEY: &str = "content.json.zst";
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A kind of object. There is at most one about each subject.
pub trait Shelved: Serialize + DeserializeOwned + Clone + PartialEq + Send + Sync + 'static {
    /// Names the label, the ConfigMaps and the folder.
    const KIND: &str;
    /// What it is about.
    fn subject(&self) -> &str;
}

impl Shelved for toolgate_engine::pins::Pins {
    const KIND: &str = "pins";

    fn subject(&self) -> &str {
        &self.policy
    }
}

impl Shelved for toolgate_engine::suspension::Suspension {
    const KIND: &str = "suspension";

    fn subject(&self) -> &str {
        &self.agent_id
    }
}

/// Where the objects are.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a program has one or two")]
pub enum Shelf {
    /// The ConfigMaps of the install namespace.
    Cluster(Api<ConfigMap>),
    /// A data folder.
    Folder(PathBuf),
}

fn label<T: Shelved>() -> String {
    format!("toolgate.dev/{}", T::KIND)
}

fn name<T: Shelved>(subject: &str) -> String {
    format!("toolgate-{}-{}", T::KIND, short_id(subject))
}

fn parse<T: Shelved>(name: &str, content: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(content)
        .map_err(|error| Error::Refused(format!("`{name}` cannot be read: {error}")))
}

fn unwrap<T: Shelved>(object: &ConfigMap) -> Result<T, Error> {
    let name = object.metadata.name.as_deref().unwrap_or_default();
    match object.binary_data.as_ref().and_then(|data| data.get(PACKED_KEY)) {
        Some(packed) => parse(name, &zstd::decode_all(packed.0.as_slice())?),
        None => parse(
            name,
            object.data.as_ref().and_then(|data| data.get(PLAIN_KEY)).map_or(b"", String::as_bytes),
        ),
    }
}

fn wrap<T: Shelved>(value: &T, version: Option<String>) -> io::Result<ConfigMap> {
    let mut object = ConfigMap {
        metadata: labelled(
            name::<T>(value.subject()),
            &label::<T>(),
            SUBJECT_ANNOTATION,
            value.subject().into(),
        ),
        ..ConfigMap::default()
    };
    object.metadata.resource_version = version;
    match serde_json::to_string(value)? {
        text if text.len() < 64 << 10 => object.data = Some([(PLAIN_KEY.into(), text)].into()),
        text => {
            object.binary_data =
                Some([(PACKED_KEY.into(), ByteString(zstd::encode_all(text.as_bytes(), 3)?))].into())
        }
    }
    Ok(object)
}

/// The files of a kind, each with the time and size by which a change is noticed.
fn listing(folder: &Path) -> io::Result<BTreeMap<PathBuf, Option<(std::time::SystemTime, u64)>>> {
    let entries: Vec<_> = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.collect::<Result<_, _>>()?,
    };
    let paths = entries.iter().map(|entry| entry.path());
    Ok(paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "json"))
        .map(|path| (path.clone(), disk::stamp(&path)))
        .collect())
}

fn read<T: Shelved>(path: &Path) -> Result<Option<T>, Error> {
    disk::read(path)?.map(|content| parse(&path.display().to_string(), &content)).transpose()
}

/// The objects that a follower has, by name.
struct Followed<T>(BTreeMap<String, T>);

impl<T: Clone> Followed<T> {
    /// One that has become unreadable stays as it was, since dropping it would lift a restriction.
    /// Without a last good one, that is an error.
    fn update(
        &mut self,
        all: impl Iterator<Item = (String, Result<T, Error>)>,
        take: impl Fn(Vec<T>),
    ) -> Result<(), Error> {
        let (mut before, mut failure) = (std::mem::take(&mut self.0), None);
        for (name, read) in all {
            let kept = read.or_else(|error| {
                tracing::error!("{error}; repair or delete it");
                before.remove(&name).ok_or(error)
            });
            self.0.extend(kept.map_err(|error| failure = Some(error)).ok().map(|value| (name, value)));
        }
        take(self.0.values().cloned().collect());
        failure.map_or(Ok(()), Err)
    }
}

impl Shelf {
    /// All the objects of a kind.
    pub async fn list<T: Shelved>(&self) -> Result<Vec<T>, Error> {
        match self {
            Self::Cluster(api) => attempt(api.list(&ListParams::default().labels(&label::<T>())))
                .await?
                .iter()
                .map(unwrap)
                .collect(),
            Self::Folder(data) => {
                listing(&data.join(T::KIND))?.keys().filter_map(|path| read(path).transpose()).collect()
            }
        }
    }

    /// Replaces the object about `subject` with what `change` makes of it, asking again whenever someone
    /// else was faster. Nothing stands for no object.
    pub async fn update<T: Shelved>(
        &self,
        subject: &str,
        change: impl Fn(Option<&T>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let name = name::<T>(subject);
        for _ in 0..20 {
            let (old, version) = match self {
                Self::Cluster(api) => {
                    let found = attempt(api.get_opt(&name)).await?;
                    (
                        found.as_ref().map(unwrap).transpose()?,
                        found.and_then(|found| found.metadata.resource_version),
                    )
                }
                Self::Folder(data) => (read(&data.join(T::KIND).join(format!("{name}.json")))?, None),
            };
            let new = change(old.as_ref());
            if new == old {
                return Ok(new);
            }
            match self.swap(&name, old, version, new.clone()).await {
                Err(Error::Conflict) => {}
                swapped => return swapped.map(|()| new),
            }
        }
        Err(Error::Conflict)
    }

    async fn swap<T: Shelved>(
        &self,
        name: &str,
        old: Option<T>,
        version: Option<String>,
        new: Option<T>,
    ) -> Result<(), Error> {
        let usual = &PostParams::default();
        match (self, new) {
            (Self::Cluster(api), None) => attempt(api.delete(name, &DeleteParams::default())).await.map(drop),
            (Self::Cluster(api), Some(new)) if old.is_none() => {
                attempt(api.create(usual, &wrap(&new, None)?)).await.map(drop)
            }
            (Self::Cluster(api), Some(new)) => {
                attempt(api.replace(name, usual, &wrap(&new, version)?)).await.map(drop)
            }
            (Self::Folder(data), new) => {
                let folder = data.join(T::KIND);
                let path = folder.join(format!("{name}.json"));
                disk::blocking(move || {
                    disk::create_folder(&folder)?;
                    let _only_us = disk::lock(&folder)?;
                    match new {
                        _ if read(&path)? != old => Err(Error::Conflict),
                        Some(new) => {
                            Ok(disk::replace(&path, &serde_json::to_vec(&new).map_err(io::Error::other)?)?)
                        }
                        None => Ok(disk::remove(&path)?),
                    }
                })
                .await
            }
        }
    }

    /// Hands `take` all the objects of a kind before it answers, and again after each change.
    pub async fn follow<T: Shelved>(&self, take: impl Fn(Vec<T>) + Send + 'static) -> anyhow::Result<()> {
        let mut followed = Followed(BTreeMap::new());
        match self.clone() {
            Self::Cluster(api) => {
                let (signal, mut changed) = watch::channel(());
                let mirror = Mirror::of(vec![api], (), Some(&label::<T>()), signal).await?;
                let mut look = move || {
                    followed.update(
                        mirror
                            .state()
                            .iter()
                            .map(|object| (kube::ResourceExt::name_any(&**object), unwrap(object))),
                        &take,
                    )
                };
                look()?;
                tokio::spawn(async move {
                    while changed.changed().await.is_ok() {
                        let _ = look();
                    }
                });
            }
            Self::Folder(data) => {
                let mut seen = None;
                let mut look = move || {
                    let files = listing(&data.join(T::KIND))?;
                    if seen.as_ref() == Some(&files) {
                        return Ok(());
                    }
                    let read = |path: &PathBuf| Some((path.display().to_string(), read(path).transpose()?));
                    let all: Vec<_> = files.keys().filter_map(read).collect();
                    // A file that could not be opened is tried again, changed or not.
                    seen = all
                        .iter()
                        .all(|(_, read)| !matches!(read, Err(Error::Unavailable(_))))
                        .then_some(files);
                    followed.update(all.into_iter(), &take)
                };
                look()?;
                tokio::spawn(async move {
                    loop {
                        tokio::time::sleep(LOOK_EVERY).await;
                        if let Err(error @ Error::Unavailable(_)) = look() {
                            tracing::error!("{error}; what is known of its {} stays in force", T::KIND);
                            tokio::time::sleep(10 * LOOK_EVERY).await;
                        }
                    }
                });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use toolgate_engine::suspension::Suspension;

    use super::*;

    #[tokio::test]
    async fn a_folder_that_cannot_be_listed_lifts_nothing() {
        let data = tempfile::tempdir().unwrap();
        let (shelf, folder) = (Shelf::Folder(data.path().into()), data.path().join(Suspension::KIND));
        let order =
            Suspension::new(("bot".into(), "id".into()), "why".into(), "me".into(), jiff::Timestamp::now());
        shelf.update("id", |_| Some(order.clone())).await.unwrap();
        let (counts, mut count) = watch::channel(0);
        shelf.follow(move |all: Vec<Suspension>| _ = counts.send(all.len())).await.unwrap();

        std::fs::remove_dir_all(&folder).unwrap();
        std::fs::write(&folder, "no folder").unwrap();
        tokio::time::sleep(3 * LOOK_EVERY).await;
        assert_eq!(*count.borrow(), 1);
        assert!(shelf.list::<Suspension>().await.is_err());

        std::fs::remove_file(&folder).unwrap();
        count.wait_for(|count| *count == 0).await.unwrap();
    }
}
