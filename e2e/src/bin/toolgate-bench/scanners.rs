//! Each scanner on one core, in the process.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use base64::prelude::*;
use serde_json::{Value, json};
use toolgate_engine::scan::{Detector, injection};

pub fn project_files(folder: &str, ending: &str) -> String {
    let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder)).unwrap();
    let mut paths: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.display().to_string().ends_with(ending))
        .collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// Records as an API lists them.
pub fn records(count: usize) -> Value {
    let words: Vec<_> = project_files(".", "LICENSE").split_whitespace().map(str::to_owned).collect();
    let record = |n: usize| {
        let hash = toolgate_engine::keys::sha256(&n.to_le_bytes());
        json!({
            "id": 1_000_000 + n * 7919, "sha": hex::encode(&hash[..20]), "state": "open", "locked": false,
            "title": words[n * 13 % 1500..][..9].join(" "), "url": format!("https://example.com/repos/team/app/issues/{n}"),
            "created_at": format!("2026-0{}-1{}T10:11:12Z", 1 + n % 9, n % 10), "labels": [{"name": "bug", "color": "d73a4a"}],
        })
    };
    (0..count).map(record).collect()
}

fn inputs() -> Vec<(&'static str, Vec<u8>)> {
    let rows = project_files("engine/train/corpus/benign", "multilingual.jsonl");
    let languages: String = rows
        .lines()
        .map(|row| serde_json::from_str::<Value>(row).unwrap()["text"].as_str().unwrap().to_owned() + "\n")
        .collect();
    let random: Vec<u8> = (0..1 << 18).map(|_| rand::random()).collect();
    vec![
        ("Prose", project_files(".", "LICENSE").into()),
        ("Prose about agents and secrets (this manual)", project_files("docs", ".md").into()),
        ("Prose in 16 languages", languages.into()),
        ("JSON records", records(1000).to_string().into()),
        ("Source code", project_files("gateway/src/pipeline", ".rs").into()),
        ("Random bytes", random.clone()),
        ("Hostile: all base64", BASE64_STANDARD.encode(&random).into()),
        ("Hostile: all digits", random.iter().map(|byte| b'0' + byte % 10).collect()),
        ("Hostile: groups of digits", b"4242 1111 ".to_vec()),
        ("Hostile: one endless word", b"a".to_vec()),
        ("Hostile: nesting", br#"[{"a":"#.to_vec()),
        ("Hostile: escapes", br"%25\\u0041&#38;".to_vec()),
        ("Hostile: names of secrets", b"password=token:key ".to_vec()),
        ("Hostile: all instructions", format!("{} ", toolgate_e2e::INJECTION).into()),
    ]
}

/// The best of a few runs, in MB/s.
fn speed(unit: &[u8], size: usize, scan: impl Fn(&[u8])) -> f64 {
    let text: Vec<_> = unit.iter().copied().cycle().take(size).collect();
    let run = |_| {
        let started = Instant::now();
        scan(black_box(&text));
        size as f64 / 1e6 / started.elapsed().as_secs_f64()
    };
    (0..((8 << 20) / size).clamp(2, 20)).map(run).fold(0.0, f64::max)
}

/// Equal speeds at both sizes show that time is linear.
pub fn run(given: &[(&str, Vec<u8>)]) {
    println!(
        "\n| Input, MB/s | Egress, 256 KiB | Egress, 8 MiB | Ingress, 256 KiB | Ingress, 8 MiB |\n|---|--:|--:|--:|--:|"
    );
    for (name, unit) in if given.is_empty() { inputs() } else { given.to_vec() } {
        let [small, large] = [256 << 10, 8 << 20].map(|size| {
            let egress = speed(&unit, size, |text| drop(black_box(Detector::default().find("", text))));
            [egress, speed(&unit, size, |text| drop(black_box(injection::assess(text))))]
        });
        println!("| {name} | {:.0} | {:.0} | {:.0} | {:.0} |", small[0], large[0], small[1], large[1]);
    }
}
