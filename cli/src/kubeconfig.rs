//! Reaching a cluster as the user, the way kubectl does.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use toolgate_control::cluster::describe;
use toolgate_engine::text::inert;

#[derive(Args)]
pub struct Access {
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

impl Access {
    pub async fn client(&self) -> Result<Client> {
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
        Client::try_from(config).context("cannot use the kubeconfig")
    }

    /// kubectl, with the same flags.
    pub fn kubectl(&self, namespace: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.args(self.context.iter().map(|context| format!("--context={context}")));
        command.args(self.kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display())));
        command
            .args(self.impersonate.iter().map(|user| format!("--as={user}")))
            .arg(format!("--namespace={namespace}"));
        command
    }
}

/// The user's name: as the API server sees it, or without a cluster as this machine does.
pub async fn user(cluster: Option<&Client>) -> Result<String> {
    let Some(client) = cluster else { return Ok(whoami::username().unwrap_or_else(|_| "local".into())) };
    let review = Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
    let review = review.map_err(|error| anyhow!("cannot find out who you are: {}", describe(&error)))?;
    review
        .status
        .and_then(|status| status.user_info?.username)
        .context("the API server does not say who you are")
}
