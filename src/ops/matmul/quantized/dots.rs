//! Dot products with quantized weights. They take as long as reading the weights.
//!
//! A lane takes one 32-bit word of weights. The input is laid out to match, as planes with an entry for each word.

use bytemuck::cast_slice_mut;

use super::inputs::{quantize, row_words};
use super::{weight_bytes, weight_floats};
use crate::error::Result;
use crate::ops::matmul::Matrix;
use crate::ops::simd::{Dot, MAX_LANES, Simd, with_dot, with_simd};
use crate::tensor::quant::PackedRows;
use crate::tensor::{Scratch, prefetch};

/// The rows of weights that share each load of the input.
const ROWS: usize = 4;
/// How far ahead the weights are fetched, in words, unless that is still within the rows at hand.
const AHEAD: usize = 1024;

/// The input's rows, as planes that are padded with zeros.
///
/// The first plane has each word's block. In floats, a row then has a plane for each field of a word. In integers, it
/// has one for each word's scale, one for its offset, and one or two of codes.
pub(super) struct Vectors<'a> {
    planes: &'a [u32],
    pitch: usize,
    planes_per_row: usize,
}

impl<'a> Vectors<'a> {
    pub fn new(input: &Matrix<'_, f32>, weights: &PackedRows<'_>, scratch: &'a mut Scratch) -> Result<Self> {
        let ([rows, depth], words, fields) = (input.shape(), weights.words, 32 / weights.bits);
        let (pitch, per_block) = (words.next_multiple_of(MAX_LANES), weights.block / fields);
        let planes_per_row = if weights.quantizes_input { 2 + fields / 4 } else { fields };
        let len = (1 + rows * planes_per_row) * pitch;
        let (planes, quantized) = scratch.slice::<u32>(len + row_words(depth, weights))?.split_at_mut(len);
        planes.fill(0);
        let ((blocks, rest), mut copy) = (planes.split_at_mut(pitch), Scratch::default());
        for (word, block) in blocks.chunks_mut(per_block).zip(0..) {
            word.fill(block.min((words / per_block - 1) as u32));
        }
        for (row, planes) in rest.chunks_mut(planes_per_row * pitch).enumerate() {
            let row = input.contiguous_row(row, &mut copy)?;
            if !weights.quantizes_input {
                for (field, plane) in cast_slice_mut::<u32, f32>(planes).chunks_mut(pitch).enumerate() {
                    plane.iter_mut().zip(row[field..].iter().step_by(fields)).for_each(|(entry, x)| *entry = *x);
                }
                continue;
            }
            quantize(row, weights, quantized);
            let (codes, totals) = quantized.split_at(depth / 4);
            let (scales, offsets) = totals.split_at(totals.len() / 2);
            for ((&scale, &offset), first) in scales.iter().zip(offsets).zip((0..).step_by(per_block)) {
                planes[first..][..per_block].fill(scale);
                // The words of a block all have its scale, so one of them can take its whole offset.
                planes[pitch + first] = offset;
            }
            for (plane, codes) in planes[2 * pitch..].chunks_mut(pitch).zip(codes.chunks(words)) {
                plane[..words].copy_from_slice(codes);
            }
        }
        Ok(Self { planes, pitch, planes_per_row })
    }

    /// Fills `output` with the dot products of one row, and the rows of `weights` from `first` on.
    pub fn dots(&self, row: usize, weights: &PackedRows<'_>, first: usize, output: &mut [f32]) {
        let planes = &self.planes[(1 + row * self.planes_per_row) * self.pitch..][..self.planes_per_row * self.pitch];
        let task = Task { weights, first, blocks: &self.planes[..self.pitch], planes };
        match (weights.quantizes_input, weights.bits) {
            (true, 8) => with_dot!(simd => task.in_integers::<_, 8>(simd, output)),
            (true, _) => with_dot!(simd => task.in_integers::<_, 4>(simd, output)),
            (false, 8) => with_simd!(simd => task.in_floats::<_, 8>(simd, output)),
            (false, _) => with_simd!(simd => task.in_floats::<_, 4>(simd, output)),
        }
    }
}

