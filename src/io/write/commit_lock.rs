//! The lock under which the files of one checkpoint get and lose their names.
//!
//! `flock` may keep out no other machine, so this needs only folders. The lock is a hidden folder beside the
//! checkpoint, in which each writer makes a folder of its own. One that then finds itself alone there holds the lock.
//!
//! Others take the lock from a dead or silent holder by removing that holder's folder. This is safe even if the holder
//! lives, because all its changes go by paths through that folder, and so fail from then on. Windows
//! resolves `..` without looking at the disk, so there the files themselves pass through that folder.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::atomic::folder_of;
use super::names;
use super::owner::{Owner, owner_of, unique_name};
use crate::error::{Error, Result};
use crate::io::{checksum, os};
use crate::{ParamId, parallel};

/// How long a holder may show no sign of life before it loses the lock.
const PATIENCE: Duration = Duration::from_secs(20);
/// How often a busy holder gives such a sign.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Keeps our other writers of one checkpoint out until it is dropped.
pub(crate) struct CommitLock {
    /// The checkpoint, for errors.
    path: PathBuf,
    /// The holder's folder inside the lock's.
    own: PathBuf,
    last_heartbeat: Cell<Instant>,
}

/// A folder inside the lock's, and when it last changed.
type Holder = (OsString, Option<SystemTime>);

/// Its name has a fixed length, since the checkpoint's may be as long as names can be. Some systems ignore case.
fn lock_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    folder_of(path).join(format!(".fatwood-{:016x}.lock", checksum(name.as_bytes())))
}

fn holders(lock: &Path) -> io::Result<Vec<Holder>> {
    let holder = |entry: fs::DirEntry| (entry.file_name(), entry.metadata().and_then(|found| found.modified()).ok());
    let mut found = lock.read_dir()?.map(|entry| entry.map(holder)).collect::<io::Result<Vec<_>>>()?;
    found.retain(|(name, _)| name.to_str().and_then(owner_of).is_some());
    found.sort_unstable();
    Ok(found)
}

