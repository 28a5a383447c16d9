//! Where a file's bytes come from: an open file, or memory.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use foldhash::HashSet;
use memmap2::{MmapOptions, MmapRaw};

use super::file;
use crate::error::{Error, Result, bail};
use crate::parallel::lock;
use crate::tensor::{Allocation, Storage, StorageKind};

/// Bytes that can be read at any offset, and viewed without a copy.
pub(crate) struct Source {
    /// What errors call it.
    name: PathBuf,
    len: u64,
    backing: Backing,
}

enum Backing {
    File(OpenFile),
    Memory(Storage),
}

struct OpenFile {
    file: File,
    /// Where the source starts in the file: zero, except in a zip archive.
    start: u64,
    /// The file's size and time of change when it was opened.
    stamp: (u64, Option<SystemTime>),
    remote: bool,
    mapping: Mutex<Claims>,
}

/// The newest mapping, and the extents of it that have been handed out.
///
/// Each extent is handed out once, so a write to one tensor never shows in another, while many
/// small loads still share one mapping.
#[derive(Default)]
struct Claims {
    map: Weak<MmapRaw>,
    starts: HashSet<u64>,
}

fn stamp(metadata: &std::fs::Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

impl Source {
    /// Opens a file. A pipe, which cannot seek, is read to its end.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error| Error::io(path, error);
        let mut file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            let source = file::system_error(io::ErrorKind::IsADirectory);
            return Err(Error::Io {
                path: path.into(),
                source,
                hint: Some("it is a folder, so name a file inside it"),
            });
        }
        if metadata.is_file() {
            return Self::in_file(path.into(), file, 0..metadata.len());
        }
        #[cfg(unix)]
        if !std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type()) {
            bail!(Format, "{}: this is a device, not a file", path.display());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(failed)?;
        Ok(Self::in_memory(path.into(), Allocation::copy_of(&bytes)?.share()))
    }

    pub fn in_file(name: PathBuf, file: File, range: Range<u64>) -> Result<Self> {
        let stamp = stamp(&file.metadata().map_err(|error| Error::io(&name, error))?);
        let open =
            OpenFile { remote: file::is_remote(&file), file, start: range.start, stamp, mapping: Mutex::default() };
        Ok(Self { name, len: range.end - range.start, backing: Backing::File(open) })
    }

    /// Its views are read-only, because every load from it shares the same bytes.
    pub fn in_memory(name: PathBuf, bytes: Storage) -> Self {
        Self { name, len: bytes.len() as u64, backing: Backing::Memory(bytes.read_only()) }
    }

    pub fn name(&self) -> std::path::Display<'_> {
        self.name.display()
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// All the bytes, if they are in memory.
    pub fn memory(&self) -> Option<&Storage> {
        match &self.backing {
            Backing::Memory(storage) => Some(storage),
            Backing::File(_) => None,
        }
    }

    /// Whether views are the better way to load, where the caller has no preference.
    pub fn favours_views(&self) -> bool {
        !matches!(&self.backing, Backing::File(open) if open.remote)
    }

    /// Whether a view at `offset` would have an address that is a multiple of `alignment`.
    pub fn is_aligned(&self, offset: u64, alignment: usize) -> bool {
        let base = match &self.backing {
            Backing::File(open) => open.start,
            Backing::Memory(storage) => storage.as_ptr().addr() as u64,
        };
        (base + offset).is_multiple_of(alignment as u64)
    }

    /// Fails if the file has been written to since its index was read.
    pub fn check_unchanged(&self) -> Result<()> {
        if let Backing::File(open) = &self.backing
            && stamp(&open.file.metadata().map_err(|error| Error::io(&self.name, error))?) != open.stamp
        {
            bail!(Format, "{}: the file was changed in place after it was opened; open it again", self.name());
        }
        Ok(())
    }

    /// Fills `bytes` from `offset`. The range lies within [`Self::len`].
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        match &self.backing {
            Backing::Memory(storage) => bytes.copy_from_slice(&storage.bytes()[offset as usize..][..bytes.len()]),
            Backing::File(open) => match file::read_exact_at(&open.file, bytes, open.start + offset) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    bail!(Format, "{}: the file was cut short while it was being read", self.name())
                }
                outcome => outcome.map_err(|error| Error::io(&self.name, error))?,
            },
        }
        Ok(())
    }

    /// A view of each of `ranges`, which are equal or apart. No writable byte is handed out twice.
    pub fn views(&self, ranges: impl ExactSizeIterator<Item = Range<u64>>) -> Result<Vec<Storage>> {
        let within = |range: Range<u64>| range.start as usize..range.end as usize;
        let open = match &self.backing {
            Backing::Memory(storage) => return Ok(ranges.map(|range| storage.slice(within(range))).collect()),
            Backing::File(open) => open,
        };
        let mut claims = lock(&open.mapping);
        claims.starts.reserve(ranges.len());
        let mut whole = claims.map.upgrade().map(mapped_storage);
        let mut views = Vec::with_capacity(ranges.len());
        for range in ranges {
            let current = match whole.take() {
                Some(current) if range.is_empty() || claims.starts.insert(range.start) => current,
                _ => {
                    let map = Arc::new(self.map(open).map_err(|error| Error::io(&self.name, error))?);
                    claims.map = Arc::downgrade(&map);
                    claims.starts.clear();
                    claims.starts.extend((!range.is_empty()).then_some(range.start));
                    mapped_storage(map)
                }
            };
            views.push(current.slice(within(range)));
            whole = Some(current);
        }
        Ok(views)
    }

    /// A mapping to read from and then drop, which spares a cast the copy that a read would make first.
    pub fn peek(&self) -> Option<Storage> {
        match &self.backing {
            Backing::File(open) if !open.remote => self.map(open).ok().map(|map| mapped_storage(Arc::new(map))),
            _ => None,
        }
    }

    fn map(&self, open: &OpenFile) -> io::Result<MmapRaw> {
        let len = usize::try_from(self.len).map_err(|_| io::ErrorKind::FileTooLarge)?;
        // SAFETY: the mapping is private, so our writes never reach the file. That no one else
        // truncates or rewrites the file in place is a documented condition of zero-copy loading.
        let map = unsafe { MmapOptions::new().offset(open.start).len(len).no_reserve_swap().map_copy(&open.file)? };
        // This makes the kernel read ahead in huge pages. Refusal only costs speed.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(map.into())
    }
}

fn mapped_storage(map: Arc<MmapRaw>) -> Storage {
    let (start, len) = (map.as_mut_ptr(), map.len());
    // SAFETY: the mapping is readable and writable for its whole length while it lives.
    unsafe { Storage::from_raw(map, start, len, true, StorageKind::Mapped) }
}
