//! Vectors from a padded row, as a sliding window reads them.

use super::{MAX_LANES, Simd};

/// The `STRIDE` of a [`Strided`] whose stride is known only at run time.
pub(crate) const ANY_STRIDE: usize = 0;

/// Evaluates `$body` with the constant `$STRIDE` for a stride.
#[rustfmt::skip]
macro_rules! with_stride {
    ($stride:expr, $STRIDE:ident => $body:expr) => {
        match $stride {
            1 => { const $STRIDE: usize = 1; $body }
            2 => { const $STRIDE: usize = 2; $body }
            _ => { const $STRIDE: usize = $crate::ops::simd::ANY_STRIDE; $body }
        }
    };
}
pub(crate) use with_stride;

/// Reads the elements at `start`, `start + stride` and so on from rows of one length. They may lie outside the row.
#[derive(Clone, Copy)]
pub(crate) struct Strided<S: Simd, const STRIDE: usize> {
    simd: S,
    start: isize,
    stride: usize,
    len: usize,
    /// The lanes within a row, of the vector at `start` and of the next.
    masks: [S::Mask; 2],
}

impl<S: Simd, const STRIDE: usize> Strided<S, STRIDE> {
    #[inline(always)]
    pub fn new(simd: S, start: isize, stride: usize, len: usize) -> Self {
        let lane = |index: isize| index.clamp(0, S::LANES as isize) as usize;
        let (next, end) = (start + S::LANES as isize, len as isize);
        let masks = [simd.mask(lane(-start)..lane(end - start)), simd.mask(lane(-next)..lane(end - next))];
        Self { simd, start, stride, len, masks }
    }

    /// The elements of the row that starts at `first` in `rows`, with `padding` for those outside it.
    #[inline(always)]
    pub fn load(&self, rows: &[f32], first: usize, padding: f32) -> S::Vector {
        // SAFETY: the slice is a whole row.
        unsafe { self.read(rows[first..first + self.len].as_ptr(), padding) }
    }

    /// [`Self::load`] without its check.
    ///
    /// # Safety
    ///
    /// A whole row at `row` must be readable.
    #[inline(always)]
    pub unsafe fn read(&self, row: *const f32, padding: f32) -> S::Vector {
        // SAFETY: the caller guarantees that the row is readable.
        let (simd, row) = (self.simd, unsafe { std::slice::from_raw_parts(row, self.len) });
        if STRIDE == ANY_STRIDE {
            let mut lanes = [padding; MAX_LANES];
            for (number, lane) in lanes[..S::LANES].iter_mut().enumerate() {
                let index = (self.start as usize).wrapping_add(number.wrapping_mul(self.stride));
                *lane = row.get(index).copied().unwrap_or(padding);
            }
            return simd.load(&lanes);
        }
        let (start, fill) = (row.as_ptr().wrapping_offset(self.start), simd.splat(padding));
        // SAFETY: the masks have only lanes within a row of this length.
        unsafe {
            let low = simd.read_masked(start, self.masks[0], fill);
            if STRIDE == 1 {
                return low;
            }
            simd.deinterleave(low, simd.read_masked(start.wrapping_add(S::LANES), self.masks[1], fill))[0]
        }
    }
}
