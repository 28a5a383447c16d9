//! Windows may refuse to replace or delete a file that is in use, but it renames one that was opened with
//! `FILE_SHARE_DELETE`, as all of ours are. So such a file is moved out of the way first.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Component, Path, Prefix};
use std::time::{Duration, Instant};

use tempfile::{PathPersistError, TempPath};
use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_DELETE_PENDING, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_DELETE_ON_CLOSE, FILE_FLAG_OPEN_REPARSE_POINT, MOVEFILE_WRITE_THROUGH,
    MoveFileExW,
};

use crate::io::write::{folder_of, temporary};

/// How long to wait for a program that has opened a file in passing, as virus scanners and indexers do.
const PATIENCE: Duration = Duration::from_secs(2);
/// The access right to delete or rename a file.
const DELETE: u32 = 0x1_0000;

/// Whether `error` may mean that someone has the file open. Windows gives one code for that and for a lack of rights.
pub(crate) fn is_in_use(error: &io::Error) -> bool {
    let code = error.raw_os_error().map(i32::cast_unsigned);
    matches!(code, Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION | ERROR_DELETE_PENDING))
}

/// Repeats `attempt` for a while, if its file is in use.
pub(crate) fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        match attempt() {
            Err(error) if is_in_use(&error) && start.elapsed() < PATIENCE => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = (2 * pause).min(PATIENCE / 20);
    }
}

/// `path` in the form that may exceed 260 characters, for a call that the standard library does not make for us.
fn verbatim(path: &Path) -> io::Result<Vec<u16>> {
    let path = std::path::absolute(path)?;
    let (prefix, skip) = match path.components().next() {
        Some(Component::Prefix(start)) if matches!(start.kind(), Prefix::Disk(_)) => (r"\\?\", 0),
        Some(Component::Prefix(start)) if matches!(start.kind(), Prefix::UNC(..)) => (r"\\?\UNC\", 2),
        _ => ("", 0),
    };
    let wide: Vec<_> = prefix.encode_utf16().chain(path.as_os_str().encode_wide().skip(skip)).collect();
    if wide.contains(&0) { Err(ErrorKind::InvalidInput.into()) } else { Ok([wide, vec![0]].concat()) }
}

fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (verbatim(from)?, verbatim(to)?);
    // SAFETY: both strings end in a zero, and outlive the call.
    let is_done = unsafe { MoveFileExW(from.as_ptr(), to.as_ptr(), MOVEFILE_WRITE_THROUGH) } != 0;
    if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Renames a file, unless `target` exists.
pub(crate) fn add(mut name: TempPath, target: &Path) -> Result<(), PathPersistError> {
    match patiently(|| rename_unless_taken(&name, target)) {
        Ok(()) => {
            name.disable_cleanup(true);
            Ok(())
        }
        Err(error) => Err(PathPersistError { error, path: name }),
    }
}

/// Renames a file over `target`.
///
/// The standard library asks for POSIX semantics, which on NTFS replace even an open file in one step. Where that is
/// refused it takes two, between which the old file has a name that no one cleans up.
pub(crate) fn replace(from: &Path, target: impl AsRef<Path>) -> io::Result<()> {
    let target = target.as_ref();
    patiently(|| {
        let refusal = match fs::rename(from, target) {
            Err(error) if is_in_use(&error) && !target.is_dir() => error,
            outcome => return outcome,
        };
        // If it is the new file that is in use, the old one must stay.
        File::options().access_mode(DELETE).open(from)?;
        let old = temporary::fresh_name(folder_of(target)).with_extension("old");
        match fs::rename(target, &old) {
            // Another writer is between the two steps.
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(refusal),
            outcome => outcome?,
        }
        let outcome = fs::rename(from, target);
        // The old file goes back, unless this or another writer's has taken its place.
        let is_replaced = outcome.is_ok()
            || patiently(|| rename_unless_taken(&old, target))
                .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
        if is_replaced {
            let _ = remove_file(&old);
        }
        outcome
    })
}

/// Frees the name at once. A file that is in use stays under a temporary name until it is closed.
pub(crate) fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    remove_through(path.as_ref(), folder_of(path.as_ref()))
}

/// Removes a file by way of `folder`, and so only if that exists. What cannot be deleted, a later save finds as a leftover.
pub(crate) fn remove_through(path: &Path, folder: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let (inside, beside) = (temporary::fresh_name(folder), temporary::fresh_name(folder_of(path)));
    patiently(|| fs::rename(path, &inside))?;
    // A file that lingered in `folder` would keep that from being removed.
    let name = if fs::rename(&inside, &beside).is_ok() { beside } else { inside };
    if fs::remove_file(&name).is_err() {
        let flags = FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT;
        let _ = File::options().access_mode(DELETE).custom_flags(flags).open(&name);
    }
    Ok(())
}

/// Asks for renames to be made durable. Windows does not promise that a folder can be flushed, so a refusal is no error.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    let folder = File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(folder);
    let _ = folder.and_then(|folder| folder.sync_all());
    Ok(())
}
