//! Kubernetes Events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};
use toolgate_control::cluster::describe;
use toolgate_engine::text::{inert, shorten};

/// Records Events. They are a courtesy, so a failure is only logged.
#[derive(Clone)]
pub struct Events(Client);

impl Events {
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    pub async fn record(&self, about: &ObjectReference, kind: EventType, reason: &str, note: &str) {
        // The API server takes 1 KiB.
        let note = Some(shorten(&inert(note), 1000).into_owned());
        let event =
            Event { type_: kind, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        // A recorder folds Events of one reason into a series, and would drop each later note.
        let recorder = Recorder::new(self.0.clone(), "toolgate-operator".into());
        if let Err(error) = recorder.publish(&event, about).await {
            tracing::warn!("cannot record an Event: {}", describe(&error));
        }
    }
}
