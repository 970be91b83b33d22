//! What makes `kubectl approve` a kubectl command: its flags, its user and its completion.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, FromArgMatches, Parser};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use toolgate_control::approvals::Kubernetes;
use toolgate_control::cluster::describe;
use toolgate_engine::text::inert;

use super::{Action, Desk};
use crate::style::say;

const EXAMPLES: &str = "Examples:
  kubectl approve -A                    List what is waiting, in every namespace
  kubectl approve 3f9a                  Review one request, and decide
  kubectl approve 3f9a --yes --for 1h   Approve it, and the same tool for an hour
  kubectl approve 3f9a --deny --note 'ask finance first'
  kubectl approve --watch               Decide requests as they arrive";

/// List, review and decide the calls that Toolgate holds
#[derive(Parser)]
#[command(name = "kubectl-approve", bin_name = "kubectl approve", version, after_help = EXAMPLES)]
pub struct Kubectl {
    #[command(flatten)]
    action: Action,
    /// The namespace to look in [default: that of the context]
    #[arg(short, long, help_heading = "Cluster")]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, help_heading = "Cluster")]
    all_namespaces: bool,
    /// The kubeconfig context to use
    #[arg(long, help_heading = "Cluster")]
    context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, value_name = "PATH", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER", help_heading = "Cluster")]
    impersonate: Option<String>,
}

impl Kubectl {
    /// Acts with the user's own kubeconfig, so RBAC and the admission policy decide.
    pub async fn run(self) -> Result<()> {
        self.desk().await?.run(&self.action).await
    }

    async fn desk(&self) -> Result<Desk> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await }
                    .await
                    .map_err(|error| error.to_string())
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|error| error.to_string()),
            (None, None) => Config::infer().await.map_err(|_| "no kubeconfig was found".into()),
        };
        let mut config = config.map_err(|cause| {
            anyhow!("cannot find the cluster: {}; check --kubeconfig and --context", inert(&cause))
        })?;
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        let namespace = (!self.all_namespaces)
            .then(|| self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()));
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        Ok(Desk {
            store: Box::new(Kubernetes::new(client.clone(), namespace.as_deref())),
            cluster: Some(client),
            namespace,
        })
    }
}

/// The user's name, as the API server sees it.
pub(super) async fn user(client: &Client) -> Result<String> {
    let review = Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
    let review = review.map_err(|error| anyhow!("cannot find out who you are: {}", describe(&error)))?;
    review
        .status
        .and_then(|status| status.user_info?.username)
        .context("the API server does not say who you are")
}

/// Prints the ways to finish the last of `words`, in the form that kubectl asks of a plugin.
pub async fn complete(words: Vec<OsString>) -> Result<()> {
    let line: Vec<_> = ["kubectl-approve".into()].into_iter().chain(words).collect();
    let Some((partial, before)) = line.split_last() else { return Ok(()) };
    let partial = partial.to_string_lossy();
    let mut command = Kubectl::command();
    let is_this_flag = |flag: &&clap::Arg| {
        let spellings = [
            flag.get_long().map(|long| format!("--{long}")),
            flag.get_short().map(|short| format!("-{short}")),
        ];
        spellings.iter().flatten().any(|spelling| before.last().is_some_and(|word| word == spelling.as_str()))
    };
    let wants_value =
        command.get_arguments().find(is_this_flag).is_some_and(|flag| flag.get_action().takes_values());
    if wants_value || partial.starts_with('-') {
        for candidate in clap_complete::engine::complete(&mut command, line.clone(), before.len(), None)? {
            say!(
                "{}\t{}",
                candidate.get_value().display(),
                candidate.get_help().map(ToString::to_string).unwrap_or_default()
            )?;
        }
    } else if let Ok(typed) = Kubectl::from_arg_matches(&command.ignore_errors(true).get_matches_from(before))
    {
        let waiting = async { typed.desk().await?.waiting().await }.await.unwrap_or_default();
        for request in waiting.iter().filter(|request| request.name_any().starts_with(partial.as_ref())) {
            say!(
                "{}\t{}",
                request.name_any(),
                inert(&format!("{} by {}", request.spec.call.summary, request.spec.call.agent))
            )?;
        }
    }
    // Cobra's directive for "do not fall back on file names".
    Ok(say!(":4")?)
}
