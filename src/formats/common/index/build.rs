//! The steps by which a format's reader fills an index and checks it.

use alloc::sync::Arc;
use core::ops::Range;

use super::{Entry, Index, IndexedFile, Labels, sorting};
use crate::error::{Result, bail, err};
use crate::formats::Format;
use crate::formats::common::head::check_count;
use crate::io::Source;
use crate::limits::{MAX_INDEX_BYTES, MAX_TENSORS};
use crate::prelude::*;
use crate::tensor::quant::Packing;
use crate::tensor::{DType, Encoding, byte_len};

impl Index {
    /// An empty index of one file.
    pub(in crate::formats) fn new(format: Format, source: &Arc<Source>) -> Self {
        let mut index = Self::without_files(format);
        index.add_file(source.clone());
        index
    }

    /// Adds a file without checksums.
    pub(in crate::formats) fn add_file(&mut self, source: Arc<Source>) {
        self.files.push(IndexedFile { source, chunk: None, index_checksum: None, is_zip: false });
    }

    pub(in crate::formats) fn without_files(format: Format) -> Self {
        Self {
            format,
            files: Vec::new(),
            names: String::new(),
            extents: Vec::new(),
            entries: Vec::new(),
            bases: Vec::new(),
            order: Vec::new(),
            checksums: Vec::new(),
            labels: Labels::default(),
            has_empty_metadata: false,
            tree: None,
            ignored: Vec::new(),
            absent: Vec::new(),
        }
    }

    /// A new entry without bytes, whose name and shape are added to the index's tables.
    pub(in crate::formats) fn new_entry(&mut self, name: &str, shape: &[usize], encoding: Encoding) -> Entry {
        let (first_extent, name_start) = (self.extents.len() as u32, self.names.len() as u32);
        self.extents.extend(shape);
        self.names.push_str(name);
        Entry::bare(name_start..self.names.len() as u32, first_extent..self.extents.len() as u32, encoding)
    }

    /// Adds `bytes` as a base of one dimension, which errors call `name`, and returns its number.
    pub(in crate::formats) fn add_base(
        &mut self,
        name: &str,
        dtype: DType,
        bytes: Range<u64>,
        crc: Option<u32>,
    ) -> u32 {
        let count = (bytes.end - bytes.start) as usize / dtype.size();
        let base = Entry { bytes, crc, ..self.new_entry(name, &[count], Encoding::plain(dtype)) };
        self.bases.push(base);
        self.bases.len() as u32 - 1
    }

    /// Moves the names, shapes, checksums, bases and ignored things of `other` here, where its files are numbered from
    /// `first_file` on. Its entries stay with it, but now refer to this index's tables.
    pub(in crate::formats) fn take_tables(&mut self, other: &mut Self, first_file: u32) -> Result<()> {
        let len = (self.names.len() + other.names.len()).max(self.extents.len() + other.extents.len());
        if len > MAX_INDEX_BYTES {
            return Err(err!(Limit, "the shards' indices together pass the limit of {MAX_INDEX_BYTES} bytes")
                .with_values(MAX_INDEX_BYTES, len));
        }
        let [names, extents, checksums, bases] =
            [self.names.len(), self.extents.len(), self.checksums.len(), self.bases.len()].map(|len| len as u32);
        for entry in other.entries.iter_mut().chain(&mut other.bases) {
            entry.name = entry.name.start + names..entry.name.end + names;
            entry.shape = entry.shape.start + extents..entry.shape.end + extents;
            (entry.file, entry.first_checksum) = (entry.file + first_file, entry.first_checksum + checksums);
            entry.derivation.iter_mut().for_each(|derivation| derivation.shift(bases));
        }
        self.names += &other.names;
        self.extents.append(&mut other.extents);
        self.checksums.append(&mut other.checksums);
        self.bases.append(&mut other.bases);
        self.ignored.append(&mut other.ignored);
        Ok(())
    }

    /// Records the order in which the entries were created as the saved order. Call it after sorting them by name.
    pub(in crate::formats) fn keep_order(&mut self) {
        let mut order: Vec<_> = (0..self.entries.len() as u32).collect();
        order.sort_unstable_by_key(|&position| (self.entry(position).name.start, self.entry(position).name.end));
        self.order = order;
    }

    /// Assigns the `checksums` of chunks to the entries. They come in the order of the names, once for each tied group.
    pub(in crate::formats) fn set_checksums(
        &mut self,
        chunk: usize,
        checksums: Vec<u64>,
        index_checksum: u64,
    ) -> Result<()> {
        if !(256..=64 << 20).contains(&chunk) || !chunk.is_power_of_two() {
            bail!(Format, "fatwood's record lacks a usable chunk size");
        }
        let mut chunks = 0usize;
        for (_, entry) in (0..).zip(&mut self.entries).filter(|(position, entry)| entry.leader == *position) {
            entry.first_checksum = chunks as u32;
            chunks = chunks.saturating_add(entry.len().div_ceil(chunk));
        }
        if checksums.len() != chunks {
            return Err(err!(Format, "the tensors have {chunks} chunks, but there are {} checksums", checksums.len())
                .with_values(chunks, checksums.len()));
        }
        for position in 0..self.entries.len() {
            self.entries[position].first_checksum = self.entry(self.entries[position].leader).first_checksum;
        }
        (self.files[0].chunk, self.files[0].index_checksum, self.checksums) =
            (Some(chunk), Some(index_checksum), checksums);
        Ok(())
    }

