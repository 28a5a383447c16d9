//! Has idle workers fetch the weights that a model will read next.
//!
//! A small call alternates between Python, during which the workers and the memory are idle, and products that wait for
//! their weights. Layers run in the same order in every call, so the weights that followed these last time will follow
//! again. A wrong guess costs only the fetch, which cannot fault, so addresses may be stale and updates may race.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::parallel;
use crate::tensor::{CACHE_LINE, prefetch};

/// The reads that are remembered: enough for a model of a hundred layers.
const HISTORY: usize = 2048;
/// Less than this is not worth a place in the history.
const FEWEST_BYTES: usize = 8 << 10;
/// The most that all workers together fetch ahead, unless that would leave each less than its own cache holds.
const MOST_BYTES: usize = 3 << 20;
const LEAST_SHARE: usize = 512 << 10;
/// What a worker fetches before it looks for a job again.
const STEP: usize = 16 * CACHE_LINE;

/// The addresses of each read. Reads are numbered from the first, and each is kept at its number modulo the length.
static READS: [[AtomicUsize; 2]; HISTORY] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; HISTORY];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The number of the earlier read that the next one should repeat.
static EXPECTED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CURSOR: Cell<Cursor> = const { Cell::new(Cursor { expected: 0, read: 0, done: 0, ahead: 0 }) };
}

/// How far a worker has fetched.
#[derive(Clone, Copy)]
struct Cursor {
    /// [`EXPECTED`] as it last saw that.
    expected: usize,
    /// The read that it is at, and the bytes of its share of that which it has fetched.
    read: usize,
    done: usize,
    /// The bytes that it has fetched and no layer has used yet.
    ahead: usize,
}

fn read(number: usize) -> Range<usize> {
    let [start, end] = &READS[number % HISTORY];
    start.load(Relaxed)..end.load(Relaxed)
}

/// Notes that a layer is about to read these bytes. A read is known by its start, since a key-value cache grows.
pub(super) fn note(addresses: Range<usize>) {
    if addresses.len() < FEWEST_BYTES {
        return;
    }
    parallel::IDLE_WORK.get_or_init(|| fetch_some);
    let (count, expected) = (COUNT.load(Relaxed), EXPECTED.load(Relaxed));
    let remembered = count.saturating_sub(HISTORY)..count;
    let repeats = |number: &usize| remembered.contains(number) && read(*number).start == addresses.start;
    let earlier = Some(expected).filter(repeats).or_else(|| remembered.clone().rev().find(repeats));
    let [start, end] = &READS[count % HISTORY];
    start.store(addresses.start, Relaxed);
    end.store(addresses.end, Relaxed);
    COUNT.store(count + 1, Relaxed);
    EXPECTED.store(earlier.unwrap_or(count) + 1, Relaxed);
}

/// Fetches a little more of this worker's shares, and returns whether there was anything to fetch.
fn fetch_some(worker: usize) -> bool {
    let (workers, expected, mut cursor) = (parallel::num_threads().max(2) - 1, EXPECTED.load(Relaxed), CURSOR.get());
    let share = |number: usize| {
        let all = read(number);
        let len = all.len() / workers;
        let start = all.start + (worker - 1) % workers * len;
        start..start + len
    };
    if expected != cursor.expected {
        cursor = match (cursor.expected..=cursor.read).contains(&expected) {
            true => {
                let ahead = (expected..cursor.read).map(|number| share(number).len()).sum::<usize>() + cursor.done;
                Cursor { expected, ahead, ..cursor }
            }
            false => Cursor { expected, read: expected, done: 0, ahead: 0 },
        };
    }
    let has_more = cursor.ahead < LEAST_SHARE.max(MOST_BYTES / workers) && cursor.read < COUNT.load(Relaxed);
    if has_more {
        let share = share(cursor.read);
        let len = STEP.min(share.len().saturating_sub(cursor.done));
        for at in (cursor.done..cursor.done + len).step_by(CACHE_LINE) {
            prefetch(std::ptr::without_provenance::<u8>(share.start.wrapping_add(at)));
        }
        cursor.ahead += len;
        (cursor.read, cursor.done) = if len < STEP { (cursor.read + 1, 0) } else { (cursor.read, cursor.done + len) };
    }
    CURSOR.set(cursor);
    has_more
}
