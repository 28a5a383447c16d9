//! Temporary files beside their targets, and the removal of those that killed writers left.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::{Builder, TempPath};

use super::owner::{Owner, owner_of, unique_name};

/// A file that is this long untouched has no writer, even on another machine.
const ABANDONED: Duration = Duration::from_secs(3600);
const PREFIX: &str = ".fatwood-";
const SUFFIX: &str = ".tmp";

/// Calls `make` with a fresh name in `folder`, which is removed again when the result is dropped.
pub(super) fn with_name<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    let prefix = [PREFIX, &unique_name()].concat();
    Ok(Builder::new().prefix(&prefix).rand_bytes(0).suffix(SUFFIX).make_in(folder, make)?.into_parts())
}

/// A name in `folder` for a file that is on its way out.
#[cfg(windows)]
pub(super) fn fresh_name(folder: &Path) -> std::path::PathBuf {
    folder.join([PREFIX, &unique_name(), SUFFIX].concat())
}

/// A new file whose mode is what the umask leaves, as for any other. It has no name, if the file system allows that.
pub(super) fn create(folder: &Path) -> io::Result<(File, Option<TempPath>)> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Mode, OFlags, open};
        let unnamed = open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666));
        if let Ok(file) = unnamed.map(File::from)
            && crate::io::os::descriptor_path(&file).exists()
        {
            return Ok((file, None));
        }
    }
    create_named(folder).map(|(file, name)| (file, Some(name)))
}

pub(super) fn create_named(folder: &Path) -> io::Result<(File, TempPath)> {
    with_name(folder, |name| File::create_new(name))
}

/// Gives a name to a `file` that has none.
#[cfg(target_os = "linux")]
pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    linkat(CWD, crate::io::os::descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)
        .or_else(|error| if has_arrived(file.metadata(), name) { Ok(()) } else { Err(error.into()) })
}

#[cfg(not(target_os = "linux"))]
pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Whether the `written` file is at `name`, although the call to put it there failed.
///
/// NFS repeats a request whose answer was lost, and then reports the failure of the repetition.
pub(super) fn has_arrived(written: io::Result<fs::Metadata>, name: &Path) -> bool {
    // Not every file system gives its files distinct numbers.
    #[cfg(unix)]
    let identity = |file: fs::Metadata| {
        use std::os::unix::fs::MetadataExt;
        Some((file.dev(), file.ino(), file.len(), file.modified().ok()?))
    };
    #[cfg(not(unix))]
    let identity = |_| None::<()>;
    written.ok().and_then(identity).is_some_and(|own| name.symlink_metadata().ok().and_then(identity) == Some(own))
}

/// Removes the temporary files of writers that were killed. `names_are_brief` where files are written without names.
pub(super) fn remove_leftovers(folder: &Path, names_are_brief: bool) {
    /// Looking further through a huge folder would cost more than the save.
    const MAX_ENTRIES: usize = 10_000;
    let is_leftover = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let owner = owner_of(name.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?);
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        let is_old = metadata.modified().ok()?.elapsed().is_ok_and(|age| age >= ABANDONED);
        let is_unlocked =
            || File::open(entry.path()).is_ok_and(|file| !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)));
        Some(match owner {
            Some(Owner::Running) => false,
            Some(Owner::Dead) => is_unlocked(),
            Some(Owner::Unknown) => is_old && is_unlocked(),
            // Version 0.1 puts no owner in its names.
            None => (is_old || names_are_brief) && is_unlocked(),
        })
    };
    let entries = folder.read_dir().into_iter().flatten().take(MAX_ENTRIES).flatten();
    for entry in entries.filter(|entry| is_leftover(entry) == Some(true)) {
        let _ = fs::remove_file(entry.path());
    }
}
