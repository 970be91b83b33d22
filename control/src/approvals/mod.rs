//! Where ApprovalRequests are kept, and a live copy of them.

mod folder;
mod index;
mod kubernetes;
mod sweep;

use std::collections::HashMap;

use async_trait::async_trait;
pub use folder::Folder;
use futures_util::stream::BoxStream;
pub use index::{Approvals, Grants, Tracked};
use kube::ResourceExt;
pub use kubernetes::Kubernetes;
pub use sweep::sweep;
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::lifecycle::Answer;

use crate::store::Error;

/// A request's namespace and name.
pub type Key = (String, String);

/// The [`Key`] of a request.
pub fn key(request: &ApprovalRequest) -> Key {
    (request.namespace().unwrap_or_default(), request.name_any())
}

/// What a watch reports.
pub enum Change {
    /// These are all the requests there are.
    Listed(Vec<ApprovalRequest>),
    /// One is new or changed.
    Applied(Box<ApprovalRequest>),
    /// One is gone.
    Deleted(Key),
}

impl Change {
    /// Brings a copy of the store up to date.
    pub fn apply_to(self, copy: &mut HashMap<Key, ApprovalRequest>) {
        match self {
            Self::Listed(all) => *copy = all.into_iter().map(|request| (key(&request), request)).collect(),
            Self::Applied(request) => drop(copy.insert(key(&request), *request)),
            Self::Deleted(key) => drop(copy.remove(&key)),
        }
    }
}

/// Kubernetes, or a folder.
#[async_trait]
pub trait Store: Send + Sync {
    /// Stores a new request and gives it a uid. A name that is taken is a conflict.
    async fn create(&self, request: ApprovalRequest) -> Result<ApprovalRequest, Error>;
    /// Reads one request.
    async fn get(&self, key: &Key) -> Result<Option<ApprovalRequest>, Error>;
    /// Reads them all.
    async fn list(&self) -> Result<Vec<ApprovalRequest>, Error>;
    /// Stores the request's status, if nothing has changed since it was read.
    async fn swap_status(&self, request: ApprovalRequest) -> Result<ApprovalRequest, Error>;
    /// Records a decision on this very object, if it has none.
    async fn decide(&self, request: &ApprovalRequest, answer: &Answer) -> Result<ApprovalRequest, Error>;
    /// Deletes this very object.
    async fn delete(&self, request: &ApprovalRequest) -> Result<(), Error>;
    /// Reports everything, and then each change. It rides out failures.
    fn watch(&self) -> Result<BoxStream<'static, Change>, Error>;
}
