//! Checks a convolution, and picks its kernel.

use super::patches::PatchMap;
use super::window::{Window, WindowAxes, split_shape, volumes};
use crate::error::{Error, Result, bail};
use crate::ops::kernel::{Epilogue, Fusion, compute_dtype, dense_floats, layer_parameter, slice_of, volume};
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

/// Convolves over as many dimensions as `window` has, in the dtype of `input`, and then does what `fusion` says.
pub(crate) fn conv(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    padding: &ConvPadding,
    groups: usize,
    fusion: &Fusion<'_>,
) -> Result<Array> {
    let (input, weight) = (dense_floats(input)?, weight_matrices(weight)?);
    let ConvShapes { outputs, width, axes, shape } =
        check_conv(input.shape(), &weight.geometry.shape, window, padding, groups)?;
    let bias = bias.map(|bias| layer_parameter("bias", bias, &[outputs], &input)).transpose()?;
    let weight = weight.reshaped(&[outputs, width * volumes(&axes)[2]])?;
    let planes = input.clone().cast(compute_dtype(input.dtype()))?.contiguous()?;
    let convolution = Convolution { input: &planes, weight: &weight, axes, groups, width };
    fusion.run(
        (&shape, shape.len() - window.stride.len() - 1, input.dtype()),
        bias.as_ref(),
        |epilogue, output| convolution.run(epilogue, output),
        |bias, output| convolution.run_wide(bias, output),
    )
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

/// A convolution whose shapes fit. The weights are a matrix with a row for each output channel.
pub(super) struct Convolution<'a> {
    /// Row-major, in the type of the result.
    pub input: &'a Array,
    pub weight: &'a MatrixBatch,
    pub axes: WindowAxes,
    pub groups: usize,
    /// The input channels of a group.
    pub width: usize,
}

impl Convolution<'_> {
    /// The output channels of a group.
    pub fn outputs(&self) -> usize {
        self.weight.shape()[0] / self.groups
    }

    /// Whether each row of weights is contiguous, also once it is converted.
    pub fn has_contiguous_rows(&self) -> bool {
        self.weight.strides()[1] == 1 && self.weight.strides()[0].unsigned_abs() > 1
    }

    fn run(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        if self.suits_depthwise() {
            self.depthwise(epilogue, output)
        } else if self.is_pointwise() && volumes(&self.axes)[0] == 1 && self.has_contiguous_rows() {
            self.by_dots(epilogue, output)
        } else if self.suits_winograd() {
            self.by_winograd(epilogue, output)
        } else {
            self.by_panels(epilogue, output)
        }
    }

    /// In float64: the `gemm` crate multiplies the weights by the patches of one channel at a time.
    fn run_wide(&self, bias: Option<&[f64]>, output: &mut [f64]) -> Result<()> {
        let ([plane, positions, taps], outputs) = (volumes(&self.axes), self.outputs());
        let cost = volume(&[output.len() / outputs, outputs + 16, self.width, taps]);
        let tasks = tiles(output, [outputs, positions], [outputs, TILE_POSITIONS]);
        parallel::compute(tasks, cost, |(space, patches): &mut (PanelBuffers, Scratch), mut tile| {
            let (first, positions) = (tile.batch % self.groups * outputs, tile.ranges().1);
            for (line, row) in tile.lines().zip(first..) {
                line.fill(bias.map_or(0.0, |bias| bias[row]));
            }
            // Every channel has its padding in the same spots, so those are zeroed once.
            let (map, per_channel) = (PatchMap::new(&self.axes, positions.clone()), taps * positions.len());
            let step = PATCHES.div_ceil(per_channel);
            let patches = patches.slice::<f64>(step * per_channel)?;
            patches.fill(0.0);
            let planes = &slice_of::<f64>(self.input)[tile.batch * self.width * plane..][..self.width * plane];
            for (planes, done) in planes.chunks(step * plane).zip((0..).step_by(step * taps)) {
                for (plane, patches) in planes.chunks(plane).zip(patches.chunks_mut(per_channel)) {
                    map.gather(plane, patches);
                }
                let depth = planes.len() / plane * taps;
                let weights = self.weight.panel(0, first..first + outputs, done..done + depth, space)?;
                tile.multiply(weights, Matrix::row_major(patches, [depth, positions.len()]), 1.0, true);
            }
            Ok(())
        })
    }
}
