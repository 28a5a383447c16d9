//! Dot products of a vector and rows of float weights, as in a model that answers one request.
//!
//! Each weight is used once, so they would wait for memory if they did not fetch ahead.

use half::{bf16, f16};

use super::matrix::Matrix;
use crate::ops::simd::{MAX_LANES, Simd, unroll, with_simd};
use crate::tensor::{CACHE_LINE, Number, prefetch};

/// The rows that share each load of the vector.
pub(super) const ROWS: usize = 4;

/// A vector that starts `n` before the middle has no bit set in its first `n` lanes.
const FRESH: [[u32; MAX_LANES]; 2] = [[0; MAX_LANES], [u32::MAX; MAX_LANES]];

/// A float that is widened as it is read.
pub(crate) trait Weight: Number + Into<f32> {
    /// # Safety
    ///
    /// As many as a vector has lanes must be readable.
    unsafe fn read<S: Simd>(simd: S, source: *const Self) -> S::Vector;
}

macro_rules! weights {
    ($($Type:ty: $method:ident),*) => {$(
        impl Weight for $Type {
            #[inline(always)]
            unsafe fn read<S: Simd>(simd: S, source: *const Self) -> S::Vector {
                // SAFETY: the caller guarantees that they are readable.
                unsafe { simd.$method(source) }
            }
        }
    )*};
}
weights!(f32: read, bf16: read_bf16, f16: read_f16);

/// Fills `output` with the dot product of `vector` and each row of `weights`, which are contiguous.
pub(crate) fn dots<W: Weight>(vector: &[f32], weights: &Matrix<'_, W>, output: &mut [f32]) {
    assert!(weights.shape() == [output.len(), vector.len()] && weights.strides()[1] == 1);
    if vector.len() < MAX_LANES {
        for (row, output) in output.iter_mut().enumerate() {
            *output = vector.iter().zip(weights.row(row)).fold(0.0, |sum, (x, &weight)| sum + x * weight.into());
        }
        return;
    }
    with_simd!(simd => dots_with(simd, vector, weights, output));
}

#[inline(always)]
fn dots_with<S: Simd, W: Weight>(simd: S, vector: &[f32], weights: &Matrix<'_, W>, output: &mut [f32]) {
    assert!(vector.len() >= S::LANES);
    let (last, step) = (output.len().saturating_sub(1), 2 * S::LANES);
    let (whole, ahead) = (vector.len() / step * step, ROWS as isize * weights.strides()[0]);
    for (output, first) in output.chunks_mut(ROWS).zip((0..).step_by(ROWS)) {
        let starts: [_; ROWS] = std::array::from_fn(|row| weights.row_start((first + row).min(last)));
        let mut sums = [[simd.zero(); 2]; ROWS];
        for (inputs, at) in vector.chunks_exact(step).zip((0..).step_by(step)) {
            let inputs = [simd.load(inputs), simd.load(&inputs[S::LANES..])];
            for (sums, start) in sums.iter_mut().zip(starts) {
                for line in (0..step).step_by(CACHE_LINE / size_of::<W>()) {
                    prefetch(start.wrapping_add(at + line).wrapping_offset(ahead));
                }
                for (half, (sum, input)) in sums.iter_mut().zip(inputs).enumerate() {
                    // SAFETY: each row is contiguous, and as long as `vector`.
                    *sum = simd.mul_add(unsafe { W::read(simd, start.add(at + half * S::LANES)) }, input, *sum);
                }
            }
        }
        // The last vector overlaps the one before it, and a mask drops the lanes that are already summed.
        for at in (whole..vector.len()).step_by(S::LANES) {
            let start = at.min(vector.len() - S::LANES);
            let fresh = simd.load(&FRESH.as_flattened()[MAX_LANES - (at - start)..]);
            let input = simd.and(simd.load(&vector[start..]), fresh);
            for (sums, row) in sums.iter_mut().zip(starts) {
                // SAFETY: each row is contiguous, and as long as `vector`.
                sums[0] = simd.mul_add(simd.and(unsafe { W::read(simd, row.add(start)) }, fresh), input, sums[0]);
            }
        }
        let mut totals = [simd.zero(); ROWS];
        unroll!(row in 4 => totals[row] = simd.add(sums[row][0], sums[row][1]));
        simd.store(output, simd.sums(totals));
    }
}

/// Fills `output` with the sum of `rows`, which are contiguous, each times its one of `factors`.
pub(crate) fn weighted_sum(factors: &[f32], rows: &Matrix<'_, f32>, output: &mut [f32]) {
    assert!(rows.shape() == [factors.len(), output.len()] && rows.strides()[1] == 1);
    with_simd!(simd => weighted_sum_with(simd, factors, rows, output));
}

#[inline(always)]
fn weighted_sum_with<S: Simd>(simd: S, factors: &[f32], rows: &Matrix<'_, f32>, output: &mut [f32]) {
    for (output, first) in output.chunks_mut(4 * S::LANES).zip((0..).step_by(4 * S::LANES)) {
        let mut sums = [simd.zero(); 4];
        for (row, &factor) in factors.iter().enumerate() {
            let (factor, row) = (simd.splat(factor), &rows.row(row)[first..][..output.len()]);
            unroll!(vector in 4 => if vector * S::LANES < row.len() {
                prefetch(row.as_ptr().wrapping_add(vector * S::LANES).wrapping_offset(8 * rows.strides()[0]));
                sums[vector] = simd.mul_add(simd.load(&row[vector * S::LANES..]), factor, sums[vector]);
            });
        }
        unroll!(vector in 4 => if vector * S::LANES < output.len() {
            simd.store(&mut output[vector * S::LANES..], sums[vector]);
        });
    }
}
