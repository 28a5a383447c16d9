//! Dot products of a vector and rows of float weights, as in a model that answers one request.
//!
//! Each weight is used once, so they would wait for memory if they did not fetch ahead.

use half::{bf16, f16};

use super::matrix::Matrix;
use crate::ops::simd::{Simd, unroll, with_simd};
use crate::tensor::{CACHE_LINE, Number, prefetch};

/// The rows that share each load of the vector.
pub(super) const ROWS: usize = 4;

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
    with_simd!(simd => dots_with(simd, vector, weights, output));
}

#[inline(always)]
fn dots_with<S: Simd, W: Weight>(simd: S, vector: &[f32], weights: &Matrix<'_, W>, output: &mut [f32]) {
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
        let mut totals = [simd.zero(); ROWS];
        unroll!(row in 4 => totals[row] = simd.add(sums[row][0], sums[row][1]));
        simd.store(output, simd.sums(totals));
        if whole < vector.len() {
            for (output, row) in output.iter_mut().zip(first..) {
                let rest = vector[whole..].iter().zip(&weights.row(row)[whole..]);
                *output += rest.map(|(x, &weight)| x * weight.into()).sum::<f32>();
            }
        }
    }
}
