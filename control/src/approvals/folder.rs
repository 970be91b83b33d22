//! ApprovalRequests as files, one `NAMESPACE_NAME.json` each, shared by every process on the machine.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use notify::{EventKind, RecursiveMode, Watcher};
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::lifecycle::{self, Answer};

use super::{Change, Key, Store, key};
use crate::disk;
use crate::store::Error;

/// The requests in a data folder.
#[derive(Clone)]
pub struct Folder(Arc<PathBuf>);

impl Folder {
    /// For a gateway, which makes the folder if need be.
    pub fn create(data: &Path) -> Result<Self, Error> {
        disk::create_folder(&data.join("approvals"))?;
        Self::open(data)
    }

    /// For a reviewer, to whom a missing folder means a wrong path.
    pub fn open(data: &Path) -> Result<Self, Error> {
        let folder = data.join("approvals").canonicalize().map_err(|error| {
            Error::Unavailable(format!(
                "`{}` is not a gateway's data folder ({error}); pass the --data-dir of `toolgate serve`",
                data.display()
            ))
        })?;
        Ok(Self(folder.into()))
    }

    fn path(&self, (namespace, name): &Key) -> PathBuf {
        self.0.join(format!("{namespace}_{name}.json"))
    }

    fn read(&self, key: &Key) -> Result<Option<ApprovalRequest>, Error> {
        let parse = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes)
                .inspect_err(|error| tracing::warn!("{}: {error}", self.path(key).display()))
                .ok()
        };
        Ok(disk::read(&self.path(key))?.and_then(parse))
    }

    fn read_all(&self) -> Result<Vec<ApprovalRequest>, Error> {
        let keys = std::fs::read_dir(&*self.0)?.flatten().filter_map(|entry| key_of(&entry.path()));
        keys.filter_map(|key| self.read(&key).transpose()).collect()
    }

    /// Replaces a request with what `change` makes of it, with the folder locked.
    async fn write(
        &self,
        key: Key,
        change: impl FnOnce(Option<ApprovalRequest>) -> Result<ApprovalRequest, Error> + Send + 'static,
    ) -> Result<ApprovalRequest, Error> {
        let folder = self.clone();
        disk::blocking(move || {
            let _only_us = disk::lock(&folder.0)?;
            let mut request = change(folder.read(&key)?)?;
            request.metadata.resource_version = Some((super::index::version(&request) + 1).to_string());
            disk::replace(
                &folder.path(&key),
                &serde_json::to_vec_pretty(&request).map_err(io::Error::other)?,
            )?;
            Ok(request)
        })
        .await
    }

    /// What became of one request, or of all.
    async fn look(self, only: Option<Key>) -> Option<Change> {
        let change = disk::blocking(move || match only {
            Some(key) => {
                Ok(self.read(&key)?.map_or(Change::Deleted(key), |request| Change::Applied(request.into())))
            }
            None => self.read_all().map(Change::Listed),
        });
        change.await.inspect_err(|error| tracing::warn!("{error}")).ok()
    }
}

fn key_of(path: &Path) -> Option<Key> {
    let (namespace, name) = path.file_name()?.to_str()?.strip_suffix(".json")?.split_once('_')?;
    Some((namespace.into(), name.into()))
}

#[async_trait]
impl Store for Folder {
    async fn create(&self, mut request: ApprovalRequest) -> Result<ApprovalRequest, Error> {
        request.metadata.uid = Some(uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string());
        request.metadata.creation_timestamp = Some(lifecycle::time(Timestamp::now()));
        self.write(key(&request), |stored| stored.map_or(Ok(request), |_| Err(Error::Conflict))).await
    }

    async fn get(&self, key: &Key) -> Result<Option<ApprovalRequest>, Error> {
        let (folder, key) = (self.clone(), key.clone());
        disk::blocking(move || folder.read(&key)).await
    }

    async fn list(&self) -> Result<Vec<ApprovalRequest>, Error> {
        let folder = self.clone();
        disk::blocking(move || folder.read_all()).await
    }

    async fn swap_status(&self, request: ApprovalRequest) -> Result<ApprovalRequest, Error> {
        self.write(key(&request), move |stored| {
            let unchanged =
                stored.filter(|stored| stored.metadata == request.metadata).ok_or(Error::Conflict)?;
            Ok(ApprovalRequest { status: request.status, ..unchanged })
        })
        .await
    }

    async fn decide(&self, request: &ApprovalRequest, answer: &Answer) -> Result<ApprovalRequest, Error> {
        let (uid, answer) = (request.metadata.uid.clone(), answer.clone());
        self.write(key(request), move |stored| {
            let stored = stored.filter(|stored| stored.metadata.uid == uid).ok_or(Error::Conflict)?;
            let now = Timestamp::now();
            let decided = lifecycle::decide(&stored, &answer, now).map_err(Error::Refused)?;
            // The gateway may be stopped, and the decision must not look late when it returns.
            Ok(ApprovalRequest { status: Some(lifecycle::settled(&decided, now)), ..decided })
        })
        .await
    }

    async fn delete(&self, request: &ApprovalRequest) -> Result<(), Error> {
        let (folder, key, uid) = (self.clone(), key(request), request.metadata.uid.clone());
        disk::blocking(move || {
            let _only_us = disk::lock(&folder.0)?;
            folder.read(&key)?.filter(|stored| stored.metadata.uid == uid).ok_or(Error::Conflict)?;
            Ok(disk::remove(&folder.path(&key))?)
        })
        .await
    }

    fn watch(&self) -> Result<BoxStream<'static, Change>, Error> {
        let (touched, mut queue) = tokio::sync::mpsc::unbounded_channel();
        let _ = touched.send(None);
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| match event {
                Ok(event) if matches!(event.kind, EventKind::Access(_)) => {}
                Ok(event) if !event.need_rescan() => event
                    .paths
                    .iter()
                    .filter_map(|path| key_of(path))
                    .for_each(|key| drop(touched.send(Some(key)))),
                _ => drop(touched.send(None)),
            })
            .map_err(io::Error::other)?;
        watcher.watch(&self.0, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        let touched = stream::poll_fn(move |context| {
            let _kept_alive = &watcher;
            queue.poll_recv(context)
        });
        let folder = self.clone();
        Ok(touched.filter_map(move |only| folder.clone().look(only)).boxed())
    }
}
