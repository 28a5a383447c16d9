//! Takes the elements out of a tensor, and refuses those that an operation cannot compute on.

use super::compute_type::compute_dtype;
use crate::error::{Remedy, Result, err};
use crate::tensor::{Array, DType, Tensor, Value};

/// The value of a weight, which may be quantized. Kernels rely on it to have checked the checksums.
pub(crate) fn dense_or_quantized(tensor: &Tensor) -> Result<Value> {
    let value = unchecked(tensor)?;
    value.check().map(|()| value)
}

/// The value of a tensor that an operation reads only parts of. The caller must check those parts.
pub(crate) fn unchecked(tensor: &Tensor) -> Result<Value> {
    let value = tensor.value()?.readable("it")?;
    if value.dtype().is_for_storage() { Err(value.dtype().refusal("this")) } else { Ok(value) }
}

/// The elements of `tensor`, which must not be quantized.
pub(crate) fn dense(tensor: &Tensor) -> Result<Array> {
    dense_or_quantized(tensor)?.dense("it")
}

/// The elements of `tensor`, which must be floats.
pub(crate) fn dense_floats(tensor: &Tensor) -> Result<Array> {
    check_floats(tensor.dtype())?;
    dense(tensor)
}

/// Refuses all but floats. A quantized tensor passes, since [`dense`] has better advice for it.
pub(crate) fn check_floats(dtype: DType) -> Result<()> {
    if !dtype.is_float() && dtype != DType::Quantized {
        return Err(err!(Type, "it takes floating-point input, not {dtype}").with_remedy(Remedy::CastToFloat));
    }
    Ok(())
}

/// A layer's small tensor, such as its bias: of exactly `shape`, row-major, and in the compute dtype of `input`.
pub(crate) fn layer_parameter(name: &str, tensor: &Tensor, shape: &[usize], input: &Array) -> Result<Array> {
    parameter_as(name, tensor, shape, input.shape(), compute_dtype(input.dtype()))
}

/// [`layer_parameter`], given the shape of the input and the dtype.
pub(crate) fn parameter_as(
    name: &str,
    tensor: &Tensor,
    shape: &[usize],
    input: &[usize],
    dtype: DType,
) -> Result<Array> {
    let value = dense_or_quantized(tensor)?;
    if value.shape() != shape {
        let found = value.shape();
        let error = err!(Value, "for input of shape {input:?} the {name} must have shape {shape:?}, not {found:?}");
        return Err(error.with_values(shape, found));
    }
    value.cast(dtype)?.contiguous()
}
