//! The convolutions, poolings and other sliding windows of `fatwood.nn.functional`.

use pyo3::prelude::*;

use super::arguments::{Either, Integers, NameOr, OutputSize, Ranked, count};
use super::functions;
use crate::Tensor;
use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Blocks, ConvPadding, Divisor, Fusion, Pooling, TransposedPadding, Window};
use crate::tensor::Array;

macro_rules! windows {
    (
        $register:ident, $dims:literal: $conv:ident, $transposed:ident, $max:ident, $avg:ident, $adaptive_max:ident,
        $adaptive_avg:ident
    ) => {
        functions! {
            $register;

            /// The cross-correlation with `weight`, with or without a batch. `padding` may be "valid" or "same".
            fn $conv(
                input: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Integers, padding: NameOr<Integers>,
                dilation: Integers, groups: isize
            ) [weight, bias=None, stride=one(), padding=NameOr::Value(zero()), dilation=one(), groups=1] -> Array {
                let (window, padding) = (window($dims, &stride, &dilation)?, conv_padding($dims, padding)?);
                ops::conv(&input, &weight, bias.as_ref(), &window, &padding, count("groups", groups)?, &Fusion::default())
            }

            /// The transposed convolution, whose `weight` is `[in_channels, out_channels / groups, *kernel_size]`.
            fn $transposed(
                input: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Integers, padding: Integers,
                output_padding: Integers, groups: isize, dilation: Integers
            ) [weight, bias=None, stride=one(), padding=zero(), output_padding=zero(), groups=1, dilation=one()]
            -> Array {
                let (window, groups) = (window($dims, &stride, &dilation)?, count("groups", groups)?);
                let output_padding = output_padding.for_each("output_padding", $dims)?;
                let padding = TransposedPadding { padding: padding.for_each("padding", $dims)?, output_padding };
                ops::conv_transpose(&input, &weight, bias.as_ref(), &window, &padding, groups)
            }

            /// The greatest element of each window, and with `return_indices` its position in the flattened plane.
            fn $max(
                input: Tensor, kernel_size: Integers, stride: Option<Integers>, padding: Integers, dilation: Integers,
                ceil_mode: bool, return_indices: bool
            ) [kernel_size, stride=None, padding=zero(), dilation=one(), ceil_mode=false, return_indices=false]
            -> Either<Array, Ranked> {
                max_pool(&input, &sliding($dims, &kernel_size, stride, &padding, &dilation, ceil_mode)?, return_indices)
            }

            /// The mean of each window.
            fn $avg(
                input: Tensor, kernel_size: Integers, stride: Option<Integers>, padding: Integers, ceil_mode: bool,
                count_include_pad: bool, divisor_override: Option<i64>
            ) [kernel_size, stride=None, padding=zero(), ceil_mode=false, count_include_pad=true, divisor_override=None]
            -> Array {
                let pooling = sliding($dims, &kernel_size, stride, &padding, &one(), ceil_mode)?;
                ops::avg_pool(&input, &pooling, Divisor::new(count_include_pad, divisor_override))
            }

            /// Max pooling over whatever windows give `output_size`.
            fn $adaptive_max(input: Tensor, output_size: OutputSize, return_indices: bool)
            [output_size, return_indices=false] -> Either<Array, Ranked> {
                max_pool(&input, &adaptive($dims, output_size)?, return_indices)
            }

            /// Average pooling over whatever windows give `output_size`.
            fn $adaptive_avg(input: Tensor, output_size: OutputSize) [output_size] -> Array {
                ops::avg_pool(&input, &adaptive($dims, output_size)?, Divisor::Elements)
            }
        }
    };
}

windows!(register_1d, 1: conv1d, conv_transpose1d, max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d);
windows!(register_2d, 2: conv2d, conv_transpose2d, max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d);
windows!(register_3d, 3: conv3d, conv_transpose3d, max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d);

functions! {
    register_blocks;

    /// The blocks under a window that slides over images, as `[batch, channels * taps, blocks]`.
    fn unfold(input: Tensor, kernel_size: Integers, dilation: Integers, padding: Integers, stride: Integers)
    [kernel_size, dilation=one(), padding=zero(), stride=one()] -> Array {
        ops::unfold(&input, &blocks(&kernel_size, &dilation, &padding, &stride)?)
    }

    /// The reverse of `unfold`, to images of `output_size`. Where blocks overlap, they are added.
    fn fold(
        input: Tensor, output_size: Integers, kernel_size: Integers, dilation: Integers, padding: Integers,
        stride: Integers
    ) [output_size, kernel_size, dilation=one(), padding=zero(), stride=one()] -> Array {
        let blocks = blocks(&kernel_size, &dilation, &padding, &stride)?;
        ops::fold(&input, &output_size.for_each("output_size", 2)?, &blocks)
    }
}

fn blocks(kernel: &Integers, dilation: &Integers, padding: &Integers, stride: &Integers) -> Result<Blocks> {
    let (kernel, padding) = (kernel.for_each("kernel_size", 2)?, padding.for_each("padding", 2)?);
    Ok(Blocks { kernel, padding, window: window(2, stride, dilation)? })
}

fn zero() -> Integers {
    Integers::single(0)
}

fn one() -> Integers {
    Integers::single(1)
}

pub(super) fn window(dims: usize, stride: &Integers, dilation: &Integers) -> Result<Window> {
    Ok(Window { stride: stride.for_each("stride", dims)?, dilation: dilation.for_each("dilation", dims)? })
}

pub(super) fn conv_padding(dims: usize, padding: NameOr<Integers>) -> Result<ConvPadding> {
    match padding {
        NameOr::Value(amounts) => amounts.for_each("padding", dims).map(ConvPadding::Each),
        NameOr::Name(name) if name == "valid" => Ok(ConvPadding::Each(vec![0; dims])),
        NameOr::Name(name) if name == "same" => Ok(ConvPadding::Same),
        NameOr::Name(name) => bail!(Value, "padding is integers, \"valid\" or \"same\", not {name:?}"),
    }
}

fn sliding(
    dims: usize,
    kernel: &Integers,
    stride: Option<Integers>,
    padding: &Integers,
    dilation: &Integers,
    ceil_mode: bool,
) -> Result<Pooling> {
    let (sizes, padding) = (kernel.for_each("kernel_size", dims)?, padding.for_each("padding", dims)?);
    let window = window(dims, stride.as_ref().filter(|stride| !stride.values.is_empty()).unwrap_or(kernel), dilation)?;
    Ok(Pooling::Sliding { kernel: sizes, padding, window, ceil_mode })
}

fn adaptive(dims: usize, size: OutputSize) -> Result<Pooling> {
    let sizes = match size {
        OutputSize::All(size) => vec![size; dims],
        OutputSize::Each(sizes) if sizes.len() == dims => sizes,
        OutputSize::Each(sizes) => {
            bail!(Value, "output_size must be one integer or {dims}, not {} of them", sizes.len())
        }
    };
    let sizes = sizes.into_iter().map(|size| size.map(|size| count("output_size", size)).transpose());
    sizes.collect::<Result<_>>().map(Pooling::Adaptive)
}

fn max_pool(input: &Tensor, pooling: &Pooling, return_indices: bool) -> Result<Either<Array, Ranked>> {
    let values = ops::max_pool(input, pooling)?;
    Ok(match return_indices {
        true => Either::Right(Ranked([values, ops::max_pool_indices(input, pooling)?])),
        false => Either::Left(values),
    })
}
