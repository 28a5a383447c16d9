//! Checks the shapes and dtypes of matrix products.

use super::batch::MatrixBatch;
use crate::error::{Remedy, Result, bail, err};
use crate::ops::kernel::{as_float, broadcast, dense_or_quantized, promote};
use crate::tensor::{DType, Shape, Tensor};

/// A layer's weight, which may be narrower than its input, or quantized.
pub(crate) fn weight_matrices(weight: &Tensor) -> Result<MatrixBatch> {
    if weight.dtype() != DType::Quantized && !weight.dtype().is_float() {
        bail!(Type, "the weight must be floating-point or quantized, not {}", weight.dtype());
    }
    MatrixBatch::new(dense_or_quantized(weight)?).inspect(MatrixBatch::note_read)
}

/// The leading dimensions of the input, and the shape of the weight.
pub(super) fn check_linear<'a>(input: &'a [usize], weight: &[usize]) -> Result<(&'a [usize], [usize; 2])> {
    match (input, weight) {
        ([outer @ .., last], &[outputs, depth]) if *last == depth => Ok((outer, [outputs, depth])),
        _ => {
            let error = err!(Value, "input of shape {input:?} does not fit a weight of shape {weight:?}");
            Err(error.with_values(weight, input))
        }
    }
}

/// A product of `[left_batch.., rows, depth]` and `[right_batch.., depth, columns]`.
pub(super) struct MatmulShapes<'a> {
    pub left_batch: &'a [usize],
    pub right_batch: &'a [usize],
    /// What the two batches broadcast to.
    pub batch: Shape,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// The shape of the result, which lacks the rows or the columns if that operand is a vector.
    pub shape: Vec<usize>,
}

pub(super) fn check_matmul<'a>(left: &'a [usize], right: &'a [usize]) -> Result<MatmulShapes<'a>> {
    let mismatch = || err!(Value, "shapes {left:?} and {right:?} cannot be multiplied").with_values(left, right);
    // A vector is a matrix of one row on the left, and of one column on the right.
    let (left_batch, rows, depth) = match left {
        [batch @ .., rows, depth] => (batch, Some(*rows), *depth),
        [depth] => (&[][..], None, *depth),
        [] => return Err(mismatch()),
    };
    let (right_batch, columns) = match right {
        [batch @ .., inner, columns] if *inner == depth => (batch, Some(*columns)),
        [inner] if *inner == depth => (&[][..], None),
        _ => return Err(mismatch()),
    };
    let batch = broadcast(&[left_batch, right_batch]).map_err(|_| mismatch())?;
    let shape = [&batch, rows.as_slice(), columns.as_slice()].concat();
    let (rows, columns) = (rows.unwrap_or(1), columns.unwrap_or(1));
    Ok(MatmulShapes { left_batch, right_batch, batch, rows, depth, columns, shape })
}

pub(super) fn matmul_dtype(left: DType, right: DType) -> Result<DType> {
    if [left, right] == [DType::Bool; 2] {
        return Err(err!(Type, "it does not take two bools").with_remedy(Remedy::advice("cast them")));
    }
    if [left, right].contains(&DType::Quantized) {
        return Ok(as_float(if left == DType::Quantized { right } else { left }));
    }
    promote(left, right)
}

pub(super) fn check_bmm(left: &[usize], right: &[usize]) -> Result<()> {
    if left.len() != 3 || right.len() != 3 || left[0] != right[0] {
        let error = err!(Value, "shapes {left:?} and {right:?} are not equally long batches of matrices");
        return Err(error.with_values(left, right));
    }
    Ok(())
}

pub(super) fn check_outer(left: &[usize], right: &[usize]) -> Result<()> {
    if left.len() != 1 || right.len() != 1 {
        bail!(Value, "shapes {left:?} and {right:?} are not both vectors");
    }
    Ok(())
}
