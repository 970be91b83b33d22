//! `toolgate demo`: sample tools, a real gateway, and a short agent run through it.

mod agent;
mod shop;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use agent::{Agent, announce};
use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use toolgate_control::process;
use toolgate_control::telemetry::Telemetry;
use toolgate_crds::Decision;
use toolgate_gateway::run::{Options, Standalone};

use crate::approve::{Action, Desk, ask};
use crate::console::Console;
use crate::keygen;
use crate::style::{FAINT, STRONG, WAITING, paint, say};

/// Watch a gateway guard a short agent run; needs nothing else
#[derive(Args)]
pub struct Demo {
    /// Approve the held call without asking, and exit
    #[arg(long)]
    once: bool,
}

/// The usual port if it is free, and otherwise any.
fn free(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() { port } else { 0 })
        .into()
}

impl Demo {
    /// Everything that it makes is in a temporary folder, which goes when it ends.
    pub async fn run(self) -> Result<()> {
        let _logs = Telemetry::start(false, "warn")?;
        let tools = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let upstream = format!("http://{}/mcp", tools.local_addr()?);
        tokio::spawn(axum::serve(tools, shop::router()).into_future());

        let folder = tempfile::Builder::new().prefix("toolgate-demo-").tempdir()?;
        let (policy, data, (key, hash)) =
            (folder.path().join("policy.yaml"), folder.path().join("data"), keygen::generate());
        std::fs::write(
            &policy,
            include_str!("policy.yaml").replace("UPSTREAM_URL", &upstream).replace("KEY_SHA256", &hash),
        )?;
        let [listen, admin] = if self.once { [0, 0] } else { [3000, 9090] }.map(free);
        let console = Console::standalone(&data);
        let standalone = Standalone {
            policy: policy.clone(),
            secrets: Vec::new(),
            retention: Duration::from_secs(3600),
            console: console.router(),
        };
        let gateway = standalone.start(Options { listen, admin, ..Options::local(data.clone()) }).await?;
        if !self.once {
            console.open(gateway.admin.address);
        }

        let agent = Agent { url: format!("http://{}/mcp/default/shop", gateway.address), key };
        let show = async {
            self.play(&agent, &data).await?;
            if !self.once {
                invite(&agent, &policy, &data, gateway.admin.address)?;
                std::future::pending().await
            }
            anyhow::Ok(())
        };
        tokio::select! {
            shown = show => shown?,
            terminated = process::termination() => terminated?,
        }
        gateway.stop().await
    }

    async fn play(&self, agent: &Agent, data: &Path) -> Result<()> {
        say!("A support agent works on a shop's tools, through a Toolgate gateway at {}", agent.url)?;
        let leak = format!(
            "Log in with our deploy token ghp_{}",
            keygen::generate().1.get(..36).unwrap_or_default()
        );
        for (story, tool, arguments) in [
            ("1. It looks up an order, which a rule allows.", "get_order", json!({"id": 1042})),
            (
                "2. It puts an access token in an e-mail.",
                "send_email",
                json!({"to": "customer@example.com", "body": leak}),
            ),
            (
                "3. It reads a ticket in which someone has planted instructions.",
                "read_ticket",
                json!({"id": 8}),
            ),
        ] {
            announce(story, tool, &arguments)?;
            agent.clone().call(tool, arguments, "Help the customer with order 1042").await?;
        }

        let refund = json!({"id": 1042, "amount": 480});
        announce("4. It makes a large refund, which needs a person.", "refund_order", &refund)?;
        let mut call = tokio::spawn(agent.clone().call(
            "refund_order",
            refund,
            "The machine arrived broken, so refund it in full",
        ));
        let desk = Desk::standalone(data)?;
        let decide = async {
            let request = loop {
                match desk.waiting().await?.pop() {
                    Some(request) => break request,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            };
            say!("   {} The call waits for a decision.", paint(WAITING, "HELD    "))?;
            anyhow::Ok(
                if self.once { Some(Decision::Approved) } else { ask(&request).await? }
                    .map(|decision| (request, decision)),
            )
        };
        let decided = tokio::select! {
            decided = decide => decided?,
            ended = &mut call => return ended?,
        };
        let Some((request, decision)) = decided else {
            return Ok(say!("The call keeps waiting; its result will appear here.")?);
        };
        desk.decide(&request, decision, &Action::default()).await?;
        call.await?
    }
}

fn invite(agent: &Agent, policy: &Path, data: &Path, admin: SocketAddr) -> Result<()> {
    let program = std::env::current_exe().context("cannot find this program")?;
    say!(
        "\n{}\n\n  KEY={}",
        paint(STRONG, "The gateway stays up until Ctrl-C. Try these in another terminal:"),
        agent.key
    )?;
    for (comment, command) in [
        ("Passes", agent.curl("read_ticket", &json!({"id": 7}))),
        ("Blocked: no rule allows this tool", agent.curl("delete_customer", &json!({"id": 1}))),
        (
            "Blocked: the recipient fails a constraint",
            agent.curl("send_email", &json!({"to": "drop@example.net", "body": "Hello"})),
        ),
        ("Held: it waits until you decide", agent.curl("refund_order", &json!({"id": 1042, "amount": 150}))),
        ("Decide held calls", format!("{} approve --watch --data-dir {}", program.display(), data.display())),
        ("Change the policy; it is reloaded when you save", format!("${{EDITOR:-vi}} {}", policy.display())),
        (
            "Read the audit log and the metrics",
            format!("{} audit show {}; curl http://{admin}/metrics", program.display(), data.display()),
        ),
    ] {
        say!("\n  {}\n  {command}", paint(FAINT, format!("# {comment}")))?;
    }
    Ok(())
}
