//! The `toolgate` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use toolgate_cli::authoring::{check, explain, init, replay, test};
use toolgate_cli::{approve, audit, demo, eval_model, keygen, scan, serve, suspend};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gateway that stands between AI agents and their tools
#[derive(Parser)]
#[command(name = "toolgate", version)]
enum Command {
    Demo(demo::Demo),
    Serve(Box<serve::Serve>),
    Init(init::Init),
    Check(check::Check),
    Explain(explain::Explain),
    Test(test::Test),
    Replay(replay::Replay),
    Keygen(keygen::Keygen),
    Approve(approve::Standalone),
    Suspend(suspend::Suspend),
    Resume(suspend::Resume),
    #[command(subcommand)]
    Audit(audit::Audit),
    Scan(scan::Scan),
    EvalModel(eval_model::EvalModel),
    /// Print a shell completion script
    Completion {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    // In the image the plugin is a link to this program, which holds nearly all of its code anyway.
    if toolgate_cli::is_called("kubectl-approve") {
        return toolgate_cli::plugin();
    }
    let command = Command::parse();
    toolgate_cli::main(async {
        match command {
            Command::Demo(demo) => demo.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Init(init) => init.run().await,
            Command::Check(check) => check.run().await,
            Command::Explain(explain) => explain.run().await,
            Command::Test(test) => test.run().await,
            Command::Replay(replay) => replay.run().await,
            Command::Keygen(keygen) => keygen.run(),
            Command::Approve(approve) => approve.run().await,
            Command::Suspend(suspend) => suspend.run().await,
            Command::Resume(resume) => resume.run().await,
            Command::Audit(audit) => audit.run().await,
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
