//! The activations of `fatwood.nn.functional`, and dropout.

use pyo3::prelude::*;

use super::functions;
use super::operators::{overwrite, update_each};
use crate::Tensor;
use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Activation, Unary};
use crate::tensor::Array;

/// `function` of the input, or with `inplace` the input after that has been written there.
fn activated(input: &Tensor, inplace: bool, function: &(dyn Fn(&Tensor) -> Result<Array> + Sync)) -> Result<Array> {
    if inplace { update_each(input, function).and_then(|()| input.array("it")) } else { function(input) }
}

macro_rules! bind_activations {
    (
        bound_with_inplace {$(
            #[doc = $doc:tt]
            $name:ident($($argument:ident = $default:tt),*): $Variant:ident, $($formula:expr),+;
        )*}
        bound {$(
            #[doc = $plain_doc:tt]
            $plain:ident($($plain_argument:ident = $plain_default:tt),*): $Plain:ident, $($plain_formula:expr),+;
        )*}
        unbound $unbound:tt
    ) => {
        functions! {
            register_table;
            $(
                #[doc = $doc]
                fn $name(input: Tensor $(, $argument: f64)*, inplace: bool)
                [$($argument = $default,)* inplace = false] -> Array {
                    activated(&input, inplace, &|input| ops::activate(Activation::$Variant { $($argument),* }, input))
                }
            )*
            $(
                #[doc = $plain_doc]
                fn $plain(input: Tensor $(, $plain_argument: f64)*) [$($plain_argument = $plain_default),*] -> Array {
                    ops::activate(Activation::$Plain { $($plain_argument),* }, &input)
                }
            )*
        }
    };
}
ops::activation_table!(bind_activations);

functions! {
    register;

    /// Each element, or zero where that is greater.
    fn relu(input: Tensor, inplace: bool) [inplace=false] -> Array {
        activated(&input, inplace, &|input| ops::unary(Unary::Relu, input))
    }

    /// Each element times the normal distribution's probability of less. `approximate` is "none" or "tanh".
    fn gelu(input: Tensor, approximate: &str) [approximate="none"] -> Array {
        match approximate {
            "none" => ops::activate(Activation::Gelu {}, &input),
            "tanh" => ops::activate(Activation::GeluTanh {}, &input),
            other => bail!(Value, "approximate is \"none\" or \"tanh\", not {other:?}"),
        }
    }

    /// A leaky ReLU with one slope for all channels, or one for each.
    fn prelu(input: Tensor, weight: Tensor) [weight] -> Array {
        ops::prelu(&input, &weight)
    }

    /// Each element, or `value` where it is not greater than `threshold`.
    fn threshold(input: Tensor, threshold: f64, value: f64, inplace: bool) [threshold, value, inplace=false] -> Array {
        activated(&input, inplace, &|input| ops::activate(Activation::Threshold { threshold, value }, input))
    }

    /// The first half along `dim`, times the sigmoid of the second half.
    fn glu(input: Tensor, dim: isize) [dim=-1] -> Array {
        ops::glu(&input, dim)
    }

    /// In `training`, zeroes each element with probability `p` and scales the others up to keep the mean.
    fn dropout(input: Tensor, p: f64, training: bool, inplace: bool) [p=0.5, training=true, inplace=false] -> Array {
        if_training(&input, p, training, inplace, ops::dropout)
    }

    /// `dropout` of whole channels of `[batch, channels, length]`. The batch may be absent.
    fn dropout1d(input: Tensor, p: f64, training: bool, inplace: bool) [p=0.5, training=true, inplace=false] -> Array {
        let leading = up_to_channels(&input, 1)?;
        if_training(&input, p, training, inplace, |input, p| ops::dropout_slices(input, p, leading))
    }

    /// `dropout` of whole channels of `[batch, channels, ...]`. As in torch, the batch is always there.
    fn dropout2d(input: Tensor, p: f64, training: bool, inplace: bool) [p=0.5, training=true, inplace=false] -> Array {
        if_training(&input, p, training, inplace, |input, p| match input.shape() {
            shape if shape.len() < 2 => bail!(Value, "it takes at least 2 dimensions, not shape {shape:?}"),
            _ => ops::dropout_slices(input, p, 2),
        })
    }

    /// `dropout` of whole channels of `[batch, channels, depth, height, width]`. The batch may be absent.
    fn dropout3d(input: Tensor, p: f64, training: bool, inplace: bool) [p=0.5, training=true, inplace=false] -> Array {
        let leading = up_to_channels(&input, 3)?;
        if_training(&input, p, training, inplace, |input, p| ops::dropout_slices(input, p, leading))
    }

    /// The dropout that goes with `selu`, which keeps a mean of 0 and a variance of 1.
    fn alpha_dropout(input: Tensor, p: f64, training: bool, inplace: bool)
    [p=0.5, training=false, inplace=false] -> Array {
        if_training(&input, p, training, inplace, ops::alpha_dropout)
    }
}

/// The result of `drop`, or the input itself if nothing is to be dropped.
fn if_training(
    input: &Tensor,
    p: f64,
    training: bool,
    inplace: bool,
    drop: impl FnOnce(&Tensor, f64) -> Result<Array>,
) -> Result<Array> {
    ops::check_probability(p)?;
    match (training && p > 0.0, inplace) {
        (true, true) => overwrite(input, drop(input, p)?).and_then(|()| input.array("it")),
        (true, false) => drop(input, p),
        (false, _) => input.array("it"),
    }
}

/// How many dimensions come before the last `dims`: the channels, and perhaps a batch.
fn up_to_channels(input: &Tensor, dims: usize) -> Result<usize> {
    Ok(ops::split_shape(&input.shape(), dims)?.0.len() + 1)
}
