//! The `kubectl approve` plugin. Under the name `kubectl_complete-approve` it is its own shell completion.

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use toolgate_cli::approve::{Kubectl, complete};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl_complete-approve") {
        return toolgate_cli::main(complete(arguments.collect()));
    }
    toolgate_cli::main(Kubectl::parse().run())
}
