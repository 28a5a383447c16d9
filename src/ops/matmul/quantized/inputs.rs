//! Quantizes a layer's input to 8 bits, with a scale for each block that its weights have.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::error::Result;
use crate::ops::kernel::{ELEMENT_COST, ROUNDER, TASK_LEN, volume};
use crate::ops::matmul::Matrix;
use crate::ops::simd::{Simd, with_simd};
use crate::parallel;
use crate::tensor::quant::PackedRows;
use crate::tensor::{Allocation, Scratch};

/// Rows of words. Each has its codes, then a scale for each block, then each block's offset.
///
/// For weights of 4 bits, the codes of the even elements come before those of the odd ones. A scale includes what the
/// weights' own scales lack. An offset is -128 times the sum of the codes, which undoes that of unsigned weights.
pub(super) struct QuantizedRows {
    words: Allocation,
    pub pitch: usize,
}

impl QuantizedRows {
    pub fn new(input: &Matrix<'_, f32>, weights: &PackedRows<'_>) -> Result<Self> {
        let [rows, depth] = input.shape();
        let (pitch, band) = (row_words(depth, weights), TASK_LEN.div_ceil(depth));
        let mut words = Allocation::reused(volume(&[rows, pitch, 4]))?;
        let tasks = cast_slice_mut(&mut words).chunks_mut(band * pitch).enumerate();
        parallel::compute(tasks, volume(&[rows, depth, ELEMENT_COST]), |copy: &mut Scratch, (task, words)| {
            for (words, row) in words.chunks_mut(pitch).zip(task * band..) {
                quantize(input.contiguous_row(row, copy)?, weights, words);
            }
            Ok(())
        })?;
        Ok(Self { words, pitch })
    }

    pub fn words(&self) -> &[u32] {
        cast_slice(&self.words)
    }
}

pub(super) fn row_words(depth: usize, weights: &PackedRows<'_>) -> usize {
    depth / 4 + 2 * (depth / weights.block)
}

/// Fills one row of [`QuantizedRows`]. A block with an infinity or a NaN gets a scale of NaN.
pub(super) fn quantize(row: &[f32], weights: &PackedRows<'_>, words: &mut [u32]) {
    with_simd!(simd => quantize_with(simd, row, weights, words));
}

/// It takes four blocks at a time, which share the work of combining lanes.
#[inline(always)]
fn quantize_with<S: Simd>(simd: S, row: &[f32], weights: &PackedRows<'_>, words: &mut [u32]) {
    let (codes, rest) = words.split_at_mut(row.len() / 4);
    let (codes, (scales, offsets)) = (cast_slice_mut::<u32, u8>(codes), rest.split_at_mut(rest.len() / 2));
    let (unit, rounder) = (weights.global / if weights.bits == 4 { 16.0 * 127.0 } else { 127.0 }, simd.splat(ROUNDER));
    for (blocks, first) in row.chunks(4 * weights.block).zip((0..).step_by(4)) {
        let (mut peaks, mut sums, mut lanes) = ([simd.zero(); 4], [simd.zero(); 4], [[0.0; 4]; 2]);
        for (peak, block) in peaks.iter_mut().zip(blocks.chunks(weights.block)) {
            for pair in block.chunks_exact(2 * S::LANES) {
                let [a, b] = [simd.load(pair), simd.load(&pair[S::LANES..])];
                let magnitude = simd.splat_bits(u32::MAX >> 1);
                *peak = simd.at_least(*peak, simd.at_least(simd.and(a, magnitude), simd.and(b, magnitude)));
            }
        }
        simd.store(
            &mut lanes[0],
            simd.reduce(
                peaks,
                #[inline(always)]
                |a, b| simd.at_least(a, b),
            ),
        );
        // The inverse of a smaller peak would overflow.
        let inverses = lanes[0].map(|peak| if peak > 1e-36 { 127.0 / peak } else { 0.0 });
        for (number, block) in blocks.chunks(weights.block).enumerate() {
            let (inverse, mut sum) = (simd.splat(inverses[number]), simd.zero());
            let starts = ((first + number) * weights.block..).step_by(2 * S::LANES);
            for (pair, at) in block.chunks_exact(2 * S::LANES).zip(starts) {
                let a = simd.add(simd.mul(simd.load(pair), inverse), rounder);
                let b = simd.add(simd.mul(simd.load(&pair[S::LANES..]), inverse), rounder);
                sum = simd.add(sum, simd.add(simd.sub(a, rounder), simd.sub(b, rounder)));
                let ([a, b], [to_a, to_b]) = match weights.bits {
                    8 => ([a, b], [at, at + S::LANES]),
                    _ => (simd.deinterleave(a, b), [at / 2, (row.len() + at) / 2]),
                };
                simd.store_bytes(&mut codes[to_a..], a);
                simd.store_bytes(&mut codes[to_b..], b);
            }
            sums[number] = sum;
        }
        // The sums are exact, or NaN if an element is not finite.
        simd.store(&mut lanes[1], simd.sums(sums));
        let targets = scales[first..].iter_mut().zip(&mut offsets[first..]);
        for ((scale, offset), (peak, sum)) in targets.zip(lanes[0].into_iter().zip(lanes[1])) {
            *scale = if sum.is_nan() { sum } else { peak * unit }.to_bits();
            *offset = (-128 * sum as i32) as u32;
        }
    }
}
