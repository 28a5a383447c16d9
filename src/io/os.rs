//! The calls on files that differ between systems.

use std::fs::File;
use std::io;

#[cfg(unix)]
pub(super) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(unix)]
pub(super) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub(super) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

#[cfg(windows)]
pub(super) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_write(file, &bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

/// The numbers of the file's volume and of the file, which Windows leaves out of its metadata.
#[cfg(windows)]
pub(super) fn identity(file: &File) -> Option<[u32; 3]> {
    use windows_sys::Win32::Storage::FileSystem::{BY_HANDLE_FILE_INFORMATION, GetFileInformationByHandle};
    let (handle, mut found) =
        (std::os::windows::io::AsRawHandle::as_raw_handle(file), BY_HANDLE_FILE_INFORMATION::default());
    // SAFETY: the handle is open, and `found` is the structure that the call fills in.
    let is_known = unsafe { GetFileInformationByHandle(handle, &mut found) } != 0;
    is_known.then_some([found.dwVolumeSerialNumber, found.nFileIndexHigh, found.nFileIndexLow])
}

/// Whether the file is on a network or FUSE file system, where a mapping is slow and a lost
/// connection would kill the process.
#[cfg(target_os = "linux")]
pub(super) fn is_networked(file: &File) -> bool {
    const REMOTE: [u32; 11] = [
        0x6969,      // NFS
        0x517B,      // SMB
        0xFF53_4D42, // CIFS
        0xFE53_4D42, // SMB2
        0x6573_5546, // FUSE
        0x00C3_6400, // Ceph
        0x0BD0_0BD0, // Lustre
        0x0102_1997, // 9P
        0x5346_414F, // AFS
        0x4750_4653, // GPFS
        0x1983_0326, // BeeGFS
    ];
    rustix::fs::fstatfs(file).is_ok_and(|system| REMOTE.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_networked(_: &File) -> bool {
    false
}

/// Gives the file its final size, and its blocks too where the file system can.
pub(super) fn reserve(file: &File, len: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::io::Errno;
        match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len) {
            Ok(()) => return Ok(()),
            Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => return Err(error.into()),
            Err(_) => {}
        }
    }
    match file.set_len(len) {
        Err(error) if is_unsupported(&error) => len.checked_sub(1).map_or(Ok(()), |end| write_all_at(file, &[0], end)),
        outcome => outcome,
    }
}

/// Whether `error` is how some file system says that it lacks an operation.
pub(super) fn is_unsupported(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    #[cfg(unix)]
    if error.raw_os_error() == Some(rustix::io::Errno::NOTSUP.raw_os_error()) {
        return true;
    }
    #[cfg(windows)]
    {
        use windows_sys::Win32::Foundation::{ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED};
        if matches!(error.raw_os_error().map(i32::cast_unsigned), Some(ERROR_INVALID_FUNCTION | ERROR_NOT_SUPPORTED)) {
            return true;
        }
    }
    matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported)
}

/// The `outcome` of setting a file's permissions, which is no failure on a file system that keeps none.
pub(crate) fn tolerate_no_modes(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

/// Waits until the file is on the disk.
pub(super) fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // That was `F_FULLFSYNC`, which only some file systems have. The others, such as SMB, still have `fsync`.
        #[cfg(target_vendor = "apple")]
        Err(error)
            if is_unsupported(&error) || error.raw_os_error() == Some(rustix::io::Errno::NOTTY.raw_os_error()) =>
        {
            Ok(rustix::io::retry_on_intr(|| rustix::fs::fsync(file))?)
        }
        outcome => outcome,
    }
}

/// Reports the errors of earlier writes, which NFS and FUSE keep until a close. If `durable`, it waits for the disk.
pub(super) fn flush(file: &File, durable: bool) -> io::Result<()> {
    // EACCES means here that a server refused the data.
    let lacks_sync = |error: &io::Error| is_unsupported(error) && error.kind() != io::ErrorKind::PermissionDenied;
    if durable {
        sync(file).or_else(|error| if lacks_sync(&error) { Ok(()) } else { Err(error) })?;
    }
    #[cfg(unix)]
    {
        let duplicate = std::os::fd::IntoRawFd::into_raw_fd(file.try_clone()?);
        // SAFETY: the descriptor is open, has no other owner, and is not used again.
        unsafe { rustix::io::try_close(duplicate)? };
    }
    Ok(())
}

/// The path at which Linux shows an open file, even one that has no name.
#[cfg(target_os = "linux")]
pub(super) fn descriptor_path(file: &File) -> std::path::PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

/// A second handle whose writes bypass the page cache, where the file system has such a thing.
#[cfg(target_os = "linux")]
pub(super) fn reopen_direct(file: &File) -> Option<File> {
    use rustix::fs::{Mode, OFlags, open};
    open(descriptor_path(file), OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
}

/// A second handle whose reads bypass the page cache, where the file system has such a thing.
#[cfg(target_os = "linux")]
pub(super) fn reopen_for_direct_reads(file: &File) -> Option<File> {
    use rustix::fs::{Mode, OFlags, open};
    open(descriptor_path(file), OFlags::RDONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn reopen_direct(_: &File) -> Option<File> {
    None
}

/// The error that the system itself would give, with its code where that is known.
pub(crate) fn system_error(kind: io::ErrorKind) -> io::Error {
    #[cfg(unix)]
    {
        use io::ErrorKind::{AlreadyExists, IsADirectory, TimedOut};
        use rustix::io::Errno;
        let codes = [(AlreadyExists, Errno::EXIST), (IsADirectory, Errno::ISDIR), (TimedOut, Errno::TIMEDOUT)];
        if let Some((_, code)) = codes.into_iter().find(|(known, _)| *known == kind) {
            return code.into();
        }
    }
    kind.into()
}
