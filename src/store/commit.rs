//! Putting checked values into slots. All that can fail happens before the first slot changes.

use foldhash::HashSet;

use super::aliasing::clashes;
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

/// `tensors` are all of the module's, of which those without an assignment must not change.
pub(super) fn commit<'a>(
    mut assignments: Vec<Assignment<'_>>,
    how: Commit,
    tensors: impl Iterator<Item = &'a Tensor>,
) -> Result<()> {
    let mut seen: HashSet<_> = assignments.iter().map(|assignment| assignment.slot.identity()).collect();
    let others: Vec<_> = tensors.filter(|tensor| seen.insert(tensor.identity())).map(Tensor::value).collect();
    if how == Commit::CopyInto {
        return copy_into(assignments, &others);
    }
    let shared = clashes(assignments.iter().map(|assignment| &assignment.value), &others)?;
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

fn copy_into(assignments: Vec<Assignment<'_>>, others: &[Value]) -> Result<()> {
    let olds: Vec<Value> = assignments.iter().map(|assignment| assignment.slot.value()).collect();
    let shared = clashes(olds.iter(), others)?;
    let mut written: Vec<_> = olds
        .iter()
        .zip(&shared)
        .filter(|(old, shared)| !**shared && old.nbytes() > 0)
        .map(|(old, _)| old.writable_addresses())
        .collect();
    written.sort_by_key(|range| range.start);
    written.dedup_by(|next, merged| {
        let touches = next.start < merged.end;
        if touches {
            merged.end = merged.end.max(next.end);
        }
        touches
    });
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
