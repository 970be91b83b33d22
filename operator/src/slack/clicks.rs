//! Clicks on a message's buttons, which come over a Socket Mode connection.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Message as Frame;
use toolgate_control::approvals::Approvals;
use toolgate_crds::Decision;
use toolgate_engine::approval::lifecycle::{self, Answer};
use toolgate_engine::scan::Credentials;
use toolgate_engine::text::root_cause;

use super::{Channels, Slack, channel_of, message};

/// After this much silence the connection is pinged, and after as much again it is given up.
const QUIET: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    r#type: String,
    envelope_id: Option<String>,
    payload: Click,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Click {
    user: Named,
    channel: Named,
    actions: Vec<Action>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Action {
    action_id: String,
    value: String,
}

/// Runs for ever, connecting again whenever Slack asks or the connection breaks.
pub async fn listen(slack: &Arc<Slack>, approvals: &Arc<Approvals>, channels: &watch::Receiver<Channels>) {
    let mut pause = Duration::ZERO;
    while slack.api.is_set_up() {
        let began = std::time::Instant::now();
        let on_click =
            |click| drop(slack.work.spawn(answer(slack.clone(), approvals.clone(), channels.clone(), click)));
        if let Err(cause) = connect(slack, on_click).await {
            tracing::warn!("the connection to Slack broke, and is made again: {cause}");
        }
        pause = if began.elapsed() > QUIET {
            Duration::ZERO
        } else {
            (2 * pause).clamp(Duration::from_millis(250), QUIET)
        };
        tokio::time::sleep(pause).await;
    }
}

async fn connect(slack: &Slack, on_click: impl Fn(Click)) -> Result<(), String> {
    let url = slack.api.socket_url().await?;
    let connected = tokio::time::timeout(QUIET, tokio_tungstenite::connect_async(url))
        .await
        .map_err(|_| "it timed out")?;
    let (mut socket, mut is_pinged) = (connected.map_err(|error| root_cause(&error))?.0, false);
    loop {
        let reply = match tokio::time::timeout(QUIET, socket.next()).await {
            Err(_) if std::mem::replace(&mut is_pinged, true) => return Err("it has gone silent".into()),
            Err(_) => Frame::Ping(Default::default()),
            Ok(None) => return Ok(()),
            Ok(Some(frame)) => {
                is_pinged = false;
                let Frame::Text(text) = frame.map_err(|error| root_cause(&error))? else { continue };
                let envelope: Envelope = serde_json::from_str(&text).unwrap_or_default();
                match envelope.r#type.as_str() {
                    "hello" => tracing::info!("connected to Slack"),
                    "disconnect" => return Ok(()),
                    "interactive" => on_click(envelope.payload),
                    _ => {}
                }
                let Some(id) = envelope.envelope_id else { continue };
                Frame::text(json!({"envelope_id": id}).to_string())
            }
        };
        socket.send(reply).await.map_err(|error| root_cause(&error))?;
    }
}

async fn answer(
    slack: Arc<Slack>,
    approvals: Arc<Approvals>,
    channels: watch::Receiver<Channels>,
    click: Click,
) {
    if let Err(why) = decide(&approvals, &channels, &click).await {
        slack.api.whisper(&click.channel.id, &click.user.id, message::remark(&why)).await;
    }
}

/// The error is for the person who clicked.
async fn decide(
    approvals: &Approvals,
    channels: &watch::Receiver<Channels>,
    click: &Click,
) -> Result<(), String> {
    let Some(Action { action_id, value }) = click.actions.first() else { return Ok(()) };
    let decision = match action_id.as_str() {
        message::APPROVE => Decision::Approved,
        message::DENY => Decision::Denied,
        _ => return Ok(()),
    };
    let tracked =
        approvals.select(|known| known.authentic && known.request.metadata.uid.as_ref() == Some(value)).pop();
    let request = &tracked.as_ref().ok_or("This request no longer exists.")?.request;
    let channel =
        channel_of(channels, request).ok_or("This request's policy no longer takes decisions from Slack.")?;
    let is_listed = |group: &&String| {
        channel.spec.approvers.get(*group).is_some_and(|users| users.contains(&click.user.id))
    };
    let groups = &request.spec.call.reviewers;
    if let Some(group) = groups
        .iter()
        .find(|group| !is_listed(group))
        .map(String::as_str)
        .or(groups.is_empty().then_some("default"))
    {
        return Err(format!(
            "You may not decide this request: the policy does not list you in approval.slack.approvers.{group}."
        ));
    }
    if decision == Decision::Approved
        && !message::fits(request, channel.egress.detector(&Credentials::default()))
    {
        return Err("This call is too large to show in Slack, so it cannot be approved here.".into());
    }
    let answer =
        Answer { decision, decided_by: format!("slack:{}", click.user.id), note: None, grant_for: None };
    lifecycle::decide(request, &answer, Timestamp::now()).map_err(|why| format!("This request {why}."))?;
    approvals
        .decide(request, &answer)
        .await
        .map_err(|error| format!("Your decision was not recorded: {error}."))
}
