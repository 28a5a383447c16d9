//! Joining tensors.

use std::borrow::Borrow;

use crate::error::{Result, err};
use crate::ops::complex;
use crate::ops::kernel::{dense, existing_axis, promote};
use crate::tensor::{Array, DType, Tensor};

pub(crate) fn cat(parts: &[impl Borrow<Tensor>], dim: isize) -> Result<Array> {
    if parts.first().is_some_and(|first| first.borrow().dtype().is_complex()) {
        return complex::cat(parts, dim);
    }
    let (parts, dtype) = check_cat(parts, dim)?;
    Array::concat(&parts, dim, dtype)
}

/// The parts to join, and the dtype of the result. [`Array::concat`] compares their shapes.
fn check_cat(parts: &[impl Borrow<Tensor>], dim: isize) -> Result<(Vec<Array>, DType)> {
    let mut parts = parts.iter().map(|part| dense(part.borrow())).collect::<Result<Vec<_>>>()?;
    let dtype = parts.iter().try_fold(DType::Bool, |dtype, part| promote(dtype, part.dtype()))?;
    // As in torch, an empty vector joins anything, so that a cache can start as one.
    if parts.iter().any(|part| part.shape() != [0]) {
        parts.retain(|part| part.shape() != [0]);
    }
    parts.first().map(|first| existing_axis(dim, first.shape())).transpose()?;
    Ok((parts, dtype))
}

pub(crate) fn stack(parts: &[impl Borrow<Tensor>], dim: isize) -> Result<Array> {
    let mut shapes = parts.iter().map(|part| part.borrow().shape());
    if let Some(first) = shapes.next()
        && let Some(other) = shapes.find(|shape| *shape != first)
    {
        return Err(err!(Value, "shapes {first:?} and {other:?} differ").with_values(&first[..], &other[..]));
    }
    cat(&parts.iter().map(|part| part.borrow().unsqueeze(dim)).collect::<Result<Vec<_>>>()?, dim)
}
