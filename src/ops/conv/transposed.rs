//! Transposed convolution: the weights times the input give patches, which are added into the result (col2im).

use super::convolution::{TILE_POSITIONS, weight_mismatch};
use super::patches::PatchMap;
use super::window::{Window, WindowAxes, split_shape, volumes};
use crate::error::Result;
use crate::ops::kernel::{Real, compute_dtype, dense_floats, layer_parameter, slice_of, volume, with_real};
use crate::ops::matmul::{Matrix, MatrixBatch, PanelBuffers, Tile, tiles, weight_matrices};
use crate::parallel;
use crate::tensor::{Array, Scratch, Tensor};

/// About how many rows of patches one product gives: enough to pay for packing the input, and few enough for the cache.
const PATCH_ROWS: usize = 192;

/// What is cut from both sides of each dimension of the result, and what is then added at its end.
pub(crate) struct TransposedPadding {
    pub padding: Vec<usize>,
    pub output_padding: Vec<usize>,
}

/// The gradient of a convolution by its input. The weight is `[channels, out_channels / groups, kernel..]`.
pub(crate) fn conv_transpose(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    TransposedPadding { padding, output_padding }: &TransposedPadding,
    groups: usize,
) -> Result<Array> {
    let (input, weight, dims) = (dense_floats(input)?, weight_matrices(weight)?, window.stride.len());
    let (batch, channels, _) = split_shape(input.shape(), dims)?;
    let (outputs, kernel) = match weight.geometry.shape[..] {
        [inputs, outputs, ref kernel @ ..]
            if kernel.len() == dims
                && inputs == channels
                && (1..=channels).contains(&groups)
                && channels % groups == 0 =>
        {
            (outputs, kernel)
        }
        _ => return Err(weight_mismatch(input.shape(), &weight.geometry.shape, groups)),
    };
    let axes = window.transposed(input.shape(), kernel, padding, output_padding)?;
    let shape = [batch, &[outputs * groups], &axes.map(|axis| axis.extent)[axes.len() - dims..]].concat();
    let bias = bias.map(|bias| layer_parameter("bias", bias, &[outputs * groups], &input)).transpose()?;
    let columns = outputs * volume(kernel);
    let weight = weight.reshaped(&[channels, columns])?;
    let planes = input.clone().cast(compute_dtype(input.dtype()))?.contiguous()?;
    let result = with_real!(input.dtype(), T => Array::compute(&shape, |output: &mut [T]| {
        let bias = bias.as_ref().map(slice_of);
        TransposedConvolution { input: slice_of(&planes), weight: &weight, bias, axes, groups, outputs }.run(output)
    }));
    result?.cast(input.dtype())
}

struct TransposedConvolution<'a, T> {
    input: &'a [T],
    weight: &'a MatrixBatch,
    bias: Option<&'a [T]>,
    /// The window slides over the result, and has a position for each element of an input plane.
    axes: WindowAxes,
    groups: usize,
    /// The output channels of a group.
    outputs: usize,
}

impl<T: Real> TransposedConvolution<'_, T> {
    /// Patches overlap, so each task takes whole planes of the result.
    fn run(&self, output: &mut [T]) -> Result<()> {
        let ([plane, positions, taps], outputs) = (volumes(&self.axes), self.outputs);
        let width = self.weight.shape()[0] / self.groups;
        let cost = volume(&[output.len() / plane, taps, positions, width + 16]);
        let splits = parallel::threads_for(cost).div_ceil(output.len() / plane / outputs);
        let block = outputs.div_ceil(outputs.div_ceil(PATCH_ROWS.div_ceil(taps)).next_multiple_of(splits));

        let tasks = tiles(output, [outputs, plane], [block, plane]);
        parallel::compute(tasks, cost, |(space, patches): &mut (PanelBuffers, Scratch), mut tile| {
            let (channels, group) = (tile.ranges().0, tile.batch % self.groups);
            for (line, channel) in tile.lines().zip(channels.clone()) {
                line.fill(self.bias.map_or(T::zero(), |bias| bias[group * outputs + channel]));
            }
            let planes = &self.input[tile.batch * width * positions..][..width * positions];
            let rows = channels.start * taps..channels.end * taps;
            let weights = self.weight.panel(0, group * width..(group + 1) * width, rows.clone(), space)?.transposed();
            for first in (0..positions).step_by(TILE_POSITIONS) {
                let len = TILE_POSITIONS.min(positions - first);
                let patches = patches.slice::<T>(volume(&[rows.len(), len]))?;
                let planes = Matrix::new(planes, first as isize, [width, len], [positions as isize, 1]);
                Tile::whole(patches, [rows.len(), len]).multiply(weights, planes, T::one(), false);
                let map = PatchMap::new(&self.axes, first..first + len);
                tile.lines().zip(patches.chunks(taps * len)).for_each(|(line, patches)| map.scatter_add(patches, line));
            }
            Ok(())
        })
    }
}
