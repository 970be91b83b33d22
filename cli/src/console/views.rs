//! The console's pages. Templates escape every value, and the engine has already made them inert.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use minijinja::Environment;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_control::approvals::{Key, key};
use toolgate_control::{audit, disk};
use toolgate_crds::{ApprovalRequest, Phase};
use toolgate_engine::approval::{Review, lifecycle};
use toolgate_engine::audit::Record;
use toolgate_engine::text::inert;
use toolgate_engine::verdict::Verdict;

use super::Console;
use super::board::Board;
use super::entry::{Session, no_session};
use crate::approve::is_waiting;
use crate::approve::show::roughly;

/// The most decided requests, or events, on a page.
const LATEST: usize = 200;
/// How much of the audit log the activity page looks at.
const ACTIVITY_BYTES: u64 = 2 << 20;
const GRANTS: [u64; 5] = [5 * 60, 15 * 60, 3600, 8 * 3600, 24 * 3600];

macro_rules! templates {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("pages/", $name)))),*] };
}

static PAGES: LazyLock<Environment> = LazyLock::new(|| {
    let all = templates!("layout.html" "parts.html" "queue.html" "decided.html" "activity.html" "review.html" "error.html");
    let mut pages = Environment::new();
    pages.set_loader(move |name| {
        Ok(all.iter().find(|(known, _)| *known == name).map(|(_, source)| source.to_string()))
    });
    pages
});

fn render(page: &str, mut context: Value, more: Value) -> Response {
    if let (Value::Object(context), Value::Object(more)) = (&mut context, more) {
        context.extend(more.into_iter().chain([("page".into(), page.into())]));
    }
    match PAGES
        .get_template(&format!("{page}.html"))
        .and_then(|template| template.render(minijinja::value::Serde(context)))
    {
        Ok(html) => Html(html).into_response(),
        Err(error) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("the page cannot be drawn: {error}")).into_response()
        }
    }
}

/// An error page for someone who may have no session.
pub fn refusal(status: StatusCode, title: &str, message: &str) -> Response {
    (
        status,
        render(
            "error",
            json!({"base": "/console/assets", "user": null}),
            json!({"title": title, "message": message}),
        ),
    )
        .into_response()
}

/// What a page is drawn from.
pub struct View {
    pub board: Arc<Board>,
    session: Session,
    data: Option<PathBuf>,
    now: Timestamp,
}

