//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::sink::{Sink, buffered_writers};
use super::{CommitLock, DIRECT_ALIGNMENT, names, temporary};
use crate::error::{Error, Remedy, Result, err};
use crate::io::os;

/// Below this, a durable save goes through the page cache too.
const MIN_DIRECT: u64 = 8 << 20;
/// Direct writes wait for the disk, so more of them run than there may be cores.
const DIRECT_WRITERS: usize = 4;
const MAX_LINKS: usize = 40;

/// A temporary file beside `path`, which [`AtomicFile::commit`] renames. Dropping it removes it.
pub(crate) struct AtomicFile {
    /// The path as the caller gave it, for errors.
    path: PathBuf,
    /// The path with symbolic links followed, which is what gets replaced.
    target: PathBuf,
    file: File,
    direct: Option<File>,
    /// `None` while the file has no name, so that not even a killed process leaves it behind.
    name: Option<TempPath>,
    overwrite: bool,
    durable: bool,
}

impl AtomicFile {
    /// A link at `path` stays, and its target is replaced.
    pub fn create(path: &Path, len: u64, overwrite: bool, durable: bool) -> Result<Self> {
        Self::create_at(path, follow_links(path), len, overwrite, durable)
    }

    /// Errors name `path`, and `target` is replaced, even if it is a link.
    pub fn create_at(path: &Path, target: PathBuf, len: u64, overwrite: bool, durable: bool) -> Result<Self> {
        let failed = |error| Error::io(path, error);
        let old = match fs::metadata(&target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found.map_err(failed)?),
        };
        match &old {
            Some(old) if old.is_dir() => return Err(failed(os::system_error(io::ErrorKind::IsADirectory))),
            Some(_) if !overwrite => return Err(exists(path)),
            Some(old) if !old.is_file() => {
                return Err(
                    err!(Value, "this is a pipe or a device, which a save cannot replace").about_file(path.display())
                );
            }
            _ => {}
        }
        let (file, name) = temporary::create(folder_of(&target)).map_err(failed)?;
        // Where locks work, this keeps other machines from taking the file of a very long save for a leftover.
        #[cfg(unix)]
        let _ = file.try_lock();
        if old.is_some() || name.is_some() {
            temporary::remove_leftovers(folder_of(&target), name.is_none());
        }
        let direct = (durable && len >= MIN_DIRECT).then(|| os::reopen_direct(&file)).flatten();
        os::reserve(&file, len).map_err(failed)?;
        Ok(Self { path: path.into(), target, file, direct, name, overwrite, durable })
    }

    /// Without this, the mode is what the umask leaves.
    pub fn set_mode(&self, mode: Option<fs::Permissions>) -> Result<()> {
        let outcome = mode.map_or(Ok(()), |mode| os::tolerate_no_modes(self.file.set_permissions(mode)));
        outcome.map_err(|error| Error::io(&self.path, error))
    }

    /// Ends the writing, and waits for the disk if the file is to be durable.
    pub fn finish(&mut self) -> Result<()> {
        self.direct = None;
        os::flush(&self.file, self.durable).map_err(|error| Error::io(&self.path, error))
    }

    /// Puts a finished file in its place. `lock` is that of its checkpoint, if the caller holds it.
    pub fn commit(self, lock: Option<&CommitLock>) -> Result<()> {
        let target = self.target.clone();
        self.rename(&target, lock)
    }

    /// [`Self::commit`] under another name in the same folder.
    pub fn rename(mut self, target: &Path, lock: Option<&CommitLock>) -> Result<()> {
        let (path, overwrite) = (self.path.clone(), self.overwrite);
        let (name, _open) = match self.name.take() {
            // SMB and some FUSE file systems refuse to rename an open file.
            Some(name) => {
                drop(self);
                (name, None)
            }
            // Where nothing is replaced, the file need never have another name, which a kill would leave behind.
            None => match temporary::link(&self.file, target) {
                Ok(()) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !overwrite => return Err(exists(&path)),
                Err(_) => {
                    (self.temporary_name(folder_of(target)).map_err(|error| Error::io(&path, error))?, Some(self))
                }
            },
        };
        let written = name.metadata();
        let replace = |mut name: TempPath| {
            names::replace(&name, target).map(|()| name.disable_cleanup(true)).map_err(|error| Error::io(&path, error))
        };
        let add = |name: TempPath| match names::add(name, target) {
            Ok(()) => Ok(()),
            Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => Err(exists(&path)),
            // The file system may have only the rename that replaces, so writers take turns to look first.
            Err(refusal) => {
                let _own = lock.is_none().then(|| CommitLock::acquire(target)).transpose()?;
                if target.symlink_metadata().is_ok() { Err(exists(&path)) } else { replace(refusal.path) }
            }
        };
        let outcome = if overwrite { replace(name) } else { add(name) };
        outcome.or_else(|error| if temporary::has_arrived(written, target) { Ok(()) } else { Err(error) })
    }

    /// Names a finished file that has no name, or else a copy of it, where there are no hard links.
    fn temporary_name(&self, folder: &Path) -> io::Result<TempPath> {
        match temporary::with_name(folder, |name| temporary::link(&self.file, name)) {
            Err(error) if os::is_unsupported(&error) || error.kind() == io::ErrorKind::CrossesDevices => {
                let (mut copy, name) = temporary::create_named(folder)?;
                os::tolerate_no_modes(copy.set_permissions(self.file.metadata()?.permissions()))?;
                // All writes were positioned, so the file is read from its start.
                io::copy(&mut &self.file, &mut copy)?;
                os::flush(&copy, self.durable).map(|()| name)
            }
            linked => linked.map(|((), name)| name),
        }
    }
}

impl Drop for AtomicFile {
    /// A child that was forked meanwhile would keep the finished file locked.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Sink for AtomicFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let buffered = |bytes, offset| os::write_all_at(&self.file, bytes, offset);
        let head = (offset.wrapping_neg() as usize % DIRECT_ALIGNMENT).min(bytes.len());
        let tail = head + (bytes.len() - head) / DIRECT_ALIGNMENT * DIRECT_ALIGNMENT;
        let blocks = &bytes[head..tail];
        let outcome = match &self.direct {
            Some(direct) if blocks.as_ptr().addr().is_multiple_of(DIRECT_ALIGNMENT) => {
                match os::write_all_at(direct, blocks, offset + head as u64) {
                    // The file system wants a coarser alignment.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => buffered(bytes, offset),
                    outcome => outcome
                        .and_then(|()| buffered(&bytes[..head], offset))
                        .and_then(|()| buffered(&bytes[tail..], offset + tail as u64)),
                }
            }
            _ => buffered(bytes, offset),
        };
        outcome.map_err(|error| Error::io(&self.path, error))
    }

    fn writers(&self) -> usize {
        if self.direct.is_some() { DIRECT_WRITERS } else { buffered_writers() }
    }
}

pub(crate) fn exists(path: &Path) -> Error {
    Error::io(path, os::system_error(io::ErrorKind::AlreadyExists)).with_remedy(Remedy::Overwrite)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `path`, and each path that its symbolic links lead to in turn.
pub(crate) fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let next = |path: &PathBuf| fs::read_link(path).ok().map(|link| folder_of(path).join(link));
    core::iter::successors(Some(path.to_owned()), next).take(MAX_LINKS)
}

/// Where `path` leads, whether or not anything is there yet.
pub(crate) fn follow_links(path: &Path) -> PathBuf {
    links(path).last().unwrap_or_default()
}
