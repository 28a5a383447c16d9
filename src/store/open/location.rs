//! Where a store's bytes are.

use alloc::sync::Arc;
#[cfg(feature = "std")]
use std::path::PathBuf;

use super::Checkpoint;
#[cfg(feature = "std")]
use super::find::{find_file, find_object, open_file, open_with_retries};
use crate::error::{Error, Remedy, Result, bail, err};
#[cfg(feature = "std")]
use crate::formats::shards::shard_names;
#[cfg(feature = "std")]
use crate::io::Bucket;
use crate::io::Source;
use crate::store::options::Options;
use crate::tensor::Storage;

#[derive(Clone)]
#[cfg_attr(not(all(unix, feature = "python")), allow(dead_code))]
pub(crate) enum Location {
    /// A file, the folder of a checkpoint, or the name under which shards were saved.
    #[cfg(feature = "std")]
    File(PathBuf),
    /// The same on a server, by its key.
    #[cfg(feature = "std")]
    Remote(Arc<dyn Bucket>, String),
    /// A zip archive, and the name of a file inside it.
    #[cfg(feature = "std")]
    Zip(PathBuf, String),
    /// A file that the caller opened.
    #[cfg(feature = "std")]
    Open(Arc<Source>),
    /// Bytes in memory; none until something is saved.
    Memory(Option<Arc<Source>>),
}

impl Location {
    pub fn in_memory(bytes: Storage) -> Self {
        Self::Memory(Some(Arc::new(Source::in_memory("<bytes>".into(), bytes))))
    }

    /// Those of its files that can be found and opened, even if they do not make a checkpoint.
    #[cfg(feature = "std")]
    pub fn files(&self, options: &Options) -> Vec<Source> {
        let found = match self {
            // Opening a pipe again would wait for a writer.
            Self::File(path) if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) => None,
            Self::File(path) => find_file(path, options).ok(),
            Self::Remote(bucket, key) => find_object(bucket, key, options).ok(),
            Self::Zip(..) | Self::Open(_) | Self::Memory(_) => None,
        };
        let Some((root, folder)) = found.filter(|(root, _)| !root.is_remote()) else { return Vec::new() };
        let is_json = root.path().extension().is_some_and(|extension| extension == "json");
        let shards = if is_json { shard_names(&root).unwrap_or_default() } else { Vec::new() };
        shards.iter().filter_map(|name| folder.open(name).ok()).chain([root]).collect()
    }

    /// Reads the index. With `verify`, it is checked against its checksum first.
    pub fn open(&self, options: &Options, verify: bool) -> Result<Checkpoint> {
        let source = match self {
            #[cfg(feature = "std")]
            Self::File(path) => return open_file(path, options, verify),
            #[cfg(feature = "std")]
            Self::Remote(bucket, key) => {
                return open_with_retries(|| find_object(bucket, key, options), verify, options.nested);
            }
            #[cfg(feature = "std")]
            Self::Zip(archive, member) => Arc::new(Source::open_zip_member(archive, member)?),
            #[cfg(feature = "std")]
            Self::Open(source) => source.clone(),
            Self::Memory(Some(source)) => source.clone(),
            Self::Memory(None) => bail!(Value, "the store is empty; save into it first"),
        };
        match options.folder_option() {
            Some(option) => Err(not_a_folder(option).about_file(source.name())),
            None => Checkpoint::open(source, None, verify, options.nested),
        }
    }
}

/// The error for a single file, of which the caller asks for the subfolder or variant that `option` names.
pub(super) fn not_a_folder(option: &str) -> Error {
    let remedy = Remedy::advice("name the folder, or leave that option out");
    err!(Value, "this is a single checkpoint, and only a folder has a {option}").with_remedy(remedy)
}
