//! Picking elements along one dimension.

use super::selection::{IndexSelection, index_offsets};
use crate::error::{Result, bail, err};
use crate::ops::kernel::{ELEMENT_COST, SliceReader, at_least_1d, axis, dense, slice_of, unchecked};
use crate::ops::matmul::MatrixBatch;
use crate::parallel;
use crate::tensor::{Array, Geometry, Scratch, Shape, Tensor, Value};

pub(crate) fn index_select(input: &Tensor, dim: isize, positions: &Tensor) -> Result<Array> {
    slices_at(unchecked(input)?.dense("it")?, dim, positions, false)?.take()
}

/// The slices along `dim` at the vector `positions`. With `from_end`, those may be negative.
pub(super) fn slices_at(input: Array, dim: isize, positions: &Tensor, from_end: bool) -> Result<IndexSelection> {
    let positions = at_least_1d(dense(positions)?)?;
    if positions.shape().len() > 1 {
        bail!(Value, "the index must have one dimension, not shape {:?}", positions.shape());
    }
    let dim = axis(dim, input.shape())?;
    IndexSelection::along(at_least_1d(input)?, dim, &positions, from_end)
}

/// The rows of `table` at `ids`. Of a quantized table only those are decoded.
pub(crate) fn embedding(ids: &Tensor, table: &Tensor) -> Result<Array> {
    let (ids, table) = (dense(ids)?, unchecked(table)?);
    let &[count, width] = table.shape() else {
        bail!(Value, "the weight must have 2 dimensions, not shape {:?}", table.shape());
    };
    if let Value::Dense(table) = table {
        return IndexSelection::along(table, 0, &ids, false)?.take();
    }
    let (rows, table) = (index_offsets(&ids, (0, &[count, width]), 1, false)?, MatrixBatch::new(table)?);
    Array::compute(&[ids.shape(), &[width]].concat(), |output: &mut [f32]| {
        let cost = output.len().saturating_mul(ELEMENT_COST);
        let tasks = output.chunks_mut(width).zip(slice_of::<i64>(&rows));
        parallel::compute(tasks, cost, |space: &mut (SliceReader, Scratch), (output, &row)| {
            table.panel(0, row as usize..row as usize + 1, 0..width, space)?.copy_row(0, output);
            Ok(())
        })
    })
}

pub(crate) fn gather(input: &Tensor, dim: isize, positions: &Tensor) -> Result<Array> {
    gather_array(&dense(input)?, dim, &dense(positions)?)
}

/// The input with at least one dimension, the position of `dim`, and the shape of `positions` with as many.
fn check_gather(input: &Array, dim: isize, positions: &Array) -> Result<(Array, usize, Shape)> {
    let (array, dim) = (at_least_1d(input.clone())?, axis(dim, input.shape())?);
    let shape = at_least_1d(positions.clone())?.geometry().shape.clone();
    let fits = |other: usize| other == dim || shape[other] <= array.shape()[other];
    if shape.len() != array.shape().len() || !(0..shape.len()).all(fits) {
        let error = err!(Value, "an index of shape {:?} does not fit in shape {:?}", positions.shape(), input.shape());
        return Err(error.with_values(input.shape(), positions.shape()));
    }
    Ok((array, dim, shape))
}

pub(crate) fn gather_array(input: &Array, dim: isize, positions: &Array) -> Result<Array> {
    elements_at(input, dim, positions)?.take()
}

/// For each of `positions`, the element of `input` at the same place, but at that position along `dim`.
pub(super) fn elements_at(input: &Array, dim: isize, positions: &Array) -> Result<IndexSelection> {
    let (array, dim, shape) = check_gather(input, dim, positions)?;
    let along = index_offsets(positions, (dim, array.shape()), array.geometry().strides[dim], false)?;
    let mut across = Geometry { shape, strides: array.geometry().strides.clone(), offset: 0 };
    across.strides[dim] = 0;
    let offsets = Array::compute(positions.shape(), |offsets: &mut [i64]| {
        let last = across.rank() - 1;
        let (len, step) = (across.shape[last], across.strides[last] as i64);
        for (row, (offsets, along)) in offsets.chunks_mut(len).zip(slice_of::<i64>(&along).chunks(len)).enumerate() {
            let start = across.position(row * len) as i64;
            offsets
                .iter_mut()
                .zip(along)
                .zip(0..)
                .for_each(|((sum, along), column)| *sum = start + column * step + along);
        }
        Ok(())
    })?;
    Ok(IndexSelection { outer: Geometry::contiguous(&[]), offsets, inner: Geometry::contiguous(&[]), array })
}
