//! Where a file's bytes come from: memory, an open file, or a server.

#[cfg(all(feature = "std", target_os = "linux"))]
mod bulk;
#[cfg(feature = "std")]
mod file;
#[cfg(feature = "std")]
mod lease;
#[cfg(feature = "std")]
mod mapping;
#[cfg(not(all(feature = "std", target_os = "linux")))]
mod no_bulk;
#[cfg(feature = "std")]
mod open;
#[cfg(feature = "std")]
mod remote;
#[cfg(feature = "std")]
mod stamp;
mod view;

#[cfg(all(feature = "std", target_os = "linux"))]
pub(super) use bulk::BulkFile;
#[cfg(not(all(feature = "std", target_os = "linux")))]
pub(super) use no_bulk::BulkFile;
#[cfg(feature = "std")]
pub(crate) use remote::{Bucket, FailedPut, Outcome, Remote, RemoteFolder};
pub(crate) use view::{SourceView, ViewOptions, populate};

use core::fmt::Display;
use core::ops::Range;

use crate::Result;
#[cfg(feature = "std")]
use crate::error::{Error, Remedy, err};
use crate::prelude::*;
use crate::tensor::{Allocation, Storage};

#[cfg(feature = "std")]
type Name = std::path::PathBuf;
#[cfg(not(feature = "std"))]
type Name = String;

/// Bytes that can be read at any offset, and viewed without a copy.
pub(crate) struct Source {
    /// What errors call it.
    name: Name,
    len: u64,
    backing: Backing,
}

enum Backing {
    Memory(Storage),
    #[cfg(feature = "std")]
    File(file::OpenFile),
    #[cfg(feature = "std")]
    #[cfg_attr(not(feature = "python"), allow(dead_code))]
    Remote(Box<dyn Remote>),
}

impl Source {
    /// Its views are read-only, because every load from it shares the same bytes.
    pub fn in_memory(name: Name, bytes: Storage) -> Self {
        Self { name, len: bytes.len() as u64, backing: Backing::Memory(bytes.read_only()) }
    }

    pub fn name(&self) -> impl Display + Copy + use<'_> {
        #[derive(Clone, Copy)]
        struct SourceName<'a>(&'a Name);
        impl Display for SourceName<'_> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                #[cfg(feature = "std")]
                return self.0.display().fmt(f);
                #[cfg(not(feature = "std"))]
                return self.0.fmt(f);
            }
        }
        SourceName(&self.name)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// All the bytes, if they are in memory.
    pub fn memory(&self) -> Option<&Storage> {
        match &self.backing {
            Backing::Memory(storage) => Some(storage),
            #[cfg(feature = "std")]
            Backing::File(_) | Backing::Remote(_) => None,
        }
    }

    /// Whether each read is a request to a server.
    pub fn is_remote(&self) -> bool {
        match self.backing {
            Backing::Memory(_) => false,
            #[cfg(feature = "std")]
            Backing::File(_) => false,
            #[cfg(feature = "std")]
            Backing::Remote(_) => true,
        }
    }

    /// How many threads it can keep busy.
    pub fn readers(&self) -> usize {
        #[cfg(feature = "std")]
        if self.is_remote() {
            return remote::REQUESTS;
        }
        crate::parallel::num_threads()
    }

    /// Whether views are the better way to load, where the caller has no preference.
    pub fn favours_views(&self) -> bool {
        match &self.backing {
            Backing::Memory(_) => true,
            #[cfg(feature = "std")]
            Backing::File(file) => !file.is_networked,
            #[cfg(feature = "std")]
            Backing::Remote(_) => false,
        }
    }

    /// Whether a view at `offset` would have an address that is a multiple of `alignment`.
    pub fn is_aligned(&self, offset: u64, alignment: usize) -> bool {
        let base = match &self.backing {
            Backing::Memory(storage) => storage.as_ptr().addr() as u64,
            #[cfg(feature = "std")]
            Backing::File(file) => file.start(),
            #[cfg(feature = "std")]
            Backing::Remote(_) => 0,
        };
        (base + offset).is_multiple_of(alignment as u64)
    }

    /// Fails if the file has been written to since its index was read.
    pub fn check_unchanged(&self) -> Result<()> {
        #[cfg(feature = "std")]
        if let Backing::File(file) = &self.backing
            && file.has_changed().map_err(|error| Error::io(&self.name, error))?
        {
            let error = err!(Format, "the file was changed in place after it was opened");
            return Err(error.about_file(self.name()).with_remedy(Remedy::Reopen));
        }
        Ok(())
    }

    /// Fills `bytes` from `offset`. The range lies within [`Self::len`].
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        match &self.backing {
            _ if bytes.is_empty() => {}
            Backing::Memory(storage) => {
                bytes.copy_from_slice(storage.bytes_in(offset as usize..offset as usize + bytes.len()))
            }
            #[cfg(feature = "std")]
            Backing::File(file) => file.read_at(bytes, offset).map_err(|error| {
                match error.kind() == std::io::ErrorKind::UnexpectedEof {
                    true => err!(Format, "the file was cut short while it was being read").about_file(self.name()),
                    false => Error::io(&self.name, error),
                }
            })?,
            #[cfg(feature = "std")]
            Backing::Remote(remote) => remote.read_at(bytes, offset)?,
        }
        Ok(())
    }

    /// A copy of `range`, or of as much of it as there is.
    pub fn read(&self, range: Range<u64>) -> Result<Allocation> {
        let len = range.end.min(self.len).saturating_sub(range.start);
        let mut bytes = Allocation::zeroed(len.try_into().unwrap_or(usize::MAX))?;
        self.read_at(&mut bytes, range.start).map(|()| bytes)
    }

    /// Views for `ranges`, which are equal or disjoint, each with the number of consecutive ranges that it serves.
    ///
    /// No writable byte is handed out twice.
    #[cfg_attr(not(feature = "std"), expect(unused_variables))]
    pub fn views(
        &self,
        ranges: impl Iterator<Item = Range<u64>> + Clone,
        options: ViewOptions,
    ) -> Result<Vec<(SourceView, usize)>> {
        match &self.backing {
            Backing::Memory(bytes) => Ok(vec![(SourceView { bytes: bytes.clone(), original: None }, ranges.count())]),
            #[cfg(feature = "std")]
            Backing::File(file) => file.views(ranges, options).map_err(|error| Error::io(&self.name, error)),
            #[cfg(feature = "std")]
            Backing::Remote(_) => {
                let error = err!(Value, "a file on a server cannot be mapped");
                Err(error.about_file(self.name()).with_remedy(Remedy::AllowCopy))
            }
        }
    }
}
