//! Stopping all workers before the threads that they work for are killed.
//!
//! Workers borrow from their caller's stack. As it exits, Python before 3.14 kills each daemon thread that asks for the
//! GIL, and on most systems that frees the stack without unwinding it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

static IS_DISMISSED: AtomicBool = AtomicBool::new(false);
/// The workers that may be using a caller's stack.
static BORROWERS: AtomicUsize = AtomicUsize::new(0);

/// Whether a worker must leave the remaining tasks to its caller.
pub(super) fn is_dismissed() -> bool {
    IS_DISMISSED.load(Ordering::SeqCst)
}

/// Runs a worker's share of a job, which is nothing once workers are dismissed.
pub(super) fn unless_dismissed(share: impl FnOnce()) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            BORROWERS.fetch_sub(1, Ordering::SeqCst);
        }
    }
    BORROWERS.fetch_add(1, Ordering::SeqCst);
    let _leave = Leave;
    if !is_dismissed() {
        share();
    }
}

/// Waits for the tasks that workers have begun. From then on, each caller runs all of its tasks itself.
#[cfg(feature = "python")]
pub(crate) fn dismiss_workers() {
    use std::time::{Duration, Instant};
    /// A task that waits for a server must not hold up the exit.
    const PATIENCE: Duration = Duration::from_secs(2);
    IS_DISMISSED.store(true, Ordering::SeqCst);
    let start = Instant::now();
    while BORROWERS.load(Ordering::SeqCst) != 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// For a forked child, which has none of its parent's workers.
#[cfg(all(feature = "python", unix))]
pub(crate) fn forget_workers() {
    BORROWERS.store(0, Ordering::SeqCst);
}
