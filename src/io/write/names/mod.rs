//! Giving files their names and taking them away, even while they are open or mapped.

#[cfg(not(windows))]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(not(windows))]
pub(crate) use unix::{add, remove_file, replace, sync_folder};
#[cfg(windows)]
pub(crate) use windows::{add, is_in_use, patiently, remove_file, remove_through, replace, sync_folder};