struct Task<'a> {
    weights: &'a PackedRows<'a>,
    first: usize,
    blocks: &'a [u32],
    planes: &'a [u32],
}

impl Task<'_> {
    #[inline(always)]
    fn plane<S: Simd>(&self, simd: S, plane: usize, at: usize) -> S::Vector {
        simd.load(&self.planes[plane * self.blocks.len() + at..][..S::LANES])
    }

    #[inline(always)]
    fn in_integers<S: Dot, const BITS: usize>(&self, simd: S, output: &mut [f32]) {
        self.run(
            simd,
            1.0,
            output,
            #[inline(always)]
            |at, rows| {
                let offsets = if S::OFFSETS_WEIGHTS { self.plane(simd, 1, at) } else { simd.zero() };
                let mut sums = [offsets; ROWS];
                for plane in 0..8 / BITS {
                    let inputs = self.plane(simd, 2 + plane, at);
                    for (sum, words) in sums.iter_mut().zip(rows) {
                        *sum = simd.dot(*sum, weight_bytes(simd, words, BITS, plane), inputs);
                    }
                }
                let scales = self.plane(simd, 0, at);
                for sum in &mut sums {
                    *sum = simd.mul(simd.to_floats(*sum), scales);
                }
                sums
            },
        );
    }

    #[inline(always)]
    fn in_floats<S: Simd, const BITS: usize>(&self, simd: S, output: &mut [f32]) {
        let unit = simd.splat(1.0 / (1u32 << (32 - BITS)) as f32);
        self.run(
            simd,
            self.weights.global,
            output,
            #[inline(always)]
            |at, rows| {
                let mut sums = [simd.zero(); ROWS];
                for field in 0..32 / BITS {
                    let inputs = simd.mul(self.plane(simd, field, at), unit);
                    for (sum, words) in sums.iter_mut().zip(rows) {
                        *sum = simd.mul_add(weight_floats(simd, words, BITS, field), inputs, *sum);
                    }
                }
                sums
            },
        );
    }

    /// `products(at, words)` gives each word's product with the input, without the weights' scale.
    #[inline(always)]
    fn run<S: Simd>(
        &self,
        simd: S,
        factor: f32,
        output: &mut [f32],
        products: impl Fn(usize, [S::Vector; ROWS]) -> [S::Vector; ROWS],
    ) {
        let PackedRows { codes, scales, words, scale_pitch, .. } = *self.weights;
        let (last, ahead) = (self.first + output.len() - 1, AHEAD.next_multiple_of(ROWS * words));
        for (output, first) in output.chunks_mut(ROWS).zip((self.first..).step_by(ROWS)) {
            // A vector may reach into the next row, where the input has zeros and the blocks repeat the last.
            let rows: [_; ROWS] = std::array::from_fn(|row| {
                let row = (first + row).min(last);
                (&codes[row * words..], &scales[row * scale_pitch..])
            });
            prefetch(rows[0].1.as_ptr().wrapping_add(8 * ROWS * scale_pitch));
            let mut totals = [simd.zero(); ROWS];
            for at in (0..words).step_by(S::LANES) {
                let mut loaded = [simd.zero(); ROWS];
                for (loaded, (codes, _)) in loaded.iter_mut().zip(rows) {
                    prefetch(codes.as_ptr().wrapping_add(at + ahead));
                    *loaded = simd.load(&codes[at..]);
                }
                // The blocks of one vector of words lie in one aligned vector of scales.
                let blocks = &self.blocks[at..][..S::LANES];
                let (window, blocks) = (blocks[0] as usize / S::LANES * S::LANES, simd.load(blocks));
                for ((total, product), (_, scales)) in totals.iter_mut().zip(products(at, loaded)).zip(rows) {
                    *total = simd.mul_add(product, simd.lookup(simd.load(&scales[window..]), blocks), *total);
                }
            }
            let mut sums = [0.0; ROWS];
            for (sum, total) in sums.iter_mut().zip(totals) {
                *sum = simd.sum(total) * factor;
            }
            output.iter_mut().zip(sums).for_each(|(output, sum)| *output = sum);
        }
    }
}
