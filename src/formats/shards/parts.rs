//! Tensors that several ranks saved a part of each.
//!
//! A shard's metadata says under one key which of its tensors are parts, and of what.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Error, Result, err};
use crate::formats::common::index::join::{PartBox, join};
use crate::formats::{Derivation, Entry, Index};
use crate::prelude::*;
use crate::tensor::{DType, Encoding, Geometry, byte_len};

pub(crate) const PARTS_KEY: &str = "fatwood.parts";

/// Where a stored tensor lies within a whole one.
#[derive(Deserialize)]
pub(super) struct PartLabel {
    of: String,
    shape: Vec<usize>,
    offsets: Vec<usize>,
}

/// Moves what the metadata of `shard` says of its parts to `parts`.
pub(super) fn take_from(shard: &mut Index, parts: &mut Vec<(String, PartLabel)>) -> Result<()> {
    let Some(text) = shard.labels.metadata.remove(PARTS_KEY) else { return Ok(()) };
    let own = serde_json::from_str::<BTreeMap<_, _>>(&text)
        .map_err(|error| Error::Format(format!("its {PARTS_KEY:?} is not valid: {error}")))?;
    parts.extend(own);
    Ok(())
}

/// Turns the entries that are `parts` into bases, and puts each whole tensor where its first part was.
pub(super) fn assemble(index: &mut Index, parts: Vec<(String, PartLabel)>) -> Result<()> {
    if parts.is_empty() {
        return Ok(());
    }
    let mut parts: HashMap<_, _> = parts.into_iter().collect();
    let (mut entries, mut wholes) = (Vec::new(), HashMap::<String, (usize, Vec<PartBox>)>::default());
    for position in index.order.clone() {
        let entry = index.entry(position).clone();
        let Some(PartLabel { of, shape, offsets }) = parts.remove(index.name(&entry)) else {
            let leader = index.entry(entry.leader).name.clone();
            entries.push((entry, leader));
            continue;
        };
        let (whole_position, boxes) = wholes.entry(of.clone()).or_insert_with(|| {
            let whole = index.new_entry(&of, &shape, entry.encoding.clone());
            entries.push((whole.clone(), whole.name));
            (entries.len() - 1, Vec::new())
        });
        let (whole, own): (&Entry, _) = (&entries[*whole_position].0, index.shape(&entry).to_vec());
        let fits = [offsets.len(), own.len()] == [shape.len(); 2]
            && byte_len(&shape, DType::C128.size()).is_ok()
            && (&whole.encoding, index.shape(whole)) == (&entry.encoding, &shape)
            && matches!((&entry.encoding, &entry.derivation), (Encoding::Dense(..), None));
        if !fits {
            return Err(err!(Format, "tensor {of:?}: its part {:?} does not fit the others", index.name(&entry))
                .with_tensor(&of));
        }
        let derivation = Derivation::View(index.bases.len() as u32, None);
        boxes.push(PartBox { offsets: offsets.into(), shape: own.into(), derivation });
        index.bases.push(entry);
    }
    for (name, (whole_position, mut boxes)) in wholes {
        let whole = &mut entries[whole_position].0;
        let shape = index.shape(whole);
        let derivation = match boxes[0].derivation {
            Derivation::View(first, _) if shape.contains(&0) => {
                Derivation::View(first, Some(Geometry::contiguous(shape)))
            }
            Derivation::View(..) | Derivation::Decoded(..) | Derivation::Joined(..) => {
                boxes.retain(|part| !part.shape.contains(&0));
                join(&mut boxes, shape).map_err(|error| error.about_tensor(&name))?
            }
        };
        whole.derivation = Some(Box::new(derivation));
    }
    index.set_entries(entries)
}
