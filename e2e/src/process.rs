use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

/// One of our binaries, from the build that made this program.
pub fn binary(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let built = own.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.exists());
    built.unwrap_or_else(|| panic!("`{name}` is not built; run this through `./dev`"))
}

/// Adds flags to a command. One such as `RUST_LOG=trace` sets a variable.
pub(crate) fn configure<'c>(command: &'c mut Command, flags: &[impl AsRef<str>]) -> &'c mut Command {
    for flag in flags.iter().map(AsRef::as_ref) {
        match flag.split_once('=').filter(|_| flag.starts_with(char::is_uppercase)) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(flag),
        };
    }
    command
}

/// Runs `toolgate` to its end.
pub fn toolgate(arguments: &[&str]) -> Output {
    run(configure(&mut Command::new(binary("toolgate")), arguments), "")
}

/// No child may find the user's own cluster.
fn spawn(command: &mut Command) -> Child {
    if command.get_envs().all(|(name, _)| name != "KUBECONFIG") {
        command.env("KUBECONFIG", "/dev/null");
    }
    // Nor the user's own model, or Redis.
    let is_setting = |name: &String| {
        ["LLM_", "RISK_", "TOOLGATE_", "OTEL_", "SLACK_"].iter().any(|prefix| name.starts_with(prefix))
    };
    for name in std::env::vars().map(|(name, _)| name).filter(is_setting) {
        if command.get_envs().all(|(given, _)| given != name.as_str()) {
            command.env_remove(name);
        }
    }
    let program = command.get_program().display().to_string();
    command
        .stdin(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start `{program}`: {error}; run this through `./dev`"))
}

/// A process that runs until it is dropped. Its output goes to one log.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let out = || log.as_file().try_clone().unwrap();
        let child = spawn(command.stdout(out()).stderr(out()));
        Self { name: command.get_program().display().to_string(), child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// The rest of the line after `marker`, once the process has logged it.
    pub async fn logged(&self, marker: &str) -> String {
        let rest_of_line = async || Some(self.log().split_once(marker)?.1.split_once('\n')?.0.to_owned());
        crate::eventually(&format!("`{marker}` from {}", self.name), rest_of_line).await
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Sends a signal such as `STOP`, `CONT`, `TERM` or `KILL`.
    pub fn signal(&self, signal: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.child.id())]), "").success();
    }

    /// Waits for the process to end, and answers whether it succeeded.
    pub async fn exit(&mut self) -> bool {
        crate::eventually("the process to end", async || self.child.try_wait().unwrap()).await.success()
    }

    /// The processor time that it has used, on Linux.
    pub fn cpu(&self) -> std::time::Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let ticks = stat.rsplit(')').next().unwrap().split(' ').skip(12).take(2);
        std::time::Duration::from_millis(10 * ticks.map(|part| part.parse::<u64>().unwrap()).sum::<u64>())
    }

    pub fn resident_mib(&self) -> f64 {
        let kib =
            run(Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]), "").success();
        kib.trim().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().map(|line| toolgate_engine::text::head(line, 400)).collect();
            eprintln!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(12)..].join("\n"));
        } else {
            assert!(!log.contains("panicked at"), "{} panicked:\n{log}", self.name);
        }
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.succeeded, "{self:?}");
        self.stdout
    }

    /// Asserts that the command failed for this reason, and answers its whole message.
    #[track_caller]
    pub fn failure(self, reason: &str) -> String {
        assert!(!self.succeeded && self.stderr.contains(reason), "expected `{reason}`: {self:?}");
        self.stderr
    }

    /// Asserts that the command failed, and that the report which it printed says this.
    #[track_caller]
    pub fn reports(self, finding: &str) {
        assert!(!self.succeeded && self.stdout.contains(finding), "expected `{finding}`: {self:?}");
    }
}

pub fn run(command: &mut Command, input: &str) -> Output {
    let mut child = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    // A command that needs no input may have ended already.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { succeeded: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}
