//! Keeping long parsing and scanning off the threads that serve calls.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::{Notify, Semaphore};

/// Work on more bytes than this would hold up the other calls of its thread.
pub const BYTES: usize = 512 << 10;

/// The allocator keeps freed memory for each thread, so a burst must not start hundreds of them.
fn spare_threads() -> Semaphore {
    Semaphore::new(2 * std::thread::available_parallelism().map_or(1, usize::from))
}

async fn on_one_of<T: Send + 'static>(threads: &Semaphore, work: impl FnOnce() -> T + Send + 'static) -> T {
    let _turn = threads.acquire().await;
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Does the work on this many bytes, on a spare thread if it is heavy.
pub async fn work_on<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    static THREADS: LazyLock<Semaphore> = LazyLock::new(spare_threads);
    if bytes < BYTES { work() } else { Box::pin(on_one_of(&THREADS, work)).await }
}

/// Runs each step of `work` on a spare thread, and holds none while it waits.
pub async fn in_steps<T: Send + 'static>(mut work: Pin<Box<dyn Future<Output = T> + Send>>) -> T {
    // Its own, since a step may be what takes up a turn at `work_on`.
    static THREADS: LazyLock<Semaphore> = LazyLock::new(spare_threads);
    struct Alarm(Notify);
    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }
    let alarm = Arc::new(Alarm(Notify::new()));
    loop {
        let waker = Waker::from(alarm.clone());
        let step = move || (work.as_mut().poll(&mut Context::from_waker(&waker)), work);
        match on_one_of(&THREADS, step).await {
            (Poll::Ready(done), _) => return done,
            (_, unfinished) => work = unfinished,
        }
        alarm.0.notified().await;
    }
}
