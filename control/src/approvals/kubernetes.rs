//! ApprovalRequests as Kubernetes objects.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::lifecycle::Answer;

use super::{Change, Error, Key, Store};
use crate::cluster;

/// A held call must not hang on an API server that does.
const PATIENCE: Duration = Duration::from_secs(10);

/// One unreadable object must not hide the others.
type Guarded = DeserializeGuard<ApprovalRequest>;

/// The requests of one namespace, or of all.
pub struct Kubernetes {
    client: Client,
    scope: Api<Guarded>,
}

impl Kubernetes {
    /// `namespace` limits listing and watching.
    pub fn new(client: Client, namespace: Option<&str>) -> Self {
        let scope = namespace
            .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
        Self { client, scope }
    }

    fn beside(&self, request: &ApprovalRequest) -> Api<ApprovalRequest> {
        Api::namespaced(self.client.clone(), request.metadata.namespace.as_deref().unwrap_or_default())
    }
}

async fn attempt<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let late =
        |_| Error::Unavailable(format!("the API server did not answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, request).await.map_err(late)?.map_err(|error| match &error {
        kube::Error::Api(status)
            if status.code == 409 || status.code == 404 && status.message.starts_with("approvalrequests") =>
        {
            Error::Conflict
        }
        kube::Error::Api(status) if status.code == 404 => {
            Error::Unavailable(format!("{}; is Toolgate installed in this cluster?", status.message.trim()))
        }
        kube::Error::Api(status) if status.is_forbidden() || status.is_invalid() => {
            Error::Refused(status.message.clone())
        }
        _ => Error::Unavailable(cluster::describe(&error)),
    })
}

#[async_trait]
impl Store for Kubernetes {
    async fn create(&self, request: ApprovalRequest) -> Result<ApprovalRequest, Error> {
        attempt(self.beside(&request).create(&PostParams::default(), &request)).await
    }

    async fn get(&self, (namespace, name): &Key) -> Result<Option<ApprovalRequest>, Error> {
        let found = attempt(Api::<Guarded>::namespaced(self.client.clone(), namespace).get_opt(name)).await?;
        Ok(found.and_then(|guarded| guarded.0.ok()))
    }

    async fn list(&self) -> Result<Vec<ApprovalRequest>, Error> {
        let listed = attempt(self.scope.list(&ListParams::default())).await?;
        Ok(listed.items.into_iter().filter_map(|guarded| guarded.0.ok()).collect())
    }

    async fn swap_status(&self, request: ApprovalRequest) -> Result<ApprovalRequest, Error> {
        attempt(self.beside(&request).replace_status(&request.name_any(), &PostParams::default(), &request))
            .await
    }

    async fn decide(&self, request: &ApprovalRequest, answer: &Answer) -> Result<ApprovalRequest, Error> {
        // A uid cannot be changed, so naming it keeps the decision off a later object of the same name.
        let patch =
            Patch::Merge(serde_json::json!({"metadata": {"uid": request.metadata.uid}, "spec": answer}));
        attempt(self.beside(request).patch(&request.name_any(), &PatchParams::default(), &patch)).await
    }

    async fn delete(&self, request: &ApprovalRequest) -> Result<(), Error> {
        let this_one = DeleteParams::default()
            .preconditions(Preconditions { uid: request.uid(), resource_version: None });
        attempt(self.beside(request).delete(&request.name_any(), &this_one)).await.map(drop)
    }

    fn watch(&self) -> Result<BoxStream<'static, Change>, Error> {
        let mut listed = Vec::new();
        let changes = cluster::changes(self.scope.clone(), None).filter_map(move |event| {
            std::future::ready(match event {
                Event::Init => {
                    listed.clear();
                    None
                }
                Event::InitApply(guarded) => {
                    listed.extend(guarded.0.ok());
                    None
                }
                Event::InitDone => Some(Change::Listed(std::mem::take(&mut listed))),
                Event::Apply(guarded) => guarded.0.ok().map(|request| Change::Applied(request.into())),
                Event::Delete(guarded) => Some(Change::Deleted((
                    guarded.meta().namespace.clone().unwrap_or_default(),
                    guarded.name_any(),
                ))),
            })
        });
        Ok(changes.boxed())
    }
}
