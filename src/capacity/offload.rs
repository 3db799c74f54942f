//! Moving a task off the async workers while it does large work, so that small calls go on.
//!
//! `spawn_blocking` alone would need each piece of work as a closure that borrows nothing. Instead
//! the whole task is moved, and polled once on a blocking thread. So the code that does the work
//! stays as it is, and only says beforehand how much is coming.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use tokio::sync::{Mutex, Semaphore};
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

/// Parsing this many bytes takes some tenths of a millisecond, which is worth a change of thread.
pub const LARGE_WORK: usize = 64 << 10;
/// Copying is this many times as fast as parsing.
pub const COPYING_SPEEDUP: usize = 16;
/// How many of one holder's tasks go on between two looks at the sockets, once they take turns.
const TURNS_IN_A_ROUND: usize = 8;

/// Each thread may hold uncharged copies of its message, so there are few. There are at least two,
/// so that one holder's work never holds up another's.
static THREADS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 4))
});

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place::Fixed) };
}

/// Where the task that this thread is polling runs.
#[derive(Default)]
enum Place {
    /// It is not [`offloadable`].
    #[default]
    Fixed,
    /// On an async worker. It has its holder's queue if it has asked to be moved.
    Worker(Option<ThreadQueue>),
    Offloaded,
}

/// One holder's queues for the CPU.
pub(super) struct Lane {
    /// Their tasks take one of the threads at a time.
    thread: ThreadQueue,
    turns: Semaphore,
}

type ThreadQueue = Arc<Mutex<()>>;

impl Default for Lane {
    fn default() -> Self {
        Self { thread: Arc::default(), turns: Semaphore::new(TURNS_IN_A_ROUND) }
    }
}

impl Lane {
    pub async fn take_turn(&self) {
        let _turn = self.turns.acquire().await;
        yield_now().await;
    }

    pub fn before_work(&self, size: usize) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            if size < LARGE_WORK {
                return Poll::Ready(());
            }
            match PLACE.take() {
                Place::Worker(_) => {
                    PLACE.set(Place::Worker(Some(self.thread.clone())));
                    // A batch polls only those of its requests that have been woken.
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                place => {
                    PLACE.set(place);
                    Poll::Ready(())
                }
            }
        })
    }
}

/// Call this in each round of a loop whose input may never run dry.
///
/// tokio's budget makes a task yield now and then, but a task that has been moved has none.
pub async fn yield_if_due() {
    let place = PLACE.take();
    let is_offloaded = matches!(place, Place::Offloaded);
    PLACE.set(place);
    if is_offloaded { yield_now().await } else { consume_budget().await }
}

/// Wraps a whole task, so that `Share::before_work` can move it. Elsewhere that does nothing.
pub async fn offloadable<F>(task: F) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut task = Box::pin(task);
    loop {
        let asked = poll_fn(|cx| match poll_at(Place::Worker(None), task.as_mut(), cx) {
            (Poll::Ready(output), _) => Poll::Ready(Break(output)),
            (Poll::Pending, Place::Worker(Some(queue))) => {
                Poll::Ready(Continue((queue, cx.waker().clone())))
            }
            (Poll::Pending, _) => Poll::Pending,
        });
        let (queue, waker) = match asked.await {
            Continue(asked) => asked,
            Break(output) => return output,
        };
        let turn = (queue.lock_owned().await, THREADS.acquire().await);
        let polled = tokio::task::spawn_blocking(move || {
            let cx = &mut Context::from_waker(&waker);
            let (polled, _) = poll_at(Place::Offloaded, task.as_mut(), cx);
            drop(turn);
            (task, polled)
        });
        match polled.await {
            Ok((_, Poll::Ready(output))) => return output,
            Ok((returned, Poll::Pending)) => task = returned,
            Err(error) => match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                // The runtime is shutting down.
                Err(_) => return std::future::pending().await,
            },
        }
    }
}

/// Also returns the place as the task has left it.
fn poll_at<F: Future>(
    place: Place,
    task: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> (Poll<F::Output>, Place) {
    let outer = PLACE.replace(place);
    let polled = task.poll(cx);
    (polled, PLACE.replace(outer))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use futures_util::StreamExt;
    use futures_util::stream::FuturesUnordered;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn only_large_work_is_moved_and_the_task_comes_back_at_its_next_wait() {
        let worker = thread::current().id();
        let is_moved = move || thread::current().id() != worker;
        let task = offloadable(async move {
            let lane = Lane::default();
            lane.before_work(LARGE_WORK - 1).await;
            let small = is_moved();
            lane.before_work(LARGE_WORK).await;
            let large = is_moved();
            yield_now().await;
            (small, large, is_moved())
        });
        assert_eq!(task.await, (false, true, false));
    }

    #[tokio::test]
    async fn each_part_of_a_batch_is_moved() {
        let worker = thread::current().id();
        let work = || async {
            Lane::default().before_work(LARGE_WORK).await;
            thread::current().id()
        };
        let batch: FuturesUnordered<_> = (0..5).map(|_| work()).collect();
        assert!(!offloadable(batch.collect::<Vec<_>>()).await.contains(&worker));
    }

    #[tokio::test]
    async fn one_holders_work_leaves_the_worker_and_a_thread_to_others() {
        let greedy = Arc::new(Lane::default());
        let mut releases = Vec::new();
        for _ in 0..8 {
            let (release, released) = std::sync::mpsc::channel::<()>();
            releases.push(release);
            let lane = greedy.clone();
            tokio::spawn(offloadable(async move {
                lane.before_work(LARGE_WORK).await;
                released.recv().ok();
            }));
        }
        let (finish, finished) = oneshot::channel();
        tokio::spawn(offloadable(async move {
            Lane::default().before_work(LARGE_WORK).await;
            finish.send(()).ok();
        }));
        finished.await.unwrap();
    }
}
