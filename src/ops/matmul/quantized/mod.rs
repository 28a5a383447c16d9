//! Products with quantized weights, which are read as they are stored.
//!
//! A few rows take [`dots`], in floats or in integers. More rows take [`panels`] if the input may be quantized, and
//! otherwise the float kernels, which decode the weights.

mod dots;
mod inputs;
mod panels;

use super::batch::{MatrixBatch, PanelBuffers};
use super::matrix::tiles;
use super::product::{add_bias, finish, task_columns};
use crate::error::Result;
use crate::ops::kernel::{Epilogue, volume};
use crate::ops::simd::{Dot, Simd};
use crate::parallel;
use crate::tensor::Scratch;
use crate::tensor::quant::PackedRows;
use dots::Vectors;
use inputs::QuantizedRows;

/// Up to this many rows, dot products are faster than decoding or transposing the weights first.
const DOT_ROWS: usize = 4;
/// The weights' bytes that dot products take at a time, for one row after the other. They stay in the L1 cache.
const DOT_CHUNK: usize = 1 << 14;
/// The most rows of a task. Each task transposes its weights.
const TASK_ROWS: usize = 192;
/// If each thread can have this many rows, they stay in its cache from one operation to the next.
const OWN_ROWS: usize = 48;

pub(super) struct QuantizedProduct<'a> {
    left: &'a MatrixBatch,
    weights: PackedRows<'a>,
}

impl<'a> QuantizedProduct<'a> {
    /// None if the other kernels must do it.
    pub fn new(left: &'a MatrixBatch, right: &'a MatrixBatch) -> Option<Self> {
        let weights = right.packed_columns()?;
        (left.shape()[0] <= DOT_ROWS || weights.quantizes_input).then_some(Self { left, weights })
    }

    pub fn run(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let (weights, [rows, depth]) = (&self.weights, self.left.shape());
        let (shape, cost) = ([rows, output.len() / rows], volume(&[output.len() / rows, rows / 3 + 6, depth]));
        let (threads, mut space, mut scratch) =
            (parallel::threads_for(cost), PanelBuffers::default(), Scratch::default());
        let left = self.left.panel::<f32>(0, 0..rows, 0..depth, &mut space)?;
        if rows > DOT_ROWS {
            let inputs = QuantizedRows::new(&left, weights)?;
            let bands = if rows >= OWN_ROWS * threads { rows.div_ceil(TASK_ROWS).next_multiple_of(threads) } else { 1 };
            let height = rows.div_ceil(bands.max(rows.div_ceil(TASK_ROWS)));
            let size = [height, task_columns(shape[1], rows.div_ceil(height), threads, 64).min(512)];
            return parallel::compute(tiles(output, shape, size), cost, |scratch: &mut Scratch, mut tile| {
                panels::multiply(&inputs, weights, epilogue.bias, scratch, &mut tile)?;
                finish(epilogue, &mut tile);
                Ok(())
            });
        }
        let vectors = Vectors::new(&left, weights, &mut scratch)?;
        let size = [rows, task_columns(shape[1], 1, threads, 16)];
        let step = if rows == 1 { size[1] } else { DOT_CHUNK.div_ceil(4 * weights.words).next_multiple_of(4) };
        parallel::compute(tiles(output, shape, size), cost, |(): &mut (), mut tile| {
            let columns = tile.ranges().1;
            for done in (0..columns.len()).step_by(step) {
                for (row, line) in tile.lines().enumerate() {
                    vectors.dots(row, weights, columns.start + done, &mut line[done..columns.len().min(done + step)]);
                }
            }
            add_bias(epilogue, &mut tile);
            finish(epilogue, &mut tile);
            Ok(())
        })
    }
}

/// The weights of some words as the bytes that [`Dot::dot`] takes. Four bits give two `plane`s, the even weights and
/// the odd ones, each times 16.
#[inline(always)]
fn weight_bytes<S: Dot>(simd: S, words: S::Vector, bits: usize, plane: usize) -> S::Vector {
    let bytes = match (bits, plane) {
        (8, _) => words,
        (_, 0) => simd.and(simd.shift_left(words, 4), simd.splat_bits(0xf0f0_f0f0)),
        _ => simd.and(words, simd.splat_bits(0xf0f0_f0f0)),
    };
    if S::OFFSETS_WEIGHTS { simd.xor(bytes, simd.splat_bits(0x8080_8080)) } else { bytes }
}

/// The `field`th weight of each word as a float, times `2 ^ (32 - bits)`.
#[inline(always)]
fn weight_floats<S: Simd>(simd: S, words: S::Vector, bits: usize, field: usize) -> S::Vector {
    let on_top = simd.shift_left(words, (32 - bits * (field + 1)) as u32);
    simd.to_floats(simd.and(on_top, simd.splat_bits(u32::MAX << (32 - bits))))
}
