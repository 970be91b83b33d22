//! Held calls in Slack. What has been posted is kept in each request's status, so that a new leader
//! goes on where the last one stopped.

mod api;
mod clicks;
mod message;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use api::Api;
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use toolgate_control::approvals::{Approvals, Tracked};
use toolgate_control::store::Error;
use toolgate_crds::{ApprovalRequest, ApprovalRequestStatus, Phase, SlackMessage};
use toolgate_engine::approval::lifecycle;
use toolgate_engine::policy::GatewayConfig;
use toolgate_engine::scan::{Credentials, egress};

/// How to reach Slack.
#[derive(clap::Args)]
#[command(next_help_heading = "Slack")]
pub struct Settings {
    /// The bot token, xoxb-…; prefer the variable, which process lists do not show
    #[arg(
        long,
        value_name = "TOKEN",
        env = "SLACK_BOT_TOKEN",
        hide_env_values = true,
        requires = "slack_app_token"
    )]
    slack_bot_token: Option<String>,
    /// The app-level token for Socket Mode, xapp-…
    #[arg(
        long,
        value_name = "TOKEN",
        env = "SLACK_APP_TOKEN",
        hide_env_values = true,
        requires = "slack_bot_token"
    )]
    slack_app_token: Option<String>,
    /// Slack's Web API
    #[arg(long, value_name = "URL", env = "SLACK_API_URL", default_value = "https://slack.com/api")]
    slack_api_url: String,
}

/// Where a policy's holds go, if anywhere, and what it masks.
pub struct Audience {
    slack: Option<toolgate_crds::Slack>,
    egress: Arc<egress::Settings>,
}

impl Audience {
    pub fn of(config: &GatewayConfig) -> Self {
        Self {
            slack: config.spec.approval.slack.clone(),
            egress: egress::Settings::of(&config.spec.egress).into(),
        }
    }
}

/// A request's channel, which may be a baseline's, and what the policy of its call masks.
struct Channel {
    spec: toolgate_crds::Slack,
    egress: Arc<egress::Settings>,
}

/// By policy, once the policies are known.
pub type Channels = Option<HashMap<String, Arc<Audience>>>;

pub struct Slack {
    api: Api,
    /// The uids of the requests whose message is being posted or updated.
    busy: Mutex<HashSet<Option<String>>>,
    work: TaskTracker,
}

/// What a request needs in Slack.
enum Chore {
    Post(Channel),
    /// Someone began to post, and never said how that went.
    GiveUp,
    Update(Option<Arc<egress::Settings>>),
}

fn channel_of(channels: &watch::Receiver<Channels>, request: &ApprovalRequest) -> Option<Channel> {
    let spec = channels.borrow().as_ref()?.get(&request.reviewing_policy())?.slack.clone()?;
    Some(Channel { spec, egress: egress_of(channels, request)? })
}

fn egress_of(
    channels: &watch::Receiver<Channels>,
    request: &ApprovalRequest,
) -> Option<Arc<egress::Settings>> {
    Some(channels.borrow().as_ref()?.get(&request.policy_key())?.egress.clone())
}

fn chore(tracked: &Tracked, channels: &watch::Receiver<Channels>) -> Option<Chore> {
    let request = Some(&tracked.request).filter(|_| tracked.authentic)?;
    let status = lifecycle::settled(request, Timestamp::now());
    match (&status.slack, status.phase) {
        (None, Phase::Pending) => channel_of(channels, request).map(Chore::Post),
        (Some(SlackMessage { ts: None, .. }), Phase::Pending) => Some(Chore::GiveUp),
        // A run is usually over before an update could say that it has begun.
        (Some(SlackMessage { ts: Some(_), shows, .. }), phase)
            if *shows != phase && phase != Phase::Executing =>
        {
            Some(Chore::Update(egress_of(channels, request)))
        }
        _ => None,
    }
}

fn with_message(request: &ApprovalRequest, message: SlackMessage) -> ApprovalRequestStatus {
    ApprovalRequestStatus { slack: Some(message), ..lifecycle::stored(request) }
}

impl Slack {
    pub fn new(settings: &Settings, failures: IntCounter) -> Arc<Self> {
        Arc::new(Self { api: Api::new(settings, failures), busy: Mutex::default(), work: TaskTracker::new() })
    }

    /// Lets the posts that are under way finish, so that the next leader need not give them up.
    pub async fn finish(&self) {
        self.work.close();
        let _ = tokio::time::timeout(Duration::from_secs(15), self.work.wait()).await;
    }

