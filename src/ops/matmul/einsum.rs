//! Einstein summation, as a chain of batched matrix products from left to right.

use super::dispatch::matmul;
use crate::error::{Result, bail};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::index::diagonal;
use crate::ops::kernel::{dense, volume};
use crate::ops::reduce::{Reduction, reduce};
use crate::tensor::{Array, Geometry, Shape, Tensor, byte_len};

/// The name of a dimension. The order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of those that an ellipsis covers, by its negative position from the ellipsis's end.
    Covered(isize),
    Letter(char),
}

/// The labels of one term of an equation. `covered` gives the length of its ellipsis from the number of its letters.
fn parse_term(term: &str, covered: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    if let Some(other) = before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
        bail!(Value, "a term has letters and at most one ellipsis, but {term:?} has {other:?}");
    }
    let covered = if before.len() < term.len() { covered(before.len() + after.len()) as isize } else { 0 };
    let ellipsis = (-covered..0).map(Label::Covered);
    Ok(before.chars().map(Label::Letter).chain(ellipsis).chain(after.chars().map(Label::Letter)).collect())
}

/// The labels of each operand, and those of the output.
fn parse(equation: &str, operands: &[Tensor]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation = equation.replace(' ', "");
    let (terms, output) = equation.split_once("->").map_or((&equation[..], None), |(terms, last)| (terms, Some(last)));
    let count = terms.split(',').count();
    if count != operands.len() {
        bail!(Value, "{equation:?} has {count} terms, but there are {} operands", operands.len());
    }
    let parse_input = |(term, operand): (&str, &Tensor)| {
        let shape = operand.shape();
        match parse_term(term, |letters| shape.len().saturating_sub(letters))? {
            labels if labels.len() == shape.len() => Ok(labels),
            _ => bail!(Value, "the term {term:?} does not fit shape {shape:?}"),
        }
    };
    let inputs = terms.split(',').zip(operands).map(parse_input).collect::<Result<Vec<_>>>()?;
    let uses = |label: &Label| inputs.iter().flatten().filter(|&other| other == label).count();
    let mut implicit: Vec<_> = inputs.iter().flatten().copied().collect();
    implicit.retain(|label| matches!(label, Label::Covered(_)) || uses(label) == 1);
    implicit.sort_unstable();
    implicit.dedup();
    let Some(term) = output else { return Ok((inputs, implicit)) };
    let output = parse_term(term, |_| implicit.iter().filter(|label| matches!(label, Label::Covered(_))).count())?;
    if output.iter().enumerate().any(|(place, label)| uses(label) == 0 || output[..place].contains(label)) {
        bail!(Value, "the output of {equation:?} repeats a letter, or has one that no operand has");
    }
    Ok((inputs, output))
}

/// A view of `operand` with a dimension for each of `all`, of extent one where `own` lacks the label.
fn align(operand: &Tensor, mut own: Vec<Label>, all: &[Label]) -> Result<Array> {
    let place = |own: &[Label], label: &Label| own.iter().position(|other| other == label);
    let mut operand = operand.clone();
    while let Some((first, second)) = (0..own.len()).find_map(|dim| Some((place(&own[..dim], &own[dim])?, dim))) {
        let shape = operand.shape();
        if shape[first] != shape[second] {
            bail!(Value, "a letter stands for both {} and {} in one operand", shape[first], shape[second]);
        }
        operand = diagonal(&operand, 0, [first as isize, second as isize])?;
        own.remove(second);
        let label = own.remove(first);
        own.push(label);
    }
    let array = dense(&operand)?;
    let Geometry { shape, strides, offset } = array.geometry();
    let dims = all.iter().map(|label| place(&own, label).map_or((1, 0), |dim| (shape[dim], strides[dim])));
    let (shape, strides) = dims.unzip();
    array.view(Geometry { shape, strides, offset: *offset })
}

