//! The integer kernel for many rows. It transposes a few rows of weights at a time into a panel, whose vectors then
//! multiply four codes of the input at once.

use super::inputs::QuantizedRows;
use super::weight_bytes;
use crate::error::Result;
use crate::ops::matmul::Tile;
use crate::ops::matmul::panel::MAX_WIDTH;
use crate::ops::simd::{Dot, MAX_LANES, unroll, with_dot};
use crate::tensor::quant::PackedRows;
use crate::tensor::{CACHE_LINE, Scratch, prefetch};

/// A multiple of the rows that each kernel takes at once.
pub(super) const ROW_UNIT: usize = 12;

/// Sets `tile` to its part of the product, plus the bias.
pub(super) fn multiply(
    inputs: &QuantizedRows,
    weights: &PackedRows<'_>,
    bias: Option<&[f32]>,
    scratch: &mut Scratch,
    tile: &mut Tile<'_, f32>,
) -> Result<()> {
    let (planes, blocks) = (8 / weights.bits, weights.words * 32 / weights.bits / weights.block);
    assert!(inputs.pitch == planes * weights.words + 2 * blocks);
    let panel = scratch.slice::<f32>((planes * weights.words + blocks) * MAX_WIDTH)?;
    with_dot!(simd => Task { simd, inputs, weights, bias, planes, blocks }.run(panel, tile));
    Ok(())
}

struct Task<'a, S> {
    simd: S,
    inputs: &'a QuantizedRows,
    weights: &'a PackedRows<'a>,
    bias: Option<&'a [f32]>,
    planes: usize,
    /// The blocks of a row.
    blocks: usize,
}

