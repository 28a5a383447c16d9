//! Writes an operation's result over its input.

use crate::error::{Result, err};
use crate::ops::kernel::{category, dense};
use crate::tensor::{Array, Role, Tensor};

/// Writes `result` over `target`. A parameter or buffer whose memory is read-only gets new memory instead.
///
/// # Safety
///
/// The caller guarantees that nothing else reads or writes the elements of `target` meanwhile.
pub(crate) unsafe fn write_back(target: &Tensor, result: Array) -> Result<()> {
    let old = dense(target)?;
    check_replaces(&result, &old)?;
    if is_replaced(target, &old) {
        target.set_content(result.cast(old.dtype())?);
        return Ok(());
    }
    // SAFETY: the caller guarantees exclusive use of these elements, and `assign` copies a source that overlaps them.
    unsafe { old.assign(&result) }
}

/// Gives a parameter or buffer whose memory is read-only a copy of its own.
pub(crate) fn make_writable(target: &Tensor) -> Result<()> {
    let old = dense(target)?;
    if is_replaced(target, &old) {
        target.set_content(old.copy_as(old.dtype())?);
    }
    Ok(())
}

fn is_replaced(target: &Tensor, old: &Array) -> bool {
    target.role() != Role::Plain && !old.storage().is_writable()
}

fn check_replaces(result: &Array, old: &Array) -> Result<()> {
    let (expected, found) = (old.shape(), result.shape());
    if found != expected {
        let error = err!(Value, "a result of shape {found:?} cannot replace one of shape {expected:?} in place");
        return Err(error.with_values(expected, found));
    }
    let (expected, found) = (old.dtype(), result.dtype());
    if category(found) > category(expected) {
        let error = err!(Type, "a result of {found} cannot replace {expected} in place");
        return Err(error.with_values(expected.name(), found.name()));
    }
    Ok(())
}