/// Sums over those dimensions of `array` that are not of extent one and that `is_summed` picks, and keeps them.
fn sum_where(array: Array, is_summed: impl Fn(usize) -> bool) -> Result<Array> {
    let dims = (0..array.shape().len()).filter(|&dim| array.shape()[dim] != 1 && is_summed(dim));
    match dims.map(|dim| dim as isize).collect::<Vec<_>>()[..] {
        [] => Ok(array),
        ref dims => reduce(Reduction::Sum, &array.clone().into(), dims, true, Some(array.dtype())),
    }
}

/// The product of two aligned operands, summed over the dimensions that `is_summed` picks.
fn contract(left: Array, right: Array, is_summed: impl Fn(usize) -> bool) -> Result<Array> {
    let shared: Vec<_> = left.shape().iter().zip(right.shape()).map(|(&a, &b)| a != 1 && b != 1).collect();
    let alone = |dim: usize| is_summed(dim) && !shared[dim];
    let (left, right) = (sum_where(left, alone)?, sum_where(right, alone)?);
    let mut groups: [Shape; 4] = Default::default();
    for (dim, &is_shared) in shared.iter().enumerate() {
        let [batch, rows, depth, columns] = &mut groups;
        match is_shared {
            true if is_summed(dim) => depth.push(dim),
            true => batch.push(dim),
            false if left.shape()[dim] != 1 => rows.push(dim),
            false => columns.push(dim),
        }
    }
    let [batch, rows, depth, columns] = groups.each_ref().map(|group| &group[..]);
    if depth.is_empty() {
        return binary(Binary::Mul, &left.into(), &right.into());
    }
    let extents = |array: &Array, dims: &[usize]| dims.iter().map(|&dim| array.shape()[dim]).collect::<Vec<_>>();
    let matrices = |array: &Array, groups: [&[usize]; 4]| -> Result<Tensor> {
        let shape = [0, 1, 2].map(|group| volume(&extents(array, groups[group])));
        Ok(array.permuted(&groups.concat())?.reshape(&shape)?.into())
    };
    let product =
        matmul(&matrices(&left, [batch, rows, depth, columns])?, &matrices(&right, [batch, depth, columns, rows])?)?;
    let order = [batch, rows, columns, depth].concat();
    let shape = [extents(&left, batch), extents(&left, rows), extents(&right, columns), vec![1; depth.len()]].concat();
    byte_len(&shape, 1)?;
    let mut inverse: Shape = (0..order.len()).collect();
    inverse.sort_unstable_by_key(|&place| order[place]);
    product.reshape(&shape)?.permuted(&inverse)
}

pub(crate) fn einsum(equation: &str, operands: &[Tensor]) -> Result<Array> {
    let (inputs, mut all) = parse(equation, operands)?;
    let kept = all.len();
    for label in inputs.iter().flatten() {
        if !all.contains(label) {
            all.push(*label);
        }
    }
    let aligned = operands.iter().zip(inputs).map(|(operand, own)| align(operand, own, &all));
    let aligned = aligned.collect::<Result<Vec<_>>>()?;
    for (dim, label) in all.iter().enumerate() {
        let mut extents = aligned.iter().map(|array| array.shape()[dim]).filter(|&extent| extent != 1);
        if let Some(first) = extents.next()
            && let Some(other) = extents.find(|&extent| extent != first)
        {
            let name = if let Label::Letter(letter) = label { &letter.to_string() } else { "..." };
            bail!(Value, "in {equation:?}, {name} stands for both {first} and {other}");
        }
    }
    let mut result = aligned[0].clone();
    for (number, next) in aligned.iter().enumerate().skip(1) {
        let is_done = |dim| dim >= kept && aligned[number + 1..].iter().all(|later| later.shape()[dim] == 1);
        result = contract(result, next.clone(), is_done)?;
    }
    let result = sum_where(result, |dim| dim >= kept)?;
    let result = result.reshape(&result.shape()[..kept])?;
    if operands.len() == 1 { Ok(result) } else { result.contiguous() }
}