impl<S: Dot> Task<'_, S> {
    #[inline(always)]
    fn run(&self, panel: &mut [f32], tile: &mut Tile<'_, f32>) {
        if S::REGISTERS >= 32 { self.panels::<6, 4>(panel, tile) } else { self.panels::<4, 2>(panel, tile) }
    }

    #[inline(always)]
    fn panels<const ROWS: usize, const VECTORS: usize>(&self, panel: &mut [f32], tile: &mut Tile<'_, f32>) {
        let ((rows, columns), width, words) = (tile.ranges(), VECTORS * S::LANES, self.weights.words);
        // The next panel's weights are fetched evenly while this one is multiplied.
        let pace = (4 * width).div_ceil(rows.len().div_ceil(ROWS) * self.planes).min(CACHE_LINE);
        for column in columns.clone().step_by(width) {
            self.pack(column..columns.end, width, panel);
            let mut next =
                Fetcher { at: self.weights.codes.as_ptr().wrapping_add((column + width) * words).cast(), pace };
            let mut top = 0;
            while top < rows.len() {
                top += match rows.len() - top {
                    left if ROWS > 4 && (left <= 4 || left == 7 || left == 8) => {
                        self.block::<4, VECTORS>(panel, tile, [top, column], &mut next)
                    }
                    _ => self.block::<ROWS, VECTORS>(panel, tile, [top, column], &mut next),
                };
            }
        }
    }

    /// A panel has a line for each word of each plane, and then one for each block's scales.
    #[inline(always)]
    fn pack(&self, rows: std::ops::Range<usize>, width: usize, panel: &mut [f32]) {
        let (simd, PackedRows { codes, scales, words, scale_pitch, bits, .. }) = (self.simd, *self.weights);
        for first in (0..width).step_by(S::LANES) {
            let mut numbers = [0; MAX_LANES];
            for (lane, number) in numbers.iter_mut().enumerate() {
                *number = (rows.start + first + lane).min(rows.end - 1);
            }
            for at in (0..words).step_by(S::LANES) {
                let lines = simd.transpose(
                    #[inline(always)]
                    |lane| simd.load(&codes[numbers[lane] * words + at..]),
                );
                unroll!(line in 16 => if line < S::LANES && at + line < words {
                    let start = (at + line) * width + first;
                    simd.store(&mut panel[start..][..S::LANES], weight_bytes(simd, lines[line], bits, 0));
                    if bits == 4 {
                        let odd = weight_bytes(simd, lines[line], bits, 1);
                        simd.store(&mut panel[words * width + start..][..S::LANES], odd);
                    }
                });
            }
            for (lane, number) in numbers[..S::LANES].iter().enumerate() {
                for (block, &scale) in scales[number * scale_pitch..][..self.blocks].iter().enumerate() {
                    panel[(self.planes * words + block) * width + first + lane] = f32::from_le_bytes(scale);
                }
            }
        }
    }

    /// Computes the tile's rows from `top` on, for the panel at `column`, and returns `ROWS`.
    #[inline(always)]
    fn block<const ROWS: usize, const VECTORS: usize>(
        &self,
        panel: &[f32],
        tile: &mut Tile<'_, f32>,
        [top, column]: [usize; 2],
        next: &mut Fetcher,
    ) -> usize {
        let (&Self { simd, inputs, planes, blocks, .. }, (rows, columns)) = (self, tile.ranges());
        let (width, words) = (VECTORS * S::LANES, self.weights.words);
        let (codes, per_block) = (planes * words, words / blocks);
        let panel = panel[..(codes + blocks) * width].as_ptr();
        let starts: [_; ROWS] = std::array::from_fn(|row| {
            inputs.words()[(rows.start + top + row).min(rows.end - 1) * inputs.pitch..][..inputs.pitch].as_ptr()
        });
        // SAFETY: every line below is one of the panel's `codes + blocks`, each of `width`.
        let line = |number: usize, vector: usize| unsafe { panel.add(number * width + vector * S::LANES) };
        // SAFETY: every index below is within a row's `codes + 2 * blocks` words, which `multiply` checks.
        let word = |row: usize, index: usize| unsafe { starts[row].add(index).read() };

        let mut totals = [[simd.zero(); VECTORS]; ROWS];
        for block in 0..blocks {
            let mut sums = [[simd.zero(); VECTORS]; ROWS];
            if S::OFFSETS_WEIGHTS {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = [simd.splat_bits(word(row, codes + blocks + block)); VECTORS];
                }
            }
            for plane in 0..planes {
                let first = plane * words + block * per_block;
                for at in first..first + per_block {
                    next.advance();
                    let mut weights = [simd.zero(); VECTORS];
                    for (vector, weights) in weights.iter_mut().enumerate() {
                        // SAFETY: the line has a whole vector there.
                        *weights = unsafe { simd.read(line(at, vector)) };
                    }
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let input = simd.splat_bits(word(row, at));
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            *sum = simd.dot(*sum, weights, input);
                        }
                    }
                }
            }
            unroll!(row in 8 => if row < ROWS {
                let input_scale = simd.splat_bits(word(row, codes + block));
                for (vector, (total, sum)) in totals[row].iter_mut().zip(sums[row]).enumerate() {
                    // SAFETY: the line has a whole vector there.
                    let scale = simd.mul(unsafe { simd.read(line(codes + block, vector)) }, input_scale);
                    *total = simd.mul_add(simd.to_floats(sum), scale, *total);
                }
            });
            // The totals belong in memory, which leaves the registers to the sums.
            std::hint::black_box(&mut totals);
        }
        for (row, totals) in (top..rows.len()).zip(&totals) {
            let target = &mut tile.line(row)[column - columns.start..];
            for (&total, at) in totals.iter().zip((0..target.len()).step_by(S::LANES)) {
                let total = match self.bias {
                    Some(bias) => simd.add(total, simd.load(&bias[column + at..])),
                    None => total,
                };
                simd.store(&mut target[at..], total);
            }
        }
        ROWS
    }
}

/// Fetches memory `pace` bytes at a time.
struct Fetcher {
    at: *const u8,
    pace: usize,
}

impl Fetcher {
    #[inline(always)]
    fn advance(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.pace);
    }
}
