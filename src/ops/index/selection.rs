//! Picking elements by tensors of positions, or by masks.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};

use crate::error::{Remedy, Result, bail, err};
use crate::ops::complex;
use crate::ops::kernel::{
    ComputeType, ELEMENT_COST, TASK_LEN, at_least_1d, broadcast, dense, slice_of, unchecked, zip,
};
use crate::parallel;
use crate::tensor::{Array, BoolByte, DType, Geometry, Scratch, Shape, Subscript, Tensor, Threads, with_number};

/// With fewer of the array's bytes for each item than this, nearly all of its chunks are touched.
const MIN_BYTES_PER_ITEM: usize = 16 << 10;

/// One entry of a subscript.
#[derive(Clone)]
pub(crate) enum IndexEntry {
    Basic(Subscript),
    /// Positions in one dimension, or a mask over as many as it has.
    Tensor(Tensor),
}

/// Checked indices, as offsets into `array`. For each position of `outer` and each of `offsets`, they pick one item,
/// whose elements lie as `inner` says.
pub(super) struct IndexSelection {
    pub array: Array,
    pub outer: Geometry,
    pub offsets: Array,
    pub inner: Geometry,
}

/// Some dimensions of `geometry`, starting from offset zero.
fn part(geometry: &Geometry, dims: impl Iterator<Item = usize>) -> Geometry {
    Geometry { offset: 0, ..geometry.permuted(&dims.collect::<Shape>()) }
}

/// Checks `positions` along `dim`, and multiplies them by `stride`. With `from_end`, they may be negative.
pub(super) fn index_offsets(
    positions: &Array,
    (dim, shape): (usize, &[usize]),
    stride: isize,
    from_end: bool,
) -> Result<Array> {
    if positions.dtype().integer_range().is_none() {
        bail!(Type, "indices must be integers, not {}", positions.dtype());
    }
    let extent = shape[dim] as i64;
    let lowest = if from_end && positions.dtype() != DType::U64 { -extent } else { 0 };
    Array::compute(positions.shape(), |offsets: &mut [i64]| {
        positions.read_all(DType::I64, cast_slice_mut(offsets))?;
        for (number, offset) in offsets.iter_mut().enumerate() {
            if !(lowest..extent).contains(offset) {
                bail!(Index, "index {} is out of range for dimension {dim} of shape {shape:?}", positions.get(number)?);
            }
            *offset = (*offset + if *offset < 0 { extent } else { 0 }) * stride as i64;
        }
        Ok(())
    })
}

/// The offsets in `covered` at which `mask` is set.
fn mask_offsets(mask: &Array, covered: &Geometry) -> Result<Array> {
    let (mask, covered) = (mask.copy_as(DType::Bool)?, covered.coalesced());
    let chosen = || slice_of::<BoolByte>(&mask).iter().enumerate().filter(|(_, flag)| flag.is_set());
    Array::compute(&[chosen().count()], |offsets: &mut [i64]| {
        offsets.iter_mut().zip(chosen()).for_each(|(offset, (index, _))| *offset = covered.position(index) as i64);
        Ok(())
    })
}

impl IndexSelection {
    /// What `tensor[entries]` picks. As in torch, integers are applied before tensors.
    pub fn of(tensor: &Tensor, entries: &[IndexEntry]) -> Result<Self> {
        const WHOLE: Subscript = Subscript::Range { start: None, end: None, step: 1 };
        let (mut subscripts, mut indices) = (Vec::new(), Vec::new());
        for entry in entries {
            let first = subscripts.len();
            match entry {
                IndexEntry::Basic(subscript) => subscripts.push(*subscript),
                IndexEntry::Tensor(index) => {
                    let index = dense(index)?;
                    if index.dtype() == DType::U8 {
                        return Err(err!(Type, "uint8 could be a mask or positions").with_remedy(Remedy::CastIndex));
                    }
                    match if index.dtype() == DType::Bool { index.shape().len() } else { 1 } {
                        0 => subscripts.push(Subscript::NewAxis),
                        covered => subscripts.extend(std::iter::repeat_n(WHOLE, covered)),
                    }
                    indices.push((at_least_1d(index)?, first..subscripts.len()));
                }
            }
        }
        if indices.is_empty() {
            bail!(Index, "it needs at least one tensor of indices");
        }
        let array = unchecked(&tensor.slice(&subscripts)?)?.dense("it")?;
        let (geometry, rank) = (array.geometry(), array.shape().len());
        let explicit = |subscripts: &[Subscript]| {
            subscripts.iter().filter(|entry| matches!(entry, Subscript::Range { .. } | Subscript::NewAxis)).count()
        };
        let (mut tables, mut picked) = (Vec::new(), Shape::new());
        for (index, Range { start, end }) in indices {
            let (before, after) = subscripts.split_at(start);
            let dim = if before.contains(&Subscript::Ellipsis) { rank - explicit(after) } else { explicit(before) };
            let covered = part(geometry, dim..dim + end - start);
            picked.extend(dim..dim + end - start);
            tables.push(if index.dtype() == DType::Bool {
                if index.shape() != &covered.shape[..] {
                    let (mask, shape) = (index.shape(), array.shape());
                    let error = err!(Index, "a mask of shape {mask:?} does not fit dimension {dim} of {shape:?}");
                    return Err(error.with_values(&covered.shape[..], mask));
                }
                mask_offsets(&index, &covered)?
            } else {
                index_offsets(&index, (dim, array.shape()), covered.strides[0], true)?
            });
        }
        if let Err(mismatch) = broadcast(&tables.iter().map(Array::shape).collect::<Vec<_>>()) {
            bail!(Index, "the indices' {mismatch}");
        }
        let offsets =
            tables[1..].iter().try_fold(tables[0].clone(), |sum, next| zip([&sum, next], DType::I64, i64::plus))?;
        // The indices' dimensions take the place of the picked ones if those are neighbours, and else come first.
        let place = if picked.windows(2).all(|pair| pair[0] + 1 == pair[1]) { picked[0] } else { 0 };
        let inner = part(geometry, (place..rank).filter(|dim| !picked.contains(dim)));
        Ok(Self { outer: part(geometry, 0..place), offsets, inner, array })
    }

