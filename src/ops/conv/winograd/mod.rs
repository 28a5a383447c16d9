//! Convolution with a 3 × 3 kernel by Winograd's F(2 × 2, 3 × 3), which needs 16 products where patches need 36.
//!
//! A cell is 2 × 2 outputs, and reads 4 × 4 inputs. Inputs and kernels are each transformed to 16 points, one matrix
//! product sums each point over the channels, and a last transform gives the outputs. The kernels are transformed as
//! they are used, so the weights stay as they are stored. The transforms only add and halve, and lose next to nothing.

mod transforms;

use std::ops::Range;

use self::transforms::{Cells, Points, transform_kernels};
use super::convolution::Convolution;
use crate::error::Result;
use crate::ops::kernel::{Epilogue, slice_of, volume};
use crate::ops::matmul::panel::{self, PanelShape};
use crate::ops::matmul::{Matrix, PanelBuffers, tiles};
use crate::ops::simd::{MAX_LANES, with_simd};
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

/// Fetches `span` of some planes, of which the first starts at `start`.
fn fetch(start: *const f32, pitch: usize, planes: impl Iterator<Item = usize>, span: &Range<usize>) {
    for plane in planes {
        for at in (span.start..span.end.min(pitch)).step_by(MAX_LANES) {
            prefetch(start.wrapping_add(plane * pitch + at));
        }
    }
}
