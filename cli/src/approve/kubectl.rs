//! What makes `kubectl approve` a kubectl command: its flags and its completion.

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use kube::ResourceExt;
use toolgate_control::approvals::Kubernetes;
use toolgate_engine::text::inert;

use super::{Action, Desk};
use crate::console::Console;
use crate::kubeconfig::Access;
use crate::style::say;

const EXAMPLES: &str = "Examples:
  kubectl approve -A                    List what is waiting, in every namespace
  kubectl approve 3f9a                  Review one request, and decide
  kubectl approve 3f9a --yes --for 1h   Approve it, and the same tool for an hour
  kubectl approve 3f9a --deny --note 'ask finance first'
  kubectl approve --watch               Decide requests as they arrive
  kubectl approve -A --web              Do it all in a browser";

/// List, review and decide the calls that Toolgate holds
#[derive(Parser)]
#[command(name = "kubectl-approve", bin_name = "kubectl approve", version, after_help = EXAMPLES)]
pub struct Kubectl {
    #[command(flatten)]
    action: Action,
    /// Serve the web console on the loopback interface, until Ctrl-C
    #[arg(long, conflicts_with_all = ["name", "watch", "output", "note", "grant"])]
    web: bool,
    /// The console's port [default: any free one]
    #[arg(long, requires = "web")]
    port: Option<u16>,
    /// The namespace to look in [default: that of the context]
    #[arg(short, long, help_heading = "Cluster")]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, help_heading = "Cluster")]
    all_namespaces: bool,
    #[command(flatten)]
    access: Access,
}

impl Kubectl {
    /// Acts with the user's own kubeconfig, so RBAC and the admission policy decide.
    pub async fn run(self) -> Result<()> {
        let desk = self.desk().await?;
        if self.web {
            Console::serve(desk, self.port.unwrap_or(0)).await
        } else {
            desk.run(&self.action).await
        }
    }

    async fn desk(&self) -> Result<Desk> {
        let client = self.access.client().await?;
        let namespace = (!self.all_namespaces)
            .then(|| self.namespace.clone().unwrap_or_else(|| client.default_namespace().into()));
        Ok(Desk {
            store: Box::new(Kubernetes::new(client.clone(), namespace.as_slice())),
            cluster: Some(client),
            namespace,
        })
    }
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
