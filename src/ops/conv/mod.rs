//! Convolution and pooling. The input is `[batch, channels, ..]`, and may lack the batch.

#[cfg(feature = "python")]
mod blocks;
mod convolution;
mod depthwise;
mod options;
mod panels;
mod patches;
mod pool;
#[cfg(feature = "python")]
mod transposed;
mod window;
mod winograd;

pub use options::{AvgPoolOptions, ConvOptions, MaxPoolOptions};

use crate::error::Result;
use crate::ops::named;
use crate::tensor::Tensor;
use pool::{Divisor, Pooling};

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::blocks::{Blocks, fold, unfold};
    pub(crate) use super::convolution::{ConvPadding, conv};
    pub(crate) use super::pool::{Divisor, Pooling, avg_pool, max_pool, max_pool_indices};
    pub(crate) use super::transposed::{TransposedPadding, conv_transpose};
    pub(crate) use super::window::{Window, split_shape};
}

/// The cross-correlation of `[batch, channels, length]` with `weight`, plus `bias`. The batch may be absent.
///
/// The weight is `[out_channels, channels / groups, length]`.
pub fn conv1d(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions<1>) -> Result<Tensor> {
    named("conv1d", options.conv(input, weight, bias))
}

/// The cross-correlation of `[batch, channels, height, width]` with `weight`, plus `bias`. The batch may be absent.
///
/// The weight is `[out_channels, channels / groups, height, width]`.
///
/// ```
/// use fatwood::ops::{ConvOptions, conv2d};
/// use fatwood::{DType, Tensor};
///
/// let (image, weight) = (Tensor::ones(&[1, 3, 3], DType::F32)?, Tensor::ones(&[1, 1, 3, 3], DType::F32)?);
/// let sums = conv2d(&image, &weight, None, ConvOptions::default().padding([1, 1]))?;
/// assert_eq!(sums.to_vec::<f32>()?, [4., 6., 4., 6., 9., 6., 4., 6., 4.]);
/// # Ok::<(), fatwood::Error>(())
/// ```
pub fn conv2d(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions<2>) -> Result<Tensor> {
    named("conv2d", options.conv(input, weight, bias))
}

/// The greatest element of each window of `[batch, channels, length]`. The batch may be absent.
pub fn max_pool1d(input: &Tensor, kernel_size: [usize; 1], options: MaxPoolOptions<1>) -> Result<Tensor> {
    named("max_pool1d", options.pool(input, kernel_size))
}

/// [`max_pool1d`] over whatever windows give a result of `output_size`.
pub fn adaptive_max_pool1d(input: &Tensor, output_size: [usize; 1]) -> Result<Tensor> {
    named("adaptive_max_pool1d", pool::max_pool(input, &Pooling::Adaptive(output_size.map(Some).into())))
}

/// The greatest element of each window of `[batch, channels, height, width]`. The batch may be absent.
pub fn max_pool2d(input: &Tensor, kernel_size: [usize; 2], options: MaxPoolOptions<2>) -> Result<Tensor> {
    named("max_pool2d", options.pool(input, kernel_size))
}

/// [`max_pool2d`] over whatever windows give a result of `output_size`.
pub fn adaptive_max_pool2d(input: &Tensor, output_size: [usize; 2]) -> Result<Tensor> {
    named("adaptive_max_pool2d", pool::max_pool(input, &Pooling::Adaptive(output_size.map(Some).into())))
}

/// The mean of each window of `[batch, channels, length]`. The batch may be absent.
pub fn avg_pool1d(input: &Tensor, kernel_size: [usize; 1], options: AvgPoolOptions<1>) -> Result<Tensor> {
    named("avg_pool1d", options.pool(input, kernel_size))
}

/// [`avg_pool1d`] over whatever windows give a result of `output_size`.
pub fn adaptive_avg_pool1d(input: &Tensor, output_size: [usize; 1]) -> Result<Tensor> {
    named(
        "adaptive_avg_pool1d",
        pool::avg_pool(input, &Pooling::Adaptive(output_size.map(Some).into()), Divisor::Elements),
    )
}

/// The mean of each window of `[batch, channels, height, width]`. The batch may be absent.
pub fn avg_pool2d(input: &Tensor, kernel_size: [usize; 2], options: AvgPoolOptions<2>) -> Result<Tensor> {
    named("avg_pool2d", options.pool(input, kernel_size))
}

/// [`avg_pool2d`] over whatever windows give a result of `output_size`.
pub fn adaptive_avg_pool2d(input: &Tensor, output_size: [usize; 2]) -> Result<Tensor> {
    named(
        "adaptive_avg_pool2d",
        pool::avg_pool(input, &Pooling::Adaptive(output_size.map(Some).into()), Divisor::Elements),
    )
}
