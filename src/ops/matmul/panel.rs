//! The float kernel behind linear layers, convolutions and attention: a matrix read in place, times a packed panel.
//!
//! Each element of the matrix multiplies whole vectors of the panel. So weights are the matrix, in whatever order they
//! are stored, and only activations are ever packed.

use super::matrix::{Matrix, Tile};
use crate::ops::simd::{MAX_LANES, Simd, unroll, with_simd};
use crate::tensor::prefetch;

/// The rows of a matrix that callers take at a time: a multiple of every kernel's, and of a vector's lanes.
pub(crate) const ROW_CHUNK: usize = 48;
/// The most columns of any panel.
pub(crate) const MAX_WIDTH: usize = 4 * MAX_LANES;

/// The columns of a panel are a multiple of `lanes`, and at most `width`.
#[derive(Clone, Copy)]
pub(crate) struct PanelShape {
    pub lanes: usize,
    pub width: usize,
}

impl PanelShape {
    pub fn current() -> Self {
        fn of<S: Simd>(_: S) -> PanelShape {
            PanelShape { lanes: S::LANES, width: S::LANES * S::REGISTERS / 8 }
        }
        with_simd!(simd => of(simd))
    }

    /// The width of the fewest equal panels that hold `columns`, which are not zero.
    pub fn even_width(self, columns: usize) -> usize {
        columns.div_ceil(columns.div_ceil(self.width)).next_multiple_of(self.lanes)
    }
}

/// Sets `sums` to `left` times `panel`, or with `adds` adds that. Both are row-major, with `width` columns.
pub(crate) fn multiply(left: &Matrix<'_, f32>, panel: &[f32], width: usize, sums: &mut [f32], adds: bool) {
    let [rows, depth] = left.shape();
    let (panel, sums) = (&panel[..depth * width], &mut sums[..rows * width]);
    with_simd!(simd => Product { simd, left, panel, adds }.run(width, sums));
}

struct Product<'a, S> {
    simd: S,
    left: &'a Matrix<'a, f32>,
    /// It has a row for each column of `left`.
    panel: &'a [f32],
    adds: bool,
}

impl<S: Simd> Product<'_, S> {
    /// The sums of a block fill three quarters of the registers.
    #[inline(always)]
    fn run(&self, width: usize, sums: &mut [f32]) {
        assert!(width.is_multiple_of(S::LANES));
        match width / S::LANES {
            1 => self.blocks::<8, 1>(sums),
            2 if S::REGISTERS < 32 => self.blocks::<6, 2>(sums),
            2 => self.blocks::<8, 2>(sums),
            3 if S::REGISTERS >= 32 => self.blocks::<8, 3>(sums),
            4 if S::REGISTERS >= 32 => self.blocks::<6, 4>(sums),
            _ => unreachable!("a panel has the width of a PanelShape"),
        }
    }

    #[inline(always)]
    fn blocks<const ROWS: usize, const VECTORS: usize>(&self, sums: &mut [f32]) {
        let (mut first, rows) = (0, self.left.rows());
        while first < rows {
            let sums = &mut sums[first * VECTORS * S::LANES..];
            first += match rows - first {
                left if left <= 4 || ROWS < left && left <= 8 => self.block::<4, VECTORS>(first, sums),
                _ => self.block::<ROWS, VECTORS>(first, sums),
            };
        }
    }

    /// Computes the rows from `first` on, and returns `ROWS`. Past the matrix's end, its last row is repeated.
    #[inline(always)]
    fn block<const ROWS: usize, const VECTORS: usize>(&self, first: usize, sums: &mut [f32]) -> usize {
        /// The floats of a cache line.
        const LINE: usize = 16;
        let (simd, width) = (self.simd, VECTORS * S::LANES);
        let ([rows, depth], [row_stride, step]) = (self.left.shape(), self.left.strides());
        let (mut starts, mut totals) = ([std::ptr::null(); ROWS], [[simd.zero(); VECTORS]; ROWS]);
        unroll!(row in 8 => if row < ROWS {
            starts[row] = self.left.row_start((first + row).min(rows - 1));
            if self.adds && first + row < rows {
                let line = &sums[row * width..][..width];
                for (vector, total) in totals[row].iter_mut().enumerate() {
                    *total = simd.load(&line[vector * S::LANES..]);
                }
            }
        });
        let (mut at, mut panel) = (0, self.panel.as_ptr());
        for done in (0..depth).step_by(LINE) {
            for start in starts {
                prefetch(start.wrapping_offset(at + ROWS as isize * row_stride));
            }
            for _ in 0..LINE.min(depth - done) {
                let mut inputs = [simd.zero(); VECTORS];
                for (vector, input) in inputs.iter_mut().enumerate() {
                    // SAFETY: the panel has `depth` rows of `width`.
                    *input = unsafe { simd.read(panel.add(vector * S::LANES)) };
                }
                for (totals, start) in totals.iter_mut().zip(starts) {
                    // SAFETY: a matrix is in bounds by construction, and this is one of its elements.
                    let weight = simd.splat(unsafe { start.offset(at).read() });
                    for (total, input) in totals.iter_mut().zip(inputs) {
                        *total = simd.mul_add(input, weight, *total);
                    }
                }
                (at, panel) = (at + step, panel.wrapping_add(width));
            }
        }
        unroll!(row in 8 => if row < ROWS && first + row < rows {
            let line = &mut sums[row * width..][..width];
            for (vector, &total) in totals[row].iter().enumerate() {
                simd.store(&mut line[vector * S::LANES..], total);
            }
        });
        ROWS
    }
}

