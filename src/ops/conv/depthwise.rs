//! Convolution in which each output channel reads one input channel. Its vectors come straight from the planes.

use super::convolution::Convolution;
use super::panels::OWN_POSITIONS;
use super::window::{WindowAxis, volumes};
use crate::error::Result;
use crate::ops::kernel::{Epilogue, slice_of, volume};
use crate::ops::matmul::{Matrix, PanelBuffers, Tile, tiles};
use crate::ops::simd::{ANY_STRIDE, MAX_LANES, Simd, Strided, unroll, with_simd, with_stride};
use crate::parallel;
use crate::tensor::prefetch;

/// What a multiply-add costs if its input serves one output channel only.
const COST: usize = 6;
/// The rows of outputs that are computed together, and the most of one task.
const ROWS: usize = 8;
const TASK_ROWS: usize = 8 * ROWS;
/// A smaller plane is fetched ahead as a whole, and a larger one a block at a time.
const LARGE_PLANE: usize = 512;
/// With more output channels for each input channel, a panel of patches pays.
const MOST_OUTPUTS: usize = 4;

impl Convolution<'_> {
    pub(super) fn suits_depthwise(&self) -> bool {
        let [deep, ..] = self.axes;
        self.width == 1 && self.outputs() <= MOST_OUTPUTS && deep.extent == 1 && deep.is_unit()
    }

    pub(super) fn depthwise(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let ([plane, positions, taps], [_, down, across]) = (volumes(&self.axes), self.axes);
        let (channels, cost) = (self.weight.shape()[0], volume(&[output.len(), taps + 4, COST]));
        let threads = parallel::threads_for(cost);
        // The layers around it give each thread its own positions, if there are enough.
        let size = match threads.div_ceil(output.len() / channels / positions) {
            shares if positions >= OWN_POSITIONS * shares && down.positions >= 4 * shares => {
                let rows = down.positions.div_ceil(shares * (down.positions / shares).div_ceil(TASK_ROWS));
                [channels, rows.next_multiple_of(ROWS) * across.positions]
            }
            _ => [channels.div_ceil(4 * threads), positions],
        };
        let tasks = tiles(output, [channels, positions], size);
        parallel::compute(tasks, cost, |space: &mut PanelBuffers, mut tile| {
            let planes = &slice_of::<f32>(self.input)[tile.batch * self.groups * plane..][..self.groups * plane];
            let weights = self.weight.panel(0, tile.ranges().0, 0..taps, space)?;
            let task = Task { planes, outputs: self.outputs(), weights, down, across, epilogue };
            match (down.kernel, down.stride, down.dilation, across.stride) {
                _ if down.positions < 4 => {
                    with_stride!(across.stride, STRIDE => with_simd!(simd => task.run::<_, 1, 1, STRIDE>(simd, &mut tile)));
                }
                (3, 1, 1, 1) => with_simd!(simd => task.run::<_, ROWS, 3, 1>(simd, &mut tile)),
                (5, 1, 1, 1) => with_simd!(simd => task.run::<_, ROWS, 5, 1>(simd, &mut tile)),
                (7, 1, 1, 1) => with_simd!(simd => task.run::<_, ROWS, 7, 1>(simd, &mut tile)),
                (3, 2, 1, 2) => with_simd!(simd => task.run::<_, ROWS, 3, 2>(simd, &mut tile)),
                (5, 2, 1, 2) => with_simd!(simd => task.run::<_, ROWS, 5, 2>(simd, &mut tile)),
                (.., 1) => with_simd!(simd => task.run::<_, ROWS, 1, 1>(simd, &mut tile)),
                _ => with_simd!(simd => task.run::<_, ROWS, 1, ANY_STRIDE>(simd, &mut tile)),
            }
            epilogue.complete(tile.lines());
            Ok(())
        })
    }
}

