//! Host memory: shared storage, and the allocations behind it.
//!
//! Views share a storage without a lock, and one may be written while another is read. So a reference into shared
//! storage covers only elements that its holder really reads or writes, and strided access goes through pointers.

mod allocation;
#[cfg(feature = "std")]
mod arena;
#[cfg(all(test, feature = "std"))]
pub(super) mod borrow_log;
mod cache;
#[cfg(feature = "python")]
mod exported;
#[cfg(feature = "python")]
mod foreign;
mod late_check;
#[cfg(not(feature = "std"))]
mod no_reuse;
mod raw_slice;
#[cfg(feature = "std")]
mod reuse;
mod scratch;
mod storage;

#[cfg(not(feature = "std"))]
use no_reuse as reuse;

pub use storage::StorageKind;

pub(crate) use allocation::{Allocation, HUGE_PAGE, reserved};
#[cfg(feature = "std")]
pub(crate) use cache::prefetch_once;
pub(crate) use cache::{CACHE_LINE, prefetch};
#[cfg(feature = "python")]
pub(crate) use foreign::Foreign;
pub(crate) use late_check::{LateCheck, Threads};
pub(crate) use raw_slice::RawSlice;
pub(crate) use scratch::{STACK_BUFFER_BYTES, Scratch};
pub(crate) use storage::{MemorySpace, Storage};
