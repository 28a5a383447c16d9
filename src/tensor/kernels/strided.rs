//! Kernels that move elements between a strided view and a plain run.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::transpose::transpose;
use crate::tensor::{Array, Device, Geometry, RawSlice};

macro_rules! by_width {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            8 => $function::<u64>($($argument),*),
            16 => $function::<[u64; 2]>($($argument),*),
            size => unreachable!("no dtype has {size} bytes"),
        }
    };
}

/// Fills `run` with the view's elements, of `size` bytes each, from the `first`th on.
pub(crate) fn gather(storage: &[u8], view: &Geometry, size: usize, first: usize, run: &mut [u8]) {
    gather_raw(storage.into(), view, size, first, run);
}

/// [`gather`] from shared storage, of which it borrows only the elements that it reads.
pub(super) fn gather_raw(storage: RawSlice<'_, u8>, view: &Geometry, size: usize, first: usize, run: &mut [u8]) {
    by_width!(size, gather_as(storage, &view.coalesced(), first, run));
}

/// Writes `run`, in row-major order, over all elements of `target`. It leaves the gaps between them unborrowed.
///
/// # Safety
///
/// Nothing else may read, write or borrow the elements of `target` meanwhile, not even `run`.
pub(super) unsafe fn scatter(run: &[u8], target: &Array) {
    assert!(target.device() == Device::Cpu && target.storage().is_writable() && run.len() == target.nbytes());
    // SAFETY: the assertion and the width meet the conditions, and the caller guarantees exclusive access.
    unsafe { by_width!(target.dtype().size(), scatter_as(run, target)) };
}

fn gather_as<T: Pod>(storage: RawSlice<'_, u8>, view: &Geometry, mut index: usize, run: &mut [u8]) {
    let source = storage.cast::<T>();
    let mut rest: &mut [T] = cast_slice_mut(run);
    let last = view.rank() - 1;
    let (columns, step) = (view.shape[last], view.strides[last]);
    let column_major = last > 0 && view.strides[last - 1] == 1 && step > 1;
    while !rest.is_empty() {
        let start = view.position(index) as usize;
        let column = index % columns;
        let done = if column_major && column == 0 && rest.len() >= columns {
            let rows = view.shape[last - 1];
            let len = (rest.len() / columns).min(rows - index / columns % rows) * columns;
            transpose(source.narrow(start..source.len()), step as usize, &mut rest[..len], columns);
            len
        } else {
            let len = rest.len().min(columns - column);
            match step {
                0 => rest[..len].fill(source.get(start)),
                1 => rest[..len].copy_from_slice(source.slice(start, len)),
                _ => {
                    for (i, element) in rest[..len].iter_mut().enumerate() {
                        *element = source.get(start.wrapping_add_signed(i as isize * step));
                    }
                }
            }
            len
        };
        rest = &mut rest[done..];
        index += done;
    }
}

/// # Safety
///
/// As for [`scatter`]. `target` must be writable by the host, and have as many elements of `T`'s size as `run`.
unsafe fn scatter_as<T: Pod>(run: &[u8], target: &Array) {
    let (storage, view) = (target.storage().as_ptr().cast::<T>(), target.geometry().coalesced());
    let last = view.rank() - 1;
    let (columns, step) = (view.shape[last], view.strides[last]);
    for (row, elements) in cast_slice::<_, T>(run).chunks(columns).enumerate() {
        // SAFETY: these are the positions of one row of `target`, and an array is always aligned and in bounds.
        unsafe {
            let start = storage.offset(view.position(row * columns));
            if step == 1 {
                start.copy_from_nonoverlapping(elements.as_ptr(), elements.len());
                continue;
            }
            for (i, &element) in elements.iter().enumerate() {
                start.offset(i as isize * step).write(element);
            }
        }
    }
}
