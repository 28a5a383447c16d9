//! Convolution with a 3 × 3 kernel by Winograd's F(2 × 2, 3 × 3), which needs 16 products where patches need 36.
//!
//! A cell is 2 × 2 outputs, and reads 4 × 4 inputs. Inputs and kernels are each transformed to 16 points, one matrix
//! product sums each point over the channels, and a last transform gives the outputs. The kernels are transformed as
//! they are used, so the weights stay as they are stored. The transforms only add and halve, and lose next to nothing.

use std::ops::Range;

use super::convolution::Convolution;
use super::window::WindowAxis;
use crate::error::Result;
use crate::ops::kernel::{Epilogue, slice_of, volume};
use crate::ops::matmul::panel::{self, PanelShape};
use crate::ops::matmul::{Matrix, PanelBuffers, Tile, tiles};
use crate::ops::simd::{MAX_LANES, Simd, Strided, unroll, with_simd};
use crate::parallel;
use crate::tensor::{Scratch, prefetch};

const POINTS: usize = 16;
/// The output channels that are transformed and multiplied at a time.
const CHANNELS: usize = 24;
/// The input channels of those kernels.
const DEPTH: usize = 128;
/// With fewer channels or cells, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;
const FEWEST_CELLS: usize = 9;
/// Narrower planes are in the cache anyway.
const WIDE_PLANE: usize = 48;
/// The most elements of transformed inputs, unless even one vector for each channel is more. They stay in cache.
const INPUTS: usize = 1 << 18;

impl Convolution<'_> {
    pub(super) fn suits_winograd(&self) -> bool {
        let [deep, down, across] = self.axes;
        deep.extent == 1
            && deep.is_unit()
            && [down, across].iter().all(|axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1))
            && self.width.min(self.outputs()) >= FEWEST_CHANNELS
            && self.has_contiguous_rows()
            && down.positions.div_ceil(2) * across.positions.div_ceil(2) >= FEWEST_CELLS
    }

    pub(super) fn by_winograd(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let ([_, down, across], outputs, depth) = (self.axes, self.outputs(), self.width);
        let (positions, plane) = (down.positions * across.positions, down.extent * across.extent);
        let (cost, mut shape) = (volume(&[output.len(), depth, 4]), PanelShape::current());
        shape.width = (INPUTS / POINTS / depth / shape.lanes * shape.lanes).clamp(shape.lanes, shape.width);
        let size = self.winograd_tile(output.len() / outputs / positions, parallel::threads_for(cost), shape);

        type State = (PanelBuffers, [Scratch; 3], Option<[usize; 3]>);
        parallel::compute(tiles(output, [outputs, positions], size), cost, |state: &mut State, mut tile| {
            let ((space, [inputs, kernels, sums], transformed), (rows, span)) = (state, tile.ranges());
            let planes = &slice_of::<f32>(self.input)[tile.batch * depth * plane..][..depth * plane];
            let first_channel = tile.batch % self.groups * outputs + rows.start;
            let count = (span.len() / across.positions).div_ceil(2) * across.positions.div_ceil(2);
            let mut start = 0;
            while start < count {
                let width = shape.even_width(count - start);
                let range = start..count.min(start + width);
                let cells = Cells { down, across, top: span.start / across.positions, range, width };
                let (mut inputs, mut sums) =
                    (Points::new(inputs, depth * width)?, Points::new(sums, CHANNELS * width)?);
                let mut kernels = Points::new(kernels, CHANNELS * DEPTH)?;
                let place = [tile.batch, span.start, start];
                if transformed.replace(place) != Some(place) {
                    with_simd!(simd => cells.transform_inputs(simd, planes, &mut inputs));
                }
                // A cell takes four elements of a plane, on average.
                let later = |rows: usize| {
                    let first = span.start + rows * across.positions.max(2 * width) + 4 * cells.range.start;
                    if across.positions < WIDE_PLANE { 0..0 } else { first..first + 4 * cells.range.len() }
                };
                let results = tile.line(0).as_ptr().wrapping_sub(span.start);
                for top in (0..rows.len()).step_by(CHANNELS) {
                    let channels = first_channel + top..first_channel + rows.len().min(top + CHANNELS);
                    for done in (0..depth).step_by(DEPTH) {
                        let len = DEPTH.min(depth - done);
                        let weights = self.weight.panel(0, channels.clone(), 9 * done..9 * (done + len), space)?;
                        with_simd!(simd => transform_kernels(simd, &weights, &mut kernels));
                        for point in 0..POINTS {
                            // Planes are too many for the processor to follow each by itself.
                            if top == 0 {
                                fetch(planes.as_ptr(), plane, (done + point..done + len).step_by(POINTS), &later(4));
                            }
                            if done == 0 {
                                fetch(
                                    results,
                                    positions,
                                    (top + point..top + channels.len()).step_by(POINTS),
                                    &later(2),
                                );
                            }
                            let kernels = Matrix::row_major(kernels.matrix(point), [channels.len(), len]);
                            panel::multiply(
                                &kernels,
                                &inputs.matrix(point)[done * width..],
                                width,
                                sums.matrix(point),
                                done > 0,
                            );
                        }
                    }
                    with_simd!(simd => cells.transform_sums(simd, &sums, epilogue, channels.clone(), top, &mut tile));
                }
                start = cells.range.end;
            }
            epilogue.complete(tile.lines());
            Ok(())
        })
    }

    /// The tile of whole rows of cells with which `threads` finish `matrices` of outputs first, by an estimate.
    fn winograd_tile(&self, matrices: usize, threads: usize, shape: PanelShape) -> [usize; 2] {
        /// The most cells of a tile, unless one row has more.
        const CELLS: usize = 512;
        let ([_, down, across], outputs) = (self.axes.map(|axis| axis.positions), self.outputs());
        let (rows, columns) = (down.div_ceil(2), across.div_ceil(2));
        // For each input channel, in products of vectors.
        let time = |&(band, channels): &(usize, usize)| {
            let (vectors, panels) = ((band * columns).div_ceil(shape.lanes), (band * columns).div_ceil(shape.width));
            let task = channels * (POINTS * vectors + 6 * panels) + 80 * band * columns.div_ceil(shape.lanes);
            (matrices * rows.div_ceil(band) * outputs.div_ceil(channels)).div_ceil(threads) * task
        };
        let bands = 1..=rows.min(CELLS.div_ceil(columns));
        let splits =
            |band| (1..=threads).map(move |parts| (band, outputs.div_ceil(parts).next_multiple_of(4).min(outputs)));
        let (band, channels) = bands.flat_map(splits).min_by_key(time).unwrap_or((rows, outputs));
        // A thread transforms a lone panel only once, so small tasks are free, and even out the threads.
        [if rows * columns <= shape.width && band == rows { CHANNELS } else { channels }, 2 * band * across]
    }
}

