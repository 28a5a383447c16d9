//! Going between masks, positions and elements.

use super::gather::gather_array;
use super::selection::{IndexEntry, IndexSelection, index, index_offsets};
use super::split::unbind;
use super::views::at_least;
use crate::error::{Result, bail};
use crate::ops::elementwise::check_mask;
use crate::ops::kernel::{axis, broadcast, dense, slice_of};
use crate::tensor::{Array, BoolByte, DType, Shape, Tensor};

/// A row of coordinates for each element that is not zero, in row-major order.
pub(crate) fn nonzero(input: &Tensor) -> Result<Array> {
    let flags = dense(input)?.copy_as(DType::Bool)?;
    let chosen = || slice_of::<BoolByte>(&flags).iter().enumerate().filter(|(_, flag)| flag.is_set());
    let shape = flags.shape();
    Array::compute(&[chosen().count(), shape.len()], |rows: &mut [i64]| {
        for (row, (mut rest, _)) in rows.chunks_mut(shape.len()).zip(chosen()) {
            for (coordinate, extent) in row.iter_mut().zip(shape).rev() {
                (*coordinate, rest) = ((rest % extent) as i64, rest / extent);
            }
        }
        Ok(())
    })
}

/// The coordinates of [`nonzero`] as a vector for each dimension. A single number counts as having one.
pub(crate) fn nonzero_columns(input: &Tensor) -> Result<Vec<Tensor>> {
    unbind(&nonzero(&at_least(input, 1)?)?.into(), 1)
}

/// The elements where `mask` is set, after both are broadcast.
pub(crate) fn masked_select(input: &Tensor, mask: &Tensor) -> Result<Array> {
    check_mask(mask.dtype())?;
    let shape = broadcast(&[&input.shape(), &mask.shape()])?;
    let mask = IndexEntry::Tensor(dense(mask)?.broadcast(&shape)?.into());
    index(&dense(input)?.broadcast(&shape)?.into(), &[mask])
}

/// The elements at `positions` in the flattened tensor. Those may be negative.
pub(crate) fn take(input: &Tensor, positions: &Tensor) -> Result<Array> {
    IndexSelection::along(dense(input)?.reshape(&[input.numel()])?, 0, &dense(positions)?, true)?.take()
}

/// A gather in which the other dimensions are broadcast, and positions may be negative.
pub(crate) fn take_along_dim(input: &Tensor, positions: &Tensor, dim: isize) -> Result<Array> {
    let (input, positions) = (dense(input)?, dense(positions)?);
    let (mut own, mut wanted) = (Shape::from_slice(input.shape()), Shape::from_slice(positions.shape()));
    if own.len() != wanted.len() || own.is_empty() {
        bail!(Value, "shapes {own:?} and {wanted:?} must have equally many dimensions, and at least one");
    }
    let along = axis(dim, &own)?;
    for other in (0..own.len()).filter(|&other| other != along) {
        let Ok(common) = broadcast(&[&[own[other]], &[wanted[other]]]) else {
            bail!(Value, "shapes {:?} and {:?} differ in dimension {other}", input.shape(), positions.shape());
        };
        (own[other], wanted[other]) = (common[0], common[0]);
    }
    let positions = index_offsets(&positions, (along, input.shape()), 1, true)?;
    gather_array(&input.broadcast(&own)?, dim, &positions.broadcast(&wanted)?)
}

/// The elements of `input`, which must be integers that are not negative, as row-major int64.
pub(crate) fn naturals(input: &Tensor, what: &str) -> Result<Array> {
    if input.dtype().integer_range().is_none() {
        bail!(Type, "{what} must be integers, not {}", input.dtype());
    }
    let numbers = dense(input)?.copy_as(DType::I64)?;
    if let Some(place) = slice_of::<i64>(&numbers).iter().position(|&number| number < 0) {
        bail!(Value, "{what} must be from 0 to {}, not {}", i64::MAX, dense(input)?.get(place)?);
    }
    Ok(numbers)
}

/// For each class in `input`, a row of zeros with a one at that position. By default the greatest class comes last.
pub(crate) fn one_hot(input: &Tensor, width: Option<usize>) -> Result<Array> {
    let classes = naturals(input, "the classes")?;
    let greatest = slice_of::<i64>(&classes).iter().max().map(|&class| class as usize);
    let width = match (width, greatest) {
        (Some(width), Some(class)) if class >= width => {
            bail!(Index, "class {class} is out of range for {width} classes")
        }
        (Some(width), _) => width,
        (None, Some(class)) => class + 1,
        (None, None) => bail!(Value, "it cannot tell the number of classes from an empty tensor"),
    };
    Array::compute(&[classes.shape(), &[width]].concat(), |rows: &mut [i64]| {
        rows.fill(0);
        rows.chunks_mut(width).zip(slice_of::<i64>(&classes)).for_each(|(row, &class)| row[class as usize] = 1);
        Ok(())
    })
}
