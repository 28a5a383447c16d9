//! Picks the instruction set.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};

/// The instruction set for kernels on floats.
#[derive(Clone, Copy)]
pub(crate) enum FloatLevel {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    Portable(Portable<false>),
}

/// The instruction set for kernels on bytes.
#[derive(Clone, Copy)]
pub(crate) enum DotLevel {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "aarch64")]
    Sdot(Portable<true>),
    Portable(Portable<false>),
}

type Level = (&'static str, FloatLevel, DotLevel);

/// The position in [`available`] of the level in use.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);

/// What this processor has, the fastest first.
pub(super) fn available() -> &'static [Level] {
    static LEVELS: OnceLock<Vec<Level>> = OnceLock::new();
    LEVELS.get_or_init(|| {
        let (floats, bytes) = (FloatLevel::Portable(Portable::ANYWHERE), DotLevel::Portable(Portable::ANYWHERE));
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Avx2::detect() {
            if let Some(wide) = Avx512::detect().map(FloatLevel::Avx512) {
                levels.push(("avx512", wide, Avx512::detect().map_or(DotLevel::Avx2(avx2), DotLevel::Avx512Vnni)));
            }
            levels.extend(Avx2::detect().map(|vnni| ("avx2-vnni", FloatLevel::Avx2(avx2), DotLevel::AvxVnni(vnni))));
            levels.push(("avx2", FloatLevel::Avx2(avx2), DotLevel::Avx2(avx2)));
        }
        #[cfg(target_arch = "aarch64")]
        levels.extend(Portable::detect().map(|sdot| ("dotprod", floats, DotLevel::Sdot(sdot))));
        levels.push(("portable", floats, bytes));
        levels
    })
}

/// The names of the levels that this processor has, the fastest first.
#[cfg(feature = "python")]
pub(crate) fn names() -> Vec<&'static str> {
    available().iter().map(|level| level.0).collect()
}

/// Makes the whole process use one of [`names`], so that tests reach every path. No operation may be running.
#[cfg(feature = "python")]
pub(crate) fn limit(name: &str) -> crate::Result<()> {
    let Some(position) = available().iter().position(|level| level.0 == name) else {
        crate::error::bail!(Value, "this processor has {}, not {name}", names().join(", "));
    };
    CHOSEN.store(position, Ordering::Relaxed);
    Ok(())
}

impl FloatLevel {
    pub fn current() -> Self {
        available()[CHOSEN.load(Ordering::Relaxed)].1
    }
}

impl DotLevel {
    pub fn current() -> Self {
        available()[CHOSEN.load(Ordering::Relaxed)].2
    }
}

/// Evaluates `$body` with `$simd` as the fastest [`Simd`](super::Simd).
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {{
        use $crate::ops::simd::{FloatLevel, Simd};
        match FloatLevel::current() {
            #[cfg(target_arch = "x86_64")]
            FloatLevel::Avx512($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            FloatLevel::Avx2($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
            FloatLevel::Portable($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    }};
}

/// Evaluates `$body` with `$simd` as the fastest [`Dot`](super::Dot).
macro_rules! with_dot {
    ($simd:ident => $body:expr) => {{
        use $crate::ops::simd::{DotLevel, Simd};
        match DotLevel::current() {
            #[cfg(target_arch = "x86_64")]
            DotLevel::Avx512Vnni($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            DotLevel::AvxVnni($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            DotLevel::Avx2($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            DotLevel::Sdot($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
            DotLevel::Portable($simd) => Simd::enable(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    }};
}
pub(crate) use {with_dot, with_simd};
