//! The processor's cache.

pub(crate) const CACHE_LINE: usize = 64;

/// Starts to fetch the line at `_address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    // SAFETY: every x86-64 has this instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(_address.cast())
    };
}

/// [`prefetch`] for a line that is read once, and should not push others out of the cache.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn prefetch_once<T>(_address: *const T) {
    // SAFETY: every x86-64 has this instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_NTA }>(_address.cast())
    };
}
