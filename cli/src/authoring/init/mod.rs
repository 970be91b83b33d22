//! `toolgate init`.

mod mcp;
mod openapi;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use serde_json::{Value, json};
use toolgate_crds::{API_VERSION, CREDENTIAL_LABEL, Protocol};
use toolgate_engine::json::quote;
use toolgate_engine::policy::{GatewayConfig, Policy, Source, is_name};
use toolgate_engine::text::inert;

use super::Output;
use crate::keygen;
use crate::style::say;

const LINE_WIDTH: usize = 100;
/// Words that give a tool or a path away as destructive, whatever its server says.
const DESTROYING: [&str; 16] = [
    "delete",
    "remove",
    "destroy",
    "drop",
    "purge",
    "wipe",
    "erase",
    "truncate",
    "terminate",
    "revoke",
    "kill",
    "cancel",
    "reset",
    "exec",
    "execute",
    "uninstall",
];

/// Print a first policy for an MCP server or an HTTP API, and make its agent's key
#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true).args(["mcp", "openapi"]))]
#[command(after_help = "Examples:
  toolgate init --mcp http://127.0.0.1:8000/mcp > policy.yaml
  toolgate init --openapi openapi.json --name billing --writes allow > policy.yaml")]
pub struct Init {
    /// A Streamable HTTP MCP server, which is asked for its tools
    #[arg(long, value_name = "URL")]
    mcp: Option<String>,
    /// An OpenAPI or Swagger description, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
    /// The API's base URL [default: the description's first server]
    #[arg(long, value_name = "URL", conflicts_with = "mcp")]
    url: Option<String>,
    /// The variable that holds the upstream's bearer token; the policy names a Secret for it
    #[arg(long, value_name = "VAR")]
    bearer_env: Option<String>,
    /// The policy's name [default: from the upstream's]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// The policy's namespace
    #[arg(long, default_value = "default", value_parser = name)]
    namespace: String,
    /// What the policy will call the agent
    #[arg(long, value_name = "NAME", default_value = "my-agent")]
    agent: String,
    /// What happens to calls that change something without destroying it
    #[arg(long, value_name = "ACTION", default_value = "hold")]
    writes: Writes,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Writes {
    Allow,
    Hold,
}

fn name(text: &str) -> Result<String, &'static str> {
    (is_name(text) && text.len() <= 63 && !text.contains('.'))
        .then(|| text.into())
        .ok_or("use up to 63 lower-case letters, digits and `-`")
}

