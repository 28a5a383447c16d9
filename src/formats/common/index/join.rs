//! Putting a tensor together from the boxes of it that several ranks saved.

use super::Derivation;
use crate::error::{Error, Result, err};
use crate::tensor::Shape;

/// A box of a whole tensor, with as many dimensions, and how it is made.
pub(in crate::formats) struct PartBox {
    pub offsets: Shape,
    pub shape: Shape,
    pub derivation: Derivation,
}

/// The tensor of `shape` that `boxes` tile. Neither it nor any of them is empty, and its size fits a `usize`.
pub(in crate::formats) fn join(boxes: &mut [PartBox], shape: &[usize]) -> Result<Derivation> {
    join_box(boxes, &vec![0; shape.len()], shape, 0).ok_or_else(|| misfit(boxes, shape))
}

/// Why `boxes` cannot be joined.
fn misfit(boxes: &[PartBox], shape: &[usize]) -> Error {
    let is_outside = |part: &&PartBox| {
        (0..shape.len()).any(|dim| part.offsets[dim].checked_add(part.shape[dim]).is_none_or(|end| end > shape[dim]))
    };
    let why = if let Some(part) = boxes.iter().find(is_outside) {
        format!("that of shape {:?} at {:?} reaches outside it", part.shape, part.offsets)
    } else {
        let held = boxes.iter().map(|part| part.shape.iter().product()).fold(0, usize::saturating_add);
        match shape.iter().product::<usize>() {
            count if held < count => format!("they leave a gap, with only {held} of its {count} elements"),
            count if held > count => format!("they overlap, with {held} elements for its {count}"),
            _ => "they overlap and leave a gap, or else interlock".into(),
        }
    };
    err!(Format, "its parts do not make up shape {shape:?} by straight cuts: {why}")
}

/// Joins `boxes` into the box of `shape` at `offsets`.
///
/// That works if straight cuts along one dimension split it into slabs, each of which is one box or splits likewise.
fn join_box(boxes: &mut [PartBox], offsets: &[usize], shape: &[usize], depth: usize) -> Option<Derivation> {
    /// Derivations are built and evaluated by recursion.
    const MAX_DEPTH: usize = 32;
    if let [part] = boxes {
        return (*part.offsets == *offsets && *part.shape == *shape).then(|| part.derivation.clone());
    }
    for dim in (0..shape.len()).filter(|_| depth < MAX_DEPTH) {
        boxes.sort_by_key(|part| part.offsets[dim]);
        // Each slab as its number of boxes and its end.
        let mut slabs = Vec::<(usize, usize)>::new();
        for part in boxes.iter() {
            let end = part.offsets[dim].checked_add(part.shape[dim])?;
            match slabs.last_mut() {
                Some(slab) if part.offsets[dim] < slab.1 => *slab = (slab.0 + 1, slab.1.max(end)),
                _ => slabs.push((1, end)),
            }
        }
        if slabs.len() > 1 {
            let (mut rest, mut start, mut extents, mut derivations) =
                (boxes, offsets.to_vec(), shape.to_vec(), Vec::new());
            for (count, end) in slabs {
                extents[dim] = end.checked_sub(start[dim])?;
                derivations.push(join_box(rest.split_off_mut(..count)?, &start, &extents, depth + 1)?);
                start[dim] = end;
            }
            return (start[dim] - offsets[dim] == shape[dim]).then_some(Derivation::Joined(dim, derivations));
        }
    }
    None
}
