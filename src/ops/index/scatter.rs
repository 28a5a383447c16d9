//! The operations that write to positions. Those that return an [`Update`] can work in place.

use super::gather::{elements_at, slices_at};
use super::selection::{IndexEntry, IndexSelection};
use super::update::{Combine, Update};
use crate::error::{Remedy, Result, bail, err};
use crate::ops::elementwise::{Binary, binary, check_factor, check_mask};
use crate::ops::kernel::{Operand, at_least_1d, broadcast, category, dense};
use crate::tensor::{Array, DType, Number, Scalar, Tensor};

/// The elements of `source`, unless a cast to the dtype of `target` would drop their fractions or make bools of them.
fn values_for(target: &Tensor, source: &Tensor) -> Result<Array> {
    let (source, expected) = (dense(source)?, target.dtype());
    if category(source.dtype()) > category(expected) {
        let error = err!(Type, "values of {} cannot be written to a tensor of {expected}", source.dtype());
        return Err(error.with_values(expected.name(), source.dtype().name()).with_remedy(Remedy::advice("cast them")));
    }
    Ok(source)
}

/// Makes a copy of `input`, and applies to it the updates that `plan` gives for the copy.
fn updated<const N: usize>(input: &Array, plan: impl FnOnce(&Tensor) -> Result<[Update; N]>) -> Result<Array> {
    let copy = input.copy_as(input.dtype())?;
    for update in plan(&copy.clone().into())? {
        // SAFETY: the update writes to `copy`, which no other thread has seen.
        unsafe { update.apply() };
    }
    Ok(copy)
}

/// `target[entries] = values`, which are cast.
pub(crate) fn index_put(target: &Tensor, entries: &[IndexEntry], values: &Tensor, combine: Combine) -> Result<Update> {
    let selection = IndexSelection::of(target, entries)?;
    Update::new(selection, &dense(values)?, combine)
}

/// Writes each element of `source` to the same place in `target`, but at the position along `dim` that `index` has.
pub(crate) fn scatter(
    target: &Tensor,
    dim: isize,
    index: &Tensor,
    source: &Operand,
    combine: Combine,
) -> Result<Update> {
    let index = at_least_1d(dense(index)?)?;
    let values = match source {
        Operand::Number(_) => source.as_dtype(target.dtype())?,
        Operand::Tensor(source) => {
            let source = at_least_1d(values_for(target, source)?)?;
            let (wanted, found) = (index.shape(), source.shape());
            if wanted.len() != found.len() || wanted.iter().zip(found).any(|(wanted, found)| wanted > found) {
                let error = err!(Value, "an index of shape {wanted:?} does not fit in a source of shape {found:?}");
                return Err(error.with_values(wanted, found));
            }
            source.view(source.geometry().cut(&vec![(0, 1); wanted.len()], wanted))?
        }
    };
    Update::new(elements_at(&dense(target)?, dim, &index)?, &values, combine)
}

/// A copy of `input` in which each element that `index` names is the reduction of its values, and with `include_self`
/// of its old one too. `combine` is `None` for the mean.
pub(crate) fn scatter_reduce(
    input: &Tensor,
    (dim, index): (isize, &Tensor),
    source: &Tensor,
    combine: Option<Combine>,
    include_self: bool,
) -> Result<Array> {
    let Some(combine) = combine else {
        let total = scatter_reduce(input, (dim, index), source, Some(Combine::Sum), include_self)?;
        let ones = |shape: &[usize]| Tensor::ones(shape, DType::I64);
        let (own, given) = (ones(total.shape())?, ones(&index.shape())?);
        let counts = scatter_reduce(&own, (dim, index), &given, Some(Combine::Sum), include_self)?;
        let division = if input.dtype().is_float() { Binary::Div } else { Binary::FloorDiv };
        return binary(division, &total.into(), &counts.into())?.cast(input.dtype());
    };
    let write = |target: &Tensor, values: Operand, combine| scatter(target, dim, index, &values, combine);
    if include_self {
        return updated(&dense(input)?, |copy| Ok([write(copy, source.into(), combine)?]));
    }
    let start = match combine {
        Combine::Sum => 0.into(),
        Combine::Prod => 1.into(),
        // Taking one of the values twice changes nothing.
        Combine::Replace | Combine::Max | Combine::Min => source.into(),
    };
    updated(&dense(input)?, |copy| Ok([write(copy, start, Combine::Replace)?, write(copy, source.into(), combine)?]))
}

/// Writes the slices of `source` along `dim`, times `alpha`, to those of `target` at the vector `index`.
pub(crate) fn write_slices(
    target: &Tensor,
    (dim, index): (isize, &Tensor),
    source: &Tensor,
    alpha: Scalar,
    combine: Combine,
) -> Result<Update> {
    let (selection, mut values) =
        (slices_at(dense(target)?, dim, index, false)?, at_least_1d(values_for(target, source)?)?);
    let (wanted, found) = (selection.shape(), values.shape());
    if wanted[..] != *found {
        let error = err!(Value, "the source must have shape {wanted:?}, not {found:?}");
        return Err(error.with_values(&wanted[..], found));
    }
    if f64::from_scalar(alpha) != 1.0 {
        check_factor("alpha", alpha, target.dtype())?;
        values = binary(Binary::Mul, &values.into(), &alpha.into())?;
    }
    Update::new(selection, &values, combine)
}

/// Writes `value` all over the slices along `dim` at the vector `index`.
pub(crate) fn index_fill(target: &Tensor, dim: isize, index: &Tensor, value: Scalar) -> Result<Update> {
    let selection = slices_at(dense(target)?, dim, index, true)?;
    Update::new(selection, &Operand::from(value).as_dtype(target.dtype())?, Combine::Replace)
}

/// A copy of `input` with the first elements of `source`, in order, where `mask` is set.
pub(crate) fn masked_scatter(input: &Tensor, mask: &Tensor, source: &Tensor) -> Result<Array> {
    check_mask(mask.dtype())?;
    let (shape, source) = (broadcast(&[&input.shape(), &mask.shape()])?, values_for(input, source)?);
    let mask = IndexEntry::Tensor(dense(mask)?.broadcast(&shape)?.into());
    updated(&dense(input)?.broadcast(&shape)?, |copy| {
        let selection = IndexSelection::of(copy, &[mask])?;
        let (wanted, found) = (selection.offsets.numel(), source.numel());
        if found < wanted {
            bail!(Value, "the mask is set in {wanted} places, but the source has only {found} elements");
        }
        let values = source.reshape(&[found])?;
        Ok([Update::new(selection, &values.view(values.geometry().cut(&[(0, 1)], &[wanted]))?, Combine::Replace)?])
    })
}

/// A copy of `input` with the elements of `source` at the positions that `index` has in the flattened tensor.
pub(crate) fn put(input: &Tensor, index: &Tensor, source: &Tensor, combine: Combine) -> Result<Array> {
    let (source, wanted) = (values_for(input, source)?, index.numel());
    if source.numel() != wanted {
        bail!(Value, "the index has {wanted} elements, but the source has {}", source.numel());
    }
    updated(&dense(input)?, |copy| {
        let selection = slices_at(dense(&copy.view(&[copy.numel() as isize])?)?, 0, &index.flatten(0, -1)?, true)?;
        Ok([Update::new(selection, &source.reshape(&[wanted])?, combine)?])
    })
}
