//! Plain elements in a storage: the value that an unquantized tensor holds.

use core::ops::Range;

use super::geometry::{Geometry, byte_len};
use super::{Allocation, DType, Device, Number, RawSlice, Scalar, Spelling, Storage, Threads};
use crate::error::{Error, Result, bail, err};

/// A typed view of a storage. It is always aligned and in bounds.
#[derive(Clone)]
pub(crate) struct Array {
    storage: Storage,
    geometry: Geometry,
    dtype: DType,
    pub spelling: Spelling,
}

impl Array {
    /// A row-major array over the whole of `storage`.
    pub fn new(storage: Storage, dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = byte_len(shape, dtype.plain()?.size())?;
        if len != storage.len() {
            let error = err!(Value, "shape {shape:?} of {dtype} takes {len} bytes, but the data has {}", storage.len());
            return Err(error.with_values(len, storage.len()));
        }
        if !storage.as_ptr().addr().is_multiple_of(dtype.size()) {
            bail!(Value, "the data is not aligned for {dtype}");
        }
        Ok(Self { storage, geometry: Geometry::contiguous(shape), dtype, spelling: Spelling::Usual })
    }

    /// A new row-major array, whose zeroed bytes `fill` may write.
    pub fn build(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut memory = Allocation::zeroed(byte_len(shape, dtype.plain()?.size())?)?;
        fill(&mut memory)?;
        Self::new(memory.share(), dtype, shape)
    }

    /// A new row-major array of `T`, all of whose elements `fill` must write.
    pub fn compute<T: Number>(shape: &[usize], fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<Self> {
        Self::compute_bytes(T::KIND, shape, |bytes| fill(bytemuck::cast_slice_mut(bytes)))
    }

    /// [`Self::compute`] for any dtype. `fill` is not called for an empty array.
    pub fn compute_bytes(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut memory = Allocation::reused(byte_len(shape, dtype.plain()?.size())?)?;
        if !memory.is_empty() {
            fill(&mut memory)?;
        }
        Self::new(memory.share(), dtype, shape)
    }

    /// This array repeated to `shape`, as a view.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        self.view(self.geometry.broadcast(shape)?)
    }

    /// A view with the dimensions in the given order.
    pub fn permuted(&self, order: &[usize]) -> Result<Self> {
        self.view(self.geometry.permuted(order))
    }

    /// A view of `len` positions of `dim`, from `start` on. Only the storage bounds it, not this array's own extent.
    pub fn narrowed(&self, dim: usize, start: usize, len: usize) -> Result<Self> {
        let mut geometry = self.geometry.clone();
        geometry.stride_through(dim, start, len, 1);
        self.view(geometry)
    }

    /// The same elements under a shape of as many, copied only if no view can show them so.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.geometry.reshaped(shape) {
            Some(geometry) => self.view(geometry),
            None => self.copy_as(self.dtype)?.view(Geometry::contiguous(shape)),
        }
    }

    /// Another view of the same storage.
    pub fn view(&self, mut geometry: Geometry) -> Result<Self> {
        if byte_len(&geometry.shape, self.dtype.size())? == 0 {
            geometry = Geometry::contiguous(&geometry.shape);
        }
        let elements = (self.storage.len() / self.dtype.size()) as isize;
        if !geometry.span().is_some_and(|span| span.start >= 0 && span.end <= elements) {
            bail!(Value, "shape {:?} with strides {:?} reaches outside its memory", geometry.shape, geometry.strides);
        }
        Ok(Self { storage: self.storage.clone(), geometry, ..*self })
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    pub fn device(&self) -> Device {
        self.storage.device()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.geometry.shape
    }

    pub fn numel(&self) -> usize {
        self.geometry.numel()
    }

    pub fn nbytes(&self) -> usize {
        self.numel() * self.dtype.size()
    }

    /// The address of the first element.
    pub fn as_ptr(&self) -> *mut u8 {
        self.storage.as_ptr().wrapping_offset(self.geometry.offset * self.dtype.size() as isize)
    }

    /// The part of the storage from the lowest element to the highest, in bytes.
    pub fn byte_span(&self) -> Range<usize> {
        let span = self.geometry.span().unwrap_or_default();
        span.start as usize * self.dtype.size()..span.end as usize * self.dtype.size()
    }

    /// [`Self::byte_span`] as addresses.
    pub fn addresses(&self) -> Range<usize> {
        self.storage.addresses(self.byte_span())
    }

    /// Fails if the elements view a file, and are damaged there. It is for the user's thread, not for a worker.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.storage.check(|| self.byte_span(), Threads::All)
    }

    /// The elements' bytes, if they lie in row-major order on the host. They may need a [check](Self::check).
    pub fn contiguous_bytes(&self) -> Option<&[u8]> {
        (self.geometry.is_contiguous() && self.device() == Device::Cpu).then(|| self.storage.bytes_in(self.byte_span()))
    }

    /// All of the storage, if this array holds `T`. The geometry says where in it the array's own elements are.
    pub fn elements<T: Number>(&self) -> Option<RawSlice<'_, T>> {
        (self.dtype == T::KIND).then(|| self.storage.raw_bytes().cast())
    }

    /// Whether both show the very same elements in the same arrangement.
    pub fn is_same_view(&self, other: &Self) -> bool {
        let steps = self.geometry.strides.iter().zip(&other.geometry.strides);
        (self.as_ptr(), self.dtype, self.shape()) == (other.as_ptr(), other.dtype, other.shape())
            && steps.zip(self.shape()).all(|((own, other), &extent)| own == other || extent == 1)
    }

    /// Refuses elements that [`Self::get`] cannot give.
    pub fn check_scalar(&self) -> Result<()> {
        if self.dtype.is_scalar() { Ok(()) } else { Err(self.dtype.refusal("reading its numbers")) }
    }

    /// The same bytes as elements of `dtype`. If those have another size, the last dimension is resized to match.
    pub fn reinterpreted(&self, dtype: DType) -> Result<Self> {
        let (own, new) = (self.dtype.size(), dtype.plain()?.size());
        let mut geometry = self.geometry.clone();
        let mut span = self.byte_span();
        geometry.offset = self.geometry.offset - (span.start / own) as isize;
        if own != new {
            let mismatch = |why| Error::Value(format!("{} cannot be viewed as {dtype}: {why}", self.dtype));
            let last = geometry.rank().checked_sub(1).ok_or_else(|| mismatch("it has no dimension"))?;
            if geometry.shape[last] > 1 && geometry.strides[last] != 1 {
                return Err(mismatch("its last dimension is not contiguous"));
            }
            let scale = |count: isize| match count.checked_mul(own as isize) {
                Some(bytes) if bytes % new as isize == 0 => Ok(bytes / new as isize),
                _ => Err(mismatch("its rows are no whole number of those")),
            };
            for dim in 0..last {
                geometry.strides[dim] = if geometry.shape[dim] > 1 { scale(geometry.strides[dim])? } else { 1 };
            }
            (geometry.shape[last], geometry.strides[last]) = (scale(geometry.shape[last] as isize)? as usize, 1);
            geometry.offset = scale(geometry.offset)?;
            span.end -= span.len() % new;
        }
        Self::new(self.storage.slice(span.clone()), dtype, &[span.len() / new])?.view(geometry)
    }

    /// The `index`th element in row-major order.
    pub fn get(&self, index: usize) -> Result<Scalar> {
        let start = self.geometry.position(index) as usize * self.dtype.size();
        let element = || start..start + self.dtype.size();
        self.storage.check(element, Threads::All)?;
        Ok(Scalar::read(self.dtype, self.storage.bytes_in(element())))
    }
}
