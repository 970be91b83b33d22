//! The `kubectl approve` plugin.

fn main() -> std::process::ExitCode {
    toolgate_cli::plugin()
}
