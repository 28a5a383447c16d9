//! The options of convolution and pooling, with torch's names and defaults.

use super::convolution::ConvPadding;
use super::pool::{Divisor, Pooling};
use super::window::Window;
use super::{convolution, pool};
use crate::error::Result;
use crate::ops::kernel::Fusion;
use crate::tensor::{Array, Tensor};

/// The options of [`conv1d`](super::conv1d) and [`conv2d`](super::conv2d), over `N` dimensions.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct ConvOptions<const N: usize> {
    stride: [usize; N],
    /// `None` keeps the extents.
    padding: Option<[usize; N]>,
    dilation: [usize; N],
    groups: usize,
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self { stride: [1; N], padding: Some([0; N]), dilation: [1; N], groups: 1 }
    }
}

impl<const N: usize> ConvOptions<N> {
    /// The step between windows. The default is 1.
    pub fn stride(self, stride: [usize; N]) -> Self {
        Self { stride, ..self }
    }

    /// The zeros that are added on both sides. The default is 0.
    pub fn padding(self, padding: [usize; N]) -> Self {
        Self { padding: Some(padding), ..self }
    }

    /// Pads so that the result has the extents of the input, as torch's `padding="same"` does. It needs a stride of 1.
    pub fn same_padding(self) -> Self {
        Self { padding: None, ..self }
    }

    /// The distance between the elements that the kernel reads. The default is 1.
    pub fn dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// How many separate groups the channels form. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub(super) fn conv(self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Array> {
        let window = Window { stride: self.stride.into(), dilation: self.dilation.into() };
        let padding = self.padding.map_or(ConvPadding::Same, |amounts| ConvPadding::Each(amounts.into()));
        convolution::conv(input, weight, bias, &window, &padding, self.groups, &Fusion::default())
    }
}

/// The options of [`max_pool1d`](super::max_pool1d) and [`max_pool2d`](super::max_pool2d), over `N` dimensions.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct MaxPoolOptions<const N: usize> {
    stride: Option<[usize; N]>,
    padding: [usize; N],
    dilation: [usize; N],
    ceil_mode: bool,
}

impl<const N: usize> Default for MaxPoolOptions<N> {
    fn default() -> Self {
        Self { stride: None, padding: [0; N], dilation: [1; N], ceil_mode: false }
    }
}

impl<const N: usize> MaxPoolOptions<N> {
    /// The step between windows. The default is the kernel size.
    pub fn stride(self, stride: [usize; N]) -> Self {
        Self { stride: Some(stride), ..self }
    }

    /// What is added on both sides, up to half of the kernel size. The default is 0.
    pub fn padding(self, padding: [usize; N]) -> Self {
        Self { padding, ..self }
    }

    /// The distance between the elements that the kernel reads. The default is 1.
    pub fn dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// Whether a last window that reaches past the end counts. By default it does not.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    pub(super) fn pool(self, input: &Tensor, kernel: [usize; N]) -> Result<Array> {
        pool::max_pool(input, &sliding(kernel, self.stride, self.padding, self.dilation, self.ceil_mode))
    }
}

/// The options of [`avg_pool1d`](super::avg_pool1d) and [`avg_pool2d`](super::avg_pool2d), over `N` dimensions.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct AvgPoolOptions<const N: usize> {
    stride: Option<[usize; N]>,
    padding: [usize; N],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Option<i64>,
}

impl<const N: usize> Default for AvgPoolOptions<N> {
    fn default() -> Self {
        Self { stride: None, padding: [0; N], ceil_mode: false, count_include_pad: true, divisor_override: None }
    }
}

impl<const N: usize> AvgPoolOptions<N> {
    /// The step between windows. The default is the kernel size.
    pub fn stride(self, stride: [usize; N]) -> Self {
        Self { stride: Some(stride), ..self }
    }

    /// What is added on both sides, up to half of the kernel size. The default is 0.
    pub fn padding(self, padding: [usize; N]) -> Self {
        Self { padding, ..self }
    }

    /// Whether a last window that reaches past the end counts. By default it does not.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether the padding counts towards the mean, as it does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    /// What each window's sum is divided by, in place of its count.
    pub fn divisor_override(self, divisor_override: i64) -> Self {
        Self { divisor_override: Some(divisor_override), ..self }
    }

    pub(super) fn pool(self, input: &Tensor, kernel: [usize; N]) -> Result<Array> {
        let pooling = sliding(kernel, self.stride, self.padding, [1; N], self.ceil_mode);
        pool::avg_pool(input, &pooling, Divisor::new(self.count_include_pad, self.divisor_override))
    }
}

fn sliding<const N: usize>(
    kernel: [usize; N],
    stride: Option<[usize; N]>,
    padding: [usize; N],
    dilation: [usize; N],
    ceil_mode: bool,
) -> Pooling {
    let window = Window { stride: stride.unwrap_or(kernel).into(), dilation: dilation.into() };
    Pooling::Sliding { kernel: kernel.into(), padding: padding.into(), window, ceil_mode }
}
