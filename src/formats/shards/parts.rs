//! Tensors that several ranks saved a part of each.
//!
//! A shard's metadata says under one key which of its tensors are parts, and of what.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;

use crate::error::{Error, Result, bail};
use crate::formats::{Entry, Form, Index};
use crate::tensor::{DType, Encoding, Geometry, byte_len};

const KEY: &str = "fatwood.parts";

/// Where a stored tensor lies within a whole one.
#[derive(Deserialize)]
pub(super) struct Part {
    of: String,
    shape: Vec<usize>,
    offsets: Vec<usize>,
}

/// Moves what the metadata of `shard` says of its parts to `parts`.
pub(super) fn take_from(shard: &mut Index, parts: &mut Vec<(String, Part)>) -> Result<()> {
    let Some(text) = shard.labels.metadata.remove(KEY) else { return Ok(()) };
    let own = serde_json::from_str::<BTreeMap<_, _>>(&text)
        .map_err(|error| Error::Format(format!("its {KEY:?} is not valid: {error}")))?;
    parts.extend(own);
    Ok(())
}

/// A box of a whole tensor, and the base that holds it.
struct Tile {
    offsets: Vec<usize>,
    shape: Vec<usize>,
    base: u32,
}

/// Turns the entries that are `parts` into bases, and puts each whole tensor where its first part was.
pub(super) fn assemble(index: &mut Index, parts: Vec<(String, Part)>) -> Result<()> {
    if parts.is_empty() {
        return Ok(());
    }
    let mut parts: HashMap<_, _> = parts.into_iter().collect();
    let (mut entries, mut wholes) = (Vec::new(), HashMap::<String, (usize, Vec<Tile>)>::default());
    for position in index.order.clone() {
        let entry = index.entry(position).clone();
        let Some(Part { of, shape, offsets }) = parts.remove(index.name(&entry)) else {
            let leader = index.entry(entry.leader).name.clone();
            entries.push((entry, leader));
            continue;
        };
        let (place, tiles) = wholes.entry(of.clone()).or_insert_with(|| {
            let whole = index.new_entry(&of, &shape, entry.encoding.clone());
            entries.push((whole.clone(), whole.name));
            (entries.len() - 1, Vec::new())
        });
        let (whole, own): (&Entry, _) = (&entries[*place].0, index.shape(&entry).to_vec());
        let fits = [offsets.len(), own.len()] == [shape.len(); 2]
            && byte_len(&shape, DType::C128.size()).is_ok()
            && (&whole.encoding, index.shape(whole)) == (&entry.encoding, &shape)
            && matches!((&entry.encoding, &entry.form), (Encoding::Dense(..), None));
        if !fits {
            bail!(Format, "tensor {of:?}: its part {:?} does not fit the others", index.name(&entry));
        }
        tiles.push(Tile { offsets, shape: own, base: index.bases.len() as u32 });
        index.bases.push(entry);
    }
    for (name, (place, mut tiles)) in wholes {
        let whole = &mut entries[place].0;
        let shape = index.shape(whole);
        let first = tiles[0].base;
        tiles.retain(|tile| !tile.shape.contains(&0));
        let empty = || Form::View(first, Some(Geometry::contiguous(shape)));
        match if shape.contains(&0) { Some(empty()) } else { join(&mut tiles, shape, 0) } {
            Some(form) => whole.form = Some(Box::new(form)),
            None => {
                whole.encoding =
                    Encoding::Unreadable(format!("its parts do not make up {name:?} of shape {shape:?}").into())
            }
        }
    }
    index.set_entries(entries)
}

/// `tiles`, which agree in the dimensions before `dim`, as one slab. In each dimension they must be cut all the way through.
fn join(tiles: &mut [Tile], shape: &[usize], dim: usize) -> Option<Form> {
    let Some(&extent) = shape.get(dim) else {
        return if let [tile] = tiles { Some(Form::View(tile.base, None)) } else { None };
    };
    let range = |tile: &Tile| (tile.offsets[dim], tile.shape[dim]);
    tiles.sort_by_key(range);
    let (mut slabs, mut end) = (Vec::new(), 0usize);
    for slab in tiles.chunk_by_mut(|one, next| range(one) == range(next)) {
        let (start, len) = range(&slab[0]);
        end = end.checked_add(len).filter(|_| start == end)?;
        slabs.push(join(slab, shape, dim + 1)?);
    }
    match slabs.len() {
        _ if end != extent => None,
        1 => slabs.pop(),
        _ => Some(Form::Joined(dim, slabs)),
    }
}
