//! Where a save goes, in which format, and as how many files.

#[cfg(feature = "std")]
use {
    super::{
        on_disk::{OnDisk, SyncWarning},
        on_server::OnServer,
        sharding,
    },
    crate::error::bail,
    crate::io::Bucket,
    crate::store::open::{holds_checkpoint, index_of, split_key, with_default_extension},
    alloc::sync::Arc,
    std::path::{Path, PathBuf},
};

use super::Saved;
use super::writer::Writer;
use crate::error::{Error, Remedy, Result, err};
use crate::formats::{Format, Labels};
use crate::io::MemorySink;
use crate::parallel::progress::{self, Flow};
use crate::prelude::*;
use crate::store::open::Location;
use crate::store::options::Options;
use crate::store::{Store, TensorSnapshot};

/// A place that can be saved to. Its name has the extension that the save gives it.
pub(super) enum SaveTarget {
    Memory,
    #[cfg(feature = "std")]
    Disk(PathBuf),
    #[cfg(feature = "std")]
    Server(Arc<dyn Bucket>, String),
}

fn shards_need_a_path() -> Error {
    err!(Value, "shards need a path").with_remedy(Remedy::OmitShardSize)
}

impl Store {
    /// Where a save goes, and the format that it has.
    pub(super) fn save_target(&self) -> Result<(SaveTarget, Format)> {
        let options = &self.options;
        if let Some(option) = options.folder_option() {
            let remedy = Remedy::advice("name the file to save in full");
            return Err(err!(Value, "a {option} can only be chosen for loading").with_remedy(remedy));
        }
        #[cfg(feature = "std")]
        let extension = options.extensions().first().copied();
        #[cfg(feature = "std")]
        let extended = |path: &Path| with_default_extension(path, extension?);
        match &self.location {
            Location::Memory(_) if options.max_shard_size.is_some() => Err(shards_need_a_path()),
            Location::Memory(_) => Ok((SaveTarget::Memory, Format::to_write_in_memory(options.format)?)),
            #[cfg(feature = "std")]
            Location::File(path) if extended(path).is_some() && holds_checkpoint(path) => {
                let remedy = Remedy::advice("name a file inside it, or one beside it in full");
                Err(err!(Value, "this folder holds a checkpoint").about_file(path.display()).with_remedy(remedy))
            }
            #[cfg(feature = "std")]
            Location::File(path) => {
                let path = extended(path).unwrap_or_else(|| path.clone());
                let format = Format::to_write(&path, options.format)?;
                Ok((SaveTarget::Disk(path), format))
            }
            #[cfg(feature = "std")]
            Location::Remote(bucket, key) if split_key(key).1.is_empty() => {
                Err(err!(Value, "a save needs the name of a file, such as model.bpk")
                    .about_file(bucket.url(key).display()))
            }
            #[cfg(feature = "std")]
            Location::Remote(bucket, key) => {
                let key =
                    extended(key.as_ref()).and(extension).map_or(key.clone(), |extension| format!("{key}.{extension}"));
                let format = Format::to_write(&bucket.url(&key), options.format)?;
                Ok((SaveTarget::Server(bucket.clone(), key), format))
            }
            #[cfg(feature = "std")]
            Location::Open(source) => {
                bail!(Value, "{}: a file object cannot be saved into; give its path", source.name())
            }
            #[cfg(feature = "std")]
            Location::Zip(archive, _) => bail!(Value, "{}: a zip archive cannot be saved into", archive.display()),
        }
    }
}

#[cfg(feature = "std")]
impl Saved {
    fn add_late(&mut self, warning: SyncWarning, options: &Options) {
        match (warning, options.log) {
            (Some(warning), Some(log)) => log(&warning),
            (warning, _) => self.warnings.extend(warning),
        }
    }
}

impl SaveTarget {
    /// Writes the checkpoint, and returns the location that the store reads from afterwards.
    pub fn write(
        self,
        snapshots: &[TensorSnapshot],
        labels: &Labels,
        format: Format,
        options: &Options,
    ) -> Result<(Location, Saved)> {
        #[cfg(feature = "std")]
        if let Some(max_len) = options.max_shard_size {
            let contents = sharding::split_into_shards(snapshots, labels, format, max_len)?;
            let shards = sharding::plan(&contents, format, options.bool_store)?;
            let mut saved = self.warn(shards.iter().flat_map(|(writer, _)| writer.warnings()), format, options)?;
            match &self {
                Self::Memory => return Err(shards_need_a_path()),
                Self::Disk(path) => {
                    saved.add_late(
                        OnDisk(path, options).with_absolute_path(|place| place.save_shards(shards))?,
                        options,
                    );
                    saved.path = Some(index_of(path));
                }
                Self::Server(bucket, key) => OnServer(&**bucket, key, options).save_shards(shards)?,
            }
            return Ok((self.location(), saved));
        }

        let writer = Writer::new(snapshots, labels, format, options.bool_store)?;
        #[cfg_attr(not(feature = "std"), expect(unused_mut, reason = "only a save to a disk adds to it"))]
        let mut saved = self.warn(writer.warnings().iter(), format, options)?;
        match &self {
            Self::Memory => {
                let (memory, len) = (MemorySink::new(writer.file_len())?, writer.data_len());
                progress::track(options.progress.as_ref(), Flow::Written, || len, || writer.write(&memory))?;
                Ok((Location::in_memory(memory.finish()), saved))
            }
            #[cfg(feature = "std")]
            Self::Disk(path) => {
                saved.add_late(OnDisk(path, options).with_absolute_path(|place| place.save_file(writer))?, options);
                saved.path = Some(path.clone());
                Ok((self.location(), saved))
            }
            #[cfg(feature = "std")]
            Self::Server(bucket, key) => {
                OnServer(&**bucket, key, options).save_file(writer)?;
                Ok((self.location(), saved))
            }
        }
    }

    #[cfg(feature = "std")]
    fn location(self) -> Location {
        match self {
            Self::Memory => Location::Memory(None),
            Self::Disk(path) => Location::File(path),
            Self::Server(bucket, key) => Location::Remote(bucket, key),
        }
    }

    /// Issues the warnings of the planned files and of the name, or else starts the save's result with them.
    #[cfg_attr(not(feature = "std"), expect(unused_variables, reason = "only files have extensions"))]
    fn warn<'a>(&self, planned: impl Iterator<Item = &'a String>, format: Format, options: &Options) -> Result<Saved> {
        let of_name = match self {
            Self::Memory => None,
            #[cfg(feature = "std")]
            Self::Disk(path) => format.extension_warning(path),
            #[cfg(feature = "std")]
            Self::Server(bucket, key) => format.extension_warning(&bucket.url(key)),
        };
        let mut saved = Saved::default();
        for warning in planned.cloned().chain(of_name) {
            match options.warn {
                Some(warn) => warn(&warning)?,
                None => saved.warnings.push(warning),
            }
        }
        Ok(saved)
    }
}
