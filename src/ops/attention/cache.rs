//! A key-value cache that grows without copying what it already holds.

use crate::error::Result;
use crate::ops::index::internal::cat;
use crate::ops::kernel::dense;
use crate::tensor::{Array, Tensor};

/// The least room for later rows. A longer cache gets a quarter of its length.
const FEWEST_SPARE_ROWS: usize = 64;

/// `cat([cache, new], -2)`, with room after it. If `cache` has such room, the result takes it over and shares its rows.
pub(crate) fn extend_cache(cache: &Tensor, new: &Tensor) -> Result<Tensor> {
    let (old, added) = (dense(cache)?, dense(new)?);
    let (axis, held, count) = match (old.shape(), added.shape()) {
        ([outer @ .., held, width], [new_outer @ .., count, new_width])
            if (outer, width, old.dtype()) == (new_outer, new_width, added.dtype()) && old.numel() > 0 =>
        {
            (outer.len(), *held, *count)
        }
        _ => return cat(&[cache, new], -2).map(Tensor::from),
    };
    let total = held.saturating_add(count);
    let (memory, spare) = match cache.replace_spare_rows(0).checked_sub(count) {
        Some(spare) if count > 0 => (old, spare),
        _ => {
            let (mut shape, spare) = (old.shape().to_vec(), FEWEST_SPARE_ROWS.max(total / 4));
            shape[axis] = total.saturating_add(spare);
            let memory = Array::compute_bytes(old.dtype(), &shape, |_| Ok(()))?;
            // SAFETY: `memory` is not shared yet.
            unsafe { memory.narrowed(axis, 0, held)?.assign(&old)? };
            (memory, spare)
        }
    };
    // SAFETY: no tensor shows these rows, and this call has taken the only right to them.
    unsafe { memory.narrowed(axis, held, count)?.assign(&added)? };
    let extended = Tensor::from(memory.narrowed(axis, 0, total)?);
    extended.replace_spare_rows(spare);
    Ok(extended)
}
