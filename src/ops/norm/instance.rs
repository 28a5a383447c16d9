//! Instance norm.

use super::affine::{Affine, split_channels};
use super::batch::move_running;
use super::layers::group_norm;
use crate::error::{Result, bail};
use crate::ops::kernel::{Real, dense_floats, layer_parameter, map_rows, moments, slice_of, with_real};
use crate::tensor::{Array, Tensor};

/// Normalizes each channel of each sample by its own mean and variance, and moves the `running` ones towards the
/// batch's average of those.
///
/// # Safety
///
/// The caller guarantees that nothing else reads or writes the running statistics meanwhile.
pub(crate) unsafe fn instance_norm(
    input: &Tensor,
    running: Option<[&Tensor; 2]>,
    affine: Affine<'_>,
    momentum: f64,
    eps: f64,
) -> Result<Array> {
    let array = dense_floats(input)?;
    let (channels, plane) = split_channels(&array)?;
    if plane == 1 {
        bail!(Value, "it needs more than one value in a channel of a sample, but the shape is {:?}", array.shape());
    }
    let result = group_norm(input, channels.max(1), affine, eps)?;
    if let Some([mean, var]) = running {
        let checked = |name, tensor| layer_parameter(name, tensor, &[channels], &array);
        let old = [checked("running_mean", mean)?, checked("running_var", var)?];
        if array.numel() > 0 {
            let new = average_moments(&array, channels, plane)?;
            // SAFETY: the caller guarantees exclusive use of the running statistics.
            unsafe { move_running([mean, var], &old, &new, 1.0, momentum)? };
        }
    }
    Ok(result)
}

/// For each channel, the average over the samples of their means, and of their unbiased variances.
fn average_moments(input: &Array, channels: usize, plane: usize) -> Result<[Array; 2]> {
    let batch = input.shape()[0];
    let each = with_real!(input.dtype(), T => map_rows(input, plane, (&[batch, channels, 2], 2), |_, _, row: &[T], pair| {
        let (mean, squares) = moments(row);
        pair.copy_from_slice(&[mean.as_f64(), squares / (plane - 1) as f64]);
        Ok(())
    }))?;
    let average = |which: usize| {
        Array::compute(&[channels], |averages: &mut [f64]| {
            for (channel, average) in averages.iter_mut().enumerate() {
                let samples = slice_of::<f64>(&each)[2 * channel + which..].iter().step_by(2 * channels);
                *average = samples.sum::<f64>() / batch as f64;
            }
            Ok(())
        })
    };
    Ok([average(0)?, average(1)?])
}
