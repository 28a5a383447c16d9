//! Bytes in and out: sources, parallel reads, streamed writes and atomic files. Without `std`, all of it is in memory.

#[cfg(feature = "std")]
mod blobs;
mod checksum;
mod deflate;
mod folder;
mod late_check;
#[cfg(feature = "std")]
mod os;
mod read;
#[cfg(feature = "std")]
mod read_cache;
mod source;
#[cfg(feature = "std")]
mod tar;
mod write;
#[cfg(feature = "std")]
mod zip;

pub(crate) use checksum::{CHUNK, Checksums, checksum};
pub(crate) use deflate::Deflated;
pub(crate) use folder::Folder;
pub(crate) use late_check::{PassedCrcs, TensorToView, add_checked_views};
#[cfg(feature = "python")]
pub(crate) use os::tolerate_no_modes;
pub(crate) use read::{Check, Output, ReadBuffers, ReadJob, Reader, read};
#[cfg(feature = "python")]
pub(crate) use source::{Remote, populate};
pub(crate) use source::{Source, ViewOptions};
#[cfg(feature = "python")]
pub(crate) use write::replace_file;
pub(crate) use write::{MemorySink, Sink, WriteJob, write};
#[cfg(feature = "std")]
pub(crate) use {
    blobs::Blobs,
    checksum::crc_share,
    folder::LocalFolder,
    os::system_error,
    read_cache::ReadCache,
    source::{Bucket, FailedPut, Outcome, RemoteFolder},
    tar::tar_members,
    write::{AtomicFile, CommitLock, Spool, exists, folder_of, follow_links, remove_file, sync_folder},
    zip::{Member, Zip},
};
