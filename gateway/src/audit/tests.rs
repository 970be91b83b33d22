use std::io::Write;

use toolgate_control::audit::{self, Merged, Progress, Trust};
use toolgate_control::keys;

use super::*;
use crate::metrics::Metrics;

fn open(data: &Path, retention: Option<Duration>) -> Arc<Log> {
    let settings = Settings { retention, ..Settings::default() };
    Log::open(data, Arc::new(keys::in_folder(data).unwrap()), settings, Metrics::new().unwrap().audit)
        .unwrap()
}

fn write(log: &Log, text: &str) {
    assert!(log.write(&[Event::notice(crate::random_id(), Timestamp::now(), text)]));
}

fn quiet() -> Progress {
    Arc::new(|_| {})
}

/// For each chain, how many events verify and how many have expired; or what is wrong.
fn verified(data: &Path) -> Vec<Result<(u64, u64), String>> {
    let trust = Trust { keyring: keys::kept_in(data).unwrap(), public: Vec::new(), outside: Vec::new() };
    let chains = audit::verify(&data.join("audit"), &trust, &quiet()).unwrap().into_iter();
    chains
        .map(|chain| chain.map(|chain| (chain.events, chain.expired)).map_err(|error| format!("{error:#}")))
        .collect()
}

fn notices(data: &Path) -> Vec<String> {
    let lines = Merged::of(audit::chains(&data.join("audit"), None, &quiet()).unwrap());
    lines
        .map(|line| toolgate_engine::audit::Record::read(&line.unwrap()).unwrap().summary().into_owned())
        .collect()
}

#[test]
fn a_restart_continues_the_chain_and_records_a_torn_line() {
    let data = tempfile::tempdir().unwrap();
    write(&open(data.path(), None), "first");
    for file in ["chain0-000001.jsonl", "chain0-000001.checkpoints"] {
        let mut file =
            std::fs::File::options().append(true).open(data.path().join("audit").join(file)).unwrap();
        file.write_all(br#"{"v":1,"se"#).unwrap();
    }
    assert_eq!(verified(data.path()), [Ok((1, 0))]);
    write(&open(data.path(), None), "second");
    assert_eq!(notices(data.path()), ["first", "removed an unfinished last line of 10 bytes", "second"]);
    assert_eq!(verified(data.path()), [Ok((3, 0))]);
}

#[test]
fn a_restart_never_signs_over_a_truncation() {
    let data = tempfile::tempdir().unwrap();
    let log = open(data.path(), None);
    write(&log, "first");
    log.flush(true).unwrap();
    drop(log);
    std::fs::write(data.path().join("audit/chain0-000001.jsonl"), "").unwrap();
    drop(open(data.path(), None));
    let [Err(cut), Ok((1, 0))] = &verified(data.path())[..] else { panic!("{:?}", verified(data.path())) };
    assert!(cut.contains("event 1 is missing: the log is cut short"), "{cut}");
}

#[test]
fn two_writers_never_share_a_chain() {
    let data = tempfile::tempdir().unwrap();
    let logs = [open(data.path(), None), open(data.path(), None)];
    std::thread::scope(|scope| {
        for log in logs.iter().cycle().take(4) {
            scope.spawn(|| (0..50).for_each(|_| write(log, "event")));
        }
    });
    assert_eq!(verified(data.path()), [Ok((100, 0)), Ok((100, 0))]);
}

#[test]
fn only_a_retention_deletes_segments_and_what_is_left_verifies() {
    for (retention, expected, kept) in [(None, (3, 0), 3), (Some(Duration::ZERO), (1, 2), 1)] {
        let data = tempfile::tempdir().unwrap();
        let log = open(data.path(), retention);
        for text in ["a", "b"] {
            write(&log, text);
            log.state.lock().writer.rotate().unwrap();
        }
        write(&log, "c");
        log.tidy();
        assert_eq!((verified(data.path()), notices(data.path()).len()), (vec![Ok(expected)], kept));
        assert_eq!(data.path().join("audit/chain0-000001.jsonl.zst").exists(), retention.is_none());
    }
}

#[tokio::test]
async fn each_call_learns_whether_the_write_that_it_shared_went_through() {
    let data = tempfile::tempdir().unwrap();
    let log = open(data.path(), None);
    let one = |_| log.write_in_company(Event::notice(crate::random_id(), Timestamp::now(), "event"));
    assert_eq!(futures_util::future::join_all((0..100).map(one)).await, [true; 100]);
    assert_eq!(verified(data.path()), [Ok((100, 0))]);

    std::fs::remove_dir_all(data.path().join("audit")).unwrap();
    assert!(log.state.lock().writer.was_removed());
    assert_eq!(futures_util::future::join_all((0..3).map(one)).await, [false; 3]);
}
