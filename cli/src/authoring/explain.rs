//! `toolgate explain`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};
use toolgate_crds::Protocol;
use toolgate_engine::audit::Outcome;
use toolgate_engine::text::inert;
use toolgate_engine::verdict::Verdict;
use toolgate_gateway::rehearsal::{Scene, Trace};

use super::attempt::{Call, answer, choose};
use super::{Output, rehearse};
use crate::style::{BAD, FAINT, GOOD, WAITING, paint, say};

/// Show how a policy judges one call, stage by stage; fails if it would be blocked
#[derive(Args)]
#[command(after_help = r#"Examples:
  toolgate explain --policy files.yaml write_file '{"path": "/etc/passwd"}'
  toolgate explain --policy stripe.yaml POST /v1/refunds 'charge=ch_1&amount=25000'"#)]
pub struct Explain {
    /// A tool and its JSON arguments; or a method, a path, and a JSON or form body
    #[arg(value_name = "CALL", required = true, num_args = 1..=3)]
    words: Vec<String>,
    /// A manifest, or a folder of them
    #[arg(long, value_name = "PATH")]
    policy: PathBuf,
    /// Which policy, if there are several
    #[arg(long, value_name = "POLICY")]
    name: Option<String>,
    /// Which agent, if the policy has several
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A header to send; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// What the agent says that the call is for
    #[arg(long, value_name = "TEXT")]
    intent: Option<String>,
    /// What the tool answers
    #[arg(long, value_name = "TEXT")]
    result: Option<String>,
    /// How the risk model rates the call; no model is asked
    #[arg(long, value_name = "SCORE", value_parser = crate::serve::fraction)]
    model_score: Option<f64>,
    #[command(flatten)]
    output: Output,
}

/// A verdict with its reason and rule.
pub(super) fn summary(verdict: Verdict, reason: Option<&str>, rule: Option<&str>) -> String {
    let causes: Vec<_> = reason
        .filter(|reason| *reason != "rule" || rule.is_none())
        .map(str::to_owned)
        .into_iter()
        .chain(rule.map(|rule| format!("rule `{}`", inert(rule))))
        .collect();
    format!(
        "{}{}",
        <&str>::from(verdict),
        if causes.is_empty() { String::new() } else { format!(" ({})", causes.join(", ")) }
    )
}

impl Explain {
    /// Sends nothing anywhere.
    pub async fn run(self) -> Result<()> {
        let (_, rehearsal) = rehearse(&self.policy, None).await?;
        let policies = rehearsal.policies();
        let policy = choose(&policies, self.name.as_deref()).map_err(|why| {
            anyhow::anyhow!("{why}{}", if policies.len() > 1 { " (pass it as --name)" } else { "" })
        })?;
        let attempt = self
            .call(policy.upstream.protocol)?
            .attempt(policy, self.agent.as_deref())
            .map_err(anyhow::Error::msg)?;
        let result = answer(policy, self.result.clone().map(Value::from).as_ref(), 0);
        let scene = Scene { at: Timestamp::now(), result, model_score: self.model_score, ..Scene::default() };
        let Trace { matched, tier, mut stages, outcome, .. } = rehearsal.play(&attempt, scene).await;
        let Outcome { verdict, reason, rule, detail, score, status, result, .. } = &outcome;
        if status.is_some() && self.result.is_some() {
            let is_withheld = reason.as_deref() == Some("injection");
            let found = detail.iter().filter(|_| is_withheld).map(|detail| format!("withholds it: {detail}"));
            stages.push((
                "result",
                found.chain(result.map(|mark| format!("delivers it, marked {}", json!(mark)))).collect(),
            ));
        }
        let shown: Vec<_> =
            stages.iter().map(|(stage, found)| json!({"stage": stage, "found": found})).collect();
        let all = json!({"policy": policy.key, "matched": matched, "tier": tier, "stages": shown, "score": score, "verdict": verdict, "reason": reason, "rule": rule, "detail": detail});
        if !self.output.printed(&all)? {
            let row = |label: &str, text: &str| say!("{}{text}", paint(FAINT, format!("{label:10}")));
            row("Policy", &policy.key)?;
            row("Matches", &if matched.is_empty() { "no rule".into() } else { inert(&matched.join(", ")) })?;
            for (stage, found) in &stages {
                let lines = if found.is_empty() {
                    vec!["passes".to_owned()]
                } else {
                    found.iter().map(|line| inert(line)).collect()
                };
                row(&format!("  {stage}"), &lines.join("\n          "))?;
            }
            let source = if self.model_score.is_some() {
                "with the model's rating"
            } else {
                "the base score; no model was asked"
            };
            score.iter().try_for_each(|score| {
                row(
                    "Score",
                    &format!(
                        "{score} ({}{source})",
                        tier.map(|tier| format!("tier {tier:?}, ")).unwrap_or_default()
                    ),
                )
            })?;
            let colour = match verdict {
                Verdict::Allow => GOOD,
                Verdict::Block => BAD,
                _ => WAITING,
            };
            row("Verdict", &paint(colour, summary(*verdict, reason.as_deref(), rule.as_deref())))?;
        }
        ensure!(
            *verdict != Verdict::Block,
            "the call would be blocked: {}",
            inert(detail.as_deref().unwrap_or_default())
        );
        Ok(())
    }

    fn call(&self, protocol: Protocol) -> Result<Call> {
        let mut call = match (protocol, self.words.as_slice()) {
            (Protocol::Mcp, [uri]) if uri.contains("://") => {
                Call { resource: Some(uri.clone()), ..Call::default() }
            }
            (Protocol::Mcp, [tool, arguments @ ..])
                if arguments.len() < 2 && !arguments.iter().any(|text| text.starts_with('/')) =>
            {
                arguments
                    .iter()
                    .try_for_each(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).map(drop))
                    .context("the arguments are not JSON")?;
                Call { tool: Some(tool.clone()), body: arguments.first().cloned(), ..Call::default() }
            }
            (Protocol::Http, [method, path, body @ ..]) => {
                let is_json = body.iter().any(|body| body.trim_start().starts_with(['{', '[']));
                let kind = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
                let headers = body.iter().map(|_| ("content-type".into(), kind.into())).collect();
                Call {
                    method: Some(method.clone()),
                    path: Some(path.clone()),
                    body: body.first().cloned(),
                    headers,
                    ..Call::default()
                }
            }
            (Protocol::Mcp, _) => {
                bail!("the policy guards an MCP server; give a tool, and its arguments as one JSON object")
            }
            (Protocol::Http, _) => {
                bail!("the policy guards an HTTP API; give a method and a path, as in `GET /v1/items`")
            }
        };
        for header in &self.header {
            let (name, value) = header.split_once(':').context("-H takes `NAME: VALUE`")?;
            call.headers.insert(name.trim().to_lowercase(), value.into());
        }
        Ok(Call { intent: self.intent.clone(), ..call })
    }
}
