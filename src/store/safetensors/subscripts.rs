//! The official library's rules for slices, which are stricter than NumPy's: a bound past the end is an error.
//!
//! Programs match its messages, so those for bounds are the same here.

use crate::error::{Result, bail};
use crate::tensor::Subscript;

const WHOLE: Subscript = Subscript::Range { start: None, end: None, step: 1 };

/// Refuses `subscripts` that the official library would not apply to a tensor of `shape`.
pub(crate) fn check_subscripts(subscripts: &[Subscript], shape: &[usize]) -> Result<()> {
    let ellipses = subscripts.iter().filter(|&&subscript| subscript == Subscript::Ellipsis).count();
    if ellipses > 1 {
        bail!(Index, "an index may hold one ellipsis, not {ellipses}");
    }
    let Some(skipped) = shape.len().checked_sub(subscripts.len() - ellipses) else {
        bail!(Index, "the index has more entries than the shape {shape:?} has dimensions");
    };
    let expand = |&subscript: &Subscript| match subscript == Subscript::Ellipsis {
        true => core::iter::repeat_n(WHOLE, skipped),
        false => core::iter::repeat_n(subscript, 1),
    };
    let each: Vec<_> = subscripts.iter().flat_map(expand).collect();
    for (dim, (&subscript, &extent)) in each.iter().zip(shape).enumerate().rev() {
        let reached = match subscript {
            Subscript::At(at @ ..0) if at.unsigned_abs() > extent => {
                bail!(Index, "Invalid index {at} for dimension {dim} of size {extent}")
            }
            Subscript::At(at) => [Some(at), None],
            Subscript::Range { start, end, step: 1.. } => [start, end.map(|end| end.saturating_sub(1))],
            Subscript::Range { step, .. } => bail!(Index, "a slice's step must be positive, not {step}"),
            Subscript::NewAxis | Subscript::Ellipsis => bail!(Index, "an index holds only integers, slices and ..."),
        };
        if let Some(at) = reached.into_iter().flatten().find(|&at| at >= extent as isize) {
            let index = each.iter().map(spelled).collect::<Vec<_>>().join(", ");
            bail!(
                Index,
                "Error during slicing [{index}] with shape {shape:?}: index {at} out of bounds for tensor dimension \
                 #{dim} of size {extent}"
            );
        }
    }
    Ok(())
}

/// As in Python's source.
fn spelled(subscript: &Subscript) -> String {
    let bound = |bound: Option<isize>| bound.map(|bound| bound.to_string()).unwrap_or_default();
    match *subscript {
        Subscript::At(at) => at.to_string(),
        Subscript::Range { start, end, step: 1 } => format!("{}:{}", bound(start), bound(end)),
        Subscript::Range { start, end, step } => format!("{}:{}:{step}", bound(start), bound(end)),
        Subscript::NewAxis => "None".into(),
        Subscript::Ellipsis => "...".into(),
    }
}
