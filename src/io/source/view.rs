//! All of a source's bytes, where tensors can use them without a copy.

use core::ops::Range;

use crate::tensor::Storage;

/// What the tensors that view a file need besides its bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ViewOptions {
    /// Their checksums are checked when they are first read.
    pub checks_late: bool,
    /// They outlast the overwriting of the file.
    pub protects: bool,
}

pub(crate) struct SourceView {
    pub bytes: Storage,
    /// The same bytes without the user's writes, if `bytes` is writable and is checked late.
    pub(in crate::io) original: Option<Storage>,
}

/// Brings the pages of a `range` of mapped `bytes` in. It gives `false` if it finds that touching them would kill the process.
pub(crate) fn populate(bytes: &Storage, range: Range<usize>) -> bool {
    #[cfg(all(feature = "std", target_os = "linux"))]
    if bytes.kind() == crate::StorageKind::Mapped {
        let skew = (bytes.as_ptr().addr() + range.start) % rustix::param::page_size();
        let start = bytes.as_ptr().wrapping_add(range.start).wrapping_sub(skew).cast();
        // SAFETY: the pages belong to the mapping, and this advice changes none of their bytes.
        let outcome = unsafe { rustix::mm::madvise(start, skew + range.len(), rustix::mm::Advice::LinuxPopulateRead) };
        return outcome != Err(rustix::io::Errno::FAULT);
    }
    let _ = (bytes, range);
    true
}
