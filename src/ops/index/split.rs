//! Cutting a tensor into views.

use crate::error::{Result, bail};
use crate::ops::kernel::existing_axis;
use crate::tensor::{Subscript, Tensor, reserved};

/// Collects `count` views. A broadcast tensor can have more parts than memory has room for.
fn views(count: usize, view: impl FnMut(usize) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let mut all = reserved(count)?;
    (0..count).map(view).try_for_each(|view| view.map(|view| all.push(view)))?;
    Ok(all)
}

/// Views of consecutive parts along `dim`: of the given `sizes`. With `repeats`, the one size is used as often as
/// it fits, and the last part takes the rest.
pub(crate) fn split(input: &Tensor, sizes: &[usize], repeats: bool, dim: isize) -> Result<Vec<Tensor>> {
    let shape = input.shape();
    let extent = shape[existing_axis(dim, &shape)?];
    let (count, fits) = match (sizes, repeats) {
        (&[size], true) => (extent.div_ceil(size.max(1)).max(1), size > 0 || extent == 0),
        _ => (sizes.len(), sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) == Some(extent)),
    };
    if !fits {
        bail!(Value, "parts of {sizes:?} do not make up dimension {dim} of shape {shape:?}");
    }
    let mut end = 0;
    views(count, |number| {
        let (start, len) = (end, sizes[number % sizes.len()].min(extent - end));
        end += len;
        input.narrow(dim, start as isize, len)
    })
}

/// At most `count` views of about equal size along `dim`.
pub(crate) fn chunk(input: &Tensor, count: usize, dim: isize) -> Result<Vec<Tensor>> {
    let shape = input.shape();
    match shape[existing_axis(dim, &shape)?] {
        _ if count == 0 => bail!(Value, "shape {shape:?} cannot be cut into no chunks"),
        0 => views(count, |_| input.narrow(dim, 0, 0)),
        extent => split(input, &[extent.div_ceil(count)], true, dim),
    }
}

/// A view of each position along `dim`, without that dimension.
pub(crate) fn unbind(input: &Tensor, dim: isize) -> Result<Vec<Tensor>> {
    let shape = input.shape();
    let dim = existing_axis(dim, &shape)?;
    let mut subscripts = vec![Subscript::Range { start: None, end: None, step: 1 }; dim + 1];
    views(shape[dim], |position| {
        subscripts[dim] = Subscript::At(position as isize);
        input.slice(&subscripts)
    })
}

/// Exactly `count` views along `dim`, of which the first are longer by one if it does not divide evenly.
#[cfg(feature = "python")]
pub(crate) fn split_evenly(input: &Tensor, count: usize, dim: isize) -> Result<Vec<Tensor>> {
    let shape = input.shape();
    let extent = shape[existing_axis(dim, &shape)?];
    if count == 0 {
        bail!(Value, "shape {shape:?} cannot be cut into no sections");
    }
    let (len, longer) = (extent / count, extent % count);
    views(count, |number| {
        input.narrow(dim, (number * len + number.min(longer)) as isize, len + usize::from(number < longer))
    })
}

/// Views along `dim` of what lies before, between and after `cuts`, which are read as the bounds of slices.
#[cfg(feature = "python")]
pub(crate) fn split_at(input: &Tensor, cuts: &[isize], dim: isize) -> Result<Vec<Tensor>> {
    let dim = existing_axis(dim, &input.shape())?;
    let mut subscripts = vec![Subscript::Range { start: None, end: None, step: 1 }; dim + 1];
    views(cuts.len() + 1, |number| {
        let (start, end) = (number.checked_sub(1).map(|previous| cuts[previous]), cuts.get(number).copied());
        subscripts[dim] = Subscript::Range { start, end, step: 1 };
        input.slice(&subscripts)
    })
}