struct Task<'a> {
    /// The input channels of one sample.
    planes: &'a [f32],
    /// The output channels for each of them.
    outputs: usize,
    /// A row for each line of the tile.
    weights: Matrix<'a, f32>,
    down: WindowAxis,
    across: WindowAxis,
    epilogue: &'a Epilogue<'a>,
}

impl Task<'_> {
    /// Computes one vector of each of `HEIGHT` rows at a time.
    ///
    /// `TAPS` is 1, or the kernel's height if both strides are `STRIDE` and rows are not dilated. Then each vector of
    /// the input is read once for all the rows that it serves.
    #[inline(always)]
    fn run<S: Simd, const HEIGHT: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        tile: &mut Tile<'_, f32>,
    ) {
        let Self { down, across, .. } = *self;
        let (plane, (channels, span)) = (down.extent * across.extent, tile.ranges());
        let rows = span.start / across.positions..span.end / across.positions;
        // How far apart the rows are that are read, and those that neighbouring outputs start at.
        let (gap, step) = if TAPS == 1 { (down.stride, 1) } else { (1, STRIDE) };
        let (mut source, mut uses) = (channels.start / self.outputs, channels.start % self.outputs);
        for (row, channel) in channels.enumerate() {
            let input = self.planes[source * plane..][..plane].as_ptr();
            (source, uses) = if uses + 1 == self.outputs { (source + 1, 0) } else { (source, uses + 1) };
            if plane < LARGE_PLANE {
                (0..plane).step_by(MAX_LANES).for_each(|at| prefetch(input.wrapping_add(3 * plane + at)));
            }
            let epilogue = self.epilogue.channel(simd, channel, tile.offset(row));
            let output = tile.line(row);
            for y in rows.clone().step_by(HEIGHT) {
                // The block after this one is further down, or else at the top of the next plane's part.
                let later = if y + HEIGHT < rows.end {
                    HEIGHT * down.stride * across.extent
                } else {
                    plane.wrapping_sub((y - rows.start) * down.stride * across.extent)
                };
                for x in (0..across.positions).step_by(S::LANES) {
                    if plane >= LARGE_PLANE {
                        let corner =
                            input.wrapping_add(later).wrapping_add(y * down.stride * across.extent + x * across.stride);
                        for line in 0..HEIGHT * step {
                            for part in 0..STRIDE {
                                prefetch(corner.wrapping_add(line * gap * across.extent + part * S::LANES));
                            }
                        }
                    }
                    let mut sums = [simd.zero(); HEIGHT];
                    for tap_x in 0..across.kernel {
                        let reader =
                            Strided::<S, STRIDE>::new(simd, across.position(x, tap_x), across.stride, across.extent);
                        for tap_y in (0..if TAPS == 1 { down.kernel } else { TAPS }).step_by(TAPS) {
                            let mut weights = [simd.zero(); TAPS];
                            for (tap, weight) in weights.iter_mut().enumerate() {
                                *weight = simd.splat(self.weights.get(row, (tap_y + tap) * across.kernel + tap_x));
                            }
                            let mut start = (down.position(y, tap_y) as usize).wrapping_mul(across.extent);
                            unroll!(line in 20 => if line < (HEIGHT - 1) * step + TAPS {
                                if start <= plane - across.extent {
                                    // SAFETY: the plane has a whole row from `start` on.
                                    let vector = unsafe { reader.read(input.add(start), 0.0) };
                                    unroll!(own in 8 => if own < HEIGHT && (own * step..own * step + TAPS).contains(&line) {
                                        sums[own] = simd.mul_add(vector, weights[line - own * step], sums[own]);
                                    });
                                }
                                start = start.wrapping_add(gap * across.extent);
                            });
                        }
                    }
                    let (start, len) = ((y - rows.start) * across.positions + x, S::LANES.min(across.positions - x));
                    epilogue.store_rows(output, start, [across.positions, len], rows.end - y, sums);
                }
            }
        }
    }
}