    /// The slices of `array` at `positions` along `dim`. With `from_end`, those may be negative.
    pub fn along(array: Array, dim: usize, positions: &Array, from_end: bool) -> Result<Self> {
        let geometry = array.geometry();
        let offsets = index_offsets(positions, (dim, array.shape()), geometry.strides[dim], from_end)?;
        Ok(Self { outer: part(geometry, 0..dim), offsets, inner: part(geometry, dim + 1..geometry.rank()), array })
    }

    pub fn shape(&self) -> Shape {
        [&self.outer.shape, self.offsets.shape(), &self.inner.shape].into_iter().flatten().copied().collect()
    }

    /// Where each item starts in the storage, from item `first` on. The iterator never ends.
    pub fn starts(&self, first: usize) -> impl Iterator<Item = isize> {
        let offsets = slice_of::<i64>(&self.offsets);
        let band = move |outer: usize| {
            let base = self.array.geometry().offset + self.outer.position(outer);
            offsets[first.saturating_sub(outer * offsets.len())..].iter().map(move |&offset| base + offset as isize)
        };
        (first / offsets.len()..).flat_map(band)
    }

    /// Copies the items into a new array.
    pub fn take(&self) -> Result<Array> {
        let dtype = self.array.dtype();
        self.check_items()?;
        Array::compute_bytes(
            dtype,
            &self.shape(),
            |bytes| with_number!(dtype, T => self.read::<T>(cast_slice_mut(bytes))),
        )
    }

    /// Checks the stored chunks that the items lie in, so that a few rows of a mapped table do not read all of it.
    pub fn check_items(&self) -> Result<()> {
        let (storage, count) = (self.array.storage(), self.outer.numel().saturating_mul(self.offsets.numel()));
        if !storage.is_unchecked() || count == 0 {
            return Ok(());
        }
        if !self.inner.is_contiguous() || count >= self.array.nbytes() / MIN_BYTES_PER_ITEM {
            return self.array.check();
        }
        let (size, len) = (self.array.dtype().size(), self.inner.numel());
        let item = |start: isize| start as usize * size..(start as usize + len) * size;
        self.starts(0).take(count).try_for_each(|start| storage.check(|| item(start), Threads::All))
    }

    fn read<T: Pod + Send + Sync>(&self, output: &mut [T]) -> Result<()> {
        let source = self.array.storage().raw_bytes().cast::<T>();
        let (len, is_contiguous, cost) =
            (self.inner.numel(), self.inner.is_contiguous(), output.len().saturating_mul(ELEMENT_COST));
        let items = TASK_LEN.div_ceil(len);
        parallel::compute(output.chunks_mut(items * len).enumerate(), cost, |scratch: &mut Scratch, (task, output)| {
            for (item, start) in output.chunks_mut(len).zip(self.starts(task * items)) {
                match item {
                    [only] => *only = source.get(start as usize),
                    _ if is_contiguous => item.copy_from_slice(source.slice(start as usize, len)),
                    _ => {
                        let view = self.array.view(Geometry { offset: start, ..self.inner.clone() })?;
                        view.read_run(0, view.dtype(), cast_slice_mut(item), scratch.allocation())?;
                    }
                }
            }
            Ok(())
        })
    }
}

/// A copy of what `input[entries]` picks.
pub(crate) fn index(input: &Tensor, entries: &[IndexEntry]) -> Result<Array> {
    if input.dtype().is_complex() {
        return complex::index(input, entries);
    }
    IndexSelection::of(input, entries)?.take()
}
