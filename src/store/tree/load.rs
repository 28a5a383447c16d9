//! Loading nested state, or one branch of it.

use std::sync::Arc;

use super::views::from_view;
use crate::error::{Remedy, Result, bail, err};
use crate::formats::tree::{Node, TensorRef, TreePath, Unreadable};
use crate::formats::{Ignored, Labels};
use crate::prelude::*;
use crate::store::open::Listing;
use crate::store::snapshot::leaders;
use crate::store::{StateDict, Store, TensorSnapshot};
use crate::{Device, Tensor};

/// The branch that a load is to give, before any tensor has been read.
pub(crate) struct Branch {
    pub root: Node,
    listing: Arc<Listing>,
}

impl Branch {
    /// The name of its file, for errors.
    pub fn file(&self) -> String {
        self.listing.checkpoint.name().to_string()
    }
}

impl Store {
    /// This store for its whole checkpoint, with the tree of a pickle too.
    pub(super) fn nested(&self) -> Self {
        let mut whole = self.clone().key("");
        whole.options.nested = true;
        whole
    }

    /// Whether the options show the tensors under other names than the stored ones, or only some of them.
    pub(super) fn renames_or_filters(&self) -> bool {
        self.options.filter.is_some() || self.options.remapper.is_some() || self.options.from_adapter.is_some()
    }

    /// Whether the checkpoint records its nesting, other than in a pickle.
    pub(crate) fn has_tree(&self) -> Result<bool> {
        Ok(self.listing()?.checkpoint.index.tree.is_some())
    }

    /// All that the checkpoint holds beside its tensors, named by its tree.
    pub(crate) fn tree_values(&self) -> Result<Vec<Ignored>> {
        let checkpoint = &self.nested().listing()?.checkpoint;
        checkpoint.index.values().map_err(|error| error.about_file(checkpoint.name()))
    }

    /// The tree, or its branch at the store's key. A flat checkpoint is one dict.
    pub(crate) fn branch(&self) -> Result<Branch> {
        if self.renames_or_filters() || !self.options.devices.is_empty() {
            bail!(Value, "the store of a tree cannot have a filter, a remapper, an adapter or a device of its own");
        }
        let listing = self.nested().listing_with_layout()?;
        let flat = || Node::Dict(listing.names().map(|name| (Node::Text(name.into()), Node::tensor(name))).collect());
        let whole = listing.checkpoint.tree()?.unwrap_or_else(flat);
        let root = match &self.options.key {
            Some(key) => whole.select(key).map_err(|error| error.about_file(listing.checkpoint.name()))?,
            None => whole,
        };
        if let Some(Unreadable { path, kind }) = root.unreadable().first() {
            let advice = match path.is_empty() {
                true => "fatwood.load gives the tensors in it, if it has any; its other values need torch.load",
                false => {
                    "choose another branch as the key, or convert the file, which leaves this out and keeps the rest"
                }
            };
            let why = if kind.starts_with("a tensor") { ": it is" } else { " without running code, being" };
            let error = err!(Format, "{:?} cannot be loaded{why} {kind}", TreePath::name_of(path));
            return Err(error.about_file(listing.checkpoint.name()).with_remedy(Remedy::advice(advice)));
        }
        Ok(Branch { root, listing })
    }

    /// Reads each of `wanted`, which are tensors of `branch`, onto its device. Tied ones give the same tensor.
    pub(crate) fn read_branch(&self, branch: &Branch, wanted: &[(&TensorRef, Device)]) -> Result<Vec<Tensor>> {
        let (listing, options) = (&branch.listing, &self.options);
        let snapshot = |(tensor, _): &(&TensorRef, _)| match listing.find(&tensor.name) {
            Some(position) => Ok(listing.snapshot(position, options.policy, &options.layout)),
            None => Err(err!(Format, "it is in the tree, but not in the file").about_tensor(&tensor.name)),
        };
        let mut snapshots = wanted.iter().map(snapshot).collect::<Result<Vec<_>>>()?;
        self.prepare_casts(listing, &mut snapshots);
        for (snapshot, (tensor, device)) in snapshots.iter_mut().zip(wanted) {
            if tensor.dtype.is_none() {
                *snapshot = self.as_wanted(snapshot.clone())?;
            }
            snapshot.device = Some(*device);
        }

        // Tied names share a read only if they are to come back alike.
        let (mut leaders, mut firsts) = (leaders(snapshots.iter().map(TensorSnapshot::lazy)), HashMap::default());
        for (position, (leader, (tensor, device))) in leaders.iter_mut().zip(wanted).enumerate() {
            *leader = *firsts.entry((*leader, *device, tensor.dtype, &tensor.dim_order)).or_insert(position);
        }
        let stored = StateDict::load(&snapshots, &leaders, Labels::default(), options.progress.as_ref())?.tensors;
        let mut tensors: Vec<Tensor> = Vec::with_capacity(stored.len());
        for (((name, stored), (tensor, _)), leader) in stored.into_iter().zip(wanted).zip(leaders) {
            let restored = tensors.get(leader).cloned().map_or_else(|| restore(stored, tensor), Ok);
            tensors.push(restored.map_err(|error| error.about_tensor(&name).about_file(listing.checkpoint.name()))?);
        }
        Ok(tensors)
    }
}

/// `stored` with the dtype and the order in memory that it was saved from.
fn restore(mut stored: Tensor, saved: &TensorRef) -> Result<Tensor> {
    if let Some(dtype) = saved.dtype {
        stored = from_view(&stored, dtype)?;
    }
    if saved.dim_order.is_empty() || stored.dtype() == crate::DType::Quantized {
        return Ok(stored);
    }
    let order: Vec<_> = saved.dim_order.iter().map(|&dim| dim as isize).collect();
    let mut inverse: Vec<_> = (0..order.len() as isize).collect();
    inverse.sort_by_key(|&position| order[position as usize]);
    stored.permute(&order)?.contiguous()?.permute(&inverse)
}
