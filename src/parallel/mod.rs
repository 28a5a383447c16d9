//! Threads, locks, interrupts and progress. This is the one place where threads start.
//!
//! `threaded` and `serial` define the same names, with and without `std`.

pub(crate) mod progress;
#[cfg(not(feature = "std"))]
mod serial;
#[cfg(feature = "std")]
mod threaded;

#[cfg(not(feature = "std"))]
use serial as platform;
#[cfg(feature = "std")]
use threaded as platform;

pub(crate) use platform::{
    ForkSafeLock, Mutex, OnceLock, check_interrupt, compute, for_each, lock, poll_interrupt, uninterrupted, without_gil,
};
#[cfg(feature = "std")]
pub(crate) use platform::{IDLE_WORK, threads_for};
#[cfg(feature = "python")]
pub(crate) use platform::{INTERRUPT, RELEASE_GIL, dismissal};
#[cfg(feature = "cuda")]
pub(crate) use platform::{for_each_beside, with_flag};

use crate::error::{Result, bail};

const MAX_THREADS: usize = 1024;

/// The number of threads that compute and copy: by default one for each usable processor, up to 16.
///
/// Without `std` it is always 1, and all work runs on the caller's thread.
pub fn num_threads() -> usize {
    platform::thread_count()
}

/// Sets [`num_threads`] for the whole process. Without `std`, it only checks `count`.
pub fn set_num_threads(count: usize) -> Result<()> {
    if !(1..=MAX_THREADS).contains(&count) {
        bail!(Value, "the number of threads must be from 1 to {MAX_THREADS}");
    }
    platform::set_thread_count(count);
    Ok(())
}