/// A matrix for each point.
struct Points<'a> {
    elements: &'a mut [f32],
    pitch: usize,
}

impl<'a> Points<'a> {
    fn new(scratch: &'a mut Scratch, len: usize) -> Result<Self> {
        // An odd number of cache lines keeps the points from competing for one set of the cache. It also leaves room
        // for a vector to reach past the end.
        let pitch = ((len.div_ceil(MAX_LANES) + 1) | 1) * MAX_LANES;
        Ok(Self { elements: scratch.slice(volume(&[POINTS, pitch]))?, pitch })
    }

    fn matrix(&mut self, point: usize) -> &mut [f32] {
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
fn transform_kernels<S: Simd>(simd: S, weights: &Matrix<'_, f32>, kernels: &mut Points<'_>) {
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
struct Cells {
    down: WindowAxis,
    across: WindowAxis,
    /// The tile's first row of outputs.
    top: usize,
    range: Range<usize>,
    width: usize,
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
    fn transform_inputs<S: Simd>(&self, simd: S, planes: &[f32], inputs: &mut Points<'_>) {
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
    fn transform_sums<S: Simd>(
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

/// Fetches `span` of some planes, of which the first starts at `start`.
fn fetch(start: *const f32, pitch: usize, planes: impl Iterator<Item = usize>, span: &Range<usize>) {
    for plane in planes {
        for at in (span.start..span.end.min(pitch)).step_by(MAX_LANES) {
            prefetch(start.wrapping_add(plane * pitch + at));
        }
    }
}
