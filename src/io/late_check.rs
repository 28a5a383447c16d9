//! Views of stored tensors that check their chunks when they are first read, so that a load need not read them.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::checksum::{Checksums, crc_share, damaged, damaged_chunk};
use super::source::SourceView;
use super::{CHUNK, Source, checksum};
use crate::error::{Result, err};
use crate::parallel::{self, ForkSafeLock};
use crate::prelude::*;
use crate::tensor::{LateCheck, Storage, Threads};

/// What hashing a byte costs, in multiply-adds.
const BYTE_COST: usize = 2;

/// The tensors of a checkpoint that have matched a CRC of their whole, by their positions in its index.
///
/// All views share it, since thousands of them may each take a small part of one storage.
pub(crate) type PassedCrcs = ForkSafeLock<HashSet<u32>>;

/// A tensor of a source, and its checksums.
pub(crate) struct TensorToView<'a> {
    pub position: u32,
    pub name: &'a str,
    pub bytes: Range<u64>,
    pub checksums: Option<Checksums<'a>>,
}

/// What is needed to check the tensors of one view. It holds no open file, since tensors may outlive many of those.
struct ViewedTensors {
    view: SourceView,
    file: String,
    /// The names of the tensors, one after another.
    names: String,
    tensors: Vec<ViewedTensor>,
    chunks: Vec<Chunk>,
    passed_crcs: Arc<PassedCrcs>,
}

struct ViewedTensor {
    position: u32,
    /// Where it lies in the view.
    bytes: Range<usize>,
    name_end: usize,
    first_chunk: usize,
    /// The bytes under each checksum. `None` if there is one CRC-32 for the whole.
    chunk_len: Option<core::num::NonZero<usize>>,
    has_passed: AtomicBool,
}

struct Chunk {
    checksum: u64,
    has_passed: AtomicBool,
}

/// Adds the part of `view` for each of `tensors`.
pub(crate) fn add_checked_views<'a>(
    source: &Source,
    view: SourceView,
    passed_crcs: Arc<PassedCrcs>,
    tensors: impl Iterator<Item = TensorToView<'a>>,
    views: &mut Vec<Storage>,
) {
    let (file, count) = (source.name().to_string(), tensors.size_hint().0);
    let (chunks, names) = (Vec::with_capacity(count), String::new());
    let mut viewed = ViewedTensors { view, file, names, tensors: Vec::with_capacity(count), chunks, passed_crcs };
    tensors.for_each(|tensor| viewed.add(tensor));
    let viewed = Arc::new(viewed);
    views.extend((0..).zip(&viewed.tensors).map(|(number, tensor)| {
        // SAFETY: the owner holds the view that these bytes are a part of.
        unsafe { viewed.view.bytes.checked_slice(tensor.bytes.clone(), viewed.clone(), number) }
    }));
}

impl ViewedTensor {
    fn chunk_len(&self) -> usize {
        self.chunk_len.map_or(self.bytes.len().max(1), usize::from)
    }
}

impl ViewedTensors {
    fn add(&mut self, TensorToView { position, name, bytes, checksums }: TensorToView<'_>) {
        let (first_chunk, unchecked) = (self.chunks.len(), |checksum| Chunk { checksum, has_passed: false.into() });
        let chunk_len = match checksums {
            Some(Checksums::Chunks(len, checksums)) => {
                self.chunks.extend(checksums.iter().copied().map(unchecked));
                core::num::NonZero::new(len)
            }
            Some(Checksums::Crc(crc)) => {
                self.chunks.push(unchecked(crc.into()));
                None
            }
            None => None,
        };
        self.names.push_str(name);
        let (bytes, has_passed) = (bytes.start as usize..bytes.end as usize, checksums.is_none().into());
        self.tensors.push(ViewedTensor {
            position,
            bytes,
            name_end: self.names.len(),
            first_chunk,
            chunk_len,
            has_passed,
        });
    }

    fn name(&self, number: u32) -> &str {
        let start = number.checked_sub(1).map_or(0, |previous| self.tensors[previous as usize].name_end);
        &self.names[start..self.tensors[number as usize].name_end]
    }

    fn chunks_of(&self, tensor: &ViewedTensor) -> &[Chunk] {
        &self.chunks[tensor.first_chunk..][..tensor.bytes.len().div_ceil(tensor.chunk_len())]
    }

    /// The offsets of `addresses` within `tensor`.
    fn offsets(&self, tensor: &ViewedTensor, addresses: Range<usize>) -> Range<usize> {
        let start = self.view.bytes.as_ptr().addr() + tensor.bytes.start;
        addresses.start - start..addresses.end - start
    }

