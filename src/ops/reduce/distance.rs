//! Distances and angles between vectors.

use super::fold::{Reduction, norm, reduce};
use crate::error::{Result, bail};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::kernel::{broadcast, compute_dtype, dense_floats, map_rows, promote, slice_of, with_real, zip_slices};
use crate::ops::norm::internal::normalize;
use crate::tensor::{Array, Tensor};

/// The distance of `order` from each row of `left` to each row of `right`. Their batches are broadcast.
pub(crate) fn cdist(left: &Tensor, right: &Tensor, order: f64) -> Result<Array> {
    let (left, right) = (dense_floats(left)?, dense_floats(right)?);
    let (batch, rows, others, len) = match (left.shape(), right.shape()) {
        ([first @ .., rows, len], [second @ .., others, other_len]) if len == other_len => {
            (broadcast(&[first, second])?, *rows, *others, *len)
        }
        (left, right) => bail!(Value, "shapes {left:?} and {right:?} do not hold rows of one length"),
    };
    if order.is_nan() || order < 0.0 {
        bail!(Value, "p must be 0 or more, not {order}");
    }
    let (dtype, shape) = (promote(left.dtype(), right.dtype())?, |rows, len| [&batch, &[rows, len][..]].concat());
    let left = left.broadcast(&shape(rows, len))?;
    let right = right.broadcast(&shape(others, len))?.cast(compute_dtype(dtype))?.contiguous()?;
    let result = shape(rows, others);
    let distances = with_real!(dtype, T => map_rows(&left, len, (&result, others), |scratch, number, row, output| {
        let difference = scratch.slice(len)?;
        for (distance, other) in output.iter_mut().zip(number / rows * others..) {
            zip_slices(row, &slice_of::<T>(&right)[other * len..][..len], difference, &|a, b| a - b);
            *distance = norm::<T>(difference, order);
        }
        Ok(())
    }));
    distances?.cast(dtype)
}

/// The cosines of the angles between the vectors along `dim`. A length under `eps` counts as `eps`.
pub(crate) fn cosine_similarity(left: &Tensor, right: &Tensor, dim: isize, eps: f64) -> Result<Array> {
    let (left, right) = (dense_floats(left)?, dense_floats(right)?);
    let (shape, dtype) = (broadcast(&[left.shape(), right.shape()])?, promote(left.dtype(), right.dtype())?);
    let unit =
        |vectors: Array| normalize(&vectors.cast(compute_dtype(dtype))?.broadcast(&shape)?.into(), 2.0, &[dim], eps);
    let products = binary(Binary::Mul, &unit(left)?.into(), &unit(right)?.into())?;
    reduce(Reduction::Sum, &products.into(), &[dim], false, None)?.cast(dtype)
}
