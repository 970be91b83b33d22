//! `toolgate check`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use toolgate_control::cluster::USUAL_NAMESPACE;
use toolgate_control::files::{Draft, Fault};
use toolgate_crds::Protocol;
use toolgate_engine::policy::{GatewayConfig, Policy, Problem};
use toolgate_engine::rules::lint::{self, Remarks};
use toolgate_engine::text::inert;
use toolgate_gateway::survey;

use super::{Output, counted};
use crate::serve::given_secret;
use crate::style::{BAD, FAINT, GOOD, WAITING, paint, say};

/// Report every problem in some policies, with its line and remedy
#[derive(Args)]
#[command(after_help = "Examples:
  toolgate check policies/
  toolgate check github.yaml --live --secret github/token=env:GITHUB_TOKEN")]
pub struct Check {
    /// Manifests, or folders of them. Secrets that they do not hold are assumed to exist
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Also ask each MCP server for its tools, and check the names of tools and arguments
    #[arg(long)]
    live: bool,
    /// A Secret's key for --live, taken from an environment variable; may be repeated
    #[arg(long, value_name = "NAME/KEY=env:VAR")]
    secret: Vec<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The namespace in which baselines count
    #[arg(long, value_name = "NAMESPACE", default_value = USUAL_NAMESPACE)]
    install_namespace: String,
    #[command(flatten)]
    output: Output,
}

/// Prints a fault as compilers do, so that editors can jump to it.
pub(super) fn show(severity: String, fault: &Fault) -> Result<()> {
    say!("{severity} {fault}")?;
    if let Some((line, snippet)) = fault.line.zip(fault.snippet.as_ref()) {
        say!("{} {snippet}\n", paint(FAINT, format!("{line:>6} |")))?;
    }
    Ok(())
}

impl Check {
    /// Fails on what a cluster would not accept, and on what a live server contradicts.
    pub async fn run(self) -> Result<()> {
        let given = self.secret.iter().map(|text| given_secret(text)).collect::<Result<_>>()?;
        let draft = Draft::read(&self.paths, given, Some(&self.install_namespace));
        let mut found: Vec<_> = draft.faults.iter().map(|fault| (true, fault.clone())).collect();
        for config in draft.configs() {
            let Remarks { warnings, errors } = self.review(config).await;
            let remarks = [(true, errors), (false, warnings), (false, draft.unlabelled(config))];
            found.extend(remarks.iter().flat_map(|(is_error, all)| {
                all.iter().filter_map(|one| Some((*is_error, draft.fault(config, one)?)))
            }));
        }
        found.sort_by_key(|(_, fault)| (fault.path.clone(), fault.line));
        let (policies, errors) =
            (draft.configs().count(), found.iter().filter(|(is_error, _)| *is_error).count());
        ensure!(
            policies + errors > 0,
            "no GatePolicy was found; pass a manifest with `kind: GatePolicy`, or a folder of them"
        );
        let (warnings, severity) =
            (found.len() - errors, |is_error| if is_error { "error" } else { "warning" });
        let passes = errors == 0 && (warnings == 0 || !self.strict);
        let as_json = |(is_error, Fault { path, line, message, snippet }): &(bool, Fault)| json!({"severity": severity(*is_error), "file": path, "line": line, "message": message, "snippet": snippet});
        if !self
            .output
            .printed(&json!({"ok": passes, "problems": found.iter().map(as_json).collect::<Vec<_>>()}))?
        {
            for (is_error, fault) in &found {
                show(
                    paint(if *is_error { BAD } else { WAITING }, format!("{}:", severity(*is_error))),
                    fault,
                )?;
            }
            if passes {
                say!(
                    "{} {}, {}",
                    paint(GOOD, "ok:"),
                    counted(policies, "policy"),
                    counted(warnings, "warning")
                )?;
            }
        }
        ensure!(passes, "{}, {}", counted(errors, "error"), counted(warnings, "warning"));
        Ok(())
    }

    async fn review(&self, config: &GatewayConfig) -> Remarks {
        let Ok(policy) = Policy::compile(config) else { return Remarks::default() };
        let listed = match (self.live, policy.upstream.protocol) {
            (false, _) => None,
            (_, Protocol::Http) => {
                eprintln!("note: --live checks only MCP servers, and {} is an HTTP API", policy.key);
                None
            }
            _ if Draft::assumes_credential(&policy) => Some(Err(
                "--live needs this policy's Secrets; pass each as `--secret NAME/KEY=env:VAR`".into(),
            )),
            _ => Some(survey::tools(&policy).await.map_err(|error| inert(&format!("{error:#}")))),
        };
        let mut remarks =
            lint::review(&config.spec, &policy, listed.as_ref().and_then(|tools| tools.as_deref().ok()));
        remarks.errors.extend(
            listed.and_then(Result::err).map(|message| Problem { field: "spec.upstream".into(), message }),
        );
        remarks
    }
}
