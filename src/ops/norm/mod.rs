//! Normalization. A result has the dtype of the input, whatever that of the weights.

mod affine;
mod batch;
#[cfg(feature = "python")]
mod instance;
mod layers;
mod vector;

use crate::error::Result;
use crate::ops::named;
use crate::tensor::Tensor;
use affine::Affine;
pub(crate) use batch::RunningNorm;

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::affine::Affine;
    pub(crate) use super::batch::{RunningNorm, batch_norm, batch_norm_training};
    pub(crate) use super::instance::instance_norm;
    pub(crate) use super::layers::{group_norm, layer_norm, rms_norm};
    pub(crate) use super::vector::{normalize, renorm};
}

const DEFAULT_EPS: f64 = 1e-5;

/// The options of [`layer_norm`], [`rms_norm`], [`group_norm`] and [`batch_norm`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct NormOptions<'a> {
    affine: Affine<'a>,
    eps: Option<f64>,
}

impl<'a> NormOptions<'a> {
    /// What the normalized input is multiplied by.
    pub fn weight(self, weight: Option<&'a Tensor>) -> Self {
        Self { affine: Affine { weight, ..self.affine }, ..self }
    }

    /// What is added last.
    pub fn bias(self, bias: Option<&'a Tensor>) -> Self {
        Self { affine: Affine { bias, ..self.affine }, ..self }
    }

    /// What is added to the variance. As in torch, the default is 1e-5, or for [`rms_norm`] the machine epsilon.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }
}

/// Normalizes over the trailing `normalized_shape` to mean 0 and variance 1. The weight and bias have that shape.
pub fn layer_norm(input: &Tensor, normalized_shape: &[usize], options: NormOptions<'_>) -> Result<Tensor> {
    named("layer_norm", layers::layer_norm(input, normalized_shape, options.affine, options.eps.unwrap_or(DEFAULT_EPS)))
}

/// Divides by the root of the mean square over the trailing `normalized_shape`. The weight and bias have that shape.
pub fn rms_norm(input: &Tensor, normalized_shape: &[usize], options: NormOptions<'_>) -> Result<Tensor> {
    named("rms_norm", layers::rms_norm(input, normalized_shape, options.affine, options.eps))
}

/// Normalizes each group of channels, in each sample of `[batch, channels, ..]`, to mean 0 and variance 1.
pub fn group_norm(input: &Tensor, num_groups: usize, options: NormOptions<'_>) -> Result<Tensor> {
    named("group_norm", layers::group_norm(input, num_groups, options.affine, options.eps.unwrap_or(DEFAULT_EPS)))
}

/// Normalizes each channel of `[batch, channels, ..]` by the running statistics, as torch does in eval mode.
pub fn batch_norm(
    input: &Tensor,
    running_mean: &Tensor,
    running_var: &Tensor,
    options: NormOptions<'_>,
) -> Result<Tensor> {
    let (running, eps) = ([running_mean, running_var], options.eps.unwrap_or(DEFAULT_EPS));
    named("batch_norm", batch::batch_norm(input, Some(running), options.affine, eps))
}

/// Divides by the norm of order `p` along `dims`, or by `eps` where that is greater.
pub fn normalize(input: &Tensor, p: f64, dims: &[isize], eps: f64) -> Result<Tensor> {
    named("normalize", vector::normalize(input, p, dims, eps))
}
