//! Dot products with quantized weights. They take as long as reading the weights.
//!
//! A lane takes one 32-bit word of weights. The input is laid out to match, as planes with an entry for each word.

use bytemuck::cast_slice_mut;

use super::inputs::{quantize, row_words};
use super::{weight_bytes, weight_floats};
use crate::error::Result;
use crate::ops::matmul::Matrix;
use crate::ops::simd::{Dot, MAX_LANES, Simd, unroll, with_dot, with_simd};
use crate::tensor::quant::PackedRows;
use crate::tensor::{CACHE_LINE, Scratch, prefetch, prefetch_once};

/// The rows of weights that share each load of the input.
const ROWS: usize = 4;
/// How far ahead the weights are fetched, in words, unless that is still within the rows at hand.
const AHEAD: usize = 768;

/// The input's rows, as planes that are padded with zeros.
///
/// The first plane has each word's block. A row then has a plane with a scale for each block. In floats, a plane for
/// each field of a word follows. In integers, one with each word's offset follows, and one or two of codes.
pub(super) struct Vectors<'a> {
    planes: &'a [u32],
    pitch: usize,
    planes_per_row: usize,
}

impl<'a> Vectors<'a> {
    pub fn new(input: &Matrix<'_, f32>, weights: &PackedRows<'_>, scratch: &'a mut Scratch) -> Result<Self> {
        let ([rows, depth], words, fields) = (input.shape(), weights.words, 32 / weights.bits);
        let (pitch, per_block, count) =
            (words.next_multiple_of(MAX_LANES), weights.block / fields, depth / weights.block);
        let planes_per_row = if weights.quantizes_input { 2 + fields / 4 } else { 1 + fields };
        let len = (1 + rows * planes_per_row) * pitch;
        let (planes, quantized) = scratch.slice::<u32>(len + row_words(depth, weights))?.split_at_mut(len);
        planes.fill(0);
        let ((blocks, rest), mut copy) = (planes.split_at_mut(pitch), Scratch::default());
        for (words, block) in blocks[..words].chunks_mut(per_block).zip(0..) {
            words.as_chunks_mut().0.fill([block; 4]);
        }
        blocks[words..].fill(count as u32 - 1);
        for (row, planes) in rest.chunks_mut(planes_per_row * pitch).enumerate() {
            let (row, (scales, planes)) = (input.contiguous_row(row, &mut copy)?, planes.split_at_mut(pitch));
            if !weights.quantizes_input {
                // The input and the scale each undo half of the weights' shift, so that neither underflows early.
                let unit = 1.0 / (1u32 << ((32 - weights.bits) / 2)) as f32;
                scales[..count].fill((weights.global * unit).to_bits());
                for (field, plane) in cast_slice_mut::<u32, f32>(planes).chunks_mut(pitch).enumerate() {
                    plane.iter_mut().zip(row[field..].iter().step_by(fields)).for_each(|(entry, x)| *entry = x * unit);
                }
                continue;
            }
            quantize(row, weights, quantized);
            let (codes, totals) = quantized.split_at(depth / 4);
            scales[..count].copy_from_slice(&totals[..count]);
            // The words of a block all have its scale, so one of them can take its whole offset.
            planes.iter_mut().step_by(per_block).zip(&totals[count..]).for_each(|(entry, offset)| *entry = *offset);
            for (plane, codes) in planes[pitch..].chunks_mut(pitch).zip(codes.chunks(words)) {
                plane[..words].copy_from_slice(codes);
            }
        }
        Ok(Self { planes, pitch, planes_per_row })
    }

    /// Fills `output` with the dot products of one row, and the rows of `weights` from `first` on.
    pub fn dots(&self, row: usize, weights: &PackedRows<'_>, first: usize, output: &mut [f32]) {
        let planes = &self.planes[(1 + row * self.planes_per_row) * self.pitch..][..self.planes_per_row * self.pitch];
        let task = Task { weights: *weights, first, blocks: &self.planes[..self.pitch], planes };
        match (weights.quantizes_input, weights.bits) {
            (true, 8) => with_dot!(simd => task.in_integers::<_, 8>(simd, output)),
            (true, _) => with_dot!(simd => task.in_integers::<_, 4>(simd, output)),
            (false, 8) => with_simd!(simd => task.in_floats::<_, 8>(simd, output)),
            (false, _) => with_simd!(simd => task.in_floats::<_, 4>(simd, output)),
        }
    }
}

#[derive(Clone, Copy)]
struct Task<'a> {
    weights: PackedRows<'a>,
    first: usize,
    /// A plane, and so whole vectors that cover a row's words.
    blocks: &'a [u32],
    planes: &'a [u32],
}

