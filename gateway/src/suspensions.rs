//! The agents that are stopped.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;
use toolgate_control::approvals::Tracked;
use toolgate_control::shelf::Shelf;
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::lifecycle;
use toolgate_engine::audit::Event;
use toolgate_engine::suspension::{self, Suspension};
use toolgate_engine::text::inert;
use toolgate_engine::verdict::Refusal;

use crate::Gateway;

#[derive(Default)]
pub struct Suspensions(watch::Sender<BTreeSet<String>>);

impl Suspensions {
    pub fn all(&self) -> BTreeSet<String> {
        self.0.borrow().clone()
    }

    pub fn check(&self, agent: &str) -> Result<(), Refusal> {
        if self.0.borrow().contains(agent) { Err(suspension::refusal()) } else { Ok(()) }
    }

    /// Completes, with its refusal, once the agent is suspended.
    pub async fn of(&self, agent: &str) -> Refusal {
        let _ = self.0.subscribe().wait_for(|all| all.contains(agent)).await;
        suspension::refusal()
    }
}

/// Answers once the suspensions of this moment are in force, and follows them from then on.
pub async fn follow(gateway: &Arc<Gateway>, shelf: &Shelf) -> anyhow::Result<()> {
    let gateway = gateway.clone();
    let take = move |orders: Vec<Suspension>| {
        let now: BTreeSet<_> = orders.iter().map(|order| order.agent_id.clone()).collect();
        let before = gateway.suspensions.0.send_replace(now.clone());
        let begun = orders.iter().filter(|order| !before.contains(&order.agent_id));
        let begun = begun.map(|Suspension { agent, agent_id, by, reason, .. }| {
            format!("agent {agent} ({agent_id}) is suspended by {by}: {reason}")
        });
        for notice in begun.chain(before.difference(&now).map(|id| format!("agent {id} is resumed"))) {
            let notice = inert(&toolgate_engine::scan::Detector::default().mask("", &notice));
            tracing::warn!("{notice}");
            gateway.audit.write_or_keep(Event::notice(crate::random_id(), Timestamp::now(), &notice));
        }
        let gateway = gateway.clone();
        // The report then confirms this too.
        tokio::spawn(async move {
            void_approvals(&gateway).await;
            gateway.news.send_replace(());
        });
    };
    shelf.follow(take).await
}

/// Ends the open requests of suspended agents, so that resuming one runs nothing that it asked for before.
pub async fn void_approvals(gateway: &Gateway) {
    let suspended = gateway.suspensions.all();
    let void = |request: &ApprovalRequest| lifecycle::suspend(request, Timestamp::now());
    let is_due = |Tracked { request, authentic }: &Tracked| {
        *authentic
            && request.spec.tool_change.is_none()
            && suspended.contains(&request.spec.call.agent_id)
            && void(request).is_some()
    };
    if !suspended.is_empty() {
        let end = async |open| drop(gateway.approvals.update(open, void).await);
        stream::iter(gateway.approvals.select(is_due)).for_each_concurrent(8, end).await;
    }
}
