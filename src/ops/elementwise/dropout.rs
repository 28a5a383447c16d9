//! Dropout.

use crate::error::{Result, bail};
use crate::ops::kernel::{Real, dense, dense_floats, with_real, zip};
use crate::tensor::{Array, DType, Tensor};

pub(crate) fn check_probability(p: f64) -> Result<()> {
    if !(0.0..=1.0).contains(&p) {
        bail!(Value, "the probability of dropping an element must be from 0 to 1, not {p}");
    }
    Ok(())
}

/// Zeroes each element with probability `p`, and scales the others up to keep the mean.
pub(crate) fn dropout(input: &Tensor, p: f64) -> Result<Array> {
    dropout_slices(input, p, input.shape().len())
}

/// [`dropout`] of whole slices: one draw decides for all elements that agree in the `leading` dimensions.
pub(crate) fn dropout_slices(input: &Tensor, p: f64, leading: usize) -> Result<Array> {
    let (input, draws) = with_draws(input, p, leading)?;
    with_real!(input.dtype(), T => zip([&input, &draws], input.dtype(), dropout_formula::<T>(p)))
}

/// Sets each element to the lower limit of the SELU with probability `p`, and then restores the mean and the variance.
#[cfg(feature = "python")]
pub(crate) fn alpha_dropout(input: &Tensor, p: f64) -> Result<Array> {
    use super::activation::{SELU_ALPHA, SELU_SCALE};

    let ((input, draws), limit) = (with_draws(input, p, input.shape().len())?, -SELU_ALPHA * SELU_SCALE);
    let scale = if p < 1.0 { ((limit * limit * p + 1.0) * (1.0 - p)).sqrt().recip() } else { 0.0 };
    zip([&input, &draws], input.dtype(), |x: f64, draw| scale * (if draw < p { limit } else { x } - limit * p))
}

/// The input, and a uniform random number for each position in its `leading` dimensions.
fn with_draws(input: &Tensor, p: f64, leading: usize) -> Result<(Array, Array)> {
    check_probability(p)?;
    let input = dense_floats(input)?;
    let mut shape = input.shape().to_vec();
    shape[leading..].fill(1);
    Ok((input, dense(&Tensor::rand(&shape, DType::F32)?)?))
}

/// The result for an element, given a uniform random number from 0 up to 1.
pub(crate) fn dropout_formula<T: Real>(p: f64) -> impl Fn(T, T) -> T {
    let (scale, p) = (T::of(1.0 / (1.0 - p)), T::of(p));
    move |x, draw| x * if draw < p { T::zero() } else { scale }
}
