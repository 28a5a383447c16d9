//! The one writer: from snapshots to the bytes of a file, a few at a time.

use core::ops::Range;

use crate::error::{Remedy, Result, err};
use crate::formats::{Format, Labels, TensorToWrite, WritePlan};
use crate::io::{self, CHUNK, Sink, WriteJob};
use crate::prelude::*;
use crate::store::TensorSnapshot;
use crate::store::read::{self, BLOCK, losses};
use crate::store::snapshot::{Origin, leaders};
use crate::tensor::{Array, BoolStore, DType, Encoding, Spelling, Value};
use crate::{Layout, parallel};

/// For each of `snapshots`, the position of the first whose bytes it shares in a file.
pub(crate) fn file_leaders(snapshots: &[TensorSnapshot], format: Format, labels: &Labels) -> Vec<usize> {
    if format.duplicates_ties(labels.layout.whole) {
        return (0..snapshots.len()).collect();
    }
    leaders(snapshots.iter().map(TensorSnapshot::lazy))
}

/// A planned file, ready to be written.
pub(crate) struct Writer<'a> {
    snapshots: &'a [TensorSnapshot],
    pub tensors: Vec<TensorToWrite<'a>>,
    plan: WritePlan,
}

/// Some elements of the tensor at a position.
struct Block<'a> {
    position: usize,
    elements: Range<usize>,
    /// The dtype of the elements in the file.
    dtype: DType,
    /// The whole tensor, if it is in memory already.
    in_memory: Option<&'a Array>,
}

impl Block<'_> {
    fn chunks(&self) -> Range<usize> {
        self.elements.start * self.dtype.size() / CHUNK..(self.elements.end * self.dtype.size()).div_ceil(CHUNK)
    }
}

impl<'a> Writer<'a> {
    pub fn new(
        snapshots: &'a [TensorSnapshot],
        labels: &Labels,
        format: Format,
        bool_store: Option<BoolStore>,
    ) -> Result<Self> {
        let planned = |(snapshot, leader): (&'a TensorSnapshot, usize)| {
            let encoding = match (snapshot.lazy().file_encoding(), bool_store) {
                (Encoding::Dense(dtype, _), _) if !format.keeps_burn_spellings() => Encoding::plain(dtype),
                (Encoding::Dense(DType::Bool, _), Some(store)) => Encoding::Dense(DType::Bool, Spelling::Bool(store)),
                (encoding, _) => encoding,
            };
            TensorToWrite { name: snapshot.full_path(), encoding, shape: snapshot.shape(), id: snapshot.id, leader }
        };
        let tensors: Vec<_> = snapshots.iter().zip(file_leaders(snapshots, format, labels)).map(planned).collect();
        let mut writer = Self { plan: WritePlan::new(format, &tensors, labels)?, snapshots, tensors };
        if labels.layout.whole == Some(Layout::Burn) {
            writer.plan.warnings.extend(writer.dialect_warning());
        }
        Ok(writer)
    }

