//! Where a file's bytes go.

use std::path::Path;
use std::sync::Mutex;

use tempfile::NamedTempFile;

use super::file;
use crate::parallel::{self, lock};
use crate::tensor::{Allocation, Storage};
use crate::{Error, Result};

/// Writes to one file's pages in the cache take turns, so more threads than this only wait.
const MAX_WRITERS: usize = 4;

/// Somewhere that threads write to at given offsets. What they leave out reads as zeros.
pub(crate) trait Sink: Sync {
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()>;

    /// How many writers it can keep busy.
    fn writers(&self) -> usize {
        buffered_writers()
    }
}

pub(super) fn buffered_writers() -> usize {
    parallel::num_threads().min(MAX_WRITERS)
}

/// A sink in memory.
pub(crate) struct MemorySink(Mutex<Allocation>);

impl MemorySink {
    pub fn new(len: u64) -> Result<Self> {
        Ok(Self(Mutex::new(Allocation::zeroed(len.try_into().unwrap_or(usize::MAX))?)))
    }

    pub fn finish(self) -> Storage {
        std::mem::take(&mut *lock(&self.0)).share()
    }
}

impl Sink for MemorySink {
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        lock(&self.0)[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

/// A sink in a temporary file, for what must be complete before it is sent.
pub(crate) struct Spool(NamedTempFile);

impl Spool {
    pub fn new(len: u64) -> Result<Self> {
        let hint = Some("an upload passes through this folder, which TMPDIR chooses");
        let failed = |source| Error::Io { path: std::env::temp_dir(), source, hint };
        let spool = NamedTempFile::with_prefix("fatwood-").map_err(failed)?;
        file::reserve(spool.as_file(), len).map_err(failed)?;
        Ok(Self(spool))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Sink for Spool {
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        file::write_all_at(self.0.as_file(), bytes, offset).map_err(|error| Error::io(self.path(), error))
    }
}
