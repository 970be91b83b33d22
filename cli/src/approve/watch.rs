//! `--watch`: requests as they arrive, one key each.

use std::collections::{HashMap, HashSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use kube::ResourceExt;
use toolgate_control::approvals::{Change, Key, key};
use toolgate_control::process::sleep_until;
use toolgate_crds::{ApprovalRequest, Decision};
use toolgate_engine::approval::lifecycle;

use super::{Action, Desk, is_waiting, show};
use crate::style::{BAD, FAINT, paint, say};

/// A key pressed sooner than this was meant for the request before.
const READING_TIME: Duration = Duration::from_millis(400);

struct Queue {
    changes: BoxStream<'static, Change>,
    known: HashMap<Key, ApprovalRequest>,
    /// The uids of those already presented.
    shown: HashSet<Option<String>>,
}

impl Queue {
    async fn advance(&mut self) {
        match self.changes.next().await {
            Some(change) => change.apply_to(&mut self.known),
            None => std::future::pending().await,
        }
    }

    fn take(&mut self) -> Option<ApprovalRequest> {
        let fresh = self
            .known
            .values()
            .filter(|request| is_waiting(request) && !self.shown.contains(&request.metadata.uid));
        let oldest = fresh.min_by_key(|request| request.spec.call.held_at.0)?.clone();
        self.shown.insert(oldest.uid());
        Some(oldest)
    }

    async fn next(&mut self) -> ApprovalRequest {
        loop {
            match self.take() {
                Some(request) => return request,
                None => self.advance().await,
            }
        }
    }

    /// Completes, with the cause, once a request can no longer be decided.
    async fn overtaken(&mut self, request: &ApprovalRequest) -> String {
        loop {
            let latest = self.known.get(&key(request)).filter(|latest| latest.uid() == request.uid());
            if let Some(cause) = latest
                .map_or(Some("was deleted".into()), |latest| lifecycle::undecidable(latest, Timestamp::now()))
            {
                return cause;
            }
            tokio::select! {
                () = self.advance() => {}
                () = sleep_until(Some(request.spec.call.expires_at.0)) => {}
            }
        }
    }
}

/// Reads single keys until dropped.
struct Keyboard(EventStream);

impl Keyboard {
    fn open() -> Result<Self> {
        crossterm::terminal::enable_raw_mode()?;
        Ok(Self(EventStream::new()))
    }

    /// The next of `choices` pressed from `earliest` on. Any way of quitting is `q`, and counts at once.
    async fn choice(&mut self, choices: &str, earliest: Instant) -> char {
        while let Some(Ok(event)) = self.0.next().await {
            let Event::Key(KeyEvent { code, modifiers, kind: KeyEventKind::Press, .. }) = event else {
                continue;
            };
            match code {
                KeyCode::Esc | KeyCode::Char('q') => break,
                KeyCode::Char('c' | 'd') if modifiers.contains(KeyModifiers::CONTROL) => break,
                KeyCode::Char(pressed)
                    if modifiers.is_empty() && choices.contains(pressed) && Instant::now() >= earliest =>
                {
                    return pressed;
                }
                _ => {}
            }
        }
        'q'
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

pub(super) async fn run(desk: &Desk, action: &Action) -> Result<()> {
    // A watch retries for ever, so a missing permission is found out here.
    desk.waiting().await?;
    let mut queue = Queue { changes: desk.store.watch()?, known: HashMap::new(), shown: HashSet::new() };
    if action.output.is_none() && std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        return present(desk, action, queue).await;
    }
    loop {
        let request = queue.next().await;
        match action.output {
            Some(format) => show::object(&request, format)?,
            None => show::table(&[request], desk.namespace.is_none(), queue.shown.len() == 1)?,
        }
    }
}

async fn present(desk: &Desk, action: &Action, mut queue: Queue) -> Result<()> {
    queue.advance().await;
    loop {
        let request = match queue.take() {
            Some(request) => request,
            None => {
                say!(
                    "{}",
                    paint(FAINT, format!("Waiting for held calls{}. Press q to quit.", desk.place()))
                )?;
                let mut keyboard = Keyboard::open()?;
                tokio::select! {
                    request = queue.next() => request,
                    _ = keyboard.choice("", Instant::now()) => return Ok(()),
                }
            }
        };
        show::review(&request)?;
        show::question(&request, "y approves, n denies, s skips, q quits")?;
        let mut keyboard = Keyboard::open()?;
        let pressed = tokio::select! {
            pressed = keyboard.choice("yns", Instant::now() + READING_TIME) => Ok(pressed),
            cause = queue.overtaken(&request) => Err(cause),
        };
        drop(keyboard);
        say!("{}", pressed.as_ref().map(char::to_string).unwrap_or_default())?;
        let decided = match pressed {
            Ok('y') => desk.decide(&request, Decision::Approved, action).await,
            Ok('n') => desk.decide(&request, Decision::Denied, action).await,
            Ok('s') => Ok(()),
            Ok(_) => return Ok(()),
            Err(cause) => Ok(say!("This request {cause}.")?),
        };
        if let Err(error) = decided {
            say!("{} {error:#}", paint(BAD, "error:"))?;
        }
    }
}
