//! What a conversion keeps of its source's nesting.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::formats::Ignored;
use crate::formats::tree::{Node, TreePath};
use crate::path::covers;
use crate::prelude::*;
use crate::store::Store;
use crate::{Error, LayoutMap, Result};

/// The most bytes of tree that a conversion makes of a pickle. Burn and the safetensors library read 100 MB of index, in
/// which the tree may lie as hex digits, and its strings once more as metadata.
const MAX_PICKLED_TREE: usize = 32_000_000;

/// A tree that a conversion is to write.
pub(crate) struct KeptTree {
    /// The store whose names the tree has.
    pub source: Store,
    pub root: Node,
    /// What the source holds beside the tree and its labels.
    pub left_out: Vec<Ignored>,
}

impl Store {
    /// The tree at the store's key. `None` if the target is to be flat: the source is, its tensors get other names, or
    /// its nesting is too large to keep.
    pub(crate) fn tree_to_convert(&self) -> Result<Option<KeptTree>> {
        if self.renames_or_filters() || self.options.layout != LayoutMap::default() {
            return Ok(None);
        }
        let (whole, key) = (self.nested(), self.options.key.as_deref());
        let checkpoint = match whole.listing() {
            // A flat reading of a pickle takes less memory, and skips what it has seen.
            Err(error) if matches!(error.plain(), Error::Limit(_)) => return Ok(None),
            listing => listing?.checkpoint.clone(),
        };
        let tree = checkpoint.index.root().map_err(|error| error.about_file(checkpoint.name()))?;
        let Some(tree) = tree.filter(|tree| checkpoint.index.check_tree(tree).is_ok()) else { return Ok(None) };
        let Ok(mut root) = key.map_or_else(|| Ok(tree.clone()), |key| tree.select(key)) else { return Ok(None) };
        let mut left_out = tree.values();
        let in_tree: HashSet<_> = left_out.iter().map(|one| one.name.clone()).collect();
        left_out
            .retain(|one| key.is_some_and(|key| !covers(key, &one.name)) && !checkpoint.index.labels.has(&one.name));
        let unreadable = root.unreadable().into_iter();
        left_out.extend(unreadable.map(|one| Ignored::unread(TreePath::name_of(&one.path), &one.kind)));
        left_out.extend(checkpoint.index.ignored.iter().filter(|one| !in_tree.contains(&one.name)).cloned());

        let source = whole.key(key.unwrap_or_default());
        let Ok(listing) = source.listing() else { return Ok(None) };
        let stored_name = |&position: &u32| checkpoint.index.name(checkpoint.index.entry(position));
        let names: HashMap<_, _> = listing.order().iter().map(stored_name).zip(listing.names()).collect();
        let mut unplaced: BTreeSet<_> = names.keys().copied().collect();
        root.tensors().into_iter().for_each(|tensor| _ = unplaced.remove(tensor.name.as_str()));
        root.each_mut(&mut |node| replace_unreadable(node, &mut unplaced));

        let is_whole_file = key.is_none() && checkpoint.index.format.is_written();
        let is_shown = root.tensors().iter().all(|tensor| names.contains_key(tensor.name.as_str()));
        if !unplaced.is_empty() || !is_shown || is_state_dict(&root) && !is_whole_file {
            return Ok(None);
        }
        root.each_mut(&mut |node| {
            if let Node::Tensor(tensor) = node {
                tensor.name = names[tensor.name.as_str()].into();
            }
        });
        let encoded = root.encode();
        let fits =
            checkpoint.index.format.is_written() || encoded.len() <= MAX_PICKLED_TREE && Node::decode(&encoded).is_ok();
        Ok(fits.then_some(KeptTree { source, root, left_out }))
    }

    /// What a flat copy of the store's tensors and labels lacks.
    pub(crate) fn left_out_of_flat(&self) -> Result<Vec<Ignored>> {
        let checkpoint = &self.listing()?.checkpoint;
        let is_lost = checkpoint.index.tree.is_some() && self.options.key.is_none();
        let nesting =
            is_lost.then(|| Ignored::unread(TreePath::name_of(""), "the nesting, which needs the stored names"));
        Ok(nesting.into_iter().chain(checkpoint.left_out()?).collect())
    }
}

/// Whether it only maps names to tensors, which a flat file does too.
fn is_state_dict(node: &Node) -> bool {
    let is_weight = |value: &Node| matches!(value, Node::Tensor(tensor) if tensor.class != "numpy.ndarray" && tensor.dtype.is_none());
    matches!(node.inner(), Node::Dict(pairs) if pairs.iter().all(|(key, value)| key.as_text().is_some() && is_weight(value)))
}

/// Puts the tensors inside an unknown object in its place. Without any, it leaves its dict, or else becomes None.
fn replace_unreadable(node: &mut Node, unplaced: &mut BTreeSet<&str>) {
    if let Node::Dict(pairs) = node {
        pairs.retain_mut(|(key, value)| {
            let was_unreadable = matches!(value, Node::Unreadable(_));
            if was_unreadable {
                replace_unreadable(value, unplaced);
            }
            key.unreadable().is_empty() && !(was_unreadable && *value == Node::None)
        });
    } else if let Node::Unreadable(unreadable) = node {
        let path = std::mem::take(&mut unreadable.path);
        let prefix = if path.is_empty() { String::new() } else { format!("{path}.") };
        let inside: Vec<_> = unplaced
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
            .copied()
            .take_while(|name| name.starts_with(&prefix))
            .collect();
        inside.iter().for_each(|name| _ = unplaced.remove(name));
        let pairs = inside.iter().map(|name| (Node::Text(name[prefix.len()..].into()), Node::tensor(name)));
        *node = match inside.is_empty() {
            false => Node::Dict(pairs.collect()),
            true if unplaced.remove(path.as_str()) => Node::tensor(&path),
            true => Node::None,
        };
    }
}
