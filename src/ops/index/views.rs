//! Views that models use, beyond those that [`Tensor`] has itself.

use crate::error::{Result, bail};
use crate::ops::kernel::{at_least_1d, axis, broadcast, existing_axis};
use crate::tensor::{Geometry, Shape, Subscript, Tensor};

/// The positions of `dims` in `shape`, which must differ.
pub(super) fn distinct_axes(dims: &[isize], shape: &[usize]) -> Result<Shape> {
    let axes = dims.iter().map(|&dim| axis(dim, shape)).collect::<Result<Shape>>()?;
    if (0..axes.len()).any(|count| axes[..count].contains(&axes[count])) {
        bail!(Value, "{dims:?} names a dimension of shape {shape:?} twice");
    }
    Ok(axes)
}

/// `input` with `subscript` applied to `dim`.
pub(crate) fn subscript_along(input: &Tensor, dim: isize, subscript: Subscript) -> Result<Tensor> {
    let mut subscripts =
        vec![Subscript::Range { start: None, end: None, step: 1 }; existing_axis(dim, &input.shape())?];
    subscripts.push(subscript);
    input.slice(&subscripts)
}

/// Drops those of `dims` whose extent is one, or without them every such dimension.
pub(crate) fn squeeze(input: &Tensor, dims: Option<&[isize]>) -> Result<Tensor> {
    let dims = match dims {
        None => return input.squeeze(None),
        Some(&[only]) => return input.squeeze(Some(only)),
        Some(dims) => dims,
    };
    let mut axes = distinct_axes(dims, &input.shape())?;
    axes.sort_unstable();
    axes.iter().rev().try_fold(input.detach(), |view, &dim| view.squeeze(Some(dim as isize)))
}

/// Moves each of `sources` to its partner in `destinations`. The other dimensions keep their order.
pub(crate) fn movedim(input: &Tensor, sources: &[isize], destinations: &[isize]) -> Result<Tensor> {
    if sources.len() != destinations.len() {
        bail!(Value, "source {sources:?} and destination {destinations:?} differ in length");
    }
    let shape = input.shape();
    let (sources, destinations) = (distinct_axes(sources, &shape)?, distinct_axes(destinations, &shape)?);
    let mut others = (0..shape.len()).filter(|dim| !sources.contains(dim));
    let order = (0..shape.len()).filter_map(|place| match destinations.iter().position(|&dim| dim == place) {
        Some(pair) => Some(sources[pair]),
        None => others.next(),
    });
    input.permute(&order.map(|dim| dim as isize).collect::<Vec<_>>())
}

/// The diagonal of two dimensions, as the last one. A positive `offset` moves it along the second.
pub(crate) fn diagonal(input: &Tensor, offset: isize, dims: [isize; 2]) -> Result<Tensor> {
    let array = input.array_anywhere("it")?;
    let (axes, mut geometry) = (distinct_axes(&dims, array.shape())?, array.geometry().clone());
    let skipped = [offset.min(0).unsigned_abs(), offset.max(0).unsigned_abs()];
    let len =
        geometry.shape[axes[0]].saturating_sub(skipped[0]).min(geometry.shape[axes[1]].saturating_sub(skipped[1]));
    axes.iter().zip(skipped).for_each(|(&dim, start)| geometry.stride_through(dim, start, len, 1));
    let stride = if len > 1 { geometry.strides[axes[0]] + geometry.strides[axes[1]] } else { 1 };
    geometry.remove(axes[0].max(axes[1]));
    geometry.remove(axes[0].min(axes[1]));
    geometry.insert(geometry.rank(), len, stride);
    Ok(array.view(geometry)?.into())
}

/// The windows of `size` that start `step` apart along `dim`. A new last dimension runs through each.
pub(crate) fn windows_along(input: &Tensor, dim: isize, size: usize, step: usize) -> Result<Tensor> {
    let own = input.array_anywhere("it")?;
    let (along, array) = (axis(dim, own.shape())?, at_least_1d(own.clone())?);
    let mut geometry = array.geometry().clone();
    let Some(room) = geometry.shape[along].checked_sub(size).filter(|_| step > 0) else {
        bail!(Value, "windows of size {size} and step {step} do not fit dimension {dim} of shape {:?}", own.shape());
    };
    geometry.stride_through(along, 0, room / step + 1, step as isize);
    geometry.insert(geometry.rank(), size, array.geometry().strides[along]);
    if own.shape().is_empty() {
        geometry.remove(0);
    }
    Ok(array.view(geometry)?.into())
}

/// Any view of the storage of `input` that stays inside it. `offset` defaults to that of `input`.
pub(crate) fn as_strided(input: &Tensor, shape: &[usize], strides: &[usize], offset: Option<usize>) -> Result<Tensor> {
    if shape.len() != strides.len() {
        bail!(Value, "size {shape:?} and stride {strides:?} differ in length");
    }
    let array = input.array_anywhere("it")?;
    // The bounds say nothing about the stride of a dimension of one, which later views could overflow on.
    let bounded = |(&extent, &stride): (_, &usize)| if extent > 1 { stride } else { stride.min(array.storage().len()) };
    let strides = shape.iter().zip(strides).map(|dim| bounded(dim) as isize).collect();
    let offset = offset.map_or(array.geometry().offset, |offset| offset as isize);
    Ok(array.view(Geometry { shape: Shape::from_slice(shape), strides, offset })?.into())
}

/// `input` with at least `rank` dimensions, of at most three. A vector becomes a row, and the third comes last.
pub(crate) fn at_least(input: &Tensor, rank: usize) -> Result<Tensor> {
    (input.shape().len()..rank).try_fold(input.clone(), |view, own| view.unsqueeze(if own < 2 { 0 } else { -1 }))
}

/// Each of `tensors`, expanded to the shape that they all broadcast to.
pub(crate) fn broadcast_tensors(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let shape = broadcast_shapes(&tensors.iter().map(Tensor::shape).collect::<Vec<_>>())?;
    tensors.iter().map(|tensor| Ok(tensor.array_anywhere("it")?.broadcast(&shape)?.into())).collect()
}

pub(crate) fn broadcast_shapes(shapes: &[Vec<usize>]) -> Result<Shape> {
    broadcast(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// For each vector, a view of the whole grid in which it runs along its own dimension. With `is_cartesian`, the first
/// two dimensions are swapped.
pub(crate) fn meshgrid(vectors: &[Tensor], is_cartesian: bool) -> Result<Vec<Tensor>> {
    if vectors.is_empty() {
        bail!(Value, "it needs at least one tensor");
    }
    let line = |(dim, vector): (usize, &Tensor)| {
        if vector.shape().len() > 1 {
            bail!(Value, "it takes vectors, not shape {:?}", vector.shape());
        }
        let mut shape = vec![1; vectors.len()];
        shape[if is_cartesian && dim < 2 && vectors.len() > 1 { 1 - dim } else { dim }] = vector.numel() as isize;
        vector.view(&shape)
    };
    broadcast_tensors(&vectors.iter().enumerate().map(line).collect::<Result<Vec<_>>>()?)
}

/// The right-hand side of an assignment, whose leading dimensions of one do not count, as in torch.
pub(crate) fn without_leading_ones(values: Tensor) -> Result<Tensor> {
    let own = values.shape();
    let kept: Vec<_> = own.iter().skip_while(|&&extent| extent == 1).map(|&extent| extent as isize).collect();
    if kept.len() < own.len() { values.view(&kept) } else { Ok(values) }
}
