//! Cutting an image into the blocks under a sliding window, and adding such blocks up again.

use super::patches::PatchMap;
use super::window::{Window, WindowAxes, split_shape, volumes};
use crate::error::{Result, bail};
use crate::ops::kernel::{ELEMENT_COST, Real, compute_dtype, dense_floats, slice_of, volume, with_real};
use crate::parallel;
use crate::tensor::{Array, Tensor};

/// A window over the height and the width.
pub(crate) struct Blocks {
    pub kernel: Vec<usize>,
    pub padding: Vec<usize>,
    pub window: Window,
}

impl Blocks {
    fn over(&self, shape: &[usize]) -> Result<WindowAxes> {
        let padding: Vec<_> = self.padding.iter().map(|&amount| [amount; 2]).collect();
        self.window.over(shape, &self.kernel, &padding, false)
    }
}

/// `[batch, channels, height, width]` as `[batch, channels * taps, blocks]`. The batch may be absent.
pub(crate) fn unfold(input: &Tensor, blocks: &Blocks) -> Result<Array> {
    let input = dense_floats(input)?;
    let (axes, (batch, channels, _)) = (blocks.over(input.shape())?, split_shape(input.shape(), 2)?);
    let [plane, positions, taps] = volumes(&axes);
    let (shape, lens) =
        ([batch, &[volume(&[channels, taps]), positions]].concat(), [plane, volume(&[taps, positions])]);
    with_real!(input.dtype(), T => each_channel::<T>(&input, &shape, &axes, lens, PatchMap::gather))
}

/// The reverse of [`unfold`], to an image of `size`. Where blocks overlap, they are added.
pub(crate) fn fold(input: &Tensor, size: &[usize], blocks: &Blocks) -> Result<Array> {
    let input = dense_floats(input)?;
    let (axes, (batch, rows, found)) = (blocks.over(&[&[1], size].concat())?, split_shape(input.shape(), 1)?);
    let [plane, positions, taps] = volumes(&axes);
    if !rows.is_multiple_of(taps) || found != [positions] {
        let expected = format!("a multiple of {taps} rows, and {positions} columns");
        bail!(Value, "for an output_size of {size:?} the input must have {expected}, not shape {:?}", input.shape());
    }
    let (shape, lens) = ([batch, &[rows / taps], size].concat(), [volume(&[taps, positions]), plane]);
    with_real!(input.dtype(), T => each_channel::<T>(&input, &shape, &axes, lens, PatchMap::scatter_add))
}

/// Calls `transfer` on each channel of the input, with that of the zeroed result. Those have the given lengths.
fn each_channel<T: Real>(
    input: &Array,
    shape: &[usize],
    axes: &WindowAxes,
    [input_len, output_len]: [usize; 2],
    transfer: fn(&PatchMap, &[T], &mut [T]),
) -> Result<Array> {
    let wide = input.clone().cast(compute_dtype(input.dtype()))?.contiguous()?;
    let result = Array::compute(shape, |output: &mut [T]| {
        let (map, cost) =
            (PatchMap::new(axes, 0..volumes(axes)[1]), volume(&[output.len().max(wide.numel()), ELEMENT_COST]));
        let tasks = slice_of::<T>(&wide).chunks(input_len).zip(output.chunks_mut(output_len));
        parallel::compute(tasks, cost, |(): &mut (), (channel, output)| {
            output.fill(T::zero());
            transfer(&map, channel, output);
            Ok(())
        })
    });
    result?.cast(input.dtype())
}
