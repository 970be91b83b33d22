//! The `toolgate` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use toolgate_cli::{approve, demo, eval_model, keygen, scan, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gateway that stands between AI agents and their tools
#[derive(Parser)]
#[command(name = "toolgate", version)]
enum Command {
    Demo(demo::Demo),
    Serve(Box<serve::Serve>),
    Keygen(keygen::Keygen),
    Approve(approve::Standalone),
    Scan(scan::Scan),
    EvalModel(eval_model::EvalModel),
    /// Print a shell completion script
    Completion {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    toolgate_cli::main(async {
        match command {
            Command::Demo(demo) => demo.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Keygen(keygen) => keygen.run(),
            Command::Approve(approve) => approve.run().await,
            Command::Scan(scan) => scan.run(),
            Command::EvalModel(eval) => eval.run().await,
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "toolgate", &mut script);
                Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
            }
        }
    })
}
