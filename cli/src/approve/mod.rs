//! `kubectl approve` and `toolgate approve`: the same code over two stores.

mod kubectl;
pub(crate) mod show;
mod watch;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use kube::ResourceExt;
pub use kubectl::{Kubectl, complete};
use tokio::io::{AsyncBufReadExt, BufReader};
use toolgate_control::approvals::{Folder, Store, key};
use toolgate_control::store::Error;
use toolgate_crds::{ApprovalRequest, Decision};
use toolgate_engine::approval::lifecycle::{self, Answer};
use toolgate_engine::policy::duration;
use toolgate_engine::text::inert;

use crate::style::say;

/// What to do, wherever the requests are kept.
#[derive(Args, Default)]
pub struct Action {
    /// The request, or a unique prefix of its name. Without it, list what is waiting
    name: Option<String>,
    /// Approve without asking
    #[arg(short, long, requires = "name")]
    yes: bool,
    /// Deny without asking
    #[arg(long, requires = "name", conflicts_with = "grant")]
    deny: bool,
    /// A remark for the audit log; after a denial the agent reads it too
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Also let the agent repeat this tool, or method and path, for a while, such as 1h
    #[arg(long = "for", id = "grant", value_name = "DURATION", value_parser = duration)]
    grant: Option<Duration>,
    /// Present requests as they arrive, and decide each with one key
    #[arg(short, long, conflicts_with = "name")]
    watch: bool,
    /// Print the objects instead of the table or the review
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Yaml,
    Name,
}

/// List, review and decide the held calls of a standalone gateway
#[derive(Args)]
#[command(
    after_help = "Examples:\n  toolgate approve\n  toolgate approve 3f9a --deny --note 'ask finance first'"
)]
pub struct Standalone {
    #[command(flatten)]
    action: Action,
    /// The gateway's data folder
    #[arg(long, value_name = "DIR", env = "TOOLGATE_DATA_DIR", default_value = crate::serve::DATA_DIR)]
    data_dir: PathBuf,
}

impl Standalone {
    /// Decides as the user who runs it: whoever can write the folder may approve.
    pub async fn run(self) -> Result<()> {
        Desk::standalone(&self.data_dir)?.run(&self.action).await
    }
}

/// A reviewer's view of the requests.
pub(crate) struct Desk {
    pub store: Box<dyn Store>,
    /// The cluster to ask who the user is, if there is one.
    pub cluster: Option<kube::Client>,
    /// The one namespace in view, if there is just one.
    pub namespace: Option<String>,
}

impl Desk {
    pub fn standalone(data: &Path) -> Result<Self> {
        Ok(Self { store: Box::new(Folder::open(data)?), cluster: None, namespace: None })
    }

    async fn run(&self, action: &Action) -> Result<()> {
        let Some(name) = &action.name else {
            return if action.watch {
                watch::run(self, action).await
            } else {
                self.list(action.output).await
            };
        };
        let request = self.find(name).await?;
        let decision = match (action.deny, action.yes, action.output) {
            (true, ..) => Decision::Denied,
            (_, true, _) => Decision::Approved,
            (.., Some(format)) => return show::object(&request, format),
            (.., None) => {
                // Nobody should read a whole review only to learn that their answer cannot be taken.
                check(&request, &action.answer(Decision::Approved, String::new()))?;
                ask(&request)
                    .await?
                    .ok_or_else(|| anyhow!("nothing was decided; answer y or n, or pass --yes or --deny"))?
            }
        };
        self.decide(&request, decision, action).await
    }

    /// The undecided requests, oldest first.
    pub async fn waiting(&self) -> Result<Vec<ApprovalRequest>> {
        let mut all = self.store.list().await.map_err(|error| self.explain(error))?;
        all.retain(is_waiting);
        all.sort_by_key(|request| (request.spec.call.held_at.0, key(request)));
        Ok(all)
    }

    async fn list(&self, format: Option<Format>) -> Result<()> {
        match (self.waiting().await?.as_slice(), format) {
            (waiting, Some(format)) => show::objects(waiting, format),
            ([], None) => Ok(writeln!(std::io::stderr(), "No calls are waiting{}.", self.place())?),
            (waiting, None) => show::table(waiting, self.namespace.is_none(), true),
        }
    }

