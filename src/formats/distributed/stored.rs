//! Reading what the shard files hold for each chunk, short of its elements.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::metadata::{Chunk, Leaf, Metadata, Step};
use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::common::head::check_count;
use crate::formats::pytorch::build::{Builder, Nesting};
use crate::formats::pytorch::heap::{Heap, Item};
use crate::formats::pytorch::zip::Archive;
use crate::formats::{Derivation, Entry, Format, Index, safetensors};
use crate::io::{Folder, ReadCache, Source, Zip, checksum};
use crate::limits::{MAX_PICKLE_EXPANSION, MAX_TENSORS};
use crate::parallel;

/// The neighbours in a file that one thread reads in turn.
const BATCH: usize = 32;

/// What a file holds for one chunk.
pub(super) struct Stored {
    /// An index of that file alone. A tensor's chunk is its only entry, and has a derivation unless it is unreadable.
    pub index: Index,
    /// A hash of the checksums of all its bytes, if they have any.
    pub fingerprint: Option<u64>,
}

/// A chunk, and the place for what is read of it.
type Slot<'a> = (&'a Chunk, &'a mut Option<Stored>);

/// Some chunks of one file.
enum Task<'s, 'a> {
    Archives(&'s mut [Slot<'a>]),
    /// All of its tensors' chunks, which share one safetensors file.
    Safetensors(&'s mut [Slot<'a>]),
}

/// The shard files, each long enough for its chunks.
pub(super) fn open_files(metadata: &Metadata, folder: &dyn Folder) -> Result<Vec<Arc<Source>>> {
    let mut ends = vec![0; metadata.files.len()];
    metadata.chunks.iter().for_each(|chunk| ends[chunk.file] = chunk.bytes.end.max(ends[chunk.file]));
    let mut files = vec![None; ends.len()];
    let tasks = files.iter_mut().zip(&metadata.files).zip(ends);
    parallel::for_each(tasks, folder.openers(), |(): &mut (), ((slot, name), end)| {
        let source = folder.open_inside(name).map_err(|error| match error.is_not_found() {
            true => error.with_hint("the checkpoint's metadata names this shard"),
            false => error,
        })?;
        if source.len() < end {
            return Err(err!(Format, "shard {name:?} is truncated: at least {} bytes are missing", end - source.len())
                .with_file(source.name())
                .with_values(end, source.len())
                .with_remedy(Remedy::FetchAgain));
        }
        *slot = Some(Arc::new(source));
        Ok(())
    })?;
    Ok(files.into_iter().flatten().collect())
}

/// What is stored for each of the metadata's chunks.
pub(super) fn read_all(
    metadata: &Metadata,
    files: &[Arc<Source>],
    verify: bool,
    nesting: Nesting,
) -> Result<Vec<Option<Stored>>> {
    let reader =
        Reader { metadata, files, verify, nesting, entries: AtomicUsize::new(0), expansion: AtomicUsize::new(0) };
    let mut all: Vec<_> = metadata.chunks.iter().map(|_| None).collect();
    let mut slots: Vec<_> = metadata.chunks.iter().zip(&mut all).collect();
    slots.sort_by_key(|(chunk, _)| (chunk.file, chunk.bytes.start));
    let mut tasks = Vec::new();
    for of_file in slots.chunk_by_mut(|one, next| one.0.file == next.0.file) {
        let (archives, shared) = of_file.split_at_mut(reader.count_archives(of_file)?);
        tasks.extend(archives.chunks_mut(BATCH).map(Task::Archives));
        tasks.extend((!shared.is_empty()).then_some(Task::Safetensors(shared)));
    }
    let threads = files.first().map_or(1, |file| file.readers());
    parallel::for_each(tasks.into_iter(), threads, |(): &mut (), task| match task {
        Task::Archives(slots) => reader.read_archives(slots),
        Task::Safetensors(slots) => reader.read_safetensors(slots),
    })?;
    files.iter().try_for_each(|file| file.check_unchanged()).map(|()| all)
}

struct Reader<'a> {
    metadata: &'a Metadata,
    files: &'a [Arc<Source>],
    verify: bool,
    nesting: Nesting,
    /// The totals of all values so far, since the limits on a pickle hold for each by itself.
    entries: AtomicUsize,
    expansion: AtomicUsize,
}

