//! One suite for both stores of shared state.

use std::time::Duration;

use futures_util::future::join_all;
use toolgate_e2e::until;
use toolgate_engine::flow::{MOST_TOKENS, Memory, Origin, Reading, Seen};
use toolgate_engine::keys::Digest;
use toolgate_engine::loops::Step;
use toolgate_gateway::state::{Entry, Local, Question, Recall, Redis, RedisOptions, Spend, Store};

const LONG: Duration = Duration::from_secs(600);
const BRIEF: Duration = Duration::from_millis(50);

fn key(n: u8) -> Digest {
    Digest([n; 16])
}

async fn check_flow(store: &dyn Store) {
    let reading = |tokens: &[(u64, Seen)], is_untrusted, is_suspect| {
        let mut reading = Reading::default();
        reading.tokens.extend(tokens.iter().copied());
        (reading.is_untrusted, reading.is_suspect) = (is_untrusted, is_suspect);
        reading
    };
    let recall = async |n, task, is_expected| {
        let recalls = &[Recall { record: key(n), digests: &[1, 2, 3, 4], task, is_expected }];
        store.tally(Question { recalls, ..Question::default() }).await.unwrap().memories.remove(0)
    };
    let read = async |n, label, reading: Reading, goes_on| {
        store
            .remember(Entry { label, step: None, reading: Some((&[key(n)], &reading)), goes_on })
            .await
            .unwrap();
    };
    let (task, late_task) =
        (reading(&[(1, Seen::Task)], false, false), reading(&[(4, Seen::Task)], false, false));
    recall(10, Some(&task), false).await;
    read(10, "trusted", reading(&[], false, false), false).await;
    read(10, "mail", reading(&[(1, Seen::Text), (2, Seen::Text)], true, false), false).await;
    read(10, "mail", reading(&[(2, Seen::Field), (3, Seen::Field)], true, true), true).await;
    let origins = [(1, Seen::Task, 0), (2, Seen::Text, 2), (3, Seen::Field, 2)]
        .map(|(digest, seen, call)| (digest, Origin { seen, call }));
    let expected = Memory {
        calls: 2,
        untrusted: Some(2),
        suspect: Some(2),
        has_task: true,
        is_partial: false,
        origins: origins.into_iter().collect(),
    };
    assert_eq!(recall(10, Some(&late_task), true).await, expected);
    assert_eq!(store.label(key(10), 2).await.unwrap().as_deref(), Some("mail"));

    let flood: Vec<_> = (100..).take(MOST_TOKENS).map(|digest| (digest, Seen::Text)).collect();
    read(10, "flood", reading(&flood, true, false), false).await;
    read(11, "after a loss", reading(&[], true, false), false).await;
    store.distrust(&[key(12)]).await.unwrap();
    for (n, is_expected, is_partial) in
        [(10, false, true), (11, false, true), (12, false, true), (13, true, true), (14, false, false)]
    {
        assert_eq!(recall(n, None, is_expected).await.is_partial, is_partial, "{n}");
    }
}

async fn check(store: &dyn Store) {
    check_flow(store).await;
    let step = |n| Step { call: n, result: u64::MAX - n, at: n as i64 };
    let remember = async |conversation, n: u64, ttl| {
        store
            .remember(Entry {
                label: &n.to_string(),
                step: Some((conversation, step(n), 3, ttl)),
                ..Entry::default()
            })
            .await
            .unwrap()
    };
    let history = async |n, depth| {
        store.tally(Question { history: Some((key(n), depth)), ..Question::default() }).await.unwrap().history
    };
    for n in 0..7 {
        remember(key(1), n, LONG).await;
    }
    assert_eq!(history(1, 9).await, [step(6), step(5), step(4)]);
    assert_eq!((history(1, 1).await, history(2, 9).await), (vec![step(6)], vec![]));
    assert_eq!(store.recent(key(1)).await.unwrap(), ["2", "3", "4", "5", "6"]);

    let total = async |slice, units| {
        let usage = store.spend(&[Spend { counter: key(3), per: LONG, slice, units }]).await.unwrap();
        toolgate_engine::limits::counted(&usage[0], slice).iter().map(|(_, units)| units).sum::<i64>()
    };
    let mut seen = join_all((0..20).map(|_| total(119, 1))).await;
    seen.sort_unstable();
    assert_eq!(seen, (1..=20).collect::<Vec<_>>());
    assert_eq!([total(119, -5).await, total(179, 1).await, total(180, 1).await], [15, 16, 2]);

    let winners = join_all(
        (0..20).map(async |n| store.swap(key(4), None, Some(&format!("{n}\nof 20")), LONG).await.unwrap()),
    )
    .await;
    assert_eq!(winners.iter().filter(|found| found.is_none()).count(), 1);
    let value = store.get(key(4)).await.unwrap();
    assert_eq!(store.swap(key(4), Some("wrong"), None, LONG).await.unwrap(), value);
    assert_eq!(store.swap(key(4), value.as_deref(), None, LONG).await.unwrap(), value);
    assert_eq!(store.get(key(4)).await.unwrap(), None);

    store.put(key(5), "brief", BRIEF).await.unwrap();
    store.swap(key(6), None, Some("brief"), BRIEF).await.unwrap();
    remember(key(7), 0, BRIEF).await;
    until("everything to expire", async || {
        let records = [store.get(key(5)).await.unwrap(), store.get(key(6)).await.unwrap()];
        records == [None, None] && history(7, 9).await.is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_local_store_keeps_the_contract() {
    let data = tempfile::tempdir().unwrap();
    check(&Local::open(data.path()).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_keeps_the_contract() {
    let server = toolgate_e2e::Redis::start().await;
    let keys = toolgate_control::keys::in_folder(tempfile::tempdir().unwrap().path()).unwrap();
    check(&Redis::open(&RedisOptions { url: server.url(), ..RedisOptions::default() }, keys.into()).unwrap())
        .await;
}
