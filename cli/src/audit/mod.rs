//! `toolgate audit`.

mod show;
mod verify;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use toolgate_control::audit::{self, Progress};
use toolgate_control::cluster::USUAL_NAMESPACE;

pub(crate) use show::moment;

use crate::kubeconfig::Access;

const GATEWAY_PODS: &str = "app.kubernetes.io/name=toolgate,app.kubernetes.io/component=gateway";
/// Reading less than this is over before anyone wonders.
const LONG_READ: u64 = 16 << 20;

/// Read and verify the audit log
#[derive(Subcommand)]
pub enum Audit {
    /// Print events, from every replica in order of time
    Show(show::Show),
    /// Check that the log is whole, and name the first bad event if it is not
    Verify(verify::Verify),
}

impl Audit {
    /// Changes nothing.
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Show(show) => show.run(),
            Self::Verify(verify) => verify.run().await,
        }
    }
}

/// Whose log.
#[derive(Args)]
struct Logs {
    /// A gateway's data folder, or a copy of its `audit` folder; one for each replica
    #[arg(value_name = "DIR", env = "TOOLGATE_DATA_DIR", default_value = crate::serve::DATA_DIR)]
    folders: Vec<PathBuf>,
    /// Read the logs of a cluster's gateways instead, through `kubectl exec`
    #[arg(long, help_heading = "Cluster")]
    cluster: bool,
    /// The namespace that Toolgate is installed in
    #[arg(short, long, default_value = USUAL_NAMESPACE, help_heading = "Cluster")]
    namespace: String,
    #[command(flatten)]
    access: Access,
}

impl Logs {
    /// For each gateway pod, its name and a command that runs `toolgate audit` there.
    fn in_pods(&self) -> Result<Vec<(String, Command)>> {
        let mut list = self.access.kubectl(&self.namespace);
        let listed = list
            .args(["get", "pods", "--selector", GATEWAY_PODS, "--output=name"])
            .stderr(Stdio::inherit())
            .output();
        let listed = listed.context("cannot run kubectl; put it on PATH")?;
        ensure!(listed.status.success(), "kubectl cannot list the gateway pods");
        let exec = |pod: &str| {
            let mut command = self.access.kubectl(&self.namespace);
            command
                .args(["exec", "--stdin", "--container=gateway", pod, "--", "toolgate", "audit"])
                .stdout(Stdio::piped());
            (pod.trim_start_matches("pod/").to_owned(), command)
        };
        let pods: Vec<_> = String::from_utf8_lossy(&listed.stdout).lines().map(exec).collect();
        ensure!(
            !pods.is_empty(),
            "namespace {} has no gateway pods; name the install namespace with -n",
            self.namespace
        );
        Ok(pods)
    }
}

/// Reads an age such as `90d` or `2y`.
pub fn age(text: &str) -> Result<Duration, &'static str> {
    let parsed = humantime::parse_duration(text)
        .ok()
        .filter(|age| (1..100 * 366 * 86_400).contains(&age.as_secs()) && !text.contains('M'));
    parsed.ok_or("write a length of time such as `12h`, `90d` or `2y`")
}

/// A bar on a terminal's standard error, if reading these logs takes a while. Dropping it clears it.
pub(crate) fn progress(logs: &[PathBuf]) -> Result<Progress> {
    let size = logs.iter().map(|log| audit::size(log)).sum();
    let bar = if size < LONG_READ { ProgressBar::hidden() } else { ProgressBar::new(size) };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?);
    Ok(Arc::new(move |bytes| bar.inc(bytes)))
}
