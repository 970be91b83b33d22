//! One suite for both stores of shared state.

use std::time::Duration;

use futures_util::future::join_all;
use toolgate_e2e::until;
use toolgate_engine::keys::Digest;
use toolgate_engine::loops::Step;
use toolgate_gateway::state::{Local, Redis, Spend, Store};

const LONG: Duration = Duration::from_secs(600);
const BRIEF: Duration = Duration::from_millis(50);

async fn check(store: &dyn Store) {
    let key = |n| Digest([n; 16]);
    let step = |n| Step { call: n, result: u64::MAX - n, at: n as i64 };
    for n in 0..5 {
        store.remember(key(1), step(n), 3, LONG).await.unwrap();
    }
    assert_eq!(store.tally(key(1), 9, &[]).await.unwrap().history, [step(4), step(3), step(2)]);
    assert_eq!(store.tally(key(1), 1, &[]).await.unwrap().history, [step(4)]);
    assert_eq!(store.tally(key(2), 9, &[]).await.unwrap().history, []);

    let total = async |slice, units| {
        let usage = store
            .tally(key(2), 0, &[Spend { counter: key(3), per: LONG, slice, units }])
            .await
            .unwrap()
            .usage;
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
    store.remember(key(7), step(0), 3, BRIEF).await.unwrap();
    until("everything to expire", async || {
        let records = [store.get(key(5)).await.unwrap(), store.get(key(6)).await.unwrap()];
        records == [None, None] && store.tally(key(7), 9, &[]).await.unwrap().history.is_empty()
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
    check(&Redis::open(&server.url()).unwrap()).await;
}
