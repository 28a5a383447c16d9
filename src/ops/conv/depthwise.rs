//! Convolution in which each output channel reads one input channel. Its vectors come straight from the planes.

use super::convolution::Convolution;
use super::window::{WindowAxis, volumes};
use crate::error::Result;
use crate::ops::kernel::{Epilogue, TASK_LEN, slice_of, volume};
use crate::ops::matmul::{Matrix, PanelBuffers, Tile, tiles};
use crate::ops::simd::{ANY_STRIDE, Simd, Strided, unroll, with_simd, with_stride};
use crate::parallel;

/// What a multiply-add costs if its input serves one output channel only.
const COST: usize = 6;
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
        let height = TASK_LEN.div_ceil(positions).min(channels.div_ceil(4 * parallel::threads_for(cost)));
        let tasks = tiles(output, [channels, positions], [height, positions]);
        parallel::compute(tasks, cost, |space: &mut PanelBuffers, mut tile| {
            let planes = &slice_of::<f32>(self.input)[tile.batch * self.groups * plane..][..self.groups * plane];
            let weights = self.weight.panel(0, tile.ranges().0, 0..taps, space)?;
            let task = Task { planes, outputs: self.outputs(), weights, down, across, epilogue };
            match (down.kernel, down.stride, down.dilation, across.stride) {
                _ if down.positions < 4 => {
                    with_stride!(across.stride, STRIDE => with_simd!(simd => task.run::<_, 1, 1, STRIDE>(simd, &mut tile)));
                }
                (3, 1, 1, 1) => with_simd!(simd => task.run::<_, 8, 3, 1>(simd, &mut tile)),
                (5, 1, 1, 1) => with_simd!(simd => task.run::<_, 8, 5, 1>(simd, &mut tile)),
                (7, 1, 1, 1) => with_simd!(simd => task.run::<_, 8, 7, 1>(simd, &mut tile)),
                (3, 2, 1, 2) => with_simd!(simd => task.run::<_, 8, 3, 2>(simd, &mut tile)),
                (5, 2, 1, 2) => with_simd!(simd => task.run::<_, 8, 5, 2>(simd, &mut tile)),
                (.., 1) => with_simd!(simd => task.run::<_, 8, 1, 1>(simd, &mut tile)),
                _ => with_simd!(simd => task.run::<_, 8, 1, ANY_STRIDE>(simd, &mut tile)),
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
    /// Computes one vector of each of `ROWS` rows at a time.
    ///
    /// `TAPS` is 1, or the kernel's height if both strides are `STRIDE` and rows are not dilated. Then each vector of
    /// the input is read once for all the rows that it serves.
    #[inline(always)]
    fn run<S: Simd, const ROWS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        tile: &mut Tile<'_, f32>,
    ) {
        let Self { down, across, .. } = *self;
        let plane = down.extent * across.extent;
        for (row, channel) in tile.ranges().0.enumerate() {
            let input = &self.planes[channel / self.outputs * plane..][..plane];
            let epilogue = self.epilogue.channel(simd, channel, tile.offset(row));
            let output = tile.line(row);
            for y in (0..down.positions).step_by(ROWS) {
                for x in (0..across.positions).step_by(S::LANES) {
                    let mut sums = [simd.zero(); ROWS];
                    for tap_x in 0..across.kernel {
                        let reader =
                            Strided::<S, STRIDE>::new(simd, across.position(x, tap_x), across.stride, across.extent);
                        for tap_y in (0..down.kernel).step_by(TAPS) {
                            let mut weights = [simd.zero(); TAPS];
                            for (tap, weight) in weights.iter_mut().enumerate() {
                                *weight = simd.splat(self.weights.get(row, (tap_y + tap) * across.kernel + tap_x));
                            }
                            // How far apart the rows are that are read, and those that neighbouring outputs start at.
                            let (gap, step) = if TAPS == 1 { (down.stride, 1) } else { (1, STRIDE) };
                            let top = down.position(y, tap_y) as usize;
                            unroll!(line in 20 => if line < (ROWS - 1) * step + TAPS {
                                let index = top.wrapping_add(line * gap);
                                if index < down.extent {
                                    let vector = reader.load(input, index * across.extent, 0.0);
                                    unroll!(own in 8 => if own < ROWS && (own * step..own * step + TAPS).contains(&line) {
                                        sums[own] = simd.mul_add(vector, weights[line - own * step], sums[own]);
                                    });
                                }
                            });
                        }
                    }
                    unroll!(own in 8 => if own < ROWS && y + own < down.positions {
                        let start = (y + own) * across.positions;
                        epilogue.store(&mut output[..start + across.positions], start + x, sums[own]);
                    });
                }
            }
        }
    }
}
