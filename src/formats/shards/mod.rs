//! Checkpoints of several files, with an index in Hugging Face's convention.
//!
//! ```text
//! { "metadata": {"total_size": bytes}, "weight_map": {tensor: shard}, "fatwood.v1"?: {"shards": {shard: checksum}} }
//! ```

mod candidate;
mod choose;
mod distributed;
mod json;
pub(crate) mod names;
mod parts;
mod unsupported;

pub(crate) use choose::{choose_checkpoint, choose_variant, has_weights, subfolders_to_search};
pub(crate) use distributed::warn_of_rival;
pub(super) use json::is_inside;
pub(crate) use json::{Shard, claimed_shards, shard_names, write_index};
pub(crate) use parts::PARTS_KEY;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use super::{Entry, Format, Ignored, Index};
use crate::error::{Result, bail, err};
use crate::io::{Folder, Source};
use crate::parallel;
use crate::prelude::*;
use crate::tensor::Encoding;

pub(super) fn recognizes(head: &[u8]) -> bool {
    json::without_bom(head).trim_ascii_start().starts_with(b"{")
}

/// Opens every shard now, so that a later replacement of the checkpoint cannot mix with what is read.
pub(super) fn read_index(source: &Source, folder: Option<&dyn Folder>, verify: bool) -> Result<Index> {
    let text = json::read_text(source)?;
    let map = json::parse(&text)?;
    let Some(folder) = folder else { bail!(Value, "this is an index of shards, which can only be opened by its path") };
    let mut shards: Vec<_> = map.shards.iter().map(|_| None).collect();
    parallel::for_each(
        shards.iter_mut().zip(&map.shards),
        folder.openers(),
        |(): &mut (), (slot, (name, index_checksum))| {
            *slot = Some(open_shard(folder, name, *index_checksum, verify)?);
            Ok(())
        },
    )?;

    let mut whole = Index::without_files(shards.iter().flatten().next().map_or(Format::Burnpack, |first| first.format));
    whole.ignored = map.ignored();
    let (mut entries, mut parts) = (Vec::new(), Vec::new());
    let mut listed = HashMap::with_capacity_and_hasher(map.tensors.len(), Default::default());
    for (position, (name, shard)) in map.tensors.iter().enumerate() {
        if listed.insert(&**name, (position, *shard)).is_some() {
            return Err(err!(Format, "it lists tensor {name:?} twice").with_tensor(name));
        }
        // Published indices list tensors that were left out of the shards, so only reading such a one fails.
        if shards[*shard].as_ref().is_some_and(|index| index.find(name).is_none()) {
            let reason = format!("the index lists it in shard {:?}, which lacks it", map.shards[*shard].0);
            let entry =
                Entry { file: *shard as u32, ..whole.new_entry(name, &[], Encoding::Unreadable(reason.into())) };
            entries.push((position, entry.clone(), entry.name));
            whole.absent.push(name.to_string());
        }
    }
    for (number, (mut shard, (file, _))) in shards.into_iter().flatten().zip(&map.shards).enumerate() {
        parts::take_from(&mut shard, &mut parts).map_err(|error| error.about(format_args!("shard {file:?}")))?;
        for (entry, leader) in whole.append_shard(shard, file)? {
            let name = whole.name(&entry);
            match listed.get(name) {
                Some(&(position, shard)) if shard == number => entries.push((position, entry, leader)),
                // Several shards hold this name, and the index lists another one's.
                Some(_) => {}
                // A safetensors file has no bytes for a tied name, so no index lists it.
                None if leader != entry.name => entries.push((usize::MAX, entry, leader)),
                None => {
                    return Err(err!(
                        Format,
                        "shard {file:?} holds tensor {name:?}, which the index lacks; they do not belong together"
                    )
                    .with_tensor(name));
                }
            }
        }
    }
    entries.sort_by_key(|(position, ..)| *position);
    whole.set_entries(entries.into_iter().map(|(_, entry, leader)| (entry, leader)).collect())?;
    parts::assemble(&mut whole, parts)?;
    Ok(whole)
}

fn open_shard(folder: &dyn Folder, name: &str, index_checksum: Option<u64>, verify: bool) -> Result<Index> {
    let source = folder.open(name).map_err(|error| match error.is_not_found() {
        true => error.with_hint("the checkpoint's index names this shard"),
        false => error,
    })?;
    let index = super::read_index(&Arc::new(source), None, verify)?;
    let found = index.files[0].index_checksum;
    if let Some(expected) = index_checksum.filter(|_| found != index_checksum) {
        let error = err!(
            Format,
            "shard {name:?} is not the file that was saved with this index; it belongs to another checkpoint"
        );
        let error = error.with_file(index.files[0].source.name());
        return Err(match found {
            Some(found) => error.with_values(expected, found),
            None => error,
        });
    }
    Ok(index)
}

/// Adds `new` to `all`, and calls `replaced` with each key and value that this changes.
fn merge<T: Clone + Debug>(
    all: &mut BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    mut replaced: impl FnMut(&str, &str),
) {
    for (key, value) in new {
        // Their texts are compared, so that a NaN equals itself.
        let old = all.insert(key.clone(), value.clone()).map(|old| format!("{old:?}"));
        old.filter(|old| *old != format!("{value:?}")).inspect(|old| replaced(key, old));
    }
}

impl Index {
    /// Moves the tables and labels of `shard` into this index, and returns its entries, each with its leader's name.
    pub(super) fn append_shard(&mut self, mut shard: Self, file: &str) -> Result<Vec<(Entry, Range<u32>)>> {
        let (own, other) = (&mut self.labels, &mut shard.labels);
        if !self.files.is_empty() && own.layout.whole != other.layout.whole {
            bail!(
                Format,
                "shard {file:?} has another layout than those before it, so it belongs to another checkpoint"
            );
        }
        if let Some(tree) = shard.tree.take()
            && self.tree.replace(tree).is_some()
        {
            bail!(Format, "shard {file:?} has a tree, as one before it does, so it belongs to another checkpoint");
        }
        own.layout.whole = other.layout.whole;
        own.layout.paths.append(&mut other.layout.paths);
        let mut replaced = |key: &str, old: &str| {
            self.ignored.push(Ignored::with_text(
                format!("<before {file}>.{key}"),
                "a value that a later shard replaces",
                old,
            ));
        };
        merge(&mut own.metadata, &other.metadata, &mut replaced);
        merge(&mut own.scalars, &other.scalars, &mut replaced);
        self.take_tables(&mut shard, self.files.len() as u32)?;
        self.files.append(&mut shard.files);
        let with_leader = |entry: &Entry| (entry.clone(), shard.entry(entry.leader).name.clone());
        Ok(shard.order.iter().map(|&position| with_leader(shard.entry(position))).collect())
    }
}
