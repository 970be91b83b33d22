//! `toolgate audit verify`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use serde::{Deserialize, Serialize};
use toolgate_control::audit::{self, Trust, Verified};
use toolgate_control::cluster::Installation;
use toolgate_control::keys;
use toolgate_engine::audit::Checkpoint;
use toolgate_engine::keys::Keyring;
use toolgate_engine::text::inert;

use super::Logs;
use crate::style::{BAD, GOOD, paint, say};

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate audit verify toolgate-data
  toolgate audit verify copy/audit --key 9f2c… --checkpoint gateway.log
  toolgate audit verify --cluster -n toolgate-system")]
pub struct Verify {
    #[command(flatten)]
    logs: Logs,
    /// A public key to trust, as checkpoints in the process log name it [default: the gateway's own keys]
    #[arg(long, value_name = "HEX")]
    key: Vec<String>,
    /// A process log, or - for standard input, whose checkpoints the audit log must reach; or one checkpoint
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    /// This is one of a cluster's gateways: its keys are in a Secret, and other chains are in other pods
    #[arg(long, hide = true)]
    in_pod: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Findings {
    whole: Vec<Verified>,
    faults: Vec<String>,
}

impl Verify {
    pub async fn run(self) -> Result<()> {
        let outside = self
            .checkpoint
            .iter()
            .map(|source| read_checkpoints(source))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let mut findings =
            if self.logs.cluster { self.in_cluster(&outside)? } else { self.in_folders(&outside).await? };
        if findings.faults.is_empty() && !self.in_pod {
            let named: BTreeSet<_> = outside.iter().map(|one| &one.place.chain).collect();
            let absent =
                named.into_iter().filter(|chain| findings.whole.iter().all(|whole| whole.chain != **chain));
            findings.faults = absent
                .map(|chain| format!("the whole chain {chain} is missing, which a checkpoint names"))
                .collect();
        }
        match self.output {
            Some(_) => say!("{}", serde_json::to_string(&findings)?)?,
            None => print(&findings)?,
        }
        ensure!(findings.faults.is_empty() || self.in_pod, "the audit log is not whole");
        Ok(())
    }

    async fn in_folders(&self, outside: &[Checkpoint]) -> Result<Findings> {
        let logs =
            self.logs.folders.iter().map(|folder| audit::locate(folder)).collect::<Result<Vec<_>>>()?;
        let (progress, mut findings) = (super::progress(&logs)?, Findings::default());
        for log in &logs {
            let public = self.key.iter().map(|key| key.trim().to_lowercase()).collect();
            let trust = Trust { keyring: self.own_keys(log).await?, public, outside: outside.to_vec() };
            for chain in audit::verify(log, &trust, &progress)? {
                findings.add(
                    chain.map_err(|fault| format!("{fault:#}")),
                    (logs.len() > 1).then(|| log.display().to_string()),
                );
            }
        }
        Ok(findings)
    }

    /// Whoever could rebuild a log could also put keys of their own beside it, so `--key` replaces them.
    async fn own_keys(&self, log: &Path) -> Result<Option<Keyring>> {
        #[derive(Parser)]
        struct Environment {
            #[command(flatten)]
            installation: Installation,
        }
        if !self.key.is_empty() {
            return Ok(None);
        }
        if self.in_pod {
            let installation = Environment::try_parse_from(["toolgate"])?.installation;
            return keys::await_in_cluster(
                &installation.connect("toolgate").await?.own(),
                &installation.keys_secret,
            )
            .await
            .map(Some);
        }
        let beside = keys::kept_in(&log.join(".."))?;
        beside.context("the log's keys are not beside it; pass --key with the `key` of a checkpoint in the gateway's process log").map(Some)
    }

    fn in_cluster(&self, outside: &[Checkpoint]) -> Result<Findings> {
        let mut findings = Findings::default();
        for (pod, mut command) in self.logs.in_pods()? {
            command
                .args(["verify", "--in-pod", "--output=json"])
                .args(self.key.iter().map(|key| format!("--key={key}")));
            let mut child = command
                .args((!outside.is_empty()).then_some("--checkpoint=-"))
                .stdin(Stdio::piped())
                .spawn()?;
            let lines: String = outside.iter().map(|one| one.to_json() + "\n").collect();
            let _ = child.stdin.take().map(|mut input| input.write_all(lines.as_bytes()));
            let unread =
                |_| Findings { faults: vec!["its log cannot be read".into()], ..Findings::default() };
            let Findings { whole, faults } =
                serde_json::from_slice(&child.wait_with_output()?.stdout).unwrap_or_else(unread);
            whole
                .into_iter()
                .map(Ok)
                .chain(faults.into_iter().map(Err))
                .for_each(|chain| findings.add(chain, Some(pod.clone())));
        }
        Ok(findings)
    }
}

impl Findings {
    fn add(&mut self, chain: Result<Verified, String>, place: Option<String>) {
        let placed = |text: String| place.as_ref().map_or(text.clone(), |place| format!("{place}/{text}"));
        match chain {
            Ok(whole) => self.whole.push(Verified { name: placed(whole.name), ..whole }),
            Err(fault) => self.faults.push(placed(fault)),
        }
    }
}

fn read_checkpoints(source: &Path) -> Result<Vec<Checkpoint>> {
    if let Some(given) = source.to_str().and_then(Checkpoint::find_in) {
        return Ok(vec![given]);
    }
    let input: Box<dyn Read> = match source == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(
            std::fs::File::open(source).with_context(|| format!("cannot read `{}`", source.display()))?,
        ),
    };
    let lines = BufReader::new(encoding_rs_io::DecodeReaderBytes::new(input)).split(b'\n');
    // The furthest of each segment vouches for all before it.
    let mut furthest = std::collections::BTreeMap::<_, Checkpoint>::new();
    for line in lines {
        if let Some(found) = Checkpoint::find_in(&String::from_utf8_lossy(&line?)) {
            let known =
                furthest.entry((found.place.chain.clone(), found.place.segment)).or_insert(found.clone());
            *known = if found.seq > known.seq { found } else { known.clone() };
        }
    }
    ensure!(
        !furthest.is_empty(),
        "`{}` holds no checkpoint; pass a gateway's process log, which has lines with `audit checkpoint`",
        source.display()
    );
    Ok(furthest.into_values().collect())
}

fn print(findings: &Findings) -> Result<()> {
    for Verified { name, events, expired, unsigned, outside, torn_bytes, .. } in &findings.whole {
        let remarks = [
            (*outside as u64, "it reaches the checkpoints that you gave".into()),
            (*expired, format!("the retention has deleted {expired} earlier ones")),
            (*unsigned, format!("the last {unsigned} are not signed yet, so nothing vouches for them")),
            (*torn_bytes as u64, format!("a last line of {torn_bytes} bytes is unfinished")),
        ];
        let remarks: String =
            remarks.iter().filter(|(count, _)| *count > 0).map(|(_, remark)| format!("; {remark}")).collect();
        say!(
            "{} {}: {events} event{}{remarks}",
            paint(GOOD, "whole "),
            inert(name),
            if *events == 1 { "" } else { "s" }
        )?;
    }
    findings.faults.iter().try_for_each(|fault| Ok(say!("{} {}", paint(BAD, "BROKEN"), inert(fault))?))
}
