//! What a file holds, without the data. It is checked once, and trusted from then on.

// Burnpack needs neither derivations nor all of the steps, and without `std` it is the only format.
#![cfg_attr(not(feature = "std"), allow(dead_code))]

mod build;
mod codec;
mod derivation;
mod entry;
#[cfg(feature = "std")]
pub(in crate::formats) mod join;
mod labels;
mod layout;
pub(super) mod sorting;

pub use layout::{Layout, LayoutMap};

pub(crate) use codec::Codec;
#[cfg(feature = "std")]
pub(in crate::formats) use codec::{Embedded, encode_latin1};
pub(crate) use derivation::Derivation;
pub(crate) use entry::Entry;
pub(crate) use labels::{Ignored, Labels};

use alloc::sync::Arc;

use crate::formats::Format;
use crate::formats::tree::Tree;
use crate::io::{Checksums, Source};
use crate::prelude::*;

/// One of the files of a checkpoint.
pub(crate) struct IndexedFile {
    pub source: Arc<Source>,
    /// The bytes that each of our checksums covers, if the file has them.
    pub(in crate::formats) chunk: Option<usize>,
    /// The checksum of its index, which covers the checksums of its data, and so identifies the file.
    pub index_checksum: Option<u64>,
    /// Whether it is a zip archive, whose members all have CRCs.
    pub is_zip: bool,
}

/// The tensors and labels of a checkpoint, in one file or in several.
pub(crate) struct Index {
    pub format: Format,
    pub files: Vec<IndexedFile>,
    /// The names of all entries, one after another.
    pub(in crate::formats) names: String,
    /// The shapes of all entries, one after another.
    pub(in crate::formats) extents: Vec<usize>,
    /// Sorted by name.
    pub(in crate::formats) entries: Vec<Entry>,
    /// The byte ranges that derivations are made of, such as torch's storages.
    /// Their positions follow those of the entries.
    pub(in crate::formats) bases: Vec<Entry>,
    /// Positions in `entries`, in the order in which they were saved.
    pub(in crate::formats) order: Vec<u32>,
    /// The checksums of all chunks.
    pub(in crate::formats) checksums: Vec<u64>,
    pub labels: Labels,
    /// Whether a safetensors file has a map of metadata with nothing in it, which its library tells from none.
    #[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only `fatwood.safetensors` asks"))]
    pub has_empty_metadata: bool,
    /// The nesting around the tensors. A pickle gives it only to [`read_nested_index`](crate::formats::read_nested_index).
    pub tree: Option<Tree>,
    /// All that the file holds, and that is neither a tensor nor a label. It need not repeat what the tree has.
    pub ignored: Vec<Ignored>,
    /// The tensors that an index of shards lists and their shards lack. Each has an unreadable entry.
    pub absent: Vec<String>,
}

impl Index {
    pub fn entry(&self, position: u32) -> &Entry {
        self.entries.get(position as usize).unwrap_or_else(|| &self.bases[position as usize - self.entries.len()])
    }

    /// The position of the base that a derivation refers to by `number`.
    pub fn base(&self, number: u32) -> u32 {
        self.entries.len() as u32 + number
    }

    /// The position of the first entry that is tied with the one at `position`. For a base, it is `position` itself.
    pub fn leader(&self, position: u32) -> u32 {
        self.entries.get(position as usize).map_or(position, |entry| entry.leader)
    }

    pub fn source(&self, entry: &Entry) -> &Source {
        &self.files[entry.file as usize].source
    }

    pub fn name(&self, entry: &Entry) -> &str {
        &self.names[entry.name.start as usize..entry.name.end as usize]
    }

    pub fn shape(&self, entry: &Entry) -> &[usize] {
        &self.extents[entry.shape.start as usize..entry.shape.end as usize]
    }

    pub fn may_have_ties(&self) -> bool {
        let mut views = 0;
        self.entries.iter().flat_map(|entry| &entry.derivation).for_each(|own| own.each_base(&mut |_, _| views += 1));
        views > self.bases.len() || (0..).zip(&self.entries).any(|(position, entry)| entry.leader != position)
    }

    /// Whichever checksums `entry` has.
    pub fn checksums(&self, entry: &Entry) -> Option<Checksums<'_>> {
        match self.files[entry.file as usize].chunk {
            Some(chunk) => {
                let checksums = &self.checksums[entry.first_checksum as usize..][..entry.len().div_ceil(chunk)];
                Some(Checksums::Chunks(chunk, checksums))
            }
            None => entry.crc.map(Checksums::Crc),
        }
    }

    /// The entries' positions in the order in which they were saved.
    pub fn order(&self) -> &[u32] {
        &self.order
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        self.entries.binary_search_by(|entry| self.name(entry).cmp(name)).ok().map(|position| position as u32)
    }
}
