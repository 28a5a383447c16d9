//! The one place where threads start, and where long work hears of an interrupt.
//!
//! Threads live for one call, so there is no pool for a fork to break.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

/// Copies are bound by memory well before this many threads.
const MAX_THREADS: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Asked now and then during long work; an error stops the work.
pub(crate) static INTERRUPT: OnceLock<fn() -> Result<()>> = OnceLock::new();

thread_local! {
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
    static DEAF: Cell<bool> = const { Cell::new(false) };
}

/// The number of threads for work that is bound by the processor or by memory.
pub(crate) fn threads() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| thread::available_parallelism().map_or(1, |n| n.get().min(MAX_THREADS)))
}

/// Locks `mutex`. Nothing here leaves shared state half-changed, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fails if the user has asked to stop.
pub(crate) fn check_interrupt() -> Result<()> {
    match INTERRUPT.get() {
        Some(hook) if !DEAF.get() => hook(),
        _ => Ok(()),
    }
}

/// [`check_interrupt`] at a rate that costs nothing, for calling in a loop.
pub(crate) fn poll_interrupt() -> Result<()> {
    let now = Instant::now();
    match LAST_POLL.get() {
        Some(last) if now - last < POLL_INTERVAL => Ok(()),
        _ => {
            LAST_POLL.set(Some(now));
            check_interrupt()
        }
    }
}

/// Runs work that must not stop halfway.
pub(crate) fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEAF.set(self.0);
        }
    }
    let _restore = Restore(DEAF.replace(true));
    work()
}

/// Runs `work` on each task, on up to `threads` threads that each keep a state `S` of their own.
///
/// The caller is one of the threads. The first error stops the rest.
pub(crate) fn for_each<T: Send, S: Default>(
    tasks: impl ExactSizeIterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    let count = tasks.len();
    let queue = Mutex::new(Ok(tasks));
    let next = || lock(&queue).as_mut().ok().and_then(Iterator::next);
    let drain = |polls: bool| {
        let mut state = S::default();
        while let Some(task) = next() {
            let outcome = work(&mut state, task);
            let outcome = outcome.and_then(|()| if polls { poll_interrupt() } else { Ok(()) });
            if let Err(error) = outcome {
                let mut queue = lock(&queue);
                if queue.is_ok() {
                    *queue = Err(error);
                }
            }
        }
    };
    if threads.min(count) <= 1 {
        drain(count > 1);
    } else {
        thread::scope(|scope| {
            for _ in 1..threads.min(count) {
                // Where no thread can start, the others do its share.
                let _ = thread::Builder::new().spawn_scoped(scope, || drain(false));
            }
            drain(true);
        });
    }
    queue.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::Error;

    #[test]
    fn every_task_runs_once() {
        let mut cells = vec![0; 1000];
        for_each(cells.iter_mut(), 4, |(): &mut (), cell| {
            *cell += 1;
            Ok(())
        })
        .unwrap();
        assert!(cells.iter().all(|&cell| cell == 1));
    }

    #[test]
    fn an_error_stops_the_remaining_tasks() {
        let started = AtomicUsize::new(0);
        let outcome = for_each(0..1000, 4, |(): &mut (), _| {
            started.fetch_add(1, Ordering::Relaxed);
            Err(Error::Value("no".into()))
        });
        assert!(matches!(outcome, Err(Error::Value(_))));
        assert!(started.into_inner() <= 4);
    }
}
