//! Following what a conversation has read, for agents that some policy with `flow` admits.

use toolgate_crds::{Flow, FlowScope, Tier};
use toolgate_engine::flow::{self, Memory, Probe, Reading};
use toolgate_engine::keys::Digest;
use toolgate_engine::rules::Terms;
use toolgate_engine::scan::ingress::Mark;
use toolgate_engine::verdict::{Findings, Ran, Refusal};

use super::{Ledger, Request};
use crate::Gateway;
use crate::metrics::Check;
use crate::state::{Entry, Error, Question, Recall, Store, Tally};

/// What a call asks of its conversation's records.
pub struct Inquiry {
    agent: u64,
    tier: Tier,
    /// Each with whether the store must have it already.
    records: Vec<(FlowScope, Digest, bool)>,
    /// The scope that the call's own policy judges by.
    scope: Option<FlowScope>,
    probe: Probe,
    digests: Vec<u64>,
    task: Option<Reading>,
    /// Whether Redis has only just lost its data.
    after_a_loss: bool,
}

/// What a call's results add to those records.
#[derive(Default)]
pub struct Trail {
    records: Vec<Digest>,
    probe: Probe,
    /// What has yet to be stored.
    reading: Reading,
    has_read: bool,
    is_counted: bool,
}

/// The key of the mark by which a gateway notices that Redis has lost its data.
pub fn mark(gateway: &Gateway) -> Digest {
    gateway.keys.digest(&["mark"])
}

fn unreachable(gateway: &Gateway) -> Refusal {
    gateway.metrics.failed(
        Check::State,
        "the shared state, which follows what the conversation has read, is unreachable",
    )
}

impl Inquiry {
    pub fn of(request: &Request, terms: &Terms, ledger: &Ledger) -> Option<Box<Self>> {
        let (gateway, agent, policy, call) =
            (&ledger.gateway, &request.route.agent, &request.route.service.policy, &request.call);
        agent.flow_scopes.first()?;
        let id = gateway.keys.short_digest(u8::MAX, agent.id.as_bytes());
        let record = |scope: &FlowScope| {
            let record = match scope {
                FlowScope::Session => ledger.conversation,
                FlowScope::Agent => gateway.keys.digest(&["agent", &agent.id]),
            };
            (*scope, record, gateway.rehearsal.is_none() && gateway.state.witness.expects(id, record))
        };
        let records: Vec<_> = agent.flow_scopes.iter().map(record).collect();
        let tier = terms.tier.unwrap_or(call.usual_tier());
        let probe = if agent.is_targeted && call.is_work() {
            Probe::of(call, tier, &gateway.keys)
        } else {
            Probe::default()
        };
        let is_first =
            records.iter().any(|(scope, _, is_expected)| *scope == FlowScope::Session && !is_expected);
        Some(Box::new(Self {
            agent: id,
            tier,
            records,
            scope: (policy.flow != Flow::None).then_some(policy.flow_scope),
            digests: if policy.flow == Flow::Targeted { probe.digests() } else { Vec::new() },
            probe,
            task: call.task.filter(|_| is_first).map(|task| Reading::of_task(task, &gateway.keys)),
            after_a_loss: false,
        }))
    }

    /// Adds its own questions to the call's one round trip.
    pub async fn ask(&mut self, gateway: &Gateway, question: Question<'_>) -> Result<Tally, Error> {
        let recall = |(scope, record, is_expected): &(FlowScope, Digest, bool)| Recall {
            record: *record,
            digests: if Some(*scope) == self.scope { &self.digests } else { &[] },
            task: self.task.as_ref().filter(|_| *scope == FlowScope::Session),
            is_expected: *is_expected,
        };
        let recalls: Vec<_> = self.records.iter().map(recall).collect();
        let asked = gateway.state.tally(Question { recalls: &recalls, ..question });
        // A conversation that is new to this replica may not be new.
        match gateway.state.redis.as_ref().filter(|_| recalls.iter().any(|recall| !recall.is_expected)) {
            Some(redis) => {
                let (tally, after_a_loss) =
                    tokio::join!(asked, gateway.state.witness.look(redis, mark(gateway)));
                self.after_a_loss = after_a_loss.unwrap_or(true);
                tally
            }
            None => asked.await,
        }
    }

    /// The memory that the call's policy judges by, once the gateway has noted each record.
    fn settle(&self, gateway: &Gateway, memories: Vec<Memory>) -> Option<(Digest, Memory)> {
        let mut own = None;
        for ((scope, record, _), mut memory) in self.records.iter().zip(memories) {
            if self.after_a_loss && memory.calls == 0 {
                gateway.state.witness.missed(&[*record]);
            }
            memory.is_partial |= gateway.state.witness.note(self.agent, *record);
            own = own.or((Some(*scope) == self.scope).then_some((*record, memory)));
        }
        own
    }

