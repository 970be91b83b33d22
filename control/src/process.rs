//! What every long-running binary sets up.

use std::io::IsTerminal;
use std::time::Duration;

use jiff::Timestamp;
use tracing_subscriber::EnvFilter;

/// Logs to standard error, as JSON or for people. `RUST_LOG` replaces `level`.
pub fn init_logging(json: bool, level: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init();
    }
}

/// Completes on Ctrl-C or SIGTERM.
pub async fn termination() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! {
            interrupted = tokio::signal::ctrl_c() => interrupted,
            _ = terminate.recv() => Ok(()),
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}

/// Sleeps until a time on the wall clock, or for a minute if that comes first, since clocks jump.
pub async fn sleep_until(when: Option<Timestamp>) {
    let longest = Duration::from_secs(60);
    let left = when.map(|when| Timestamp::now().duration_until(when).try_into().unwrap_or_default());
    tokio::time::sleep(left.unwrap_or(longest).min(longest)).await;
}
