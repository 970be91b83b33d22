//! Benchmarks of what the race does not cover. Each prints a Markdown table.

mod approvals;
mod calls;
mod checks;
mod commands;
mod crowds;
mod load;
mod scanners;
mod soak;

use std::time::{Duration, Instant};

/// Measurements of one thing.
#[derive(Default)]
struct Samples(Vec<Duration>);

impl Samples {
    async fn of(count: usize, mut work: impl AsyncFnMut(usize)) -> Self {
        let mut samples = Self::default();
        for index in 0..count {
            let started = Instant::now();
            work(index).await;
            samples.0.push(started.elapsed());
        }
        samples
    }

    fn millis(&self, percentile: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percentile).div_ceil(100) - 1].as_secs_f64() * 1e3
    }

    fn print(&self, what: &str) {
        println!("| {what} | {:.3} | {:.3} |", self.millis(50), self.millis(99));
    }
}

fn header(first: &str) {
    println!("\n| {first} | p50, ms | p99, ms |\n|---|--:|--:|");
}

#[tokio::main(flavor = "multi_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).collect();
    let all = ["scanners", "checks", "calls", "crowds", "commands", "approvals"].map(String::from);
    for name in if named.is_empty() { all.as_slice() } else { &named } {
        match name.as_str() {
            "scanners" => scanners::run(&[]),
            "checks" => checks::run().await,
            "calls" => calls::run().await,
            "crowds" => crowds::run().await,
            "commands" => commands::run().await,
            "approvals" => approvals::run().await,
            "soak" => soak::run().await,
            file => match std::fs::read(file) {
                Ok(text) => scanners::run(&[(file, text)]),
                Err(error) => {
                    eprintln!("`{file}` is not one of {}, or a file to scan: {error}", all.join(", "));
                    std::process::exit(2);
                }
            },
        }
    }
}