impl Task<'_> {
    #[inline(always)]
    fn in_integers<S: Dot, const BITS: usize>(self, simd: S, output: &mut [f32]) {
        self.run::<S, 3>(
            simd,
            1 + 8 / BITS,
            output,
            #[inline(always)]
            |inputs, rows| {
                let mut sums = [if S::OFFSETS_WEIGHTS { inputs[0] } else { simd.zero() }; ROWS];
                unroll!(row in 4 => {
                    for plane in 0..8 / BITS {
                        sums[row] = simd.dot(sums[row], weight_bytes(simd, rows[row], BITS, plane), inputs[1 + plane]);
                    }
                    sums[row] = simd.to_floats(sums[row]);
                });
                sums
            },
        );
    }

    #[inline(always)]
    fn in_floats<S: Simd, const BITS: usize>(self, simd: S, output: &mut [f32]) {
        self.run::<S, 8>(
            simd,
            32 / BITS,
            output,
            #[inline(always)]
            |inputs, rows| {
                let mut sums = [simd.zero(); ROWS];
                unroll!(field in 8 => if field < 32 / BITS {
                    for (sum, words) in sums.iter_mut().zip(rows) {
                        *sum = simd.mul_add(weight_floats(simd, words, BITS, field), inputs[field], *sum);
                    }
                });
                sums
            },
        );
    }

    /// `products(inputs, words)` gives each word's product with a vector of each of `count` planes, without scales.
    #[inline(always)]
    fn run<S: Simd, const PLANES: usize>(
        self,
        simd: S,
        count: usize,
        output: &mut [f32],
        products: impl Fn([S::Vector; PLANES], [S::Vector; ROWS]) -> [S::Vector; ROWS],
    ) {
        let (PackedRows { codes, scales, words, scale_pitch, .. }, pitch) = (self.weights, self.blocks.len());
        let (last, blocks) = (self.first + output.len() - 1, self.blocks[words - 1] as usize + 1);
        assert!(pitch >= words.next_multiple_of(S::LANES) && self.planes.len() == (1 + count) * pitch);
        let (codes, scales) = (codes[..(last + 1) * words].as_ptr(), scales[..last * scale_pitch + blocks].as_ptr());
        let (rows_ahead, planes) = (AHEAD.div_ceil(words).next_multiple_of(ROWS), self.planes.as_ptr().cast::<f32>());
        // The blocks of a vector of words all lie in one vector of scales, which serves this many words.
        let (window, whole) = (words / blocks * S::LANES, simd.mask(0..S::LANES));
        let tail = simd.mask(0..words - (words - 1) / S::LANES * S::LANES);

        for (output, first) in output.chunks_mut(ROWS).zip((self.first..).step_by(ROWS)) {
            let rows: [_; ROWS] = std::array::from_fn(|row| (first + row).min(last));
            let (starts, mut totals) =
                (rows.map(|row| codes.wrapping_add(row * words).cast::<f32>()), [simd.zero(); ROWS]);
            let mut later = codes.wrapping_add((first + rows_ahead) * words);
            for line in (0..ROWS * scale_pitch).step_by(CACHE_LINE / 4) {
                prefetch(scales.wrapping_add((first + 2 * rows_ahead) * scale_pitch + line));
            }
            let (mut at, mut block) = (0, 0);
            // SAFETY: the rows up to `last` have `words` codes and `blocks` scales, past which the masks read nothing.
            // Each plane has whole vectors for all words, and there are fewer blocks than words.
            unsafe {
                while at < words {
                    let (mask, mut factors) = (simd.mask(0..S::LANES.min(blocks - block)), [simd.zero(); ROWS]);
                    unroll!(row in 4 => {
                        let own = simd.read_masked(scales.add(rows[row] * scale_pitch + block).cast(), mask, simd.zero());
                        factors[row] = simd.mul(own, simd.read(planes.add(block)));
                    });
                    let end = words.min(at + window);
                    while at < end {
                        let mask = if at + S::LANES <= words { whole } else { tail };
                        let (mut inputs, mut loaded) = ([simd.zero(); PLANES], [simd.zero(); ROWS]);
                        for (plane, input) in inputs.iter_mut().enumerate().take(count) {
                            *input = simd.read(planes.add((1 + plane) * pitch + at));
                        }
                        for line in (0..ROWS * S::LANES).step_by(CACHE_LINE / 4) {
                            prefetch_once(later.wrapping_add(line));
                        }
                        unroll!(row in 4 => loaded[row] = simd.read_masked(starts[row].add(at), mask, simd.zero()));
                        let (found, indices) =
                            (products(inputs, loaded), simd.read(self.blocks.as_ptr().add(at).cast()));
                        unroll!(row in 4 => {
                            totals[row] = simd.mul_add(found[row], simd.lookup(factors[row], indices), totals[row]);
                        });
                        (at, later) = (at + S::LANES, later.wrapping_add(ROWS * S::LANES));
                    }
                    block += S::LANES;
                }
            }
            simd.store(output, simd.sums(totals));
        }
    }
}
