//! Signals and the wall clock.

use std::time::Duration;

use jiff::Timestamp;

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
