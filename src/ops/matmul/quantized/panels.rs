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
            match self.planes {
                1 => self.pack::<8>(column..columns.end, width, panel),
                _ => self.pack::<4>(column..columns.end, width, panel),
            }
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
    fn pack<const BITS: usize>(&self, rows: std::ops::Range<usize>, width: usize, panel: &mut [f32]) {
        let (simd, PackedRows { codes, scales, words, scale_pitch, .. }) = (self.simd, *self.weights);
        for first in (0..width).step_by(S::LANES) {
            let numbers: [_; MAX_LANES] = std::array::from_fn(|lane| (rows.start + first + lane).min(rows.end - 1));
            let starts = numbers.map(|row| codes[row * words..][..words].as_ptr().cast());
            let panel = panel[first..(self.planes * words + self.blocks) * width].as_mut_ptr();
            // SAFETY: the rows have `words` codes and `blocks` scales. The panel has a line for each of those and each
            // plane, with room for a vector from `first` on.
            unsafe {
                for at in (0..words).step_by(S::LANES) {
                    let lines = simd.read_columns(&starts, at, S::LANES.min(words - at));
                    unroll!(line in 16 => if line < S::LANES && at + line < words {
                        let target = panel.add((at + line) * width);
                        simd.write(target, S::LANES, weight_bytes(simd, lines[line], BITS, 0));
                        if BITS == 4 {
                            simd.write(target.add(words * width), S::LANES, weight_bytes(simd, lines[line], BITS, 1));
                        }
                    });
                }
                let starts = numbers.map(|row| scales[row * scale_pitch..][..self.blocks].as_ptr().cast());
                prefetch(scales.as_ptr().wrapping_add((numbers[0] + width) * scale_pitch));
                for at in (0..self.blocks).step_by(S::LANES) {
                    let lines = simd.read_columns(&starts, at, S::LANES.min(self.blocks - at));
                    unroll!(line in 16 => if line < S::LANES && at + line < self.blocks {
                        simd.write(panel.add((self.planes * words + at + line) * width), S::LANES, lines[line]);
                    });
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
        let (height, len) = (ROWS.min(rows.len() - top), width.min(columns.end - column));
        let (corner, pitch) = tile.block([top, column - columns.start], [height, len]);
        unroll!(vector in 4 => if vector < VECTORS && vector * S::LANES < len {
            let at = vector * S::LANES;
            let (len, bias) = (S::LANES.min(len - at), simd.load(self.bias.map_or(&[], |bias| &bias[column + at..])));
            unroll!(row in 8 => if row < ROWS && row < height {
                // SAFETY: this lies within that block.
                unsafe { simd.write(corner.add(row * pitch + at), len, simd.add(totals[row][vector], bias)) };
            });
        });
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
