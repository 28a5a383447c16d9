//! Writing a file with the official library's JSON and order of data.

use std::collections::BTreeMap;
use std::path::Path;

use crate::Result;
use crate::formats::safetensors::official;
use crate::io::{AtomicFile, Sink};
use crate::parallel::{self, Mutex, lock};
use crate::store::TensorSnapshot;
use crate::store::save::Writer;

/// A planned file, in which each name has bytes of its own.
pub(crate) struct SafetensorsWriter<'a>(pub Writer<'a>);

impl<'a> SafetensorsWriter<'a> {
    /// Without `checksums`, every byte is as the official library writes it.
    pub fn new(
        snapshots: &'a [TensorSnapshot],
        metadata: Option<BTreeMap<String, String>>,
        checksums: bool,
    ) -> Result<Self> {
        Writer::untied(snapshots, |tensors| official::plan(tensors, metadata, checksums)).map(Self)
    }

    /// Fills `bytes`, which are as long as the file.
    pub fn write_into(self, bytes: &mut [u8]) -> Result<()> {
        self.0.write(&SliceSink(Mutex::new(bytes))).map(drop)
    }

    /// Replaces whatever is at `path` in one rename, and does not wait for the disk.
    ///
    /// A symbolic link is itself replaced: in Hugging Face's cache, its target is named by its hash.
    pub fn save(self, path: &Path) -> Result<()> {
        // The working directory may change meanwhile.
        let target = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let mut file = AtomicFile::create_at(path, target, self.0.file_len(), true, false)?;
        file.set_mode(path.symlink_metadata().ok().filter(|old| old.is_file()).map(|old| old.permissions()))?;
        self.0.write(&file)?;
        file.finish()?;
        parallel::check_interrupt()?;
        file.commit(None)
    }
}

struct SliceSink<'a>(Mutex<&'a mut [u8]>);

impl Sink for SliceSink<'_> {
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        lock(&self.0)[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
