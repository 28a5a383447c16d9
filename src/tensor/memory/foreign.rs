//! Arrays over another library's memory.

use std::cell::RefCell;
use std::sync::Arc;

use crate::error::{Result, bail};
use crate::prelude::*;
use crate::tensor::{Array, DType, Device, Geometry, Shape, Storage, StorageKind, Strides, Value, byte_len};

/// Another library's description of an array.
pub(crate) struct Foreign {
    pub owner: Arc<dyn Send + Sync>,
    /// The address of the first element.
    pub data: *mut u8,
    pub dtype: DType,
    pub shape: Shape,
    /// In bytes.
    pub strides: Strides,
    pub writable: bool,
    pub device: Device,
}

/// The aligned copies that have been made, by the address, dtype and view of the bytes that they were made of. Each
/// keeps those bytes alive, so that no other array can get their address.
type Copies = HashMap<(usize, DType, Geometry), (Storage, Array)>;

thread_local! {
    /// `None` outside of [`Foreign::keeping_ties`].
    static COPIES: RefCell<Option<Copies>> = const { RefCell::new(None) };
}

impl Foreign {
    /// Runs `work`, during which misaligned arrays over the same elements get one copy, and so stay tied.
    pub fn keeping_ties<T>(work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Copies>);
        impl Drop for Restore {
            fn drop(&mut self) {
                COPIES.replace(self.0.take());
            }
        }
        let _outer = Restore(COPIES.replace(Some(Copies::default())));
        work()
    }

    /// An array over the same memory, or a copy if the elements are not aligned.
    ///
    /// # Safety
    ///
    /// While the owner lives, all memory from the lowest element to the highest must be readable,
    /// and writable if `writable`.
    pub unsafe fn into_array(self) -> Result<Array> {
        let Self { owner, data, dtype, shape, mut strides, writable, device } = self;
        let (owner, size) = (Arc::new(IterativeDrop(Some(owner))), dtype.size());
        if byte_len(&shape, size)? == 0 {
            // SAFETY: the length is zero, so no byte needs to be readable.
            return Array::new(
                unsafe { Storage::from_raw(owner, data, 0, writable, StorageKind::Borrowed) }.placed(device.into()),
                dtype,
                &shape,
            );
        }
        // The stride of a dimension of one is never used, and libraries put anything there.
        for (stride, (&extent, usual)) in strides.iter_mut().zip(shape.iter().zip(Geometry::contiguous(&shape).strides))
        {
            if extent == 1 {
                *stride = usual * size as isize;
            }
        }
        let is_aligned = data.addr().is_multiple_of(size) && strides.iter().all(|stride| stride % size as isize == 0);
        let mut bytes = Geometry { shape, strides, offset: 0 };
        bytes.insert(bytes.rank(), size, 1);
        let Some((low, len)) = bytes.span().and_then(|span| Some((span.start, span.end.checked_sub(span.start)?)))
        else {
            bail!(Value, "the array's strides reach past any address");
        };
        bytes.offset = -low;
        // SAFETY: these are the bytes from the lowest element to the highest, which the caller guarantees are valid.
        let storage = unsafe {
            Storage::from_raw(owner, data.wrapping_offset(low), len as usize, writable, StorageKind::Borrowed)
                .placed(device.into())
                .recognized()
        };

        let mut elements = bytes.clone();
        elements.remove(bytes.rank() - 1);
        if !is_aligned {
            let key = (data.addr(), dtype, bytes.clone());
            if let Some(known) = COPIES.with_borrow(|copies| Some(copies.as_ref()?.get(&key)?.1.clone())) {
                return Ok(known);
            }
            let source = Array::new(storage.clone(), DType::U8, &[len as usize])?.view(bytes)?;
            let copy = Array::build(dtype, &elements.shape, |target| source.read_all(DType::U8, target))?;
            let copy = Value::Dense(copy).on(device)?.as_array()?;
            COPIES.with_borrow_mut(|copies| copies.as_mut().map(|copies| copies.insert(key, (storage, copy.clone()))));
            return Ok(copy);
        }
        elements.strides.iter_mut().chain([&mut elements.offset]).for_each(|distance| *distance /= size as isize);
        Array::new(storage, dtype, &[len as usize / size])?.view(elements)
    }
}

/// An owner that is dropped in a loop rather than by recursion.
///
/// Each round trip through another library and back puts one owner inside the next, and a training loop makes many.
struct IterativeDrop(Option<Arc<dyn Send + Sync>>);

thread_local! {
    /// The owners still to be dropped, while this thread is dropping one.
    static PENDING: RefCell<Option<Vec<Arc<dyn Send + Sync>>>> = const { RefCell::new(None) };
}

impl Drop for IterativeDrop {
    fn drop(&mut self) {
        let _ = PENDING.try_with(|pending| {
            let is_outermost = pending.borrow().is_none();
            pending.borrow_mut().get_or_insert_default().extend(self.0.take());
            if is_outermost {
                let next = || pending.borrow_mut().as_mut()?.pop();
                std::iter::from_fn(next).for_each(drop);
                pending.take();
            }
        });
    }
}