/// What was learnt of an upstream.
struct Plan {
    protocol: Protocol,
    url: String,
    title: String,
    /// The kind of `auth`, and what goes beside its `secretRef`.
    auth: Option<(&'static str, String)>,
    rules: Vec<Rule>,
}

struct Rule {
    name: &'static str,
    comment: &'static str,
    /// Each field that selects, with its entries.
    selects: Vec<(&'static str, Vec<String>)>,
    treatment: Treatment,
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Read,
    Write,
    Destructive,
    Closed,
}

/// A YAML string, without quotes where it needs none.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./*".contains(&byte))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
            .contains(&text.to_lowercase().as_str());
    let hides = |letter: char| letter.is_control() || toolgate_engine::text::is_invisible(letter);
    let escaped = || {
        quote(text)
            .chars()
            .map(|letter| if hides(letter) { format!("\\U{:08x}", u32::from(letter)) } else { letter.into() })
            .collect()
    };
    if is_plain { text.into() } else { escaped() }
}

/// A glob that matches only this text.
fn literal(text: &str) -> String {
    text.chars()
        .flat_map(|letter| "*?[]{}\\".contains(letter).then_some('\\').into_iter().chain([letter]))
        .collect()
}

fn slug(title: &str) -> String {
    let lower = title.to_lowercase();
    let words = lower.split(|letter: char| !letter.is_ascii_alphanumeric());
    let mut words = words.filter(|word| {
        word.starts_with(char::is_alphabetic) && !["www", "api", "mcp", "the", "localhost"].contains(word)
    });
    words.next().map_or("tools", |word| toolgate_engine::text::head(word, 40)).into()
}

/// Compiles a spec in which every Secret holds `secret`.
fn compile(spec: &Value, secret: &str) -> Result<Policy> {
    let source = Source { namespace: "default", name: "draft", spec, install_namespace: None };
    let resolution = GatewayConfig::resolve(&source, &|_| Ok(secret.into()), &[], None);
    let problems: Vec<_> = resolution.problems.iter().map(|problem| inert(&problem.to_string())).collect();
    resolution
        .config
        .and_then(|config| Policy::compile(&config).ok())
        .ok_or_else(|| anyhow!(problems.join("\n")))
}

impl Init {
    /// Prints the policy on standard output, and the key on standard error.
    pub async fn run(self) -> Result<()> {
        let mut plan = match (&self.mcp, &self.openapi) {
            (Some(url), _) => {
                let token = self.bearer_env.as_ref().map(|name| {
                    std::env::var(name)
                        .with_context(|| format!("--bearer-env names `{name}`, which is not set"))
                });
                mcp::plan(url, token.transpose()?.as_deref()).await?
            }
            (_, file) => {
                openapi::plan(file.as_deref().context("pass --mcp or --openapi")?, self.url.as_deref())?
            }
        };
        plan.auth = self.bearer_env.as_ref().map(|_| ("bearer", String::new())).or(plan.auth);
        plan.rules.retain(|rule| rule.selects.iter().all(|(_, entries)| !entries.is_empty()));
        ensure!(!plan.rules.is_empty(), "the upstream offers nothing to write a rule for");
        let (name, (key, hash)) =
            (self.name.clone().unwrap_or_else(|| slug(&plan.title)), keygen::generate());
        let manifest = self.manifest(&plan, &name, &hash)?;
        let parsed: Value = serde_saphyr::from_str(&manifest)?;
        compile(parsed.get("spec").unwrap_or(&Value::Null), "token")?;

        let is_mcp = plan.protocol == Protocol::Mcp;
        let url = format!(
            "http://127.0.0.1:3000/{}/{}/{name}",
            if is_mcp { "mcp" } else { "http" },
            self.namespace
        );
        let server =
            json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {key}")}});
        let client = if is_mcp {
            json!({"mcpServers": {&name: server}})
        } else {
            json!({"baseUrl": url, "apiKey": key})
        };
        if self
            .output
            .printed(&json!({"policy": parsed, "manifest": manifest, "key": key, "client": client}))?
        {
            return Ok(());
        }
        say!("{}", manifest.trim_end())?;
        let variable = self.bearer_env.as_deref().unwrap_or("TOKEN");
        let secret =
            plan.auth.as_ref().map(|_| format!(" --secret {name}/token=env:{variable}")).unwrap_or_default();
        eprintln!(
            "The key of agent {}. It is not stored, and cannot be shown again:\n\n  {key}\n",
            inert(&self.agent)
        );
        eprintln!(
            "Save the policy, read it over, and serve it:\n\n  toolgate serve --policy policy.yaml{secret}\n"
        );
        if !is_mcp && plan.auth.is_none() {
            eprintln!("It sends no credential upstream; if the API needs one, pass --bearer-env VAR.\n");
        }
        match is_mcp {
            true => eprintln!("Then give the MCP client this config:\n\n{client:#}"),
            false => eprintln!("Then give the agent's SDK that key, and this base URL:\n\n  {url}"),
        }
        Ok(())
    }

    fn manifest(&self, plan: &Plan, name: &str, hash: &str) -> Result<String> {
        let (name, protocol) = (scalar(name), if plan.protocol == Protocol::Mcp { "MCP" } else { "HTTP" });
        let mut out = format!(
            "apiVersion: {API_VERSION}\nkind: GatePolicy\nmetadata:\n  name: {name}\n  namespace: {}\n",
            scalar(&self.namespace)
        );
        writeln!(out, "spec:\n  upstream:\n    protocol: {protocol}\n    url: {}", quote(&plan.url))?;
        if let Some((kind, more)) = &plan.auth {
            writeln!(
                out,
                "    # Agents never see this. In a cluster, label the Secret {CREDENTIAL_LABEL}=true."
            )?;
            writeln!(out, "    auth:\n      {kind}: {{{more}secretRef: {{name: {name}, key: token}}}}")?;
        }
        writeln!(out, "  agents:\n    - name: {}\n      keySha256: \"{hash}\"", scalar(&self.agent))?;
        writeln!(
            out,
            "  # Shadow lets every call through, and records what would have happened.\n  mode: Enforce"
        )?;
        writeln!(
            out,
            "  # Every matching rule applies, and the strictest wins. A call that no rule allows is blocked.\n  rules:"
        )?;
        for Rule { name, comment, selects, treatment } in &plan.rules {
            writeln!(out, "    # {comment}\n    - name: {name}")?;
            for (field, entries) in selects {
                // Entries are joined by a no-break mark, so that a line never ends inside one.
                let list = entries
                    .iter()
                    .map(|entry| scalar(entry).replace(' ', "\0"))
                    .collect::<Vec<_>>()
                    .join(", ");
                let options =
                    textwrap::Options::new(LINE_WIDTH).initial_indent("      ").subsequent_indent("        ");
                let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
                writeln!(
                    out,
                    "{}",
                    textwrap::fill(&format!("{field}:\0[{list}]"), options).replace('\0', " ")
                )?;
            }
            out += match treatment {
                Treatment::Read => "      tier: Read\n",
                Treatment::Write if self.writes == Writes::Allow => "      tier: Write\n",
                Treatment::Write => "      tier: Write\n      requireApproval: true\n",
                Treatment::Destructive => "      tier: Destructive\n      requireApproval: true\n",
                Treatment::Closed => "      allow: false\n",
            };
        }
        Ok(out + "  approval:\n    timeout: 15m\n")
    }
}