impl Reader<'_> {
    fn leaf(&self, chunk: &Chunk) -> &Leaf {
        &self.metadata.leaves[chunk.leaf]
    }

    fn about(&self, chunk: &Chunk, error: Error) -> Error {
        let (leaf, file) = (self.leaf(chunk), &self.metadata.files[chunk.file]);
        let error = error.about(format_args!("shard {file:?}, from byte {}", chunk.bytes.start));
        let error = error.with_file(self.files[chunk.file].name());
        match leaf.tensor {
            Some(_) => error.about_tensor(&leaf.name),
            None => error.about(format_args!("value {:?}", leaf.name)),
        }
    }

    /// The start of a safetensors file, if one is where `chunk` should be.
    fn safetensors_start(&self, chunk: &Chunk) -> Result<Option<Vec<u8>>> {
        let start = self.files[chunk.file].read(chunk.bytes.start..chunk.bytes.start + 16)?;
        Ok(safetensors::recognizes(&start).then(|| start.to_vec()))
    }

    /// How many of a file's chunks, which are in order, are archives. The rest are in a safetensors file after them.
    fn count_archives(&self, slots: &[Slot<'_>]) -> Result<usize> {
        let last = slots[slots.len() - 1].0;
        let is_last =
            |(chunk, _): &&Slot<'_>| chunk.bytes.start == last.bytes.start && self.leaf(chunk).tensor.is_some();
        let shared = match slots.iter().rev().take_while(is_last).count() {
            1.. if self.safetensors_start(last)?.is_none() => 0,
            count => count,
        };
        let archives = slots.len() - shared;
        // Chunks that share bytes are how a small file would take long to open.
        match slots.windows(2).take(archives).find(|pair| pair[0].0.bytes.end > pair[1].0.bytes.start) {
            Some(pair) => {
                Err(self.about(pair[1].0, err!(Format, "its bytes overlap those of {:?}", self.leaf(pair[0].0).name)))
            }
            None => Ok(archives),
        }
    }

    fn read_archives(&self, slots: &mut [Slot<'_>]) -> Result<()> {
        let cache = ReadCache::new(&self.files[slots[0].0.file]);
        slots.iter_mut().try_for_each(|(chunk, slot)| {
            **slot = Some(self.read_archive(&cache, chunk).map_err(|error| self.about(chunk, error))?);
            Ok(())
        })
    }

    fn read_archive(&self, cache: &ReadCache<'_>, chunk: &Chunk) -> Result<Stored> {
        let (zip, leaf) = (Zip::open_within(cache, chunk.bytes.clone())?, self.leaf(chunk));
        let archive = Archive::open(&zip)?;
        let index = archive.unpickle("data", self.verify, |heap, root, pickle, locate| {
            let index = Index::new(Format::TorchDistributed, &self.files[chunk.file]);
            let mut builder = Builder::new(index, heap, pickle, archive.is_big_endian, locate);
            match (&leaf.tensor, heap.tensor(root)?) {
                (Some(_), Some(tensor)) => builder.add(&leaf.name, tensor)?,
                (Some(_), None) => bail!(Format, "it holds {:?}, and no tensor", heap.type_name(root)),
                (None, _) => self.add_value(&mut builder, heap, root, leaf)?,
            }
            Ok(builder.index)
        })?;
        // Torch's own notes start with a dot, and one of them may be random.
        let contents = zip.members.iter().filter(|member| member.len > 0);
        let contents = contents.filter(|member| !zip.name(member).windows(2).any(|pair| pair == b"/."));
        let checksums: Option<Vec<_>> = contents.map(|member| Some([member.crc?.into(), member.len])).collect();
        Ok(Stored { index, fingerprint: checksums.map(|all: Vec<[u64; 2]>| checksum(bytemuck::cast_slice(&all))) })
    }

    /// Adds what a load gives of a value, just as if one `torch.save` had saved the whole state dict.
    fn add_value(&self, builder: &mut Builder<'_, '_>, heap: &Heap<'_>, value: Item, leaf: &Leaf) -> Result<()> {
        builder.add_all(value, Some(&leaf.name), self.nesting)?;
        let index = &mut builder.index;
        if let [Step::Key(_)] = leaf.path[..] {
            let text = heap.text(value).map(|text| String::from_utf8_lossy(text).into_owned());
            if let Some(text) = text.or(heap.numpy_text(value)?) {
                heap.budget.spend(text.len())?;
                index.labels.metadata.insert(leaf.name.clone(), text);
            }
            index.labels.scalars.extend(heap.scalar(value).map(|scalar| (leaf.name.clone(), scalar)));
            index.ignored.retain(|ignored| !index.labels.has(&ignored.name));
        }
        let add = |total: &AtomicUsize, more: usize| total.fetch_add(more, Ordering::Relaxed) + more;
        check_count(add(&self.entries, index.entries.len() + index.ignored.len()), MAX_TENSORS, "tensors and values")?;
        check_count(add(&self.expansion, heap.budget.spent()), MAX_PICKLE_EXPANSION, "bytes in its unpickled values")
    }

    fn read_safetensors(&self, slots: &mut [Slot<'_>]) -> Result<()> {
        let (first, source) = (slots[0].0, &self.files[slots[0].0.file]);
        let start = self.safetensors_start(first)?.unwrap_or_default();
        let file = safetensors::read_index_at(source, first.bytes.start, &start, self.verify)
            .map_err(|error| self.about(first, error))?;
        let mut is_taken = vec![false; file.entries.len()];
        for (chunk, slot) in slots {
            let name = &self.leaf(chunk).name;
            // Torch keeps only the last chunk of each tensor in such a file.
            let position =
                file.find(name).filter(|&position| !std::mem::replace(&mut is_taken[position as usize], true));
            let Some(entry) = position.map(|position| file.entry(position)) else {
                return Err(self.about(chunk, err!(Format, "the file lacks its part at {:?}", chunk.offsets)));
            };
            let mut index = Index::new(Format::TorchDistributed, source);
            let own = index.new_entry(name, file.shape(entry), entry.encoding.clone());
            index.bases.push(Entry { bytes: entry.bytes.clone(), ..own.clone() });
            index.entries.push(Entry { derivation: Some(Box::new(Derivation::View(0, None))), ..own });
            **slot = Some(Stored { index, fingerprint: None });
        }
        Ok(())
    }
}
