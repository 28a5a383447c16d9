//! Putting checked values into slots. All that can fail happens before the first slot changes.

use std::ops::Range;

use foldhash::HashSet;

use crate::tensor::{Array, ParamId, Tensor, Value};
use crate::{Result, parallel};

/// How a value gets into its slot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(not(feature = "python"), allow(dead_code))]
pub(crate) enum Commit {
    /// The slot takes the value's memory, or a copy if someone else could write to that.
    #[default]
    Adopt,
    /// The slot takes the value's memory, whoever else has it.
    Share,
    /// The value is cast and copied into the memory that the slot has.
    CopyInto,
}

pub(super) struct Assignment<'a> {
    pub slot: &'a Tensor,
    pub value: Value,
    pub id: Option<ParamId>,
    /// Whether the value's memory was made for this load.
    pub is_private: bool,
}

pub(super) fn commit(mut assignments: Vec<Assignment<'_>>, how: Commit) -> Result<()> {
    if how == Commit::CopyInto {
        return copy_into(assignments);
    }
    let shared = overlapping(assignments.iter().map(|assignment| assignment.value.writable_addresses()));
    for (Assignment { value, is_private, .. }, shared) in assignments.iter_mut().zip(shared) {
        let storage = value.storage();
        let is_safe = *is_private || storage.is_unshared() || matches!(value, Value::Quantized(_));
        if shared || how == Commit::Adopt && !is_safe {
            *value = value.copy()?;
        }
    }
    // A file that ties two slots which the module does not tie has one id for both.
    let mut taken = HashSet::default();
    for Assignment { slot, value, id, .. } in assignments {
        slot.set_value(value);
        if let Some(id) = id.filter(|id| taken.insert(*id)) {
            slot.set_id(id);
        }
    }
    Ok(())
}

fn copy_into(assignments: Vec<Assignment<'_>>) -> Result<()> {
    let olds: Vec<Value> = assignments.iter().map(|assignment| assignment.slot.value()).collect();
    let shared = overlapping(olds.iter().map(Value::writable_addresses));
    let mut written: Vec<_> = olds
        .iter()
        .zip(&shared)
        .filter(|(old, shared)| !**shared && old.nbytes() > 0)
        .map(|(old, _)| old.writable_addresses())
        .collect();
    written.sort_by_key(|range| range.start);
    let is_written = |array: &Array| {
        let range = array.addresses();
        written
            .get(written.partition_point(|other| other.end <= range.start))
            .is_some_and(|other| other.start < range.end)
    };

    let (mut copies, mut replacements) = (Vec::new(), Vec::new());
    for ((Assignment { slot, value, .. }, old), shared) in assignments.into_iter().zip(olds).zip(shared) {
        match (old, value) {
            (Value::Dense(target), value) if target.is_assignable() && !shared => {
                let source = match value {
                    // A state dict may alias the module's own tensors under other names.
                    Value::Dense(source) if is_written(&source) && !source.is_same_view(&target) => {
                        source.copy_as(target.dtype())?
                    }
                    Value::Dense(source) => source,
                    quantized => quantized.cast(target.dtype())?,
                };
                copies.push((target, source));
            }
            (Value::Dense(old), Value::Dense(source)) => {
                replacements.push((slot, Value::Dense(source.copy_as(old.dtype())?)))
            }
            (Value::Dense(old), quantized) => replacements.push((slot, Value::Dense(quantized.cast(old.dtype())?))),
            (Value::Quantized(_), value) => replacements.push((slot, value.copy()?)),
        }
    }
    parallel::check_interrupt()?;
    // SAFETY: only the Python bindings copy into slots, and Python leaves it to the user not to
    // use an array on one thread while another writes to it.
    parallel::uninterrupted(|| copies.iter().try_for_each(|(target, source)| unsafe { target.assign(source) }))?;
    replacements.into_iter().for_each(|(slot, value)| slot.set_value(value));
    Ok(())
}

/// Marks enough of `ranges` that the rest do not overlap.
fn overlapping(ranges: impl Iterator<Item = Range<usize>>) -> Vec<bool> {
    let mut ranges: Vec<_> = ranges.enumerate().collect();
    let mut marks = vec![false; ranges.len()];
    ranges.sort_by_key(|(_, range)| range.start);
    let mut end = 0;
    for (position, range) in ranges.into_iter().filter(|(_, range)| !range.is_empty()) {
        if range.start < end {
            marks[position] = true;
        } else {
            end = range.end;
        }
    }
    marks
}

/// Casts the floating-point tensors among `slots`, each in its slot, all or nothing.
#[cfg(feature = "python")]
pub(crate) fn cast_slots(slots: &[Tensor], dtype: crate::DType) -> Result<()> {
    if !dtype.is_float() {
        crate::error::bail!(Type, "a module can only be cast to a floating-point dtype, not {dtype}");
    }
    let floats: Vec<_> = slots.iter().filter(|slot| slot.dtype().is_float()).collect();
    let values = floats.iter().map(|slot| slot.value().cast(dtype)).collect::<Result<Vec<_>>>()?;
    floats.into_iter().zip(values).for_each(|(slot, array)| slot.set_value(Value::Dense(array)));
    Ok(())
}
