//! From the chunks to one index of whole tensors.

use std::sync::Arc;

use super::metadata::{Chunk, Leaf, Metadata};
use super::nesting::unflatten;
use super::stored::Stored;
use crate::error::{Result, err};
use crate::formats::common::index::join::{PartBox, join};
use crate::formats::pytorch::build::{Nesting, merge_duplicate_names};
use crate::formats::tree::{Node, Tree};
use crate::formats::{Derivation, Entry, Format, Index, Layout};
use crate::io::Source;
use crate::tensor::{Encoding, Geometry};

/// `root` is the file of the metadata. There is a `stored` for each chunk.
pub(super) fn assemble(
    root: &Arc<Source>,
    files: &[Arc<Source>],
    metadata: &Metadata,
    mut stored: Vec<Option<Stored>>,
    nesting: Nesting,
) -> Result<Index> {
    // Even an empty tensor must lie in some file.
    let mut index = Index::new(Format::TorchDistributed, files.first().unwrap_or(root));
    index.files.extend(files.iter().skip(1).flat_map(|file| Index::new(Format::TorchDistributed, file).files));
    index.labels.layout = Layout::PyTorch.into();
    let mut values = Vec::new();
    for leaf in &metadata.leaves {
        let with_stored = |&position: &usize| Some((&metadata.chunks[position], stored[position].take()?));
        let mut chunks: Vec<_> = leaf.chunks.iter().filter_map(with_stored).collect();
        let added = match (drop_copies(&mut chunks, metadata), &leaf.tensor) {
            (Some(reason), tensor) => {
                let shape = tensor.as_ref().map_or(&[][..], |(_, shape)| shape);
                let entry = index.new_entry(&leaf.name, shape, Encoding::Unreadable(reason.into()));
                index.entries.push(entry);
                Ok(None)
            }
            (None, Some((encoding, shape))) => {
                add_tensor(&mut index, leaf, encoding.clone(), shape, chunks).map(|()| None)
            }
            (None, None) => chunks.pop().map_or(Ok(None), |(chunk, stored)| add_value(&mut index, chunk, stored)),
        };
        values.push((leaf, added.map_err(|error| error.about_tensor(&leaf.name))?));
    }
    match nesting {
        Nesting::Flat => merge_duplicate_names(&mut index),
        Nesting::Kept => {
            let or_tensor = |leaf: &Leaf, value: Option<Node>| value.unwrap_or_else(|| Node::tensor(&leaf.name));
            let leaves = values.into_iter().map(|(leaf, value)| (leaf, or_tensor(leaf, value)));
            index.tree = Some(Tree::Decoded(unflatten(leaves.collect())?));
        }
    }
    index.sort_by_name()?;
    index.keep_order();
    Ok(index)
}

/// Keeps one of each chunk that several ranks saved, as they do without collectives. It says so if they may differ.
fn drop_copies(chunks: &mut Vec<(&Chunk, Stored)>, metadata: &Metadata) -> Option<String> {
    let mut conflict = None;
    chunks.sort_by(|(one, _), (other, _)| one.offsets.cmp(&other.offsets));
    chunks.dedup_by(|(later, copy), (kept, original)| {
        let is_copy = (&later.offsets, &later.shape) == (&kept.offsets, &kept.shape);
        let how = match original.fingerprint.zip(copy.fingerprint) {
            Some((one, other)) if one == other => return is_copy,
            Some(_) => "they differ",
            None => "no checksums show that they are equal",
        };
        if is_copy && conflict.is_none() {
            let [one, other] = [kept, later].map(|chunk| &metadata.files[chunk.file]);
            conflict = Some(format!("shards {one:?} and {other:?} each hold a rank's own copy of it, and {how}"));
        }
        is_copy
    });
    conflict
}

/// Takes over the tables of `stored`, and returns the rest of it.
fn take(index: &mut Index, chunk: &Chunk, mut stored: Stored) -> Result<Index> {
    index.take_tables(&mut stored.index, chunk.file as u32).map(|()| stored.index)
}

/// It returns the value's tree, if that was read.
fn add_value(index: &mut Index, chunk: &Chunk, stored: Stored) -> Result<Option<Node>> {
    let mut own = take(index, chunk, stored)?;
    index.entries.append(&mut own.entries);
    index.labels.metadata.extend(own.labels.metadata);
    index.labels.scalars.extend(own.labels.scalars);
    Ok(if let Some(Tree::Decoded(value)) = own.tree { Some(value) } else { None })
}

fn add_tensor(
    index: &mut Index,
    leaf: &Leaf,
    mut encoding: Encoding,
    shape: &[usize],
    chunks: Vec<(&Chunk, Stored)>,
) -> Result<()> {
    let mut boxes = Vec::with_capacity(chunks.len());
    for (chunk, stored) in chunks {
        let Some(part) = take(index, chunk, stored)?.entries.pop() else { continue };
        let (Ok(expected), Ok(found), Some(derivation)) = (encoding.dtype(), part.encoding.dtype(), &part.derivation)
        else {
            encoding = if encoding.dtype().is_ok() { part.encoding } else { encoding };
            break;
        };
        if (expected, &chunk.shape[..]) != (found, index.shape(&part)) {
            let [expected, found] = [(expected, &chunk.shape[..]), (found, index.shape(&part))]
                .map(|(dtype, shape)| format!("{dtype} of shape {shape:?}"));
            let error = err!(
                Format,
                "its part at {:?} should be {expected}, but its shard holds {found}; they are not from one save",
                chunk.offsets
            );
            return Err(error.with_file(index.source(&part).name()).with_values(&*expected, &*found));
        }
        let derivation = Derivation::clone(derivation);
        boxes.push(PartBox { offsets: chunk.offsets.clone(), shape: chunk.shape.clone(), derivation });
    }
    let derivation = match encoding.dtype() {
        Ok(dtype) if shape.contains(&0) && boxes.is_empty() => {
            Some(Derivation::View(index.add_base(&leaf.name, dtype, 0..0, None), Some(Geometry::contiguous(shape))))
        }
        Ok(_) => Some(join(&mut boxes, shape)?),
        Err(_) => None,
    };
    let entry = Entry { derivation: derivation.map(Box::new), ..index.new_entry(&leaf.name, shape, encoding) };
    index.entries.push(entry);
    Ok(())
}
