//! The place where the files of one checkpoint lie together.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Source;
use crate::error::{Error, Result};

/// A folder on a disk or a server.
pub(crate) trait Folder: Send + Sync {
    /// Opens the file at a relative path, whose parts are joined by `/`.
    fn open(&self, name: &str) -> Result<Source>;

    /// The names of the files directly inside.
    fn list(&self) -> Result<Vec<String>>;

    /// How many files are worth opening at once.
    fn openers(&self) -> usize {
        1
    }
}

pub(crate) struct LocalFolder(pub PathBuf);

impl Folder for LocalFolder {
    fn open(&self, name: &str) -> Result<Source> {
        let mut path = self.0.join(name);
        // It may be what `list` made of a name that is not UTF-8.
        if name.contains(char::REPLACEMENT_CHARACTER) && !path.exists() {
            let mut entries = self.entries()?.into_iter();
            path = entries.find(|entry| entry.file_name().to_string_lossy() == name).map_or(path, |entry| entry.path());
        }
        // Opening a pipe would wait for a writer.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::Format(format!("{path:?} is not a plain file")));
        }
        Source::open(&path)
    }

    fn list(&self) -> Result<Vec<String>> {
        let files = self.entries()?.into_iter().filter(|entry| !entry.path().is_dir());
        Ok(files.map(|entry| entry.file_name().to_string_lossy().into()).collect())
    }
}

impl LocalFolder {
    fn entries(&self) -> Result<Vec<std::fs::DirEntry>> {
        let path = if self.0.as_os_str().is_empty() { ".".as_ref() } else { self.0.as_path() };
        path.read_dir().and_then(Iterator::collect).map_err(|error| Error::io(path, error))
    }
}

/// Objects on a server, by their keys. One that is missing is an [`Error::Io`] of the kind `NotFound`.
pub(crate) trait Bucket: Send + Sync {
    /// What errors call the object.
    fn url(&self, key: &str) -> PathBuf;

    fn open(&self, key: &str) -> Result<Source>;

    /// The names directly under `prefix`, which is empty or ends in a slash.
    fn list(&self, prefix: &str) -> Result<Vec<String>>;

    /// Uploads `file`, all or nothing, and counts the bytes that it sends.
    fn put(&self, key: &str, file: &Path, overwrite: bool) -> Result<()>;

    fn remove(&self, key: &str) -> Result<()>;
}

/// The objects under a prefix.
pub(crate) struct RemoteFolder(pub Arc<dyn Bucket>, pub String);

impl Folder for RemoteFolder {
    fn open(&self, name: &str) -> Result<Source> {
        self.0.open(&[&self.1, name.trim_start_matches("./")].concat())
    }

    fn list(&self) -> Result<Vec<String>> {
        self.0.list(&self.1)
    }

    fn openers(&self) -> usize {
        super::source::REQUESTS
    }
}
