//! The place where the files of one checkpoint lie together.

#[cfg(feature = "std")]
use std::path::{Path, PathBuf};

use super::Source;
#[cfg(feature = "std")]
use super::blobs::is_link_to_blob;
use crate::Result;
#[cfg(feature = "std")]
use crate::error::{Error, Remedy};
use crate::prelude::*;

/// A folder on a disk or a server.
#[cfg_attr(not(feature = "std"), allow(dead_code))]
pub(crate) trait Folder: Send + Sync {
    /// Opens the file at a relative path, whose parts are joined by `/`.
    fn open(&self, name: &str) -> Result<Source>;

    /// The same, but it follows no link out of the folder, except from Hugging Face's cache to its blobs.
    fn open_inside(&self, name: &str) -> Result<Source> {
        self.open(name)
    }

    /// The names of the files directly inside.
    fn list(&self) -> Result<Vec<String>>;

    /// As [`Self::list`]. Where a folder cannot be listed, the usual names of this variant are tried too.
    fn list_with_variant(&self, _variant: &str) -> Result<Vec<String>> {
        self.list()
    }

    /// The names of the folders directly inside, where they are cheap to find.
    fn subfolders(&self) -> Vec<String> {
        Vec::new()
    }

    /// The names of the files in one of [`Self::subfolders`], if it can be listed.
    fn list_in(&self, _subfolder: &str) -> Vec<String> {
        Vec::new()
    }

    /// How many files are worth opening at once.
    fn openers(&self) -> usize {
        1
    }
}

#[cfg(feature = "std")]
pub(crate) struct LocalFolder(pub PathBuf);

#[cfg(feature = "std")]
impl Folder for LocalFolder {
    fn open(&self, name: &str) -> Result<Source> {
        let mut path = self.0.join(name);
        // `list` replaces the bytes of a name that are not UTF-8, so look for the file that it came from.
        if name.contains(char::REPLACEMENT_CHARACTER) && !path.exists() {
            let mut entries = self.entries()?.into_iter();
            path = entries.find(|entry| entry.file_name().to_string_lossy() == name).map_or(path, |entry| entry.path());
        }
        // Opening a pipe would wait for a writer.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::Format(format!("{path:?} is not a plain file")).with_file(path.display()));
        }
        Source::open(&path)
    }

    fn open_inside(&self, name: &str) -> Result<Source> {
        let real = |path: &Path| path.canonicalize().map_err(|error| Error::io(path, error));
        let path = self.0.join(name);
        let (folder, target) = (real(self.path())?, real(&path)?);
        if !target.starts_with(&folder) && !is_link_to_blob(&folder, name, &target) {
            let error = Error::Format(format!("{path:?} is a link that leads out of the model's folder"));
            return Err(error
                .with_file(path.display())
                .with_remedy(Remedy::advice("if you trust it, copy the file there")));
        }
        self.open(name)
    }

    fn list(&self) -> Result<Vec<String>> {
        self.names(false)
    }

    fn subfolders(&self) -> Vec<String> {
        self.names(true).unwrap_or_default()
    }

    fn list_in(&self, subfolder: &str) -> Vec<String> {
        Self(self.0.join(subfolder)).list().unwrap_or_default()
    }
}

#[cfg(feature = "std")]
impl LocalFolder {
    /// The names of the folders inside, or else of the files. A link counts as what it points to.
    fn names(&self, of_folders: bool) -> Result<Vec<String>> {
        let is_folder = |entry: &std::fs::DirEntry| match entry.file_type() {
            Ok(kind) if !kind.is_symlink() => kind.is_dir(),
            _ => entry.path().is_dir(),
        };
        let chosen = self.entries()?.into_iter().filter(|entry| is_folder(entry) == of_folders);
        Ok(chosen.map(|entry| entry.file_name().to_string_lossy().into()).collect())
    }

    fn entries(&self) -> Result<Vec<std::fs::DirEntry>> {
        self.path().read_dir().and_then(Iterator::collect).map_err(|error| Error::io(self.path(), error))
    }

    fn path(&self) -> &Path {
        if self.0.as_os_str().is_empty() { ".".as_ref() } else { &self.0 }
    }
}
