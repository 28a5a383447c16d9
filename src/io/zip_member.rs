//! A file inside a zip archive, as a source.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use zip::{CompressionMethod, ZipArchive, result::ZipError};

use super::Source;
use crate::error::{Error, Result, bail};
use crate::tensor::Allocation;

/// Deflate cannot expand its input by more than this, so a larger declared size is false.
const MAX_INFLATION: u64 = 1032;

impl Source {
    /// A stored member stays in place, where it can be mapped. A compressed one is read into memory.
    pub fn open_zip_member(archive: &Path, member: &str) -> Result<Self> {
        let name = archive.join(member);
        let failed = |error| match error {
            ZipError::FileNotFound => Error::io(&name, io::ErrorKind::NotFound),
            ZipError::Io(error) if error.raw_os_error().is_some() => Error::io(archive, error),
            other => Error::Format(format!("{}: the zip archive cannot be read: {other}", name.display())),
        };
        let file = File::open(archive).map_err(|error| Error::io(archive, error))?;
        let archive_len = file.metadata().map_err(|error| Error::io(archive, error))?.len();
        let mut zip = ZipArchive::new(BufReader::new(&file)).map_err(failed)?;
        let mut entry = zip.by_name(member).map_err(failed)?;
        let len = entry.size();
        if let (CompressionMethod::Stored, Some(start)) = (entry.compression(), entry.data_start())
            && start.checked_add(len).is_some_and(|end| end <= archive_len)
        {
            drop(entry);
            return Self::in_file(name, file, start..start + len);
        }
        if len / MAX_INFLATION > entry.compressed_size().min(archive_len) {
            bail!(Format, "{}: the zip archive declares {len} bytes, more than it can hold", name.display());
        }
        let mut bytes = Allocation::zeroed(len.try_into().unwrap_or(usize::MAX))?;
        // The read past the end is the one that checks the member's CRC.
        entry.read_exact(&mut bytes).and_then(|()| entry.read(&mut [0])).map_err(|error| failed(error.into()))?;
        Ok(Self::in_memory(name.clone(), bytes.share()))
    }
}