    /// A writer for the file that `plan` lays out, in which tied names each get bytes of their own.
    #[cfg(feature = "python")]
    pub fn untied(
        snapshots: &'a [TensorSnapshot],
        plan: impl FnOnce(&[TensorToWrite<'_>]) -> Result<WritePlan>,
    ) -> Result<Self> {
        let planned = |(leader, snapshot): (usize, &'a TensorSnapshot)| {
            let encoding = Encoding::plain(snapshot.lazy().encoding.dtype()?);
            Ok(TensorToWrite { name: snapshot.full_path(), encoding, shape: snapshot.shape(), id: None, leader })
        };
        let tensors = snapshots.iter().enumerate().map(planned).collect::<Result<Vec<_>>>()?;
        Ok(Self { plan: plan(&tensors)?, snapshots, tensors })
    }

    fn dialect_warning(&self) -> Option<String> {
        let dialect = |encoding: &Encoding| encoding.burn_format().map(|format| format.scheme.dialect());
        let mut tensors = self.tensors.iter().zip(self.snapshots);
        let (planned, _) =
            tensors.find(|(planned, snapshot)| dialect(&planned.encoding) != dialect(&snapshot.lazy().encoding))?;
        Some(format!(
            "transposed, the blocks of tensor {:?} can be read by Burn 0.22 but not by 0.21; for 0.21, quantize \
             a linear weight as Burn holds it: weight.t().quantize(...).t()",
            planned.name
        ))
    }

    pub fn warnings(&self) -> &[String] {
        &self.plan.warnings
    }

    pub fn file_len(&self) -> u64 {
        self.plan.file_len()
    }

    /// The bytes of all tensors, without padding.
    pub fn data_len(&self) -> u64 {
        self.plan.order.iter().map(|&position| self.plan.extent(position)).map(|extent| extent.end - extent.start).sum()
    }

    /// Writes the file, and returns the checksum of its index.
    pub fn write(mut self, sink: &dyn Sink) -> Result<u64> {
        let (mut batch, mut to_read) = (Vec::with_capacity(self.plan.order.len()), 0);
        for position in core::mem::take(&mut self.plan.order) {
            let (extent, dtype, in_memory) =
                (self.plan.extent(position), self.dtype(position), self.in_memory(position));
            let (count, needs_read) = ((extent.end - extent.start) as usize / dtype.size(), in_memory.is_none());
            let is_dense = matches!(self.tensors[position].encoding, Encoding::Dense(..));
            let block_size =
                if needs_read && is_dense { self.snapshots[position].lazy().block_size() } else { count.max(1) };
            for first in (0..count.max(1)).step_by(block_size) {
                let elements = first..count.min(first + block_size);
                let cost = if needs_read { elements.len() * dtype.size() } else { 0 };
                if cost > 0 && to_read > 0 && to_read + cost > BLOCK {
                    self.write_batch(&core::mem::take(&mut batch), sink)?;
                    to_read = 0;
                }
                to_read += cost;
                batch.push(Block { position, elements, dtype, in_memory });
            }
        }
        self.write_batch(&batch, sink)?;
        let (head, index_checksum) = self.plan.finish();
        sink.write_at(&head, 0).map(|()| index_checksum)
    }

    /// The dtype of a tensor's elements in the file.
    fn dtype(&self, position: usize) -> DType {
        match self.tensors[position].encoding {
            Encoding::Dense(dtype, spelling) => spelling.stored(dtype),
            Encoding::Quantized(_) | Encoding::Unreadable(_) => DType::U8,
        }
    }

    /// The array of a tensor that is in memory. It needs no read, since the write itself casts and transposes.
    fn in_memory(&self, position: usize) -> Option<&'a Array> {
        let lazy = self.snapshots[position].lazy();
        match &lazy.origin {
            Origin::Held(value, _) => match &**value {
                Value::Dense(array) if array.dtype() == DType::Bool || lazy.dtype() != Some(DType::Bool) => Some(array),
                Value::Dense(_) | Value::Quantized(_) => None,
            },
            Origin::Stored(_) | Origin::Deferred(_) | Origin::Derived(..) => None,
        }
    }

    /// An array for each of `blocks`, and where the block is in it.
    fn read(&self, blocks: &[&Block<'_>]) -> Result<Vec<(Array, Range<usize>)>> {
        let part = |Block { position, elements, .. }: &&Block<'_>| match self.tensors[*position].encoding {
            Encoding::Dense(..) => self.snapshots[*position].covering(elements.clone()),
            Encoding::Quantized(_) | Encoding::Unreadable(_) => {
                Ok((self.snapshots[*position].clone(), elements.clone()))
            }
        };
        let parts = blocks.iter().map(part).collect::<Result<Vec<_>>>()?;
        let values = read::sources(&parts.iter().map(|(part, _)| part).collect::<Vec<_>>())?;
        let made = blocks.iter().zip(values).zip(parts);
        made.map(|((block, value), (_, elements))| {
            Ok((bytes_to_write(&self.tensors[block.position], value)?, elements))
        })
        .collect()
    }

    fn write_batch(&mut self, batch: &[Block<'_>], sink: &dyn Sink) -> Result<()> {
        parallel::poll_interrupt()?;
        let made = self.read(&batch.iter().filter(|block| block.in_memory.is_none()).collect::<Vec<_>>())?;
        let mut checksums = vec![[0; 8]; batch.iter().map(|block| block.chunks().len()).sum()];
        let (mut made, mut unfilled) = (made.iter(), checksums.as_mut_slice());
        let jobs = batch.iter().filter_map(|block| {
            let (dtype, checksums) = (block.dtype, unfilled.split_off_mut(..block.chunks().len())?);
            let start = self.plan.extent(block.position).start + (block.elements.start * dtype.size()) as u64;
            let own = block.in_memory.map(|array| (array, &block.elements));
            let (array, elements) = own.or_else(|| made.next().map(|(array, elements)| (array, elements)))?;
            Some(WriteJob { array, elements: elements.clone(), dtype, start, checksums })
        });
        let watch = losses::watch();
        io::write(sink, jobs)?;
        if watch.is_some_and(|watch| watch.has_seen_any()) {
            let mut held = batch.iter().filter(|block| block.in_memory.is_some());
            held.try_for_each(|block| losses::note_held_overflow(&self.snapshots[block.position]))?;
        }

        let mut filled = checksums.as_slice();
        for block in batch {
            let chunks = block.chunks();
            self.plan.set_checksums(block.position, chunks.start, filled.split_off(..chunks.len()).unwrap_or_default());
        }
        Ok(())
    }
}

/// A value as an array to stream: itself, or the bytes of a quantized one.
fn bytes_to_write(tensor: &TensorToWrite<'_>, value: Value) -> Result<Array> {
    let quantized = match value {
        Value::Dense(array) => return Ok(array),
        Value::Quantized(quantized) if !quantized.is_transposed() => quantized,
        Value::Quantized(turned) => turned.on_host()?.repacked().map_err(|error| error.about_tensor(tensor.name))?,
    };
    if tensor.encoding != Encoding::Quantized(quantized.format().clone()) {
        return Err(err!(Value, "tensor {:?}: its scheme does not survive transposing", tensor.name)
            .with_remedy(Remedy::Dequantize));
    }
    Value::Quantized(quantized).as_array()
}
