//! The commands behind the `toolgate` and `kubectl-approve` binaries.

pub mod approve;
pub mod audit;
pub mod authoring;
mod console;
pub mod demo;
pub mod eval_model;
pub mod keygen;
mod kubeconfig;
mod model;
pub mod scan;
pub mod serve;
mod style;
pub mod suspend;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// Runs a command to its end, and reports its error as lines for a person.
pub fn main(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    // With one core, worker threads would only hand work back and forth.
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let outcome = builder.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // A read of standard input would otherwise keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            for line in format!("{error:#}").lines() {
                let _ = writeln!(anstream::stderr(), "{} {line}", style::paint(style::BAD, "error:"));
            }
            ExitCode::FAILURE
        }
    }
}

/// Whether this program was started under this name.
pub fn is_called(name: &str) -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    std::path::Path::new(&program).file_stem().is_some_and(|own| own == name)
}

/// Runs the `kubectl approve` plugin. Under the name `kubectl_complete-approve` it is its own shell completion.
pub fn plugin() -> ExitCode {
    match is_called("kubectl_complete-approve") {
        true => main(approve::complete(std::env::args_os().skip(1).collect())),
        false => main(<approve::Kubectl as clap::Parser>::parse().run()),
    }
}
