//! Looking values up among others, and finding the distinct ones.

use std::cmp::Ordering;

use super::order::ascending;
use crate::error::{Result, bail};
use crate::ops::kernel::{
    ComputeType, Operand, common_dtype, compute_dtype, dense, existing_axis, map, map_rows, row_len, slice_of, volume,
    with_compute_type,
};
use crate::tensor::{Array, BoolByte, DType, Tensor, reserved};

/// Where each of `values` would go in its row of `sorted`: before its equals, or with `is_right` after them.
/// A vector serves all values.
pub(crate) fn searchsorted(sorted: &Tensor, values: &Operand, is_right: bool) -> Result<Array> {
    let sorted = Operand::from(sorted);
    let dtype = common_dtype(&[&sorted, values])?;
    let sorted = sorted.as_dtype(dtype)?.cast(compute_dtype(dtype))?.contiguous()?;
    let values = values.as_dtype(if dtype.is_float() { dtype } else { compute_dtype(dtype) })?;
    let (shape, len) = (values.shape(), row_len(&sorted));
    let is_shared = match (sorted.shape(), shape) {
        ([_], _) => true,
        ([rows @ .., _], [wanted @ .., _]) if rows == wanted => false,
        (own, _) => bail!(Value, "sorted rows of shape {own:?} do not fit values of shape {shape:?}"),
    };
    let count = row_len(&values);
    with_compute_type!(dtype, T => map_rows(&values, count, (shape, count), |_, number, row: &[T], places| {
        let sorted = &slice_of::<T>(&sorted)[if is_shared { 0 } else { number * len }..][..len];
        for (place, &value) in places.iter_mut().zip(row) {
            let is_after = |&other: &T| if is_right { other > value } else { other >= value };
            *place = sorted.partition_point(|other| !is_after(other)) as i64;
        }
        Ok(())
    }))
}

/// Whether each of `elements` equals one of `candidates`, or with `invert` none.
pub(crate) fn isin(elements: &Operand, candidates: &Operand, invert: bool) -> Result<Array> {
    fn kernel<T: ComputeType>(elements: &Array, candidates: &Array, invert: bool) -> Result<Array> {
        let sorted = Array::compute(&[candidates.numel()], |sorted: &mut [T]| {
            candidates.read_all(T::KIND, bytemuck::cast_slice_mut(sorted))?;
            sorted.sort_unstable_by(|&a, &b| ascending(a, b));
            Ok(())
        })?;
        let sorted = slice_of::<T>(&sorted);
        map(elements, DType::Bool, |x: T| {
            BoolByte::new((sorted.get(sorted.partition_point(|&other| other < x)) == Some(&x)) != invert)
        })
    }
    let dtype = common_dtype(&[elements, candidates])?;
    let dtype = if dtype.is_float() { dtype } else { compute_dtype(dtype) };
    let (elements, candidates) = (elements.as_dtype(dtype)?, candidates.as_dtype(dtype)?);
    with_compute_type!(dtype, T => kernel::<T>(&elements, &candidates, invert))
}

/// The groups of equal items in a tensor.
pub(crate) struct Groups {
    /// One item of each group.
    pub values: Tensor,
    /// The group of each item.
    pub inverse: Tensor,
    pub counts: Tensor,
}

/// Groups the slices along `dim`, or the elements: in ascending order if it `sorts`, and otherwise only neighbours.
pub(crate) fn unique(input: &Tensor, dim: Option<isize>, sorts: bool) -> Result<Groups> {
    let (items, along) = match dim {
        Some(dim) => (input.clone(), existing_axis(dim, &input.shape())?),
        None => (input.flatten(0, -1)?, 0),
    };
    let rows = dense(&items)?;
    let order: Vec<_> = [along].into_iter().chain((0..rows.shape().len()).filter(|&dim| dim != along)).collect();
    let rows = rows.permuted(&order)?.cast(compute_dtype(rows.dtype()))?.contiguous()?;
    let [firsts, inverse, counts] = with_compute_type!(rows.dtype(), T => group::<T>(&rows, sorts))?;
    let vector = |numbers: &[i64]| Tensor::from_slice(numbers, &[numbers.len()]);
    Ok(Groups {
        values: items.index_select(along as isize, &vector(&firsts)?)?,
        inverse: if dim.is_some() { vector(&inverse)? } else { Tensor::from_slice(&inverse, &input.shape())? },
        counts: vector(&counts)?,
    })
}

/// The first row of each group, the group of each row, and the size of each group. NaN equals nothing.
fn group<T: ComputeType>(rows: &Array, sorts: bool) -> Result<[Vec<i64>; 3]> {
    let (count, len, elements) = (rows.shape()[0], volume(&rows.shape()[1..]), slice_of::<T>(rows));
    let row = |number: i64| &elements[number as usize * len..][..len];
    let (mut order, mut inverse, mut firsts, mut counts) =
        (reserved(count)?, reserved(count)?, reserved(count)?, reserved(count)?);
    order.extend(0..count as i64);
    inverse.resize(count, 0);
    if sorts {
        order.sort_unstable_by(|&a, &b| {
            let pairs = row(a).iter().zip(row(b));
            pairs.map(|(&a, &b)| ascending(a, b)).find(|&order| order != Ordering::Equal).unwrap_or(a.cmp(&b))
        });
    }
    for members in order.chunk_by(|&a, &b| row(a) == row(b)) {
        members.iter().for_each(|&member| inverse[member as usize] = firsts.len() as i64);
        firsts.push(members[0]);
        counts.push(members.len() as i64);
    }
    Ok([firsts, inverse, counts])
}
