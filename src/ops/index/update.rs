//! Writing values to the elements that a selection picks.

use bytemuck::cast_slice_mut;

use super::selection::IndexSelection;
use crate::error::Result;
use crate::ops::kernel::{ComputeType, slice_of};
use crate::tensor::{Array, Number, Scalar, with_number};

/// What an element becomes, given a value for it. Several values for one element are taken in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Combine {
    Replace,
    Sum,
    Prod,
    Max,
    Min,
}

impl Combine {
    #[inline(always)]
    fn apply<T: ComputeType>(self, old: Scalar, new: Scalar) -> Scalar {
        let (old, new) = (T::from_scalar(old), T::from_scalar(new));
        let combined = match self {
            Self::Replace => new,
            Self::Sum => old.plus(new),
            Self::Prod => old.times(new),
            Self::Max => old.max_or_nan(new),
            Self::Min => old.min_or_nan(new),
        };
        combined.to_scalar()
    }

    #[inline(always)]
    fn elements<T: Number>(self, old: T, new: T) -> T {
        let (old, new) = (old.to_scalar(), new.to_scalar());
        T::from_scalar(match old {
            Scalar::Float(_) => self.apply::<f64>(old, new),
            Scalar::UInt(_) => self.apply::<u64>(old, new),
            Scalar::Int(_) | Scalar::Bool(_) => self.apply::<i64>(old, new),
        })
    }
}

/// A write that has passed all checks, and cannot fail. Its cost does not depend on the size of the target.
pub(crate) struct Update {
    selection: IndexSelection,
    /// A row-major copy, in the selection's shape and the target's dtype.
    values: Array,
    combine: Combine,
}

impl Update {
    /// `values` are broadcast and cast.
    pub(super) fn new(selection: IndexSelection, values: &Array, combine: Combine) -> Result<Self> {
        selection.array.check_assignable()?;
        if combine != Combine::Replace {
            selection.check_items()?;
        }
        let values = values.broadcast(&selection.shape())?.copy_as(selection.array.dtype())?;
        Ok(Self { selection, values, combine })
    }

    /// # Safety
    ///
    /// The caller guarantees that nothing else reads or writes the elements of the target meanwhile.
    pub unsafe fn apply(&self) {
        if self.values.numel() > 0 {
            // SAFETY: the caller guarantees exclusive use of the target.
            with_number!(self.values.dtype(), T => unsafe { self.write::<T>() });
        }
    }

    /// # Safety
    ///
    /// As for [`Self::apply`].
    unsafe fn write<T: Number>(&self) {
        let IndexSelection { array, inner, .. } = &self.selection;
        let step = if inner.is_contiguous() { inner.numel() } else { 1 };
        for (item, start) in slice_of::<T>(&self.values).chunks(inner.numel()).zip(self.selection.starts(0)) {
            for (number, new) in item.chunks(step).enumerate() {
                let at = (start + inner.position(number * step)) as usize * size_of::<T>();
                // SAFETY: the caller guarantees exclusive use of these elements. The only slices that are borrowed here
                // are of `values` and the offsets, which are new arrays even if the arguments share the target's memory.
                let old: &mut [T] = cast_slice_mut(unsafe { array.storage().bytes_mut(at..at + size_of_val(new)) });
                if self.combine == Combine::Replace {
                    old.copy_from_slice(new);
                } else {
                    old.iter_mut().zip(new).for_each(|(old, &new)| *old = self.combine.elements(*old, new));
                }
            }
        }
    }
}
