//! The three transforms, of kernels, inputs and sums, and the matrices in which their points lie.

use std::ops::Range;

use super::POINTS;
use crate::error::Result;
use crate::ops::conv::window::WindowAxis;
use crate::ops::kernel::{Epilogue, volume};
use crate::ops::matmul::{Matrix, Tile};
use crate::ops::simd::{MAX_LANES, Simd, Strided, unroll};
use crate::tensor::{Scratch, prefetch};

/// A matrix for each point.
pub(super) struct Points<'a> {
    elements: &'a mut [f32],
    pitch: usize,
}

impl<'a> Points<'a> {
    #[inline]
    pub fn new(scratch: &'a mut Scratch, len: usize) -> Result<Self> {
        // An odd number of cache lines keeps the points from competing for one set of the cache. It also leaves room
        // for a vector to reach past the end.
        let pitch = ((len.div_ceil(MAX_LANES) + 1) | 1) * MAX_LANES;
        Ok(Self { elements: scratch.slice(volume(&[POINTS, pitch]))?, pitch })
    }

    #[inline]
    pub fn matrix(&mut self, point: usize) -> &mut [f32] {
        &mut self.elements[point * self.pitch..][..self.pitch]
    }

    /// Writes the first `len` lanes of each point's vector.
    #[inline(always)]
    fn store<S: Simd>(&mut self, simd: S, at: usize, len: usize, points: [[S::Vector; 4]; 4]) {
        let (target, pitch) = (self.elements[at..][..(POINTS - 1) * self.pitch + len].as_mut_ptr(), self.pitch);
        // SAFETY: the slice reaches `len` elements into the last point's matrix.
        unsafe { unroll!(point in 16 => simd.write(target.add(point * pitch), len, points[point / 4][point % 4])) };
    }

    /// Each point's vector, by column and then by row.
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> [[S::Vector; 4]; 4] {
        let source = self.elements[at..][..(POINTS - 1) * self.pitch + S::LANES].as_ptr();
        let mut points = [[simd.zero(); 4]; 4];
        // SAFETY: the slice reaches a vector into the last point's matrix.
        unsafe { unroll!(point in 16 => points[point % 4][point / 4] = simd.read(source.add(point * self.pitch))) };
        points
    }
}

