//! Putting the leaves of the flattened state dict back into their containers, as `dcp_to_torch_save` does.

use super::metadata::{Leaf, Step};
use crate::error::{Result, bail};
use crate::formats::common::head::check_count;
use crate::formats::tree::Node;
use crate::limits::MAX_LABELS;
use crate::prelude::*;

/// The state dict that has each value at its leaf's path.
pub(super) fn unflatten(leaves: Vec<(&Leaf, Node)>) -> Result<Node> {
    container(leaves, 0, &mut 0)
}

/// The container of `leaves`, whose paths agree in their first `depth` steps, and are longer.
///
/// Torch saves nothing of an empty dict, so a list may have `gaps`, which become `None`.
fn container(leaves: Vec<(&Leaf, Node)>, depth: usize, gaps: &mut usize) -> Result<Node> {
    let (mut groups, mut positions) = (Vec::<Vec<(&Leaf, Node)>>::new(), HashMap::default());
    for (leaf, value) in leaves {
        let position = *positions.entry(&leaf.path[depth]).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push((leaf, value));
    }
    let (mut pairs, mut items) = (Vec::new(), Vec::new());
    for mut group in groups {
        let first = group[0].0;
        let value = match group.iter().find(|(leaf, _)| leaf.path.len() == depth + 1) {
            None => container(group, depth + 1, gaps)?,
            Some(_) if group.len() == 1 => group.remove(0).1,
            Some((leaf, _)) => bail!(Format, "the metadata puts another value at or under the path of {:?}", leaf.name),
        };
        match &first.path[depth] {
            Step::Key(key) if items.is_empty() => pairs.push((Node::Text(key.clone()), value)),
            Step::Position(position) if pairs.is_empty() => items.push((*position, value)),
            Step::Key(_) | Step::Position(_) => {
                bail!(Format, "the metadata puts {:?} into a container that is both a dict and a list", first.name)
            }
        }
    }
    let Some(last) = items.iter().map(|(position, _)| *position).max() else { return Ok(Node::Dict(pairs)) };
    *gaps = gaps.saturating_add(last - (items.len() - 1));
    check_count(*gaps, MAX_LABELS, "gaps in its lists")?;
    let mut list = vec![Node::None; last + 1];
    items.into_iter().for_each(|(position, value)| list[position] = value);
    Ok(Node::List(list))
}
