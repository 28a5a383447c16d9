//! Quantizes a layer's input to 8 bits, with a scale for each block that its weights have.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::error::Result;
use crate::ops::kernel::{ELEMENT_COST, ROUNDER, TASK_LEN, vectorized, volume};
use crate::ops::matmul::Matrix;
use crate::parallel;
use crate::tensor::quant::{PACKED_UNIT, PackedRows};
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

vectorized! {
    /// Fills one row of [`QuantizedRows`]. A block with an infinity or a NaN gets a scale of NaN.
    pub(super) fn quantize(row: &[f32], weights: &PackedRows<'_>, words: &mut [u32]) {
        const HALF: usize = PACKED_UNIT / 2;
        let (codes, rest) = words.split_at_mut(row.len() / 4);
        let (codes, (scales, offsets)) = (cast_slice_mut::<u32, u8>(codes), rest.split_at_mut(rest.len() / 2));
        let unit = weights.global / if weights.bits == 4 { 16.0 } else { 1.0 };
        for (number, block) in row.chunks_exact(weights.block).enumerate() {
            let groups = block.as_chunks::<PACKED_UNIT>().0;
            let mut peaks = [0; HALF];
            for half in block.as_chunks::<HALF>().0 {
                for (peak, x) in peaks.iter_mut().zip(half) {
                    *peak = x.abs().to_bits().max(*peak);
                }
            }
            let peak = f32::from_bits(peaks.into_iter().fold(0, u32::max));
            // The inverse of a smaller peak would overflow.
            let inverse = if peak > 1e-36 { 127.0 / peak } else { 0.0 };
            let mut sum = 0i32;
            for (group, at) in groups.iter().zip((number * weights.block..).step_by(PACKED_UNIT)) {
                let mut bytes = [0; PACKED_UNIT];
                for (byte, x) in bytes.iter_mut().zip(group) {
                    *byte = (x * inverse + ROUNDER).to_bits() as u8;
                }
                sum += bytes.iter().map(|&byte| i32::from(byte as i8)).sum::<i32>();
                if weights.bits == 8 {
                    codes[at..][..PACKED_UNIT].copy_from_slice(&bytes);
                    continue;
                }
                for plane in 0..2 {
                    let own: [u8; HALF] = std::array::from_fn(|pair| bytes[2 * pair + plane]);
                    codes[(plane * row.len() + at) / 2..][..HALF].copy_from_slice(&own);
                }
            }
            scales[number] = if peak.is_finite() { peak * (unit / 127.0) } else { f32::NAN }.to_bits();
            offsets[number] = (-128 * sum) as u32;
        }
    }
}
