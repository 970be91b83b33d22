use std::process::Command;

use crate::Process;

pub struct Redis {
    pub process: Process,
    port: u16,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_on(crate::free_port()).await
    }

    async fn start_on(port: u16) -> Self {
        let process = Process::start(Command::new("redis-server").args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ]));
        process.logged("Ready to accept connections").await;
        Self { process, port }
    }

    /// Starts again at the same address, empty.
    pub async fn restart(self) -> Self {
        drop(self.process);
        Self::start_on(self.port).await
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }
}