impl FromRequestParts<Console> for View {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut http::request::Parts,
        console: &Console,
    ) -> Result<Self, Response> {
        let session = request.extensions.get::<Session>().cloned().ok_or_else(no_session)?;
        let unreadable = |error| {
            refusal(StatusCode::SERVICE_UNAVAILABLE, "The requests cannot be read", &format!("{error:#}"))
        };
        Ok(Self {
            board: console.board().await.map_err(unreadable)?,
            session,
            data: console.0.data.clone(),
            now: Timestamp::now(),
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    verdict: String,
    agent: String,
    policy: String,
}

impl View {
    fn page(&self, page: &str, more: Value) -> Response {
        let place = match (&self.data, &self.board.desk.namespace) {
            (Some(_), _) => "standalone gateway".into(),
            (_, Some(namespace)) => format!("namespace {namespace}"),
            _ => "all namespaces".into(),
        };
        let (board, standalone) = (&self.board, self.data.is_some());
        let common = json!({
            "base": self.session.base, "user": inert(&board.user), "place": place, "standalone": standalone,
            "waiting": board.waiting(), "problem": board.problem(),
        });
        render(page, common, more)
    }

    fn missing(&self, title: &str, message: &str) -> Response {
        (StatusCode::NOT_FOUND, self.page("error", json!({"title": title, "message": message})))
            .into_response()
    }

    pub fn href(&self, (namespace, name): &Key) -> String {
        format!("{}/requests/{namespace}/{name}", self.session.base)
    }

    fn row(&self, request: &ApprovalRequest) -> Value {
        let (spec, call, key, status) =
            (&request.spec, &request.spec.call, key(request), lifecycle::settled(request, self.now));
        let [by, note, outcome] =
            [&spec.decided_by, &spec.note, &status.message].map(|text| text.as_deref().map(inert));
        json!({
            "id": request.metadata.uid, "href": self.href(&key), "namespace": key.0, "name": key.1,
            "summary": inert(&call.summary), "agent": inert(&call.agent), "policy": inert(&request.policy_key()),
            "score": spec.tool_change.is_none().then_some(call.score),
            "reasons": call.holds.iter().map(|hold| inert(&hold.reason)).collect::<BTreeSet<_>>(),
            "why": call.holds.first().map(|hold| inert(&hold.message)), "reviewers": call.reviewers,
            "held_at": call.held_at, "expires_at": call.expires_at,
            "age": roughly(self.now.duration_since(call.held_at.0).as_secs()),
            "left": roughly(self.now.duration_until(call.expires_at.0).as_secs()),
            "phase": status.phase, "decision": spec.decision, "decided_by": by, "note": note, "outcome": outcome,
        })
    }

    /// What `show` makes of the waiting requests, oldest first.
    fn in_queue<T>(
        &self,
        most: usize,
        wanted: impl Fn(&Key) -> bool,
        show: impl Fn(&ApprovalRequest) -> T,
    ) -> Vec<T> {
        let requests = self.board.requests.lock();
        let mut waiting: Vec<_> =
            requests.iter().filter(|(key, request)| is_waiting(request) && wanted(key)).collect();
        waiting.sort_by_key(|(key, request)| (request.spec.call.held_at.0, *key));
        waiting.into_iter().take(most).map(|(_, request)| show(request)).collect()
    }

    pub fn queue(&self) -> Response {
        self.page("queue", json!({"rows": self.in_queue(usize::MAX, |_| true, |request| self.row(request))}))
    }

    pub fn decided(&self) -> Response {
        let rows: Vec<_> = {
            let requests = self.board.requests.lock();
            let statuses = requests
                .values()
                .filter(|request| request.is_bound())
                .map(|request| (lifecycle::settled(request, self.now), request));
            let mut over: Vec<_> = statuses.filter(|(status, _)| status.phase != Phase::Pending).collect();
            over.sort_by_key(|(status, request)| {
                std::cmp::Reverse((
                    status.decided_at.as_ref().unwrap_or(&request.spec.call.expires_at).0.min(self.now),
                    &request.metadata.name,
                ))
            });
            over.iter().take(LATEST).map(|(_, request)| self.row(request)).collect()
        };
        self.page("decided", json!({"rows": rows}))
    }

    /// `refused` is why a decision was not taken, and its note.
    pub fn review(&self, key: &Key, refused: Option<(String, String)>) -> Response {
        let Some(request) = self.board.get(key) else {
            return self.missing(
                "There is no such request",
                "It may have been deleted, as finished requests are after a while.",
            );
        };
        let (review, (error, draft_note)) = (Review::of(&request, self.now), refused.unzip());
        let longest = review.max_grant.map_or(0, |longest| longest.as_secs());
        let grants =
            GRANTS.into_iter().filter(|seconds| *seconds < longest).chain((longest > 0).then_some(longest));
        let grant = |seconds| json!({"value": format!("{seconds}s"), "label": humantime::format_duration(Duration::from_secs(seconds)).to_string()});
        let command = match &self.data {
            Some(data) => format!("toolgate approve --data-dir {} {}", data.display(), key.1),
            None => format!("kubectl approve -n {} {}", key.0, key.1),
        };
        let next = self
            .in_queue(1, |other| other != key, |next| self.href(&toolgate_control::approvals::key(next)))
            .pop();
        let more = json!({
            "row": self.row(&request), "review": review, "csrf": self.session.csrf.to_string(), "error": error,
            "draft_note": draft_note.unwrap_or_default(), "closed": lifecycle::undecidable(&request, self.now),
            "grants": grants.map(grant).collect::<Vec<_>>(), "next": next, "command": command,
        });
        self.page("review", more)
    }

    pub async fn activity(&self, filter: Filter) -> Response {
        let Some(log) = self.data.as_ref().map(|data| data.join(audit::FOLDER)) else {
            return self.missing(
                "Verdicts are not shown for a cluster",
                "Use `toolgate audit show --cluster --follow`, or the Grafana dashboards.",
            );
        };
        let lines = match disk::blocking(move || audit::latest(&log, ACTIVITY_BYTES)).await {
            Ok(lines) => lines,
            Err(error) => {
                return refusal(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "The audit log cannot be read",
                    &error.to_string(),
                );
            }
        };
        let mut records: Vec<_> = lines
            .lines()
            .filter_map(|line| Record::read(line).ok())
            .filter(|record| record.verdict.is_some())
            .collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.time));
        let facets = |record: &Record| {
            [record.verdict.map(<&str>::from), record.agent.as_deref(), record.policy.as_deref()]
                .map(|text| inert(text.unwrap_or_default()))
        };
        let [mut agents, mut policies] = [&filter.agent, &filter.policy]
            .map(|chosen| BTreeSet::from_iter(Some(chosen.clone()).filter(|name| !name.is_empty())));
        let mut events = Vec::new();
        for record in &records {
            let [verdict, agent, policy] = facets(record);
            let fits = [(&filter.verdict, &verdict), (&filter.agent, &agent), (&filter.policy, &policy)]
                .iter()
                .all(|(wanted, own)| wanted.is_empty() || wanted == own);
            if fits && events.len() < LATEST {
                let [reason, rule, detail, approver] = [
                    record.reason.as_deref(),
                    record.rule.as_deref(),
                    record.detail.as_deref(),
                    record.approver(),
                ]
                .map(|text| text.map(inert));
                events.push(json!({
                    "id": record.id, "time": record.time, "agent": agent, "policy": policy, "summary": inert(&record.summary()),
                    "verdict": verdict, "reason": reason, "rule": rule, "detail": detail, "approver": approver,
                }));
            }
            agents.insert(agent);
            policies.insert(policy);
        }
        self.page("activity", json!({"events": events, "filter": filter, "verdicts": Verdict::NAMES, "agents": agents, "policies": policies}))
    }
}