    fn place(&self) -> String {
        self.namespace.as_ref().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
    }

    async fn find(&self, name: &str) -> Result<ApprovalRequest> {
        let prefix = name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let mut all = self.store.list().await.map_err(|error| self.explain(error))?;
        all.retain(|request| !prefix.is_empty() && request.name_any().starts_with(&prefix));
        let names: Vec<_> = all.iter().take(4).map(ResourceExt::name_any).collect();
        let elsewhere = if self.namespace.is_some() { ", or with -A to look in every namespace" } else { "" };
        match (all.pop(), all.len()) {
            (Some(only), 0) => Ok(only),
            (Some(_), others) => bail!(
                "`{}` fits {} requests ({}); type more of the name",
                inert(name),
                others + 1,
                names.join(", ")
            ),
            (None, _) => bail!(
                "no approval request `{}`{}; run this without a name to list what is waiting{elsewhere}",
                inert(name),
                self.place()
            ),
        }
    }

    pub async fn decide(&self, request: &ApprovalRequest, decision: Decision, action: &Action) -> Result<()> {
        let answer = action.answer(decision, crate::kubeconfig::user(self.cluster.as_ref()).await?);
        let decided = self.record(request, &answer).await?;
        if let Some(format) = action.output {
            return show::object(&decided, format);
        }
        let grant = action.grant.filter(|_| answer.grant_for.is_some());
        let grant = grant.map(|length| format!(", with a grant for {}", humantime::format_duration(length)));
        let verb = if decision == Decision::Approved { "approved" } else { "denied" };
        Ok(say!("{} {verb}{}", show::qualified(&decided), grant.unwrap_or_default())?)
    }

    /// Stores an answer, or says why it cannot be taken.
    pub async fn record(&self, request: &ApprovalRequest, answer: &Answer) -> Result<ApprovalRequest> {
        check(request, answer)?;
        let error = match self.store.decide(request, answer).await {
            Ok(decided) => return Ok(decided),
            Err(error) => error,
        };
        // If someone else was faster, that is the thing to say.
        self.store.get(&key(request)).await.ok().flatten().map_or(Ok(()), |latest| check(&latest, answer))?;
        Err(self.explain(error))
    }

    fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Refused(message) => match message.split_once("denied request: ") {
                Some((_, why)) => anyhow!("{}", inert(why)),
                None if message.contains("is forbidden") => {
                    let what =
                        message.split_once("is forbidden: ").map_or(message.as_str(), |(_, what)| what);
                    anyhow!(
                        "permission denied: {}; ask for the role toolgate-approver{}",
                        inert(what),
                        self.place()
                    )
                }
                None => anyhow!("{}", inert(&message)),
            },
            other => other.into(),
        }
    }
}

impl Action {
    fn answer(&self, decision: Decision, decided_by: String) -> Answer {
        let grant = self.grant.filter(|_| decision == Decision::Approved);
        Answer {
            decision,
            decided_by,
            note: self.note.clone(),
            grant_for: grant.map(|length| format!("{}s", length.as_secs().max(1))),
        }
    }
}

pub(crate) fn is_waiting(request: &ApprovalRequest) -> bool {
    request.is_bound() && lifecycle::undecidable(request, Timestamp::now()).is_none()
}

fn check(request: &ApprovalRequest, answer: &Answer) -> Result<()> {
    lifecycle::decide(request, answer, Timestamp::now())
        .map(drop)
        .map_err(|why| anyhow!("request {} {why}", request.name_any()))
}

/// Shows the review, and reads a line.
pub(crate) async fn ask(request: &ApprovalRequest) -> Result<Option<Decision>> {
    show::review(request)?;
    show::question(request, "y approves, n denies, Enter leaves it waiting")?;
    let line = BufReader::new(tokio::io::stdin()).lines().next_line().await?;
    if line.is_none() || !std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        say!()?;
    }
    Ok(match line.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Some(Decision::Approved),
        "n" | "no" => Some(Decision::Denied),
        _ => None,
    })
}