/// Makes a folder, unless it exists, that whoever may write to its parent may also empty.
fn create_shared_folder(path: &Path) -> io::Result<()> {
    // A folder that is being removed refuses access until its last handle is closed.
    #[cfg(windows)]
    let created = names::patiently(|| fs::create_dir(path));
    #[cfg(not(windows))]
    let created = fs::create_dir(path);
    match created {
        // It inherits its parent's rights. Copying the read-only attribute would prevent its removal.
        Ok(()) if cfg!(windows) => {}
        Ok(()) => _ = folder_of(path).metadata().and_then(|parent| fs::set_permissions(path, parent.permissions())),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

impl CommitLock {
    /// Whether a writer, perhaps a dead one, holds the lock of the checkpoint at `path`.
    pub fn is_taken(path: &Path) -> bool {
        lock_of(path).exists()
    }

    /// Waits for the lock of the checkpoint at `path`. An interrupt ends the wait.
    pub fn acquire(path: &Path) -> Result<Self> {
        let (lock, mut seen, mut since) = (lock_of(path), Vec::new(), Instant::now());
        loop {
            create_shared_folder(&lock).map_err(|error| Error::io(path, error))?;
            let mut attempt = || {
                let found = holders(&lock)?;
                if found != seen {
                    (seen, since) = (found, Instant::now());
                }
                for (name, _) in &seen {
                    if since.elapsed() < PATIENCE && name.to_str().and_then(owner_of) != Some(Owner::Dead) {
                        return Ok(None);
                    }
                    fs::remove_dir_all(lock.join(name))?;
                }
                let own = lock.join(unique_name());
                create_shared_folder(&own)?;
                let held = Self { path: path.into(), own, last_heartbeat: Instant::now().into() };
                let is_alone = matches!(&holders(&lock)?[..], [(only, _)] if held.own.ends_with(only));
                io::Result::Ok(is_alone.then_some(held))
            };
            // Another writer may be removing the lock's folder, or may not have set its permissions yet.
            let is_transient = |error: &io::Error| {
                use ErrorKind::{DirectoryNotEmpty, NotFound, PermissionDenied, StaleNetworkFileHandle};
                // Wine calls a folder's name invalid if the folder vanishes as it is opened for a listing.
                #[cfg(windows)]
                if names::is_in_use(error) || error.kind() == ErrorKind::InvalidFilename {
                    return true;
                }
                matches!(error.kind(), DirectoryNotEmpty | NotFound | PermissionDenied | StaleNetworkFileHandle)
            };
            match attempt() {
                Ok(Some(held)) => return Ok(held),
                Ok(None) => {}
                Err(error) => {
                    let _ = fs::remove_dir(&lock);
                    if !is_transient(&error) || since.elapsed() > 2 * PATIENCE {
                        return Err(Error::io(&lock, error));
                    }
                }
            }
            parallel::check_interrupt()?;
            // Two that came at once have both stepped back, and must not return at once.
            std::thread::sleep(Duration::from_micros(500 + ParamId::random().0 % 5000));
        }
    }

    /// A path to `file`, which lies beside the checkpoint, that leads there only while the lock is held.
    ///
    /// On Windows, it only checks that the lock is held now.
    pub fn guard(&self, file: &Path) -> io::Result<PathBuf> {
        if self.last_heartbeat.get().elapsed() > HEARTBEAT {
            // Unlike a lookup, this is never answered from a cache.
            let sign = self.own.join("heartbeat");
            create_shared_folder(&sign)?;
            let _ = fs::remove_dir(&sign);
            self.last_heartbeat.set(Instant::now());
        }
        #[cfg(windows)]
        self.own.metadata()?;
        Ok(self.own.join("../..").join(file.file_name().unwrap_or_default()))
    }

    /// Removes a `file` beside the checkpoint.
    pub fn remove(&self, file: &Path) -> Result<()> {
        #[cfg(windows)]
        let remove = |file: PathBuf| names::remove_through(&file, &self.own);
        #[cfg(not(windows))]
        let remove = names::remove_file;
        self.guard(file).and_then(remove).map_err(|error| self.explain(Error::io(file, error)))
    }

    /// Replaces a `file` beside the checkpoint, or a link in its place, with one that holds `bytes`.
    pub fn replace(&self, file: &Path, bytes: &[u8], mode: Option<fs::Permissions>, durable: bool) -> Result<()> {
        let pending = self.own.join("pending");
        let write = || {
            let mut new = File::create_new(&pending)?;
            mode.map_or(Ok(()), |mode| os::tolerate_no_modes(new.set_permissions(mode)))?;
            new.write_all(bytes)?;
            os::flush(&new, durable)
        };
        let failed = |error| self.explain(Error::io(file, error));
        write().map_err(failed)?;
        match self.guard(file).and_then(|file| names::replace(&pending, file)) {
            // NFS repeats a request whose answer was lost, and then reports the failure of the repetition.
            Err(_) if fs::read(file).is_ok_and(|found| found == bytes) && !pending.exists() => Ok(()),
            // Whoever takes the lock away empties the holder's folder first.
            Err(error) if error.kind() == ErrorKind::NotFound && self.own.exists() => Err(self.lost()),
            outcome => outcome.map_err(failed),
        }
    }

    /// `error`, or the true cause if the lock has been lost.
    pub fn explain(&self, error: Error) -> Error {
        if self.own.exists() || !folder_of(&self.path).exists() { error } else { self.lost() }
    }

    fn lost(&self) -> Error {
        let hint = Some("this save stalled, and another of the same checkpoint went ahead in its place");
        Error::Io { path: self.path.clone(), source: os::system_error(ErrorKind::TimedOut), hint }
    }
}

impl Drop for CommitLock {
    fn drop(&mut self) {
        // The first way needs no file descriptor, of which there may be none left.
        let _ = fs::remove_dir(&self.own).or_else(|_| fs::remove_dir_all(&self.own));
        let _ = fs::remove_dir(folder_of(&self.own));
    }
}
