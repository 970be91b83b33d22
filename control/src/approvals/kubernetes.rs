//! ApprovalRequests as Kubernetes objects.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::lifecycle::Answer;

use super::{Change, Key, Store};
use crate::cluster;
use crate::store::{Error, attempt};

/// One unreadable object must not hide the others.
type Guarded = DeserializeGuard<ApprovalRequest>;

/// The requests of some namespaces, or of all.
pub struct Kubernetes {
    client: Client,
    scopes: Vec<Api<Guarded>>,
}

impl Kubernetes {
    /// `namespaces`, unless there are none, limit listing and watching.
    pub fn new(client: Client, namespaces: &[String]) -> Self {
        Self {
            scopes: cluster::scopes(&client, namespaces, &(), |client, namespace, ()| {
                Api::namespaced(client, namespace)
            }),
            client,
        }
    }

    fn beside(&self, request: &ApprovalRequest) -> Api<ApprovalRequest> {
        Api::namespaced(self.client.clone(), request.metadata.namespace.as_deref().unwrap_or_default())
    }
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
        let everything = ListParams::default();
        let listed = try_join_all(self.scopes.iter().map(|scope| attempt(scope.list(&everything)))).await?;
        Ok(listed.into_iter().flatten().filter_map(|guarded| guarded.0.ok()).collect())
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
        let each = self.scopes.iter().enumerate();
        let events = each
            .map(|(scope, api)| cluster::changes(api.clone(), None).map(move |event| (scope, event)).boxed());
        let mut merger = Merger::new(self.scopes.len());
        Ok(stream::select_all(events)
            .flat_map(move |(scope, event)| stream::iter(merger.take(scope, event)))
            .boxed())
    }
}

/// Makes one watch of several, each of which lists again whenever it must.
struct Merger {
    /// Everything so far, and the scopes that have yet to list, until there are none.
    first: Option<(HashMap<Key, ApprovalRequest>, HashSet<usize>)>,
    /// For each scope, what it holds; and while it lists, what it held that has not come again.
    keys: HashMap<usize, [HashSet<Key>; 2]>,
}

impl Merger {
    fn new(scopes: usize) -> Self {
        Self { first: Some((HashMap::new(), (0..scopes).collect())), keys: HashMap::new() }
    }

    fn take(&mut self, scope: usize, event: Event<Guarded>) -> Vec<Change> {
        let [held, missing] = self.keys.entry(scope).or_default();
        let key_of =
            |guarded: &Guarded| (guarded.meta().namespace.clone().unwrap_or_default(), guarded.name_any());
        let has_listed = matches!(event, Event::InitDone);
        let changes = match event {
            Event::Init => {
                missing.extend(held.drain());
                Vec::new()
            }
            Event::InitApply(guarded) | Event::Apply(guarded) => {
                missing.remove(&key_of(&guarded));
                held.insert(key_of(&guarded));
                guarded.0.into_iter().map(|request| Change::Applied(request.into())).collect()
            }
            Event::InitDone => missing.drain().map(Change::Deleted).collect(),
            Event::Delete(guarded) => held.take(&key_of(&guarded)).into_iter().map(Change::Deleted).collect(),
        };
        let Some((all, waiting)) = &mut self.first else { return changes };
        changes.into_iter().for_each(|change| change.apply_to(all));
        waiting.retain(|other| *other != scope || !has_listed);
        let whole = self.first.take_if(|(_, waiting)| waiting.is_empty());
        whole.into_iter().map(|(all, _)| Change::Listed(all.into_values().collect())).collect()
    }
}
