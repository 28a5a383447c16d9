//! Our own record in the index: the layout, the ties, the tree and the checksums.
//!
//! The record comes last, and ends with a checksum of all that precedes it. Its key and that checksum
//! are two separate signs that a file is ours, so no single flipped bit passes it off as Burn's.

use crate::error::{Result, bail, err};
use crate::formats::common::cbor::{CborReader, CborWriter};
use crate::formats::common::head::{
    HASH, TREE_RECORD, UPGRADE, check_count, check_hash, record_key, tree_of, verify_index,
};
use crate::formats::tree::Tree;
use crate::formats::{Index, Labels, Layout, LayoutMap};
use crate::io::{CHUNK, checksum};
use crate::limits::{MAX_LABELS, MAX_TENSORS};
use crate::prelude::*;
use crate::tensor::quant::Packing;

/// The encoded key `index_checksum` and the CBOR header of its eight bytes.
const INDEX_CHECKSUM_KEY: &[u8] = b"\x6eindex_checksum\x48";

/// Whether `head`, the header and the index, ends in a checksum. One that does not match is an error.
pub(super) fn check_index_checksum(head: &[u8]) -> Result<bool> {
    match head.split_last_chunk().filter(|(covered, _)| covered.ends_with(INDEX_CHECKSUM_KEY)) {
        Some((covered, stored)) => verify_index(covered, u64::from_le_bytes(*stored)).map(|()| true),
        None => Ok(false),
    }
}

/// Enters `checksums` into the `table` of all, from the `first`th on.
pub(super) fn set_checksums(table: &mut [u8], first: usize, checksums: &[[u8; 8]]) {
    table.as_chunks_mut().0[first..][..checksums.len()].copy_from_slice(checksums);
}

/// Fills in the checksum of a finished header and index, and returns it.
pub(super) fn set_index_checksum(head: &mut [u8]) -> u64 {
    let (covered, stored) = head.split_at_mut(head.len() - size_of::<u64>());
    let index_checksum = checksum(covered);
    stored.copy_from_slice(&index_checksum.to_le_bytes());
    index_checksum
}

/// Writes the key and the record, with zeros for the checksums of `chunks` chunks, and returns where those lie.
pub(super) fn write(
    writer: &mut CborWriter,
    labels: &Labels,
    ties: &[Vec<&str>],
    packed_flat: &[&str],
    chunks: usize,
) -> usize {
    let Labels { layout, tree, .. } = labels;
    writer.str(record_key(labels)).map(7 + usize::from(!packed_flat.is_empty()) + usize::from(tree.is_some()));
    writer.str("layout").str(layout.whole.unwrap_or_default().name());
    writer.str("layout_exceptions").map(layout.paths.len());
    for (name, layout) in &layout.paths {
        writer.str(name).str(layout.name());
    }
    if !packed_flat.is_empty() {
        writer.str("packed_flat").str_array(packed_flat);
    }
    writer.str("ties").array(ties, |writer, names| writer.str_array(names));
    if let Some(tree) = tree {
        writer.str("tree").bytes(tree);
    }
    writer.str("hash").str(HASH).str("chunk_size").u64(CHUNK as u64);
    let table_len = chunks * size_of::<u64>();
    let checksums_at = writer.str("checksums").zeros(table_len).0.len() - table_len;
    writer.str("index_checksum").zeros(size_of::<u64>());
    checksums_at
}

/// The record as it lies in a file.
#[derive(Default)]
pub(super) struct CborRecord<'a> {
    layout: LayoutMap,
    /// Each tied name, after the first of its group.
    ties: Vec<(&'a str, &'a str)>,
    packed_flat: Vec<&'a str>,
    tree: Option<Tree>,
    hash: &'a str,
    chunk: usize,
    checksums: &'a [u8],
}

impl<'a> CborRecord<'a> {
    pub fn read(reader: &mut CborReader<'a>, version: &str) -> Result<Self> {
        let layout = |reader: &mut CborReader<'_>| match reader.str()? {
            name if name.parse::<Layout>().is_err() => {
                Err(err!(Format, "the layout {name:?} is unknown").with_remedy(UPGRADE))
            }
            name => name.parse(),
        };
        let (mut record, mut tree) = (Self::default(), None);
        reader.fields(|reader, key| {
            match key {
                b"layout" => record.layout.whole = Some(layout(reader)?),
                b"layout_exceptions" => reader.entries(|reader, name| {
                    record.layout.paths.insert(name.into(), layout(reader)?);
                    check_count(record.layout.paths.len(), MAX_LABELS, "layouts")
                })?,
                b"ties" => reader.items(|reader| {
                    let mut leader = None;
                    reader.items(|reader| {
                        let name = reader.str()?;
                        record.ties.push((leader.get_or_insert(name), name));
                        check_count(record.ties.len(), MAX_TENSORS, "tied tensors")
                    })
                })?,
                b"packed_flat" => reader.items(|reader| {
                    record.packed_flat.push(reader.str()?);
                    check_count(record.packed_flat.len(), MAX_TENSORS, "packed tensors")
                })?,
                b"tree" if version == TREE_RECORD => tree = Some(reader.bytes()?.to_vec()),
                b"hash" => record.hash = reader.str()?,
                b"chunk_size" => record.chunk = reader.usize()?,
                b"checksums" => record.checksums = reader.bytes()?,
                _ => reader.skip()?,
            }
            Ok(())
        })?;
        Ok(Self { tree: tree_of(version, tree)?, ..record })
    }

    /// Checks the record against the tensors, which are sorted by name, and enters it in `index`.
    pub fn apply(self, index: &mut Index, index_checksum: u64) -> Result<()> {
        check_hash(self.hash)?;
        let (checksums, rest) = self.checksums.as_chunks();
        if self.layout.whole.is_none() || !rest.is_empty() {
            bail!(Format, "fatwood's record lacks a layout, or has a part of a checksum");
        }
        for name in self.packed_flat {
            let Some(format) =
                index.find(name).and_then(|position| index.entries[position as usize].encoding.burn_format_mut())
            else {
                return Err(err!(Format, "{name:?} is recorded as packed, but is no quantized tensor of the file")
                    .with_tensor(name));
            };
            format.packing = Some(Packing::Flat);
        }
        let mut is_tied = vec![false; if self.ties.is_empty() { 0 } else { index.entries.len() }];
        for (first, name) in self.ties {
            let Some((leader, position)) = index.find(first).zip(index.find(name)) else {
                return Err(err!(
                    Format,
                    "{first:?} and {name:?} are recorded as tied, but the file lacks one of them"
                )
                .with_tensor(name));
            };
            let (own, other) = (index.entry(leader), index.entry(position));
            let alike =
                (&own.bytes, &own.encoding, index.shape(own)) == (&other.bytes, &other.encoding, index.shape(other));
            if !alike || core::mem::replace(&mut is_tied[position as usize], true) {
                return Err(err!(Format, "{first:?} and {name:?} are recorded as tied, but are not the same tensor")
                    .with_tensor(name));
            }
            index.entries[position as usize].leader = leader;
        }

        (index.labels.layout, index.tree) = (self.layout, self.tree);
        index.set_checksums(
            self.chunk,
            checksums.iter().map(|checksum| u64::from_le_bytes(*checksum)).collect(),
            index_checksum,
        )
    }
}
