//! Copies and casts of whole arrays, on several threads.

use alloc::borrow::Cow;

use super::strided::gather_raw;
use crate::GpuBackend;
use crate::error::{Result, bail, err};
use crate::parallel;
use crate::tensor::{Allocation, Array, Backend, DType, Device, HUGE_PAGE, Shape, Threads, Value, cast, resolve_dim};

/// The bytes that one thread writes at a time. Two threads that touch one huge page would each clear a page for it.
const TASK_BYTES: usize = HUGE_PAGE;
/// A task over strided rows takes a multiple of this many, since the transposing kernel needs whole rows.
const TASK_ROWS: usize = 64;

impl Array {
    /// Fills `run` with elements as `dtype`, in row-major order from the `first`th on. The array is on the host.
    pub fn read_run(&self, first: usize, dtype: DType, run: &mut [u8], scratch: &mut Allocation) -> Result<()> {
        self.dtype().check_cast(dtype)?;
        let size = self.dtype().size();
        let len = run.len() / dtype.size() * size;
        let storage = self.storage().raw_bytes();
        if self.geometry().is_contiguous() {
            let span = self.byte_span();
            let start = span.start + first * size;
            self.storage().check(|| start..start + len, Threads::Current)?;
            cast(storage.narrow(span).slice(first * size, len), self.dtype(), run, dtype);
            return Ok(());
        }
        self.storage().check(|| self.byte_span(), Threads::Current)?;
        if dtype == self.dtype() {
            gather_raw(storage, self.geometry(), size, first, run);
        } else {
            let gathered = scratch.scratch(len)?;
            gather_raw(storage, self.geometry(), size, first, gathered);
            cast(gathered, self.dtype(), run, dtype);
        }
        Ok(())
    }

    /// Fills `target` with all elements as `dtype`, in row-major order.
    pub fn read_all(&self, dtype: DType, target: &mut [u8]) -> Result<()> {
        if self.device() != Device::Cpu {
            return GpuBackend::download_all(vec![(self, dtype, target)]);
        }
        // Each task of a strided array would check all of it, at the same time as the others.
        if !self.geometry().is_contiguous() {
            self.check()?;
        }
        let count = self.task_len(dtype);
        let tasks = target.chunks_mut(count * dtype.size()).enumerate();
        parallel::for_each(tasks, parallel::num_threads(), |scratch, (task, run)| {
            self.read_run(task * count, dtype, run, scratch)
        })
    }

    /// The elements that one thread copies at a time.
    fn task_len(&self, dtype: DType) -> usize {
        let usual = TASK_BYTES / dtype.size();
        if self.geometry().is_contiguous() || self.numel() < usual {
            return usual;
        }
        let row = self.geometry().coalesced().shape.last().copied().unwrap_or(1);
        if row > 16 * usual / TASK_ROWS {
            return usual;
        }
        // Equal bands of whole rows. A matrix has few tasks, so a short last one would leave threads idle.
        let (rows, threads) = (self.numel() / row, parallel::num_threads());
        let tasks = (self.numel() / usual / threads * threads).max(threads).min(self.numel() / usual * 2);
        rows.div_ceil(tasks).max(2 * TASK_ROWS).next_multiple_of(TASK_ROWS) * row
    }

    /// A row-major copy as `dtype`, in memory of its own on the same device.
    pub fn copy_as(&self, dtype: DType) -> Result<Self> {
        self.dtype().check_cast(dtype)?;
        if self.device() != Device::Cpu {
            return Value::Dense(self.clone()).copy_to(self.device().into(), dtype.plain()?)?.as_array();
        }
        let mut copy = Self::compute_bytes(dtype, self.shape(), |bytes| self.read_all(dtype, bytes))?;
        if dtype == self.dtype() {
            copy.spelling = self.spelling;
        }
        Ok(copy)
    }

    /// The array as `dtype`, copied only if that differs.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self) } else { self.copy_as(dtype) }
    }

    /// The array in row-major order, copied only if it lies otherwise.
    pub fn contiguous(self) -> Result<Self> {
        if self.geometry().is_contiguous() { Ok(self) } else { self.copy_as(self.dtype()) }
    }

    /// The elements' bytes in row-major order, copied only if they lie otherwise.
    pub fn to_bytes(&self) -> Result<Cow<'_, [u8]>> {
        match self.contiguous_bytes() {
            Some(bytes) => self.check().map(|()| bytes.into()),
            None => Ok(self.clone().on_host()?.contiguous()?.to_bytes()?.into_owned().into()),
        }
    }

    /// A new array on the host of `parts` as `dtype`, one after another along `dim`.
    pub fn concat(parts: &[Self], dim: isize, dtype: DType) -> Result<Self> {
        let (shape, dim) = concat_shape(parts.iter().map(Self::shape), dim)?;
        let whole = Self::compute_bytes(dtype, &shape, |_| Ok(()))?;
        let mut start = 0;
        for part in parts {
            // SAFETY: `whole` is not shared yet, so nothing else can use its elements.
            unsafe { whole.narrowed(dim, start, part.shape()[dim])?.assign(part)? };
            start += part.shape()[dim];
        }
        Ok(whole)
    }
}

/// The shape of `shapes` joined along `dim`, and that dimension's position.
pub(crate) fn concat_shape<'a>(mut shapes: impl Iterator<Item = &'a [usize]>, dim: isize) -> Result<(Shape, usize)> {
    let Some(first) = shapes.next() else {
        bail!(Value, "there is nothing to join");
    };
    let dim = resolve_dim(dim, first.len())?;
    let mut whole = Shape::from_slice(first);
    for shape in shapes {
        if shape.len() != first.len() || (0..shape.len()).any(|d| d != dim && shape[d] != first[d]) {
            let error = err!(Value, "shapes {first:?} and {shape:?} cannot be joined along dimension {dim}");
            return Err(error.with_values(first, shape));
        }
        whole[dim] = whole[dim].saturating_add(shape[dim]);
    }
    Ok((whole, dim))
}
