//! Looking values up, finding the distinct ones, and counting them.

use pyo3::prelude::*;

use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Groups, Operand};
use crate::python::ops::arguments::{Either, Parts, count};
use crate::python::ops::{functions, operations};
use crate::python::tensor::PyTensor;
use crate::tensor::Array;
use crate::{DType, Tensor};

operations! {
    register;

    /// The distinct elements, or slices along `dim`, always sorted; if asked, with the inverse and the counts.
    fn unique(input: Tensor, sorted: bool, return_inverse: bool, return_counts: bool, dim: Option<isize>)
    [sorted=true, return_inverse=false, return_counts=false, dim=None] -> Either<PyTensor, Parts> {
        Ok(asked_for(ops::unique(&input, dim, true)?, return_inverse, return_counts))
    }

    /// Like `unique`, but it merges only neighbours, and keeps their order.
    fn unique_consecutive(input: Tensor, return_inverse: bool, return_counts: bool, dim: Option<isize>)
    [return_inverse=false, return_counts=false, dim=None] -> Either<PyTensor, Parts> {
        Ok(asked_for(ops::unique(&input, dim, false)?, return_inverse, return_counts))
    }

    /// How many elements fall in each of `bins` equal parts from `min` to `max`, or if those are equal, of their range.
    fn histc(input: Tensor, bins: isize, min: f64, max: f64) [bins=100, min=0.0, max=0.0] -> Array {
        ops::histc(&input, count("bins", bins)?, [min, max])
    }

    /// How often each integer from zero on occurs in a vector, or the sum of its `weights`.
    fn bincount(input: Tensor, weights: Option<Tensor>, minlength: isize) [weights=None, minlength=0] -> Array {
        ops::bincount(&input, weights.as_ref(), count("minlength", minlength)?)
    }
}

functions! {
    register_plain;

    /// Where each element of `input` would go in its row of `sorted_sequence`: before its equals, unless `right`.
    fn searchsorted(
        sorted_sequence: Tensor, input: Operand, out_int32: bool, right: bool, side: Option<String>,
        sorter: Option<Tensor>
    ) [input, *, out_int32=false, right=false, side=None, sorter=None] -> Array {
        let right = match side.as_deref() {
            None => right,
            Some("right") => true,
            Some("left") if !right => false,
            Some(other) => bail!(Value, "side is \"left\" or \"right\" and must agree with right, not {other:?}"),
        };
        let sorted = match sorter {
            Some(order) => ops::gather(&sorted_sequence, -1, &order)?.into(),
            None => sorted_sequence,
        };
        narrowed(ops::searchsorted(&sorted, &input, right)?, out_int32)
    }

    /// For each element, the number of `boundaries` under it, or with `right` at or under it.
    fn bucketize(input: Operand, boundaries: Tensor, out_int32: bool, right: bool)
    [boundaries, *, out_int32=false, right=false] -> Array {
        if boundaries.shape().len() != 1 {
            bail!(Value, "the boundaries must be a vector, not of shape {:?}", boundaries.shape());
        }
        narrowed(ops::searchsorted(&boundaries, &input, right)?, out_int32)
    }

    /// Whether each of `elements` is among `test_elements`, or with `invert` is not.
    fn isin(elements: Operand, test_elements: Operand, assume_unique: bool, invert: bool)
    [test_elements, *, assume_unique=false, invert=false] -> Array {
        ops::isin(&elements, &test_elements, invert)
    }
}

fn narrowed(positions: Array, out_int32: bool) -> Result<Array> {
    positions.cast(if out_int32 { DType::I32 } else { DType::I64 })
}

fn asked_for(groups: Groups, inverse: bool, counts: bool) -> Either<PyTensor, Parts> {
    if !inverse && !counts {
        return Either::Left(PyTensor(groups.values));
    }
    let parts = [Some(groups.values), inverse.then_some(groups.inverse), counts.then_some(groups.counts)];
    Either::Right(Parts(parts.into_iter().flatten().collect()))
}
