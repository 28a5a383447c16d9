//! A pool of worker threads, which spin for a moment after each job and then park.
//!
//! A job never waits for a worker that has not joined it, so one that is slow to wake costs nothing. The pool
//! belongs to one process, and a forked child makes its own.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{WorkerLoop, lock, unless_dismissed};

/// How long an idle worker spins: longer than Python takes between two operations, and too short to slow other programs.
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// How often to spin before yielding to another thread.
const SPINS: usize = 256;

/// What a worker does between jobs. It takes the worker's number, is brief, and returns whether it has more to do.
pub(crate) static IDLE_WORK: OnceLock<fn(usize) -> bool> = OnceLock::new();

/// The state counts, from its low bits up: the workers in the job, the free slots, and the jobs so far.
const WORKER: u64 = 1;
const SLOT: u64 = 1 << 16;
const JOB: u64 = 1 << 32;
const WORKERS: u64 = SLOT - WORKER;
const SLOTS: u64 = JOB - SLOT;

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

struct Pool {
    process: u32,
    state: AtomicU64,
    /// A `Job` on its caller's stack, valid while a slot is free or a worker is in the job.
    job: AtomicPtr<()>,
    /// Locked by the caller whose job is running.
    workers: Mutex<Vec<Thread>>,
}

struct Job<'a> {
    worker_loop: &'a WorkerLoop<'a>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn run(&self, is_caller: bool) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.worker_loop)(is_caller))) {
            *lock(&self.panic) = Some(panic);
        }
    }
}

/// Runs `worker_loop` on this thread, and on up to `extra_threads` workers unless another job has them.
pub(super) fn run(extra_threads: usize, worker_loop: &WorkerLoop<'_>) {
    let pool = Pool::current();
    let Ok(mut workers) = pool.workers.try_lock() else { return worker_loop(true) };
    while workers.len() < extra_threads {
        let number = workers.len() + 1;
        // Where no thread can start, the others do its share.
        let Ok(worker) = thread::Builder::new().name("fatwood".into()).spawn(move || pool.serve(number)) else { break };
        workers.push(worker.thread().clone());
    }
    let job = Job { worker_loop, panic: Mutex::new(None) };
    pool.job.store((&raw const job).cast_mut().cast(), Ordering::Relaxed);
    pool.state.fetch_add(JOB + extra_threads as u64 * SLOT, Ordering::Release);
    workers.iter().take(extra_threads).for_each(Thread::unpark);
    job.run(true);
    pool.state.fetch_and(!SLOTS, Ordering::Relaxed);
    while !spin_until(|| pool.state.load(Ordering::Acquire) & WORKERS == 0) {}
    drop(workers);
    if let Some(panic) = lock(&job.panic).take() {
        resume_unwind(panic);
    }
}

/// Which of the pool's workers this thread is, from 1 on. It is 0 for any other thread.
pub(super) fn worker_number() -> usize {
    NUMBER.get()
}

/// Whether `is_done` came true within a short wait.
fn spin_until(is_done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if is_done() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

impl Pool {
    fn current() -> &'static Self {
        static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
        let process = std::process::id();
        loop {
            let known = CURRENT.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from a leaked box, which is never freed.
            if let Some(pool) = unsafe { known.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let fresh = Self { process, state: 0.into(), job: AtomicPtr::default(), workers: Mutex::default() };
            let _ = CURRENT.compare_exchange(known, Box::leak(fresh.into()), Ordering::AcqRel, Ordering::Acquire);
        }
    }

    fn serve(&self, number: usize) {
        NUMBER.set(number);
        let (mut last_job, mut idle_since) = (0, Instant::now());
        loop {
            let is_open = |state: u64| state & SLOTS != 0 && state / JOB != last_job;
            let join = |state| is_open(state).then(|| state - SLOT + WORKER);
            if let Ok(state) = self.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, join) {
                // SAFETY: this worker has taken a slot, and `run` keeps the job alive until the worker count is zero.
                unless_dismissed(|| unsafe { &*self.job.load(Ordering::Relaxed).cast::<Job<'_>>() }.run(false));
                self.state.fetch_sub(WORKER, Ordering::Release);
                (last_job, idle_since) = (state / JOB, Instant::now());
            } else if !IDLE_WORK.get().is_some_and(|work| work(number))
                && !spin_until(|| is_open(self.state.load(Ordering::Relaxed)))
                && idle_since.elapsed() > STAY_AWAKE
            {
                thread::park();
                idle_since = Instant::now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn no_worker_is_in_a_job_once_it_has_returned() {
        let caller = || {
            for round in 0..2000 {
                let (entered, left) = (AtomicUsize::new(0), AtomicUsize::new(0));
                run(1 + round % 3, &|_| {
                    entered.fetch_add(1, Ordering::Relaxed);
                    thread::yield_now();
                    left.fetch_add(1, Ordering::Relaxed);
                });
                let entered = entered.into_inner();
                assert!((1..=2 + round % 3).contains(&entered) && entered == left.into_inner());
            }
        };
        thread::scope(|scope| drop([scope.spawn(caller), scope.spawn(caller)]));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_working() {
        assert!(catch_unwind(|| run(2, &|_| panic!("on purpose"))).is_err());
        let threads = Mutex::new(std::collections::HashSet::new());
        while lock(&threads).len() < 2 {
            run(2, &|_| {
                lock(&threads).insert(thread::current().id());
                thread::sleep(Duration::from_millis(1));
            });
        }
    }
}
