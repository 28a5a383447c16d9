//! Products of fixed ranks, and products with a term added.

use super::dispatch::matmul;
use crate::error::{Result, bail, err};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::kernel::{axis, dense};
use crate::tensor::{Array, Number, Scalar, Tensor};

/// [`matmul`] of operands that have exactly these numbers of dimensions.
pub(crate) fn product_of_ranks(left: &Tensor, right: &Tensor, ranks: [usize; 2]) -> Result<Array> {
    let shapes = [left.shape(), right.shape()];
    if shapes.each_ref().map(Vec::len) != ranks {
        let ([left, right], [first, second]) = (&shapes, ranks);
        let error = err!(Value, "it takes {first} and {second} dimensions, not shapes {left:?} and {right:?}");
        return Err(error.with_values(&left[..], &right[..]));
    }
    matmul(left, right)
}

/// `beta * input + alpha * product`, in the shape and dtype of `product`. A `beta` of zero ignores even NaN.
pub(crate) fn add_to_product(input: &Tensor, product: Array, beta: Scalar, alpha: Scalar) -> Result<Array> {
    let (input, dtype) = (dense(input)?, product.dtype());
    input.geometry().broadcast(product.shape())?;
    let scaled = |term: Array, factor: Scalar| match f64::from_scalar(factor) {
        1.0 => Ok(term),
        factor if !dtype.is_float() && factor.fract() != 0.0 => {
            bail!(Type, "for operands of {dtype}, alpha and beta must be whole numbers, not {factor}")
        }
        _ if dtype.is_float() => binary(Binary::Mul, &term.into(), &factor.into()),
        _ => binary(Binary::Mul, &term.into(), &i64::from_scalar(factor).into()),
    };
    let product = scaled(product, alpha)?;
    if f64::from_scalar(beta) == 0.0 {
        return Ok(product);
    }
    binary(Binary::Add, &product.into(), &scaled(input, beta)?.into())?.cast(dtype)
}

/// The cross products of the vectors of three along `dim`, by default the first dimension of that extent.
pub(crate) fn cross(left: &Tensor, right: &Tensor, dim: Option<isize>) -> Result<Array> {
    let shapes = [left.shape(), right.shape()];
    let dim = dim.map(|dim| axis(dim, &shapes[0])).transpose()?.or(shapes[0].iter().position(|&extent| extent == 3));
    let fits =
        |dim: &usize| shapes[0].len() == shapes[1].len() && shapes.iter().all(|shape| shape.get(*dim) == Some(&3));
    let Some(dim) = dim.filter(fits).map(|dim| dim as isize) else {
        bail!(Value, "shapes {:?} and {:?} do not hold vectors of three along one dimension", shapes[0], shapes[1]);
    };
    let (next, previous) = (Tensor::from_slice(&[1i64, 2, 0], &[3])?, Tensor::from_slice(&[2i64, 0, 1], &[3])?);
    let term = |first, second| {
        binary(Binary::Mul, &left.index_select(dim, first)?.into(), &right.index_select(dim, second)?.into())
    };
    binary(Binary::Sub, &term(&next, &previous)?.into(), &term(&previous, &next)?.into())
}