    fn into_trail(self, reading: Reading) -> Option<Box<Trail>> {
        let records = self.records.iter().map(|(_, record, _)| *record).collect();
        Some(Box::new(Trail { records, probe: self.probe, reading, ..Trail::default() }))
    }

    /// Holds the call if a result may have steered it. `memories` is nothing if the store failed.
    pub async fn check(self, memories: Option<Vec<Memory>>, findings: &mut Findings, ledger: &mut Ledger) {
        let (gateway, policy) = (&ledger.gateway, &ledger.route.service.policy);
        let reading = Reading::after(memories.as_deref().unwrap_or_default());
        match memories.map(|memories| self.settle(gateway, memories)) {
            None => findings.failed(unreachable(gateway), policy.fail_closed),
            Some(None) => {}
            Some(Some((record, memory))) => {
                if let Some(cause) = flow::check(policy.flow, self.tier, &self.probe, &memory) {
                    let label = async { gateway.state.label(record, cause.source?).await.ok()? }.await;
                    findings.hold(cause.hold(label.as_deref(), memory.calls), false);
                }
            }
        }
        ledger.trail = self.into_trail(reading);
    }

    /// For the protocol's own messages, which may state the task or bring a call's result.
    pub async fn begin_records(self: Box<Self>, ledger: &mut Ledger) {
        let brings_results = ledger.mcp.as_ref().is_some_and(|exchange| exchange.brings_results);
        if brings_results || self.task.is_some() {
            self.follow(ledger).await;
            ledger.trail.take_if(|_| !brings_results);
        }
    }

    /// Has the results of a request recorded, without judging it.
    pub async fn follow(mut self, ledger: &mut Ledger) {
        let memories = self.ask(&ledger.gateway, Question::default()).await.map(|tally| tally.memories);
        let reading = Reading::after(memories.as_deref().unwrap_or_default());
        self.settle(&ledger.gateway, memories.unwrap_or_default());
        ledger.trail = self.into_trail(reading);
    }
}

/// Notes a result, or one event of it, that the agent is about to get.
pub async fn note(ledger: &mut Ledger, body: &bytes::Bytes, is_trusted: bool) {
    let Some(trail) = ledger.trail.as_mut().filter(|_| !body.is_empty() || ledger.mcp.is_none()) else {
        return;
    };
    let mut reading = std::mem::take(&mut trail.reading);
    reading.is_untrusted |= !is_trusted;
    reading.is_suspect |= ledger.outcome.result >= Some(Mark::Suspect);
    if ledger.route.agent.is_targeted {
        let (keys, body, is_mcp) = (ledger.gateway.keys.clone(), body.clone(), ledger.mcp.is_some());
        reading = crate::heavy::work_on(body.len(), move || {
            reading.add_result(&body, is_mcp, is_trusted, &keys);
            reading
        })
        .await;
        reading.credit(&trail.probe);
    } else if !is_trusted {
        reading.skip_result();
    }
    (trail.reading, trail.has_read) = (reading, true);
}

/// Stores what was noted, and with `result` the call's step for the loop breaker, in one round trip.
/// It fails if the agent should not get what could not be recorded.
pub async fn remember(ledger: &mut Ledger, result: Option<u64>) -> Result<(), Refusal> {
    let gateway = &ledger.gateway;
    let step = ledger.step.zip(result).map(|(call, result)| {
        let (step, (depth, ttl)) = (
            toolgate_engine::loops::Step { call, result, at: gateway.now().as_millisecond() },
            gateway.catalog.load().history,
        );
        (ledger.conversation, step, depth, ttl)
    });
    let trail = ledger.trail.as_deref().filter(|trail| trail.has_read || step.is_some() && !trail.is_counted);
    if step.is_none() && trail.is_none() {
        return Ok(());
    }
    let reading = trail.map(|trail| (trail.records.as_slice(), &trail.reading));
    let entry = |reading| Entry {
        label: &ledger.label,
        step,
        reading,
        goes_on: trail.is_some_and(|trail| trail.is_counted),
    };
    let failed = gateway.state.remember(entry(reading)).await.is_err();
    if failed {
        let _ = gateway.state.local.remember(entry(None)).await;
    }
    let missed = trail
        .filter(|trail| failed && trail.has_read)
        .inspect(|trail| gateway.state.witness.missed(&trail.records));
    let refusal = missed.map(|_| unreachable(gateway).ran(Ran::Yes));
    if let Some(trail) = &mut ledger.trail {
        trail.reading.clear();
        (trail.has_read, trail.is_counted) = (false, true);
    }
    refusal.map_or(Ok(()), |refusal| ledger.check_failed(refusal))
}