/// Writes the transpose of `source` as a panel of `width` columns. Those past its rows repeat the last.
pub(crate) fn pack(source: &Matrix<'_, f32>, width: usize, panel: &mut [f32]) {
    let [rows, depth] = source.shape();
    if source.strides()[1] == 1 {
        return with_simd!(simd => pack_rows(simd, source, width, panel));
    }
    for (column, line) in panel.chunks_mut(width).take(depth).enumerate() {
        source.transposed().copy_row(column, &mut line[..rows]);
        let last = line[rows - 1];
        line[rows..].fill(last);
    }
}

#[inline(always)]
fn pack_rows<S: Simd>(simd: S, source: &Matrix<'_, f32>, width: usize, panel: &mut [f32]) {
    let [rows, depth] = source.shape();
    for first in (0..width).step_by(S::LANES) {
        let starts: [_; MAX_LANES] = std::array::from_fn(|row| source.row_start((first + row).min(rows - 1)));
        for at in (0..depth).step_by(S::LANES) {
            let len = S::LANES.min(depth - at);
            for start in &starts[..S::LANES] {
                prefetch(start.wrapping_add(at + 4 * MAX_LANES));
            }
            // SAFETY: each row is contiguous, and has `depth` elements.
            let columns = unsafe { simd.read_columns(&starts, at, len) };
            let target = panel[at * width + first..][..(len - 1) * width + S::LANES].as_mut_ptr();
            unroll!(column in 16 => if column < S::LANES && column < len {
                // SAFETY: the slice reaches a vector into the last of these lines.
                unsafe { simd.write(target.add(column * width), S::LANES, columns[column]) };
            });
        }
    }
}

/// Writes the transpose of `sums`, which have `width` columns, into `tile` from `corner` on, as far as that reaches.
/// The `bias` is for the tile's columns from the corner on.
pub(crate) fn unpack(sums: &[f32], width: usize, bias: Option<&[f32]>, tile: &mut Tile<'_, f32>, corner: [usize; 2]) {
    with_simd!(simd => unpack_rows(simd, sums, width, bias, tile, corner));
}

#[inline(always)]
fn unpack_rows<S: Simd>(
    simd: S,
    sums: &[f32],
    width: usize,
    bias: Option<&[f32]>,
    tile: &mut Tile<'_, f32>,
    [top, left]: [usize; 2],
) {
    let (rows, columns) = (width.min(tile.ranges().0.len() - top), sums.len() / width);
    for at in (0..columns).step_by(S::LANES) {
        let starts = std::array::from_fn(|column| sums[(at + column).min(columns - 1) * width..][..width].as_ptr());
        let (len, bias) = (S::LANES.min(columns - at), simd.load(bias.map_or(&[], |bias| &bias[at..])));
        for first in (0..rows).step_by(S::LANES) {
            // SAFETY: each line of sums has `width` elements, and `first` is less.
            let lines = unsafe { simd.read_columns(&starts, first, S::LANES.min(width - first)) };
            let count = S::LANES.min(rows - first);
            let (corner, pitch) = tile.block([top + first, left + at], [count, len]);
            unroll!(row in 16 => if row < S::LANES && row < count {
                // SAFETY: this is a line of that block.
                unsafe { simd.write(corner.add(row * pitch), len, simd.add(lines[row], bias)) };
            });
        }
    }
}
