//! Bytes in and out: sources, parallel reads, streamed writes and atomic files.

mod atomic;
mod file;
mod folder;
mod folder_lock;
mod inflate;
mod pieces;
mod read;
mod sink;
mod source;
mod write;
mod zip;

pub(crate) use atomic::{AtomicFile, exists, folder_of, follow_links, sync_folder};
pub(crate) use file::system_error;
pub(crate) use folder::{Bucket, Folder, LocalFolder, RemoteFolder};
pub(crate) use folder_lock::{FolderLock, lock_folder};
pub(crate) use inflate::Deflated;
pub(crate) use pieces::{Check, Extent, Output};
pub(crate) use read::{Scratch, read, read_part};
pub(crate) use sink::{MemorySink, Sink, Spool};
#[cfg(feature = "python")]
pub(crate) use source::Remote;
pub(crate) use source::Source;
pub(crate) use write::{WriteJob, write};
pub(crate) use zip::{Member, Zip};

/// The bytes under one checksum in the files that we write. A chunk stays in a core's cache
/// between being copied and being hashed.
pub(crate) const CHUNK: usize = 256 << 10;

/// [`checksum`] in steps.
type Hasher = twox_hash::XxHash3_64;

/// XXH3, 64 bits, with seed 0.
pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// What some bytes whose CRC-32 is `crc` add to that of a whole in which `following` bytes come after them.
///
/// The CRC-32 of the whole is the exclusive or of these shares, in any order.
pub(crate) fn crc_share(crc: u32, following: u64) -> u32 {
    let mut share = crc32fast::Hasher::new_with_initial(crc);
    share.combine(&crc32fast::Hasher::new_with_initial_len(0, following));
    share.finalize()
}
