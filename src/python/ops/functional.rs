//! The layers of `fatwood.nn.functional` that have no window. A result has the dtype of the input.

use pyo3::prelude::*;

use super::arguments::{Integers, count};
use super::functions;
use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Affine, AttentionOptions, PadMode};
use crate::python::tensor::PyTensor;
use crate::tensor::Array;
use crate::{Scalar, Tensor};

functions! {
    register;

    /// `input @ weight.T + bias`. The weight may have any floating-point dtype, or be quantized.
    fn linear(input: Tensor, weight: Tensor, bias: Option<Tensor>) [weight, bias=None] -> Array {
        ops::linear(&input, &weight, bias.as_ref())
    }

    /// The rows of `weight` at the ids in `input`, in its dtype or if it is quantized as float32.
    ///
    /// A row whose norm passes `max_norm` is scaled down in the result, not in `weight`. The other options concern
    /// only gradients.
    fn embedding(
        input: Tensor, weight: Tensor, padding_idx: Option<isize>, max_norm: Option<f64>, norm_type: f64,
        scale_grad_by_freq: bool, sparse: bool
    ) [weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=false, sparse=false] -> Array {
        let rows = ops::embedding(&input, &weight)?;
        max_norm.map_or(Ok(rows.clone()), |limit| ops::renorm(&rows.into(), norm_type, limit))
    }

    /// `softmax(query @ key.mT * scale + mask) @ value`. A bool mask is set where a query sees a key.
    ///
    /// With `is_causal`, query `i` sees the keys up to `i`. With `enable_gqa`, neighbouring query heads share a
    /// head of keys and values. A query that sees no key gives zeros.
    fn scaled_dot_product_attention(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Option<Tensor>, dropout_p: f64, is_causal: bool,
        scale: Option<f64>, enable_gqa: bool
    ) [key, value, attn_mask=None, dropout_p=0.0, is_causal=false, scale=None, enable_gqa=false] -> Array {
        let options = AttentionOptions::default().attn_mask(attn_mask.as_ref()).dropout_p(dropout_p);
        let options = scale.map_or(options, |scale| options.scale(scale)).is_causal(is_causal).enable_gqa(enable_gqa);
        ops::attention(&query, &key, &value, &options)
    }

    /// `input * cos + cat([-second_half, first_half], -1) * sin`, with the halves of the last dimension.
    fn rotary_embedding(input: Tensor, cos: Tensor, sin: Tensor) [cos, sin] -> Array {
        ops::rotary_embedding(&input, &cos, &sin)
    }

    /// `cat([cache, new], -2)`. If `cache` is itself such a result, the new one mostly shares its memory, and so only
    /// `new` is copied.
    fn extend_cache(cache: Tensor, new: Tensor) [new] -> PyTensor {
        ops::extend_cache(&cache, &new).map(PyTensor)
    }

    /// Normalizes over the trailing `normalized_shape` to mean 0 and variance 1.
    fn layer_norm(input: Tensor, normalized_shape: Integers, weight: Option<Tensor>, bias: Option<Tensor>, eps: f64)
    [normalized_shape, weight=None, bias=None, eps=1e-5] -> Array {
        let affine = Affine { weight: weight.as_ref(), bias: bias.as_ref() };
        ops::layer_norm(&input, &normalized_shape.counts("normalized_shape")?, affine, eps)
    }

    /// Divides by the root of the mean square over the trailing `normalized_shape`.
    fn rms_norm(input: Tensor, normalized_shape: Integers, weight: Option<Tensor>, eps: Option<f64>)
    [normalized_shape, weight=None, eps=None] -> Array {
        let affine = Affine { weight: weight.as_ref(), bias: None };
        ops::rms_norm(&input, &normalized_shape.counts("normalized_shape")?, affine, eps)
    }

    /// Normalizes each sample's groups of channels to mean 0 and variance 1.
    fn group_norm(input: Tensor, num_groups: isize, weight: Option<Tensor>, bias: Option<Tensor>, eps: f64)
    [num_groups, weight=None, bias=None, eps=1e-5] -> Array {
        let affine = Affine { weight: weight.as_ref(), bias: bias.as_ref() };
        ops::group_norm(&input, count("num_groups", num_groups)?, affine, eps)
    }

    /// Normalizes each channel by the running statistics, or in `training` by the batch's, and then updates those.
    fn batch_norm(
        input: Tensor, running_mean: Option<Tensor>, running_var: Option<Tensor>, weight: Option<Tensor>,
        bias: Option<Tensor>, training: bool, momentum: f64, eps: f64
    ) [running_mean, running_var, weight=None, bias=None, training=false, momentum=0.1, eps=1e-5] -> Array {
        let running = both(&running_mean, &running_var)?;
        let affine = Affine { weight: weight.as_ref(), bias: bias.as_ref() };
        if !training {
            return ops::batch_norm(&input, running, affine, eps);
        }
        // SAFETY: no slice of this memory is borrowed on this thread. As with NumPy, Python code must not use memory on
        // one thread while another writes to it.
        unsafe { ops::batch_norm_training(&input, running, affine, momentum, eps) }
    }

    /// Normalizes each channel of each sample by its own statistics, and updates the running ones if it has them.
    ///
    /// Without `use_input_stats` it normalizes by the running ones.
    fn instance_norm(
        input: Tensor, running_mean: Option<Tensor>, running_var: Option<Tensor>, weight: Option<Tensor>,
        bias: Option<Tensor>, use_input_stats: bool, momentum: f64, eps: f64
    ) [running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=true, momentum=0.1, eps=1e-5]
    -> Array {
        let running = both(&running_mean, &running_var)?;
        let affine = Affine { weight: weight.as_ref(), bias: bias.as_ref() };
        if !use_input_stats {
            return ops::batch_norm(&input, running, affine, eps);
        }
        // SAFETY: no slice of this memory is borrowed on this thread. As with NumPy, Python code must not use memory on
        // one thread while another writes to it.
        unsafe { ops::instance_norm(&input, running, affine, momentum, eps) }
    }

    /// Divides by the norm of order `p` along `dim`, or by `eps` where that is greater.
    fn normalize(input: Tensor, p: f64, dim: Integers, eps: f64) [p=2.0, dim=Integers::single(1), eps=1e-12] -> Array {
        ops::normalize(&input, p, &dim.values, eps)
    }

    /// Adds to each side of the trailing dimensions, the last first. A negative amount cuts.
    ///
    /// `mode` is "constant", which adds `value`, "reflect", "replicate" or "circular".
    fn pad(input: Tensor, pad: Integers, mode: &str, value: Option<Scalar>)
    [pad, mode="constant", value=None] -> Array {
        ops::pad(&input, &pad.values, pad_mode(mode, value)?)
    }

    /// For each class, a row of zeros with a one at that position. By default the greatest class comes last.
    fn one_hot(input: Tensor, num_classes: isize) [num_classes=-1] -> Array {
        ops::one_hot(&input, (num_classes != -1).then(|| count("num_classes", num_classes)).transpose()?)
    }
}

pub(super) fn pad_mode(name: &str, value: Option<Scalar>) -> Result<PadMode> {
    Ok(match name {
        "constant" => PadMode::Constant(value.unwrap_or(Scalar::Int(0))),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        other => bail!(Value, "mode is \"constant\", \"reflect\", \"replicate\" or \"circular\", not {other:?}"),
    })
}

fn both<'a>(mean: &'a Option<Tensor>, var: &'a Option<Tensor>) -> Result<Option<[&'a Tensor; 2]>> {
    match (mean, var) {
        (Some(mean), Some(var)) => Ok(Some([mean, var])),
        (None, None) => Ok(None),
        _ => bail!(Value, "it takes both running_mean and running_var, or neither"),
    }
}
