//! Telling the caller how far long work has come.
//!
//! Any thread counts bytes, and only the caller's thread reports them, when it polls for an interrupt.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;

/// Hears of the bytes done and the bytes in all. An error stops the work.
pub(crate) type Reporter = Arc<dyn Fn(u64, u64) -> Result<()> + Send + Sync>;

/// Which bytes measure a piece of work. A save reads too, but only its writes count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Read,
    Written,
    Sent,
    #[cfg(feature = "python")]
    Examined,
}

struct Meter {
    reporter: Reporter,
    flow: Flow,
    done: AtomicU64,
    total: u64,
}

thread_local! {
    static CURRENT: Cell<Option<Arc<Meter>>> = const { Cell::new(None) };
}

fn current() -> Option<Arc<Meter>> {
    let meter = CURRENT.take();
    CURRENT.set(meter.clone());
    meter
}

fn with_current<T>(meter: Option<Arc<Meter>>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<Meter>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(meter));
    work()
}

/// Runs `work`, reporting zero before it and the total after it.
pub(crate) fn track<T>(
    reporter: Option<&Reporter>,
    flow: Flow,
    total: impl FnOnce() -> u64,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(reporter) = reporter else { return work() };
    let total = total();
    reporter(0, total)?;
    let meter = Meter { reporter: reporter.clone(), flow, done: AtomicU64::new(0), total };
    let outcome = with_current(Some(Arc::new(meter)), work)?;
    reporter(total, total)?;
    Ok(outcome)
}

pub(super) fn report() -> Result<()> {
    let Some(meter) = current() else { return Ok(()) };
    // The reporter may itself load something, which is no part of this work.
    with_current(None, || (meter.reporter)(meter.done.load(Ordering::Relaxed).min(meter.total), meter.total))
}

/// Counts bytes, from any thread, for the work that was being tracked on the thread that made it.
pub(crate) struct Counter(Option<Arc<Meter>>);

impl Counter {
    pub fn of(flow: Flow) -> Self {
        Self(current().filter(|meter| meter.flow == flow))
    }

    pub fn add(&self, bytes: usize) {
        if let Some(meter) = &self.0 {
            meter.done.fetch_add(bytes as u64, Ordering::Relaxed);
        }
    }
}
