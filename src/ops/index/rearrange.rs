//! Copies in another arrangement: reversed, rotated, tiled, or placed in a larger tensor.

use super::gather::index_select;
use super::join::cat;
use super::lookup::naturals;
use super::repeat::{repeat, repeat_interleave};
use super::views::{diagonal, distinct_axes};
use crate::error::{Result, bail};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::kernel::{dense, existing_axis, row_len, slice_of};
use crate::tensor::{Array, DType, Tensor};

pub(crate) fn flip(input: &Tensor, dims: &[isize]) -> Result<Array> {
    let input = dense(input)?;
    let mut geometry = input.geometry().clone();
    for dim in distinct_axes(dims, input.shape())? {
        if let Some(&extent) = input.shape().get(dim) {
            geometry.stride_through(dim, extent.saturating_sub(1), extent, -1);
        }
    }
    input.view(geometry)?.copy_as(input.dtype())
}

/// Moves the elements along each of `dims`, or along the flattened tensor. Those that leave one end enter at the other.
pub(crate) fn roll(input: &Tensor, shifts: &[isize], dims: &[isize]) -> Result<Array> {
    let shape = input.shape();
    if dims.is_empty() && shifts.len() == 1 {
        return roll(&input.flatten(0, -1)?, shifts, &[0])?.reshape(&shape);
    }
    if shifts.len() != dims.len() || shifts.is_empty() {
        bail!(Value, "it takes one shift for each dimension, not {shifts:?} for {dims:?}");
    }
    shifts.iter().zip(dims).try_fold(dense(input)?, |rolled, (shift, &dim)| {
        let (rolled, extent) = (Tensor::from(rolled), shape[existing_axis(dim, &shape)?]);
        let kept = extent - shift.rem_euclid(extent.max(1) as isize) as usize;
        cat(&[rolled.narrow(dim, kept as isize, extent - kept)?, rolled.narrow(dim, 0, kept)?], dim)
    })
}

/// [`repeat`], where missing leading counts are one.
pub(crate) fn tile(input: &Tensor, counts: &[usize]) -> Result<Array> {
    repeat(input, &[&vec![1; input.shape().len().saturating_sub(counts.len())], counts].concat())
}

/// Each position along `dim`, or in the flattened tensor, as many times in a row as its entry of `counts` says.
pub(crate) fn repeat_each(input: &Tensor, counts: &Tensor, dim: Option<isize>) -> Result<Array> {
    let array = naturals(counts, "the repeats")?;
    let counts = slice_of::<i64>(&array);
    if let (&[count], [] | [_]) = (counts, array.shape()) {
        return repeat_interleave(input, count as usize, dim);
    }
    let (input, dim) = if let Some(dim) = dim { (input.clone(), dim) } else { (input.flatten(0, -1)?, 0) };
    let shape = input.shape();
    if array.shape() != [shape[existing_axis(dim, &shape)?]] {
        bail!(Value, "repeats of shape {:?} do not fit dimension {dim} of shape {shape:?}", array.shape());
    }
    let total = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count as usize));
    let positions = Array::compute(&[total], |positions: &mut [i64]| {
        let repeated = (0..).zip(counts).flat_map(|(position, &count)| std::iter::repeat_n(position, count as usize));
        positions.iter_mut().zip(repeated).for_each(|(slot, position)| *slot = position);
        Ok(())
    })?;
    index_select(&input, dim, &positions.into())
}

/// The differences between neighbours along `dim`, taken `order` times. `ends` are first joined to either side.
pub(crate) fn diff(input: &Tensor, order: usize, dim: isize, ends: [Option<&Tensor>; 2]) -> Result<Array> {
    let along = existing_axis(dim, &input.shape())?;
    let parts = if order == 0 { vec![input] } else { [ends[0], Some(input), ends[1]].into_iter().flatten().collect() };
    let mut result = cat(&parts, dim)?;
    let operation = if result.dtype() == DType::Bool { Binary::Xor } else { Binary::Sub };
    for len in (0..result.shape()[along]).rev().take(order) {
        let whole = Tensor::from(result);
        result = binary(operation, &whole.narrow(dim, 1, len)?.into(), &whole.narrow(dim, 0, len)?.into())?;
    }
    Ok(result)
}

/// A copy of `input` with `source` in the place that `part` views.
pub(crate) fn with_part(
    input: &Tensor,
    source: &Tensor,
    part: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Array> {
    let (copy, source) = (dense(input)?.copy_as(input.dtype())?, dense(source)?);
    let part = dense(&part(&copy.clone().into())?)?;
    if part.shape() != source.shape() {
        bail!(Value, "the source must have shape {:?}, not {:?}", part.shape(), source.shape());
    }
    // SAFETY: `part` is a view of `copy`, which no other thread has seen.
    unsafe { part.assign(&source)? };
    Ok(copy)
}

/// Square matrices of zeros, with the rows of `input` on the diagonal at `offset`.
pub(crate) fn diag_embed(input: &Tensor, offset: isize) -> Result<Array> {
    let array = dense(input)?;
    let (last, side) = (existing_axis(-1, array.shape())?, row_len(&array).saturating_add(offset.unsigned_abs()));
    let zeros = Tensor::zeros(&[&array.shape()[..last], &[side, side]].concat(), array.dtype())?;
    with_part(&zeros, input, |matrices| diagonal(matrices, offset, [-2, -1]))
}

/// The matrix that has a vector on its diagonal, or a copy of the diagonal of a matrix.
pub(crate) fn diag(input: &Tensor, offset: isize) -> Result<Array> {
    match input.shape()[..] {
        [_] => diag_embed(input, offset),
        [_, _] => dense(&diagonal(input, offset, [0, 1])?)?.copy_as(input.dtype()),
        ref shape => bail!(Value, "it takes a vector or a matrix, not shape {shape:?}"),
    }
}