    /// Runs for ever.
    pub async fn run(self: &Arc<Self>, approvals: Arc<Approvals>, mut channels: watch::Receiver<Channels>) {
        let _ = channels.wait_for(Option::is_some).await;
        let (mut changes, mut shown) = (approvals.changes(), Vec::<Arc<Tracked>>::new());
        let keep_up = async {
            loop {
                for tracked in approvals.select(|tracked| chore(tracked, &channels).is_some()) {
                    if let Some(chore) =
                        chore(&tracked, &channels).filter(|_| self.busy.lock().insert(tracked.request.uid()))
                    {
                        self.work.spawn(self.clone().carry_out(approvals.clone(), chore, tracked));
                    }
                }
                let is_open = |tracked: &Tracked| {
                    tracked
                        .request
                        .status
                        .as_ref()
                        .and_then(|status| status.slack.as_ref())
                        .is_some_and(|message| message.ts.is_some() && message.shows == Phase::Pending)
                };
                for last in std::mem::replace(&mut shown, approvals.select(is_open)) {
                    if approvals.known(&toolgate_control::approvals::key(&last.request)).is_none() {
                        let (slack, egress) = (self.clone(), egress_of(&channels, &last.request));
                        self.work
                            .spawn(async move { slack.update(&last.request, egress.as_deref(), true).await });
                    }
                }
                // A failed chore is tried again at the next look.
                let _ = tokio::time::timeout(Duration::from_secs(2), changes.changed()).await;
            }
        };
        tokio::join!(keep_up, clicks::listen(self, &approvals, &channels));
    }

    async fn carry_out(self: Arc<Self>, approvals: Arc<Approvals>, chore: Chore, tracked: Arc<Tracked>) {
        let (uid, name) = (tracked.request.uid(), tracked.request.name_any());
        let done = match chore {
            Chore::Post(channel) => self.post(&approvals, &channel, tracked).await,
            Chore::GiveUp => give_up(&approvals, tracked, "the operator stopped while it was posting").await,
            Chore::Update(egress) => {
                let shows = lifecycle::settled(&tracked.request, Timestamp::now()).phase;
                self.update(&tracked.request, egress.as_deref(), false).await;
                let note = |request: &ApprovalRequest| {
                    Some(with_message(request, SlackMessage { shows, ..lifecycle::stored(request).slack? }))
                };
                approvals.update(tracked, note).await.map(drop)
            }
        };
        if let Err(error) = done {
            tracing::warn!("cannot note the Slack message of approval request {name}: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.busy.lock().remove(&uid);
    }

    async fn post(
        &self,
        approvals: &Approvals,
        channel: &Channel,
        tracked: Arc<Tracked>,
    ) -> Result<(), Error> {
        let _turn = self.api.turn(&channel.spec.channel).await;
        let claim = |request: &ApprovalRequest| {
            let status = lifecycle::settled(request, Timestamp::now());
            let claimed = SlackMessage { channel: channel.spec.channel.clone(), ..SlackMessage::default() };
            (status.slack.is_none() && status.phase == Phase::Pending && !self.work.is_closed())
                .then(|| with_message(request, claimed))
        };
        let Some(claimed) = approvals.update(tracked, claim).await? else { return Ok(()) };
        let none = Credentials::default();
        match self
            .api
            .post(&channel.spec.channel, message::of(&claimed.request, channel.egress.detector(&none), false))
            .await
        {
            Ok(posted) => approvals
                .update(claimed, |request| Some(with_message(request, posted.clone())))
                .await
                .map(drop),
            Err(cause) => give_up(approvals, claimed, &cause).await,
        }
    }

    /// A message that cannot be updated is left as it is: its buttons then only say what became of it.
    async fn update(&self, request: &ApprovalRequest, egress: Option<&egress::Settings>, is_deleted: bool) {
        let none = Credentials::default();
        let message = match egress {
            Some(egress) => message::of(request, egress.detector(&none), is_deleted),
            // Its patterns went with it, so the call can no longer be masked.
            None => message::remark(&format!("Withdrawn: policy {} is gone.", request.policy_key())),
        };
        if let Some(posted) = lifecycle::stored(request).slack {
            let _ = self.api.update(&posted, message).await;
        }
    }
}

/// Blocks the call of a request that nobody can be told of.
async fn give_up(approvals: &Approvals, tracked: Arc<Tracked>, cause: &str) -> Result<(), Error> {
    let cause = format!("its reviewers could not be told in Slack: {cause}");
    let end = |request: &ApprovalRequest| {
        let status =
            lifecycle::void(request, &cause, Timestamp::now()).filter(|_| request.spec.decision.is_none())?;
        let message = status.slack.clone().filter(|message| message.ts.is_none())?;
        Some(ApprovalRequestStatus { slack: Some(SlackMessage { failed: true, ..message }), ..status })
    };
    approvals.update(tracked, end).await.map(drop)
}
