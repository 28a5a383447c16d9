//! Splitting a state into shards.

use super::layout_of;
use super::writer::{Writer, file_leaders};
use crate::BoolStore;
use crate::error::{Remedy, Result, bail, err};
use crate::formats::shards::{PARTS_KEY, Shard};
use crate::formats::{Format, Labels};
use crate::limits::MAX_SHARDS;
use crate::prelude::*;
use crate::store::TensorSnapshot;

/// What goes into one shard.
pub(crate) struct ShardContents {
    /// Where each snapshot stands in the whole state.
    positions: Vec<usize>,
    snapshots: Vec<TensorSnapshot>,
    labels: Labels,
}

/// Fills one shard after another with up to `max_len` bytes. A larger tensor gets its own, and tied ones stay together.
pub(crate) fn split_into_shards(
    snapshots: &[TensorSnapshot],
    labels: &Labels,
    format: Format,
    max_len: u64,
) -> Result<Vec<ShardContents>> {
    if max_len == 0 {
        bail!(Value, "max_shard_size must be at least one byte");
    }
    if labels.metadata.contains_key(PARTS_KEY) {
        bail!(Value, "the metadata key {PARTS_KEY:?} belongs to one rank's shard, so it cannot go into others");
    }
    let mut names = HashSet::default();
    if let Some(twice) = snapshots.iter().map(TensorSnapshot::full_path).find(|name| !names.insert(*name)) {
        bail!(Value, "two tensors are named {twice:?}");
    }
    let (mut groups, mut group_of, mut filled) = (vec![Vec::new()], Vec::<usize>::new(), 0u64);
    for (position, leader) in file_leaders(snapshots, format, labels).into_iter().enumerate() {
        if leader == position {
            let len = snapshots[position].data_len() as u64;
            if filled > 0 && len > 0 && filled.saturating_add(len) > max_len {
                groups.push(Vec::new());
                filled = 0;
            }
            filled = filled.saturating_add(len);
        }
        group_of.push(group_of.get(leader).copied().unwrap_or(groups.len() - 1));
        groups[group_of[position]].push(position);
    }
    if groups.len() > MAX_SHARDS {
        return Err(err!(Limit, "{} shards are more than the limit of {MAX_SHARDS}", groups.len())
            .with_remedy(Remedy::RaiseShardSize));
    }
    let contents = |(number, positions): (usize, Vec<usize>)| {
        let snapshots: Vec<_> = positions.iter().map(|&position| snapshots[position].clone()).collect();
        let layout = layout_of(&snapshots, labels.layout.whole.unwrap_or_default());
        ShardContents {
            positions,
            snapshots,
            labels: Labels {
                layout,
                metadata: labels.metadata.clone(),
                scalars: labels.scalars.clone(),
                tree: labels.tree.clone().filter(|_| number == 0),
            },
        }
    };
    Ok(groups.into_iter().enumerate().map(contents).collect())
}

impl ShardContents {
    /// Its writer, and its entry in the index, which still lacks the name and the checksum.
    fn plan(&self, format: Format, bool_store: Option<BoolStore>) -> Result<(Writer<'_>, Shard)> {
        let writer = Writer::new(&self.snapshots, &self.labels, format, bool_store)?;
        let listed = writer
            .tensors
            .iter()
            .enumerate()
            .filter(|(own, tensor)| format.lists_tied_names() || tensor.leader == *own);
        let tensors = listed.map(|(own, tensor)| (self.positions[own], tensor.name.into())).collect();
        let shard = Shard { name: String::new(), index_checksum: 0, data_len: writer.data_len(), tensors };
        Ok((writer, shard))
    }
}

/// The writer of each shard, and its entry in the index.
pub(super) fn plan(
    contents: &[ShardContents],
    format: Format,
    bool_store: Option<BoolStore>,
) -> Result<Vec<(Writer<'_>, Shard)>> {
    contents.iter().map(|shard| shard.plan(format, bool_store)).collect()
}
