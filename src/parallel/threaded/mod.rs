//! Tasks on threads, with `std`.
//!
//! Threads that read, write and copy live for one call. Those that compute stay in a [`pool`], since a
//! forward pass is hundreds of jobs that are each shorter than a thread's start.

pub(crate) mod dismissal;
mod fork_safe_lock;
mod interrupt;
pub(super) mod meter;
mod pool;

pub(crate) use std::sync::{Mutex, OnceLock};

pub(crate) use fork_safe_lock::ForkSafeLock;
#[cfg(feature = "cuda")]
pub(crate) use interrupt::with_flag;
#[cfg(feature = "python")]
pub(crate) use interrupt::{INTERRUPT, RELEASE_GIL};
pub(crate) use interrupt::{check_interrupt, poll_interrupt, uninterrupted, without_gil};
pub(crate) use pool::IDLE_WORK;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{MutexGuard, PoisonError};
use std::thread;

use self::dismissal::{is_dismissed, unless_dismissed};
use crate::error::{Result, is_diagnosing, with_diagnosing};

/// Copies are bound by memory, and small models by the cost of distributing work, well before this many threads.
const MAX_DEFAULT_THREADS: usize = 16;
/// The least work that pays for another thread, in multiply-adds of a matrix product: a few microseconds.
const MIN_COST_PER_THREAD: usize = 3 << 17;

/// More tasks than this come from one queue. Listing them would take memory, and their data fits no cache anyway.
const MAX_SHARED_TASKS: usize = 1 << 12;

/// Zero until it is first set or asked for.
static THREADS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn thread_count() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        let usable = thread::available_parallelism().map_or(1, |n| n.get().min(MAX_DEFAULT_THREADS));
        let _ = THREADS.compare_exchange(0, usable, Ordering::Relaxed, Ordering::Relaxed);
    }
    THREADS.load(Ordering::Relaxed)
}

pub(super) fn set_thread_count(count: usize) {
    THREADS.store(count, Ordering::Relaxed);
}

/// Locks `mutex`. Nothing here leaves shared state half-changed, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on each task, on up to `threads` threads that each keep a state `S` of their own.
///
/// The caller is one of the threads. The first error stops the rest.
pub(crate) fn for_each<T: Send, S: Default>(
    tasks: impl ExactSizeIterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    run_tasks(tasks, threads, work, spawn)
}

/// [`for_each`], in which the caller's thread runs `prelude` while the others start on the tasks.
#[cfg(feature = "cuda")]
pub(crate) fn for_each_beside<T: Send, S: Default>(
    prelude: impl FnOnce() + Send,
    tasks: impl ExactSizeIterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    if threads.min(tasks.len()) <= 1 {
        prelude();
        return for_each(tasks, 1, work);
    }
    let prelude = Mutex::new(Some(prelude));
    run_tasks(tasks, threads, work, |extra_threads, worker_loop| {
        spawn(extra_threads, &|is_caller| {
            is_caller.then(|| lock(&prelude).take()).flatten().into_iter().for_each(|prelude| prelude());
            worker_loop(is_caller);
        });
    })
}

/// [`for_each`] on the pool, for tasks that never wait. `cost` is all of their work, in multiply-adds.
///
/// Each thread starts on a share of neighbouring tasks, the same in every call. So it mostly reads what it wrote
/// itself in the operation before, which is still in its own cache. Then it helps the others from their ends.
pub(crate) fn compute<T: Send, S: Default>(
    mut tasks: impl ExactSizeIterator<Item = T> + Send,
    cost: usize,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    /// It has its cache lines to itself.
    #[repr(align(128))]
    struct Share<T>(Mutex<VecDeque<T>>);

    let count = tasks.len();
    let threads = if pool::worker_number() == 0 { threads_for(cost).min(count) } else { 1 };
    let run = |state: &mut S, task: T| {
        work(state, task).and_then(|()| if count > 1 && pool::worker_number() == 0 { poll_interrupt() } else { Ok(()) })
    };
    if threads <= 1 {
        let mut state = S::default();
        return tasks.try_for_each(|task| run(&mut state, task));
    }
    if count > MAX_SHARED_TASKS {
        return run_tasks(tasks, threads, work, pool::run);
    }
    let share = |thread: usize| {
        tasks.by_ref().take(((thread + 1) * count).div_ceil(threads) - (thread * count).div_ceil(threads)).collect()
    };
    let shares: Vec<_> = (0..threads).map(share).map(|tasks| Share(Mutex::new(tasks))).collect();
    let (failure, diagnoses) = (OnceLock::new(), is_diagnosing());
    pool::run(threads - 1, &|is_caller| {
        let (own, mut state) = (pool::worker_number() % threads, S::default());
        for turn in 0..threads {
            let take = if turn == 0 { VecDeque::pop_front } else { VecDeque::pop_back };
            let next = || take(&mut lock(&shares[(own + turn) % threads].0)).filter(|_| failure.get().is_none());
            while (is_caller || !is_dismissed())
                && let Some(task) = next()
            {
                if let Err(error) = with_diagnosing(diagnoses, || run(&mut state, task)) {
                    let _ = failure.set(error);
                }
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// The threads that [`compute`] gives to work of this cost.
pub(crate) fn threads_for(cost: usize) -> usize {
    (cost / MIN_COST_PER_THREAD).clamp(1, thread_count())
}

/// Takes tasks until none is left. The argument says whether the thread is the caller's.
type WorkerLoop<'a> = dyn Fn(bool) + Sync + 'a;

fn spawn(extra_threads: usize, worker_loop: &WorkerLoop<'_>) {
    thread::scope(|scope| {
        for _ in 0..extra_threads {
            // Where no thread can start, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, || unless_dismissed(|| worker_loop(false)));
        }
        worker_loop(true);
    });
}

fn run_tasks<T: Send, S: Default>(
    tasks: impl ExactSizeIterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
    launch: impl FnOnce(usize, &WorkerLoop<'_>),
) -> Result<()> {
    let count = tasks.len();
    let queue = Mutex::new(Ok(tasks));
    let next = || lock(&queue).as_mut().ok().and_then(Iterator::next);
    let diagnoses = is_diagnosing();
    let worker_loop = |is_caller: bool| {
        let mut state = S::default();
        while (is_caller || !is_dismissed())
            && let Some(task) = next()
        {
            let outcome = with_diagnosing(diagnoses, || work(&mut state, task));
            let outcome = outcome.and_then(|()| if is_caller && count > 1 { poll_interrupt() } else { Ok(()) });
            if let Err(error) = outcome {
                let mut queue = lock(&queue);
                if queue.is_ok() {
                    *queue = Err(error);
                }
            }
        }
    };
    if threads.min(count) <= 1 {
        worker_loop(true);
    } else {
        launch(threads.min(count) - 1, &worker_loop);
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
