//! Writes an operation's result over its input.

use crate::error::{Result, err};
use crate::ops::kernel::{ELEMENT_COST, Operand, TASK_LEN, category, dense};
use crate::parallel;
use crate::tensor::{Array, Role, Tensor};

/// The most elements that [`update`] computes at a time. Their results are still in the cache when they are written.
const BLOCK_LEN: usize = 2 * TASK_LEN;

/// An operation on each element by itself, or on each with its partner in another operand.
pub(crate) type Pointwise<'a> = dyn Fn(&Tensor, &Operand) -> Result<Array> + Sync + 'a;

/// Writes `operation(target, other)` over `target`. Floats take a block at a time, and so no memory of their size.
///
/// # Safety
///
/// The caller guarantees that nothing else reads or writes the elements of `target` meanwhile.
pub(crate) unsafe fn update(target: &Tensor, other: &Operand, operation: &Pointwise<'_>) -> Result<()> {
    let Some(blocks) = blocks(target, other)? else {
        // SAFETY: the caller guarantees exclusive use of these elements.
        return unsafe { write_back(target, operation(target, other)?) };
    };
    // On floats, only dtypes and arguments can make an operation fail, so it then fails on every block.
    parallel::uninterrupted(|| {
        parallel::compute(blocks.into_iter(), target.numel() * ELEMENT_COST, |(): &mut (), (block, other)| {
            // SAFETY: the caller guarantees that no one else uses the elements. The blocks do not overlap, and each
            // reads no element of the target but its own.
            unsafe { write_back(&block, operation(&block, &other)?) }
        })
    })
}

/// The parts of `target`, each with its part of `other`. `None` if it is small, or the whole result must come first.
fn blocks(target: &Tensor, other: &Operand) -> Result<Option<Vec<(Tensor, Operand)>>> {
    if target.numel() <= BLOCK_LEN || !target.dtype().is_float() {
        return Ok(None);
    }
    let Ok(mut arrays) = dense(target).map(|array| vec![array]) else { return Ok(None) };
    if let Operand::Tensor(tensor) = other {
        let Ok(array) = dense(tensor) else { return Ok(None) };
        let Ok(expanded) = array.broadcast(arrays[0].shape()) else { return Ok(None) };
        let (own, others) = (arrays[0].addresses(), array.addresses());
        if own.start < others.end && others.start < own.end && !expanded.is_same_view(&arrays[0]) {
            return Ok(None);
        }
        // One without dimensions must stay so, since it counts less for the result's dtype.
        arrays.extend((!array.shape().is_empty()).then_some(expanded));
    }
    if !arrays[0].is_assignable() {
        return Ok(None);
    }
    // In the target's memory order, each block is a run of memory if the target has no gaps.
    let order = arrays[0].geometry().memory_order();
    let mut pending = vec![arrays.iter().map(|array| array.permuted(&order)).collect::<Result<Vec<_>>>()?];
    let mut blocks = Vec::new();
    while let Some(arrays) = pending.pop() {
        let outermost = arrays[0].shape().iter().enumerate().find(|&(_, &extent)| extent > 1);
        let Some((dim, &extent)) = outermost.filter(|_| arrays[0].numel() > BLOCK_LEN) else {
            blocks.push((arrays[0].clone().into(), arrays.get(1).cloned().map_or_else(|| other.clone(), Into::into)));
            continue;
        };
        for (start, len) in [(extent / 2, extent.div_ceil(2)), (0, extent / 2)] {
            pending.push(arrays.iter().map(|array| array.narrowed(dim, start, len)).collect::<Result<_>>()?);
        }
    }
    Ok(Some(blocks))
}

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
