//! On Unix, it does not matter who has a file open.

use std::fs::File;
pub(crate) use std::fs::{remove_file, rename as replace};
use std::io;
use std::path::Path;

use tempfile::{PathPersistError, TempPath};

use crate::io::os;

/// Renames a file, unless `target` exists.
pub(crate) fn add(name: TempPath, target: &Path) -> Result<(), PathPersistError> {
    name.persist_noclobber(target)
}

/// Makes renames durable. A folder that cannot be opened or synced is left to its file system.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| os::sync(&folder)) {
        Err(error) if os::is_unsupported(&error) => Ok(()),
        outcome => outcome,
    }
}
