//! Copies and casts of whole arrays, on several threads.

use std::borrow::Cow;

use super::cast::cast;
use super::geometry::{Geometry, Shape, resolve_dim};
use super::strided::{gather, scatter};
use super::{Allocation, Array, DType, Device, HUGE_PAGE, Value};
use crate::cuda::{self, Targets};
use crate::error::{Result, bail};
use crate::parallel;

/// The bytes that one thread writes at a time. Two threads that touch one huge page would each clear a page for it.
const TASK_BYTES: usize = HUGE_PAGE;
/// A task over long strided rows takes this many, since the transposing kernel needs whole rows.
const TASK_ROWS: usize = 64;

impl Array {
    /// Fills `run` with elements as `dtype`, in row-major order from the `first`th on. The array is on the host.
    pub fn read_run(&self, first: usize, dtype: DType, run: &mut [u8], scratch: &mut Allocation) -> Result<()> {
        self.dtype().check_cast(dtype)?;
        let size = self.dtype().size();
        let len = run.len() / dtype.size() * size;
        if let Some(bytes) = self.contiguous_bytes() {
            cast(&bytes[first * size..][..len], self.dtype(), run, dtype);
        } else if dtype == self.dtype() {
            gather(self.storage().bytes(), self.geometry(), size, first, run);
        } else {
            let gathered = scratch.scratch(len)?;
            gather(self.storage().bytes(), self.geometry(), size, first, gathered);
            cast(gathered, self.dtype(), run, dtype);
        }
        Ok(())
    }

    /// Fills `target` with all elements as `dtype`, in row-major order.
    pub fn read_all(&self, dtype: DType, target: &mut [u8]) -> Result<()> {
        if self.device() != Device::Cpu {
            return cuda::download_all(vec![(self, dtype, target)]);
        }
        let mut count = TASK_BYTES / dtype.size();
        if !self.geometry().is_contiguous() {
            let band = self.geometry().coalesced().shape.last().map_or(1, |row| row.saturating_mul(TASK_ROWS));
            if (count..=16 * count).contains(&band) {
                count = band;
            }
        }
        let tasks = target.chunks_mut(count * dtype.size()).enumerate();
        parallel::for_each(tasks, parallel::num_threads(), |scratch, (task, run)| {
            self.read_run(task * count, dtype, run, scratch)
        })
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
            Some(bytes) => Ok(bytes.into()),
            None => Ok(self.clone().on_host()?.contiguous()?.to_bytes()?.into_owned().into()),
        }
    }

    /// Whether [`Self::assign`] can write here.
    pub fn is_assignable(&self) -> bool {
        self.storage().is_writable() && !self.geometry().may_repeat()
    }

    /// [`Self::is_assignable`], with the reason if not.
    pub fn check_assignable(&self) -> Result<()> {
        if !self.storage().is_writable() {
            bail!(Value, "the tensor's memory is read-only; clone() gives a writable copy");
        }
        if self.geometry().may_repeat() {
            bail!(Value, "several elements of the tensor share one location; clone() it first");
        }
        Ok(())
    }

    /// Writes `source`, broadcast and cast, over these elements. Only a failing device stops it halfway.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write these elements meanwhile.
    pub unsafe fn assign(&self, source: &Self) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { Self::assign_all(&[(self.clone(), source.clone())]) }
    }

    /// [`Self::assign`] for each target and source. All that can be checked is, before the first is written.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write the targets meanwhile, and none may overlap another pair's source.
    pub unsafe fn assign_all(pairs: &[(Self, Self)]) -> Result<()> {
        let aligned = pairs.iter().filter_map(|(target, source)| target.aligned_with(source).transpose());
        let (on_host, on_device): (Vec<_>, Vec<_>) =
            aligned.collect::<Result<Vec<_>>>()?.into_iter().partition(|(target, _)| target.device() == Device::Cpu);
        // SAFETY: by the caller's word, and no source overlaps its own target any more.
        parallel::uninterrupted(|| unsafe {
            cuda::deliver(&on_device, Targets::InUse)?;
            on_host.iter().try_for_each(|(target, source)| target.overwrite(source))
        })
    }

    /// This array and `source` as views of one shape that lie apart, or `None` if there is nothing to write.
    fn aligned_with(&self, source: &Self) -> Result<Option<(Self, Self)>> {
        self.check_assignable()?;
        source.dtype().check_cast(self.dtype())?;
        source.geometry().broadcast(self.shape())?;
        if self.numel() == 0 || self.is_same_view(source) {
            return Ok(None);
        }
        let (own, other) = (self.addresses(), source.addresses());
        let source = match self.device() {
            _ if own.start < other.end && other.start < own.end => source.copy_as(self.dtype())?,
            Device::Cpu => source.clone().on_host()?,
            Device::Cuda(_) => source.clone(),
        };
        // In the target's memory order, a transposed target is a plain run too.
        let order = self.geometry().memory_order();
        let source = source.view(source.geometry().broadcast(self.shape())?.permuted(&order))?;
        Ok(Some((self.permuted(&order)?, source)))
    }

    /// # Safety
    ///
    /// Both must be on the host, and nothing else may read or write these elements meanwhile.
    unsafe fn overwrite(&self, source: &Self) -> Result<()> {
        let span = self.byte_span();
        let offset = self.geometry().offset - (span.start / self.dtype().size()) as isize;
        let target = Geometry { offset, ..self.geometry().clone() };
        // SAFETY: by the caller's word.
        let bytes = unsafe { self.storage().bytes_mut(span) };
        if target.is_contiguous() {
            return source.read_all(self.dtype(), bytes);
        }
        let source = source.clone().cast(self.dtype())?.contiguous()?;
        scatter(&source.storage().bytes()[source.byte_span()], bytes, &target, self.dtype().size());
        Ok(())
    }

    /// A new array on the host of `parts` as `dtype`, one after another along `dim`.
    pub fn concat(parts: &[Self], dim: isize, dtype: DType) -> Result<Self> {
        let (shape, dim) = concat_shape(parts.iter().map(Self::shape), dim)?;
        let whole = Self::compute_bytes(dtype, &shape, |_| Ok(()))?;
        let mut start = 0;
        for part in parts {
            let mut window = whole.geometry().clone();
            window.stride_through(dim, start, part.shape()[dim], 1);
            // SAFETY: no one else has seen `whole` yet.
            unsafe { whole.view(window)?.assign(part)? };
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
            bail!(Value, "shapes {first:?} and {shape:?} cannot be joined along dimension {dim}");
        }
        whole[dim] = whole[dim].saturating_add(shape[dim]);
    }
    Ok((whole, dim))
}
