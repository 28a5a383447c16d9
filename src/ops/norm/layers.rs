//! Layer, RMS and group norm, which take their statistics from each sample.

use super::affine::{Affine, channel_value, inverse_deviation, split_channels};
use crate::error::{Result, bail, err};
use crate::ops::kernel::{
    Real, add_slice, dense_floats, map_rows, map_slice, moments, slice_of, sum_of, update_slice, update_slice_with,
    with_real,
};
use crate::tensor::{Array, Tensor};

pub(crate) fn layer_norm(input: &Tensor, shape: &[usize], affine: Affine<'_>, eps: f64) -> Result<Array> {
    let (input, affine) = check_trailing(input, shape, affine)?;
    with_real!(input.dtype(), T => over_trailing(&input, shape, &affine, eps, moments::<T>))
}

/// The default `eps` is the machine epsilon of the compute type.
pub(crate) fn rms_norm(input: &Tensor, shape: &[usize], affine: Affine<'_>, eps: Option<f64>) -> Result<Array> {
    let (input, affine) = check_trailing(input, shape, affine)?;
    with_real!(input.dtype(), T => {
        let eps = eps.unwrap_or(T::EPSILON.as_f64());
        over_trailing(&input, shape, &affine, eps, |row: &[T]| (0.0, sum_of(row, |x| x * x)))
    })
}

/// The input, weight and bias of a norm over the trailing `shape`.
fn check_trailing(input: &Tensor, shape: &[usize], affine: Affine<'_>) -> Result<(Array, [Option<Array>; 2])> {
    let input = dense_floats(input)?;
    if shape.is_empty() || !input.shape().ends_with(shape) {
        let error = err!(Value, "shape {:?} does not end in the normalized shape {shape:?}", input.shape());
        return Err(error.with_values(shape, input.shape()));
    }
    let affine = affine.checked(shape, &input)?;
    Ok((input, affine))
}

/// Normalizes over the trailing `shape`. `measure` gives a row's centre, and its sum of squares around that.
fn over_trailing<T: Real>(
    input: &Array,
    shape: &[usize],
    affine: &[Option<Array>; 2],
    eps: f64,
    measure: fn(&[T]) -> (T, f64),
) -> Result<Array> {
    let len = shape.iter().product();
    let [weight, bias] = affine.each_ref().map(|values| values.as_ref().map(slice_of::<T>));
    let normalized = map_rows(input, len, (input.shape(), len), |_, _, row: &[T], output| {
        let (centre, squares) = measure(row);
        let scale: T = inverse_deviation(squares / len as f64, eps);
        map_slice(row, output, &move |x| (x - centre) * scale);
        weight.inspect(|weight| update_slice_with(output, weight, &|x, weight| x * weight));
        bias.inspect(|bias| add_slice(output, bias));
        Ok(())
    });
    normalized?.cast(input.dtype())
}

/// The channels, and the elements of one channel of one sample.
fn check_groups(input: &Array, groups: usize) -> Result<(usize, usize)> {
    let (channels, plane) = split_channels(input)?;
    if groups == 0 || !channels.is_multiple_of(groups) {
        bail!(Value, "the {channels} channels of shape {:?} do not make {groups} equal groups", input.shape());
    }
    Ok((channels, plane))
}

pub(crate) fn group_norm(input: &Tensor, groups: usize, affine: Affine<'_>, eps: f64) -> Result<Array> {
    let input = dense_floats(input)?;
    let (channels, plane) = check_groups(&input, groups)?;
    let ([weight, bias], width) = (affine.checked(&[channels], &input)?, channels / groups);
    let len = width * plane;
    let normalized = with_real!(input.dtype(), T => map_rows(&input, len, (input.shape(), len), |_, at, row, output| {
        let (mean, squares) = moments::<T>(row);
        let scale: T = inverse_deviation(squares / len as f64, eps);
        output.copy_from_slice(row);
        for (output, channel) in output.chunks_mut(plane).zip(at % groups * width..) {
            let (scale, shift) = (scale * channel_value(&weight, channel, 1.0), channel_value(&bias, channel, 0.0));
            update_slice(output, &move |x| (x - mean) * scale + shift);
        }
        Ok(())
    }));
    normalized?.cast(input.dtype())
}
