//! Where a store's bytes are, and what a path without an extension means.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Result, bail};
use crate::io::Source;

#[derive(Clone)]
pub(super) enum Location {
    File(PathBuf),
    /// An archive, and the name of a file inside it.
    Zip(PathBuf, String),
    /// A file that the caller opened.
    #[cfg_attr(not(all(unix, feature = "python")), allow(dead_code))]
    Open(Arc<Source>),
    /// Bytes in memory; none until something is saved.
    Memory(Option<Arc<Source>>),
}

/// `path` with `.bpk` added, if it has no extension.
pub(super) fn with_default_extension(path: &Path) -> Option<PathBuf> {
    let names_a_file = path.file_name().is_some() && !path.to_string_lossy().ends_with(std::path::is_separator);
    (names_a_file && path.extension().is_none()).then(|| path.with_extension("bpk"))
}

impl Location {
    /// Opens it for reading. With `auto_extension`, a path without one may stand for the `.bpk` beside it.
    pub fn open(&self, auto_extension: bool) -> Result<Arc<Source>> {
        let source = match self {
            Self::File(path) => {
                match with_default_extension(path).filter(|extended| auto_extension && extended.exists()) {
                    Some(extended) if path.is_file() => bail!(
                        Value,
                        "both {} and {} exist; name the second in full, or pass auto_extension=False for the first",
                        path.display(),
                        extended.display()
                    ),
                    Some(extended) => Source::open(&extended)?,
                    None => Source::open(path)?,
                }
            }
            Self::Zip(archive, member) => Source::open_zip_member(archive, member)?,
            Self::Open(source) | Self::Memory(Some(source)) => return Ok(source.clone()),
            Self::Memory(None) => bail!(Value, "the store is empty; save into it first"),
        };
        Ok(Arc::new(source))
    }
}