    fn populate(&self, number: u32, range: Range<usize>) -> Result<()> {
        if super::source::populate(&self.view.bytes, range) {
            return Ok(());
        }
        let name = self.name(number);
        let error = err!(Format, "tensor {name:?} is lost: the file was cut short after it was mapped");
        Err(error.with_tensor(name).about_file(&self.file).with_remedy(crate::Remedy::Reopen))
    }

    fn check_chunk(&self, number: u32, index: usize, threads: Threads) -> Result<()> {
        let tensor = &self.tensors[number as usize];
        let (chunk, start) = (&self.chunks_of(tensor)[index], tensor.bytes.start + index * tensor.chunk_len());
        // Another thread may have checked it meanwhile.
        if chunk.has_passed.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (range, name) = (start..tensor.bytes.end.min(start + tensor.chunk_len()), self.name(number));
        self.populate(number, range.clone())?;
        let hash = |storage: &Storage| match tensor.chunk_len {
            Some(_) => Ok(checksum(storage.bytes_in(range.clone()))),
            None => crc_of(storage.bytes_in(range.clone()), threads).map(u64::from),
        };
        let mut found = hash(&self.view.bytes)?;
        // The user may have written to the private mapping, which is no damage.
        if let Some(original) = self.view.original.as_ref().filter(|_| found != chunk.checksum) {
            found = hash(original)?;
        }
        if found != chunk.checksum {
            let range = range.start as u64..range.end as u64;
            return Err(match tensor.chunk_len {
                Some(_) => damaged_chunk(&self.file, name, range, chunk.checksum, found),
                None => damaged(&self.file, name, range),
            });
        }
        chunk.has_passed.store(true, Ordering::Relaxed);
        if tensor.chunk_len.is_none() {
            self.passed_crcs.with(|passed| passed.insert(tensor.position));
        }
        Ok(())
    }
}

impl LateCheck for ViewedTensors {
    fn check(&self, number: u32, addresses: Range<usize>, threads: Threads) -> Result<()> {
        let tensor = &self.tensors[number as usize];
        if tensor.has_passed.load(Ordering::Relaxed) || addresses.is_empty() {
            return Ok(());
        }
        let (chunks, offsets, len) = (self.chunks_of(tensor), self.offsets(tensor, addresses), tensor.chunk_len());
        if tensor.chunk_len.is_none() && self.passed_crcs.with(|passed| passed.contains(&tensor.position)) {
            self.populate(number, tensor.bytes.start + offsets.start..tensor.bytes.start + offsets.end)?;
            tensor.has_passed.store(true, Ordering::Relaxed);
            return Ok(());
        }
        let touched = offsets.start / len..offsets.end.div_ceil(len);
        let has_passed = |index: usize| chunks[index].has_passed.load(Ordering::Relaxed);
        match touched.clone().filter(|&index| !has_passed(index)).count() {
            0 => {}
            pending @ 2.. if threads == Threads::All => {
                let check = |(): &mut (), index| self.check_chunk(number, index, Threads::Current);
                parallel::compute(touched.clone(), (pending * len).saturating_mul(BYTE_COST), check)?;
            }
            _ => touched.clone().try_for_each(|index| self.check_chunk(number, index, threads))?,
        }
        if touched.len() == chunks.len() {
            tensor.has_passed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn note_overwritten(&self, number: u32, addresses: Range<usize>) {
        let tensor = &self.tensors[number as usize];
        if tensor.has_passed.load(Ordering::Relaxed) {
            return;
        }
        let (chunks, offsets, len) = (self.chunks_of(tensor), self.offsets(tensor, addresses), tensor.chunk_len());
        let end = if offsets.end == tensor.bytes.len() { chunks.len() } else { offsets.end / len };
        (offsets.start.div_ceil(len)..end).for_each(|index| chunks[index].has_passed.store(true, Ordering::Relaxed));
    }

    #[cfg(feature = "std")]
    fn unchecked(&self, number: u32) -> Option<Range<usize>> {
        let (tensor, base) = (&self.tensors[number as usize], self.view.bytes.as_ptr().addr());
        (!tensor.has_passed.load(Ordering::Relaxed)).then(|| base + tensor.bytes.start..base + tensor.bytes.end)
    }
}

fn crc_of(bytes: &[u8], threads: Threads) -> Result<u32> {
    if threads == Threads::Current {
        return Ok(crc32fast::hash(bytes));
    }
    let crc = AtomicU32::new(0);
    parallel::compute(bytes.chunks(CHUNK).enumerate(), bytes.len().saturating_mul(BYTE_COST), |(), (index, part)| {
        let following = bytes.len() - index * CHUNK - part.len();
        crc.fetch_xor(crc_share(crc32fast::hash(part), following as u64), Ordering::Relaxed);
        Ok(())
    })?;
    Ok(crc.into_inner())
}
