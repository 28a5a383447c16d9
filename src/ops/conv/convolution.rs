//! Convolution, as a product of the weights and the input's patches (im2col), a tile at a time.

use super::patches::PatchMap;
use super::window::{Window, WindowAxes, split_shape, volumes};
use crate::error::{Error, Result, bail};
use crate::ops::kernel::{Real, compute_dtype, dense_floats, layer_parameter, slice_of, volume, with_real};
use crate::ops::matmul::{KERNEL_WIDTH, Matrix, MatrixBatch, PanelBuffers, tiles, weight_matrices};
use crate::parallel;
use crate::tensor::{Array, Scratch, Tensor};

/// The output positions of a tile.
pub(super) const TILE_POSITIONS: usize = 4 * KERNEL_WIDTH;
/// How many elements of patches are laid out at a time. They stay in the L2 cache.
const PATCHES: usize = 1 << 15;

pub(crate) enum ConvPadding {
    /// For each dimension, the amount on both sides.
    Each(Vec<usize>),
    /// As much as keeps the extents. If the total is odd, the extra element goes at the end.
    Same,
}

/// Convolves over as many dimensions as `window` has. The result has the dtype of `input`.
pub(crate) fn conv(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    padding: &ConvPadding,
    groups: usize,
) -> Result<Array> {
    let (input, weight) = (dense_floats(input)?, weight_matrices(weight)?);
    let ConvShapes { outputs, width, axes, shape } =
        check_conv(input.shape(), &weight.geometry.shape, window, padding, groups)?;
    let bias = bias.map(|bias| layer_parameter("bias", bias, &[outputs], &input)).transpose()?;
    let weight = weight.reshaped(&[outputs, width * volumes(&axes)[2]])?;
    let planes = input.clone().cast(compute_dtype(input.dtype()))?.contiguous()?;
    let result = with_real!(input.dtype(), T => Array::compute(&shape, |output: &mut [T]| {
        let bias = bias.as_ref().map(slice_of);
        Convolution { input: slice_of(&planes), weight: &weight, bias, axes, groups, width }.run(output)
    }));
    result?.cast(input.dtype())
}

struct ConvShapes {
    /// The output channels of all groups.
    outputs: usize,
    /// The input channels of one group.
    width: usize,
    axes: WindowAxes,
    /// The shape of the result.
    shape: Vec<usize>,
}

fn check_conv(
    input: &[usize],
    weight: &[usize],
    window: &Window,
    padding: &ConvPadding,
    groups: usize,
) -> Result<ConvShapes> {
    let dims = window.stride.len();
    let (batch, channels, _) = split_shape(input, dims)?;
    let (outputs, width, kernel) = match *weight {
        [outputs, width, ref kernel @ ..]
            if kernel.len() == dims
                && groups > 0
                && outputs % groups == 0
                && width.checked_mul(groups) == Some(channels) =>
        {
            (outputs, width, kernel)
        }
        _ => return Err(weight_mismatch(input, weight, groups)),
    };
    let padding: Vec<_> = match padding {
        ConvPadding::Each(amounts) => amounts.iter().map(|&amount| [amount; 2]).collect(),
        ConvPadding::Same if window.stride.iter().any(|&stride| stride != 1) => {
            bail!(Value, "padding \"same\" needs a stride of 1, not {:?}", window.stride)
        }
        ConvPadding::Same => {
            let totals =
                kernel.iter().zip(&window.dilation).map(|(size, &gap)| size.saturating_sub(1).saturating_mul(gap));
            totals.map(|total| [total / 2, total.div_ceil(2)]).collect()
        }
    };
    let axes = window.over(input, kernel, &padding, false)?;
    let shape = [batch, &[outputs], &axes.map(|axis| axis.positions)[axes.len() - dims..]].concat();
    Ok(ConvShapes { outputs, width, axes, shape })
}

pub(super) fn weight_mismatch(input: &[usize], weight: &[usize], groups: usize) -> Error {
    let message = format!("input of shape {input:?} does not fit a weight of shape {weight:?} with groups={groups}");
    Error::Value(message).with_values(weight, input)
}

struct Convolution<'a, T> {
    input: &'a [T],
    weight: &'a MatrixBatch,
    bias: Option<&'a [T]>,
    axes: WindowAxes,
    groups: usize,
    /// The input channels of a group.
    width: usize,
}

impl<T: Real> Convolution<'_, T> {
    fn run(&self, output: &mut [T]) -> Result<()> {
        let [plane, positions, taps] = volumes(&self.axes);
        let is_pointwise = self.width == 0
            || taps == 1 && self.axes.iter().all(|axis| (axis.stride, axis.positions) == (1, axis.extent));
        let outputs = self.weight.shape()[0] / self.groups;
        let cost = volume(&[output.len() / outputs, outputs + 16, self.width, taps]);
        let size = tile_size([outputs, positions], output.len(), parallel::threads_for(cost));

        let tasks = tiles(output, [outputs, positions], size);
        parallel::compute(tasks, cost, |(space, patches): &mut (PanelBuffers, Scratch), mut tile| {
            let (rows, positions) = tile.ranges();
            let first = tile.batch % self.groups * outputs;
            let rows = first + rows.start..first + rows.end;
            for (line, row) in tile.lines().zip(rows.clone()) {
                line.fill(self.bias.map_or(T::zero(), |bias| bias[row]));
            }
            let planes = &self.input[tile.batch * self.width * plane..][..self.width * plane];
            if is_pointwise {
                let weights = self.weight.panel(0, rows, 0..self.width, space)?;
                let planes =
                    Matrix::new(planes, positions.start as isize, [self.width, positions.len()], [plane as isize, 1]);
                tile.multiply(weights, planes, T::one(), true);
                return Ok(());
            }

            // Every channel has its padding in the same spots, so those are zeroed once.
            let (map, per_channel) = (PatchMap::new(&self.axes, positions.clone()), taps * positions.len());
            let step = self.width.div_ceil(self.width.div_ceil(PATCHES.div_ceil(per_channel)).max(1)).max(1);
            let patches = patches.slice::<T>(step * per_channel)?;
            patches.fill(T::zero());
            for (planes, first) in planes.chunks(step * plane).zip((0..).step_by(step * taps)) {
                for (plane, patches) in planes.chunks(plane).zip(patches.chunks_mut(per_channel)) {
                    map.gather(plane, patches);
                }
                let depth = planes.len() / plane * taps;
                let weights = self.weight.panel(0, rows.clone(), first..first + depth, space)?;
                tile.multiply(weights, Matrix::row_major(patches, [depth, positions.len()]), T::one(), true);
            }
            Ok(())
        })
    }
}

/// Each tile lays out its patches and reads its weights, so channels are split only if positions are few.
fn tile_size([outputs, positions]: [usize; 2], total: usize, threads: usize) -> [usize; 2] {
    let (matrices, across) = (total / outputs / positions, positions.div_ceil(TILE_POSITIONS));
    let mut down = 1;
    while threads > 1 && outputs / down >= 64 && matrices * across * down < 4 * threads {
        if (matrices * across * down).is_multiple_of(threads) {
            break;
        }
        down += 1;
    }
    [outputs.div_ceil(down), positions.div_ceil(across).next_multiple_of(16)]
}