    /// Replaces the entries. They come in the saved order, each with the name of its leader as a range of `names`.
    pub(in crate::formats) fn set_entries(&mut self, entries: Vec<(Entry, Range<u32>)>) -> Result<()> {
        check_count(entries.len(), MAX_TENSORS, "tensors")?;
        let names: Vec<_> = entries.iter().map(|(entry, leader)| (entry.name.clone(), leader.clone())).collect();
        self.entries = entries.into_iter().map(|(entry, _)| entry).collect();
        self.sort_by_name()?;
        let positions: HashMap<_, _> = self.entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
        self.order = names.iter().map(|(name, _)| positions[name]).collect();
        for (name, leader) in &names {
            let position = positions[name];
            self.entries[position as usize].leader = positions.get(leader).copied().unwrap_or(position);
        }
        Ok(())
    }

    /// Sorts the entries by name, if the file did not, and refuses a name that occurs twice.
    pub(in crate::formats) fn sort_by_name(&mut self) -> Result<()> {
        if !self.entries.is_sorted_by(|a, b| self.name(a) < self.name(b)) {
            let name = |position: usize| self.name(&self.entries[position]);
            let order = sorting::by_name(self.entries.len(), name)
                .map_err(|twice| err!(Format, "two tensors are named {:?}", name(twice)).with_tensor(name(twice)))?;
            self.entries = order.into_iter().map(|position| self.entries[position].clone()).collect();
        }
        (0..).zip(&mut self.entries).for_each(|(position, entry)| entry.leader = position);
        Ok(())
    }

    /// Checks each tensor's bytes against its shape, and completes the quantized ones.
    pub(in crate::formats) fn check_sizes(&mut self, packing: Option<Packing>) -> Result<()> {
        let mut entries = core::mem::take(&mut self.entries);
        for entry in &mut entries {
            let (name, len) = (self.name(entry), entry.len());
            let shape = self.shape(entry);
            // Any tensor may be cast to the widest dtype.
            if byte_len(shape, size_of::<f64>()).is_err() {
                return Err(
                    err!(Format, "tensor {name:?}: its shape {shape:?} is too large to address").with_tensor(name)
                );
            }
            match &entry.encoding {
                Encoding::Dense(dtype, spelling) => {
                    let expected = byte_len(shape, spelling.stored(*dtype).size())?;
                    if expected != len {
                        return Err(err!(
                            Format,
                            "tensor {name:?}: shape {shape:?} of {dtype} takes {expected} bytes, \
                             but its offsets span {len}"
                        )
                        .with_tensor(name)
                        .with_values(expected, len));
                    }
                }
                Encoding::Quantized(_) | Encoding::Unreadable(_) => {}
            }
            if let Some(format) = entry.encoding.burn_format_mut() {
                (format.len, format.packing) = (len, packing);
                if !format.fits(shape) {
                    let reason =
                        format!("no known arrangement of shape {shape:?}, {}, takes {len} bytes", format.scheme);
                    entry.encoding = Encoding::Unreadable(reason.into());
                }
            }
        }
        self.entries = entries;
        Ok(())
    }

    /// Makes the entries' offsets, which count from `start`, count from the start of the file.
    pub(in crate::formats) fn move_data(&mut self, start: u64) {
        for entry in &mut self.entries {
            entry.bytes = start + entry.bytes.start..start + entry.bytes.end;
        }
    }

    /// Works out the order of the data, and refuses tensors that share only some of their bytes.
    pub(in crate::formats) fn sort_by_offset(&mut self) -> Result<()> {
        let rank = |position, entry: &Entry| u8::from(entry.len() > 0) * 2 + u8::from(entry.leader != position);
        let mut keys: Vec<_> = (0..)
            .zip(&self.entries)
            .map(|(position, entry)| ((entry.file, entry.bytes.start), rank(position, entry), position))
            .collect();
        keys.sort_by_key(|&(start, rank, _)| (start, rank));
        self.order = keys.into_iter().map(|(.., position)| position).collect();

        let mut filled =
            self.order.iter().map(|&position| self.entry(position)).filter(|entry| entry.len() > 0).peekable();
        while let (Some(entry), Some(next)) = (filled.next(), filled.peek()) {
            if next.file == entry.file && next.bytes.start < entry.bytes.end && next.bytes != entry.bytes {
                return Err(err!(
                    Format,
                    "the data of tensors {:?} and {:?} overlap",
                    self.name(entry),
                    self.name(next)
                )
                .with_tensor(self.name(next)));
            }
        }
        Ok(())
    }
}