/// `G g Gᵀ` of each kernel `g`, into a row-major matrix for each point.
#[inline(always)]
pub(super) fn transform_kernels<S: Simd>(simd: S, weights: &Matrix<'_, f32>, kernels: &mut Points<'_>) {
    #[inline(always)]
    fn spread<S: Simd>(simd: S, [a, b, c]: [S::Vector; 3]) -> [S::Vector; 4] {
        let (half, ends) = (simd.splat(0.5), simd.mul(simd.add(a, c), simd.splat(0.5)));
        [a, simd.mul_add(b, half, ends), simd.mul_add(b, simd.splat(-0.5), ends), c]
    }
    let (depth, ahead) = (weights.shape()[1] / 9, weights.strides()[0]);
    for row in 0..weights.rows() {
        let stored = weights.row(row);
        for at in (0..depth).step_by(S::LANES) {
            for line in (0..9 * S::LANES).step_by(MAX_LANES) {
                prefetch(stored.as_ptr().wrapping_add(9 * at + line).wrapping_offset(2 * ahead));
            }
            let mut padded;
            let own = if let Some(own) = stored.get(9 * at..9 * (at + S::LANES)) {
                own
            } else {
                padded = [0.0; 9 * MAX_LANES];
                padded[..stored.len() - 9 * at].copy_from_slice(&stored[9 * at..]);
                &padded[..9 * S::LANES]
            };
            // A lane takes one kernel. Narrow vectors take its nine taps in several parts.
            let mut taps = [simd.zero(); 9];
            unroll!(part in 4 => if part * S::LANES < 9 {
                let columns = simd.transpose(#[inline(always)] |lane| simd.load(&own[9 * lane..][part * S::LANES..9]));
                unroll!(tap in 16 => if tap < S::LANES && part * S::LANES + tap < 9 {
                    taps[part * S::LANES + tap] = columns[tap];
                });
            });
            let (mut columns, mut points) = ([[simd.zero(); 4]; 3], [[simd.zero(); 4]; 4]);
            unroll!(x in 4 => if x < 3 { columns[x] = spread(simd, [taps[x], taps[3 + x], taps[6 + x]]) });
            unroll!(y in 4 => points[y] = spread(simd, [columns[0][y], columns[1][y], columns[2][y]]));
            // Lanes too many land on the next row, which is written later.
            kernels.store(simd, row * depth + at, S::LANES, points);
        }
    }
}

/// Some of a tile's cells, in row-major order. They are the columns of a panel.
pub(super) struct Cells {
    pub down: WindowAxis,
    pub across: WindowAxis,
    /// The tile's first row of outputs.
    pub top: usize,
    pub range: Range<usize>,
    pub width: usize,
}

impl Cells {
    /// For each vector within one row of cells: its column in the panel, its cells, and its first output in the tile.
    #[inline(always)]
    fn vectors(&self, lanes: usize) -> impl Iterator<Item = (usize, usize, [usize; 2])> {
        let (per_row, mut cell) = (self.across.positions.div_ceil(2), self.range.start);
        let (mut row, mut column) = (cell / per_row, cell % per_row);
        std::iter::from_fn(move || {
            let len = lanes.min(per_row - column).min(self.range.end - cell);
            let vector = (cell - self.range.start, len, [2 * row, 2 * column]);
            (cell, column) = (cell + len, column + len);
            if column == per_row {
                (row, column) = (row + 1, 0);
            }
            (len > 0).then_some(vector)
        })
    }

    /// `Bᵀ d B` of each cell's inputs `d`, into a panel for each point.
    #[inline(always)]
    pub fn transform_inputs<S: Simd>(&self, simd: S, planes: &[f32], inputs: &mut Points<'_>) {
        #[inline(always)]
        fn mix<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 4] {
            [simd.sub(a, c), simd.add(b, c), simd.sub(c, b), simd.sub(b, d)]
        }
        let Self { down, across, width, .. } = *self;
        let mut vectors = Vec::with_capacity(width);
        for (column, _, [y, x]) in self.vectors(S::LANES) {
            let reader = |offset| Strided::<S, 1>::new(simd, across.position(x, offset), 1, across.extent);
            let readers = [reader(0), reader(S::LANES), reader(2), reader(2 + S::LANES)];
            let rows = [0, 1, 2, 3].map(|tap| down.index(self.top + y, tap).map(|row| row * across.extent));
            vectors.push((column, x, readers, rows));
        }
        for (channel, plane) in planes.chunks_exact(down.extent * across.extent).enumerate() {
            for (column, x, readers, rows) in &vectors {
                // Lanes too many are replaced by the next vector, or fill up the panel.
                let len = S::LANES.min(width - column);
                unroll!(tap in 4 => if let Some(row) = rows[tap] {
                    let next = plane.as_ptr().wrapping_add(plane.len() + row + x);
                    prefetch(next);
                    prefetch(next.wrapping_add(S::LANES));
                });
                let (mut parts, mut points) = ([[simd.zero(); 4]; 4], [[simd.zero(); 4]; 4]);
                unroll!(part in 4 => {
                    unroll!(tap in 4 => if let Some(row) = rows[tap] {
                        // SAFETY: `index` found this row within the plane.
                        parts[part][tap] = unsafe { readers[part].read(plane.as_ptr().add(row), 0.0) };
                    });
                    parts[part] = mix(simd, parts[part]);
                });
                unroll!(y in 4 => {
                    let ([a, b], [c, d]) =
                        (simd.deinterleave(parts[0][y], parts[1][y]), simd.deinterleave(parts[2][y], parts[3][y]));
                    points[y] = mix(simd, [a, b, c, d]);
                });
                inputs.store(simd, channel * width + column, len, points);
            }
        }
    }

    /// Writes `Aᵀ m A` of each cell's sums `m`, for `channels`, which are the tile's lines from `first_line` on.
    #[inline(always)]
    pub fn transform_sums<S: Simd>(
        &self,
        simd: S,
        sums: &Points<'_>,
        epilogue: &Epilogue<'_>,
        channels: Range<usize>,
        first_line: usize,
        tile: &mut Tile<'_, f32>,
    ) {
        #[inline(always)]
        fn fold<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 2] {
            [simd.add(simd.add(a, b), c), simd.sub(simd.sub(b, c), d)]
        }
        let pitch = self.across.positions;
        for (number, channel) in channels.enumerate() {
            let epilogue = epilogue.channel(simd, channel, tile.offset(first_line + number));
            let line = tile.line(first_line + number);
            for (column, len, [y, x]) in self.vectors(S::LANES) {
                let (points, mut halves) = (sums.load(simd, number * self.width + column), [[simd.zero(); 2]; 4]);
                unroll!(x in 4 => halves[x] = fold(simd, points[x]));
                let (mut low, mut high) = ([simd.zero(); 2], [simd.zero(); 2]);
                unroll!(row in 4 => if row < 2 {
                    let [even, odd] = fold(simd, [halves[0][row], halves[1][row], halves[2][row], halves[3][row]]);
                    [low[row], high[row]] = simd.interleave(even, odd);
                });
                let (start, len) = (y * pitch + x, (2 * len).min(pitch - x));
                let count = if start + pitch < line.len() { 2 } else { 1 };
                epilogue.store_rows(line, start, [pitch, len], count, low);
                if len > S::LANES {
                    epilogue.store_rows(line, start + S::LANES, [pitch, len - S::LANES], count, high);
                }
            }
        }
    }
}
