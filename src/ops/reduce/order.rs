//! Finding where the greatest and least elements are. NaN counts as the greatest, and the first of equals wins.

use std::cmp::Ordering;

use super::fold::{greatest, least};
use super::rows::ReductionRows;
use crate::error::{Result, bail};
use crate::ops::index::gather_array;
use crate::ops::kernel::{ComputeType, along, axis, dense, map_rows, row_len, with_compute_type};
use crate::tensor::{Array, Shape, Tensor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extreme {
    Greatest,
    Least,
}

impl Extreme {
    pub fn new(is_greatest: bool) -> Self {
        if is_greatest { Self::Greatest } else { Self::Least }
    }
}

/// The positions of the extremes along `dim`, or in the flattened tensor. The first NaN, if any, is the extreme.
pub(crate) fn arg_extreme(extreme: Extreme, input: &Tensor, dim: Option<isize>, keepdim: bool) -> Result<Array> {
    let input = dense(input)?;
    let rows = ReductionRows::new(&input, dim.as_slice(), keepdim)?.non_empty(&input)?;
    with_compute_type!(input.dtype(), T => rows.each(|row: &[T]| {
        let best = if extreme == Extreme::Greatest { greatest(row) } else { least(row) };
        row.iter().position(|&x| x == best || x.is_nan_value()).unwrap_or(0) as i64
    }))
}

/// The extremes along `dim`, and their positions.
pub(crate) fn extreme(extreme: Extreme, input: &Tensor, dim: isize, keepdim: bool) -> Result<[Array; 2]> {
    with_values(&dense(input)?, dim, &arg_extreme(extreme, input, Some(dim), true)?, keepdim)
}

/// The elements at `positions`, which have an extent of one along `dim`, and those positions.
fn with_values(array: &Array, dim: isize, positions: &Array, keepdim: bool) -> Result<[Array; 2]> {
    let shape = ReductionRows::new(array, &[dim], keepdim)?.result;
    Ok([gather_array(array, dim, positions)?.reshape(&shape)?, positions.reshape(&shape)?])
}

/// The `count` most extreme elements along `dim`, or all of them, in order, and their positions.
pub(crate) fn topk(extreme: Extreme, input: &Tensor, count: Option<usize>, dim: isize) -> Result<[Array; 2]> {
    let input = dense(input)?;
    let count = check_count(count, dim, input.shape())?;
    let positions = along(&input, dim, |rows| {
        let (len, mut shape) = (row_len(rows), Shape::from_slice(rows.shape()));
        shape[rows.shape().len() - 1] = count;
        with_compute_type!(input.dtype(), T => map_rows(rows, len, (&shape, count), |scratch, _, row: &[T], output| {
            rank(extreme, row, scratch.slice(len)?, output);
            Ok(())
        }))
    })?;
    let input = if input.shape().is_empty() { input.broadcast(positions.shape())? } else { input };
    Ok([gather_array(&input, dim, &positions)?, positions])
}

/// The middle elements along `dim`, or the lesser of two, and their positions. The first NaN, if any, is the median.
#[cfg(feature = "python")]
pub(crate) fn median(input: &Tensor, dim: isize, keepdim: bool) -> Result<[Array; 2]> {
    let input = dense(input)?;
    let ReductionRows { array, len, result: kept } = ReductionRows::new(&input, &[dim], true)?.non_empty(&input)?;
    let dtype = input.dtype();
    let positions = with_compute_type!(dtype, T => map_rows(&array, len, (&kept, 1), |scratch, _, row: &[T], output| {
        let (all, lower_half) = scratch.slice(len + len.div_ceil(2))?.split_at_mut(len);
        rank(Extreme::Least, row, all, lower_half);
        output[0] = row.iter().position(|x| x.is_nan_value()).map_or(lower_half[(len - 1) / 2], |nan| nan as i64);
        Ok(())
    }))?;
    with_values(&input, dim, &positions, keepdim)
}

/// How many elements [`topk`] picks from each row.
fn check_count(count: Option<usize>, dim: isize, shape: &[usize]) -> Result<usize> {
    let len = shape.get(axis(dim, shape)?).copied().unwrap_or(1);
    let count = count.unwrap_or(len);
    if count > len {
        bail!(Value, "dimension {dim} of shape {shape:?} has fewer than {count} elements");
    }
    Ok(count)
}

pub(super) fn ascending<T: ComputeType>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan_value().cmp(&b.is_nan_value()))
}

/// Fills `best` with the positions of the most extreme elements of `row`, in order. `all` is scratch space.
fn rank<T: ComputeType>(extreme: Extreme, row: &[T], all: &mut [i64], best: &mut [i64]) {
    all.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
    let order = |first: &i64, second: &i64| -> Ordering {
        let (a, b) = (row[*first as usize], row[*second as usize]);
        let ascending = ascending(a, b);
        if extreme == Extreme::Least { ascending } else { ascending.reverse() }.then(first.cmp(second))
    };
    if best.len() < all.len() {
        all.select_nth_unstable_by(best.len(), order);
    }
    best.copy_from_slice(&all[..best.len()]);
    best.sort_unstable_by(order);
}
