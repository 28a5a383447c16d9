//! What `nn.fused`, `nn.quantize_activations` and the exporter call to reach the fastest kernels.

use pyo3::prelude::*;

use super::arguments::{Integers, NameOr, count};
use super::run;
use super::windows::{conv_padding, window};
use crate::Tensor;
use crate::error::{Result, bail, err};
use crate::ops::internal::{self as ops, Affine, FusedActivation, Fusion, RunningNorm};
use crate::python::tensor::PyTensor;
use crate::tensor::{Array, Value};

/// The running mean and variance, the weight, the bias and `eps`.
type Norm = (Tensor, Tensor, Option<Tensor>, Option<Tensor>, f64);
/// The stride, the padding, the dilation and the groups.
type Options = (Integers, NameOr<Integers>, Integers, isize);

fn activation_named(name: Option<&str>) -> Result<FusedActivation> {
    Ok(match name {
        None => FusedActivation::Identity,
        Some("relu") => FusedActivation::Relu,
        Some("relu6") => FusedActivation::Relu6,
        Some("hardswish") => FusedActivation::Hardswish,
        Some("silu") => FusedActivation::Silu,
        Some("gelu") => FusedActivation::Gelu,
        Some("gelu_tanh") => FusedActivation::GeluTanh,
        Some(other) => bail!(Value, "no layer applies the activation {other:?} itself"),
    })
}

/// `activation(linear(input, weight, bias) + add)`.
#[pyfunction]
pub(crate) fn fused_linear(
    py: Python<'_>,
    input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    add: Option<Tensor>,
    activation: Option<&str>,
) -> PyResult<Array> {
    run(py, "linear", input.nbytes().saturating_add(weight.nbytes()), || {
        let fusion = Fusion { norm: None, residual: add.as_ref(), activation: activation_named(activation)? };
        ops::fused_linear(&input, &weight, bias.as_ref(), &fusion)
    })
}

/// `activation(batch_norm(conv(input, weight, bias, *options), *norm) + add)`, over 1 or 2 `dims`.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub(crate) fn fused_conv(
    py: Python<'_>,
    input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    dims: usize,
    options: Options,
    norm: Option<Norm>,
    add: Option<Tensor>,
    activation: Option<&str>,
) -> PyResult<Array> {
    let (stride, padding, dilation, groups) = options;
    let (name, dims) = if dims == 1 { ("conv1d", 1) } else { ("conv2d", 2) };
    run(py, name, input.nbytes().saturating_add(weight.nbytes()), || {
        let norm = norm.as_ref().map(|(mean, var, weight, bias, eps)| {
            let affine = Affine { weight: weight.as_ref(), bias: bias.as_ref() };
            RunningNorm { running: [mean, var], affine, eps: *eps }
        });
        let fusion = Fusion { norm, residual: add.as_ref(), activation: activation_named(activation)? };
        let (window, padding) = (window(dims, &stride, &dilation)?, conv_padding(dims, padding)?);
        ops::conv(&input, &weight, bias.as_ref(), &window, &padding, count("groups", groups)?, &fusion)
    })
}

/// Says whether products with `weight` quantize their input too. It changes nothing unless that is quantized.
#[pyfunction]
pub(crate) fn quantize_input_of(weight: Tensor, enabled: bool) {
    if let Some(Value::Quantized(quantized)) = weight.content().ready() {
        weight.set_content(Value::Quantized(quantized.quantizing_input(enabled)));
    }
}

/// The transpose of a matrix that is quantized for Burn 0.22. Unlike a transposed view, it is saved as it lies.
#[pyfunction]
pub(crate) fn stored_by_columns(matrix: Tensor) -> PyResult<PyTensor> {
    let Value::Quantized(quantized) = matrix.value()? else { return Err(err!(Type, "it is not quantized").into()) };
    let transposed = quantized.packed_by_columns().ok_or_else(|| err!(Value, "it is not packed by rows"))?;
    Ok(PyTensor(Value::Quantized(transposed).into()))
}
