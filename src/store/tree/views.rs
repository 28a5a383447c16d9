//! Tensors whose dtype a format lacks. A tree stores a view of each: a complex one's pairs of reals, or else its bytes.

use std::sync::Arc;

use crate::error::{Result, bail};
use crate::formats::tree::{Node, UniqueNames};
use crate::prelude::*;
use crate::store::snapshot::{LazyTensor, Maker, leaders};
use crate::store::{Store, TensorSnapshot};
use crate::{DType, Tensor};

fn part_of(dtype: DType) -> Option<DType> {
    dtype.real_part().filter(|_| dtype.is_complex())
}

/// What follows the name of a view. Bytes have their tensor's shape, so a flat load would pass them off as its values.
pub(super) fn name_suffix(dtype: DType) -> String {
    if part_of(dtype).is_some() { String::new() } else { format!("#{}", dtype.name()) }
}

/// The names that a tree's tensors may still take.
pub(super) fn free_names() -> UniqueNames {
    let mut names = UniqueNames::default();
    // Safetensors keeps this name for itself. Every format avoids it, so that any tree can be converted.
    names.claim("__metadata__");
    names
}

pub(super) fn to_view(tensor: &Tensor) -> Result<Tensor> {
    match part_of(tensor.dtype()) {
        Some(part) => tensor.unsqueeze(-1)?.view_dtype(part),
        None => tensor.view_dtype(DType::U8),
    }
}

/// The shape of the tensor of `dtype` whose view has the `stored` dtype and `shape`, if there is such a tensor.
fn viewed_shape(dtype: DType, stored: DType, shape: &[usize]) -> Option<&[usize]> {
    match part_of(dtype) {
        Some(part) => shape.strip_suffix(&[2]).filter(|_| stored == part),
        None => (stored == DType::U8).then_some(shape),
    }
}

pub(super) fn from_view(view: &Tensor, dtype: DType) -> Result<Tensor> {
    let (stored, shape) = (view.dtype(), view.shape());
    if viewed_shape(dtype, stored, &shape).is_none() {
        bail!(Format, "it is stored as {stored} of shape {shape:?}, which is no view of {dtype}");
    }
    let tensor = view.view_dtype(dtype)?;
    if part_of(dtype).is_some() { tensor.squeeze(Some(-1)) } else { Ok(tensor) }
}

/// The tensors of a conversion that its source stores as views.
#[derive(Default)]
pub(crate) struct StoredViews {
    /// The dtype that each stands for, by its name in the target.
    dtypes: HashMap<String, DType>,
    /// For each that is no longer a view: its name in the target, by its name in the source.
    restored: HashMap<String, String>,
}

impl StoredViews {
    /// Finds the views among the `snapshots` of `source`, and takes back that store's own cast of them.
    pub fn find(source: &Store, snapshots: &mut [TensorSnapshot]) -> Result<Self> {
        let (listing, mut found) = (source.listing()?, Self::default());
        let (checkpoint, index) = (&listing.checkpoint, &listing.checkpoint.index);
        // What an adapter has made of a view is not known.
        if !index.format.is_written() || source.options.from_adapter.is_some() {
            return Ok(found);
        }
        let root = index.root().map_err(|error| error.about_file(checkpoint.name()))?;
        let Some(root) = root.filter(|root| index.check_tree(root).is_ok()) else { return Ok(found) };
        let dtypes: HashMap<_, _> =
            root.tensors().into_iter().filter_map(|tensor| index.find(&tensor.name).zip(tensor.dtype)).collect();
        for snapshot in snapshots {
            if let Some(position) = listing.find(snapshot.full_path())
                && let Some(&dtype) = dtypes.get(&position)
            {
                *snapshot = snapshot.with_lazy(Ok(LazyTensor::stored(checkpoint, position, source.options.policy)))?;
                found.dtypes.insert(snapshot.full_path().into(), dtype);
            }
        }
        Ok(found)
    }

    /// Gives each view among `snapshots` its own dtype and name again, if that dtype `is_wanted`.
    pub fn restore(&mut self, snapshots: &mut [TensorSnapshot], is_wanted: impl Fn(DType) -> bool) -> Result<()> {
        if self.dtypes.is_empty() {
            return Ok(());
        }
        let mut names = free_names();
        snapshots.iter().for_each(|snapshot| _ = names.claim(snapshot.full_path()));
        // Tied views stay tied only if they share their closure.
        let mut makers = HashMap::<_, Arc<Maker>>::default();
        let leaders = leaders(snapshots.iter().map(TensorSnapshot::lazy));
        for (view, leader) in snapshots.iter_mut().zip(leaders) {
            let old = String::from(view.full_path());
            let Some(&dtype) = self.dtypes.get(&old).filter(|dtype| is_wanted(**dtype)) else { continue };
            let Some(shape) = view.dtype().and_then(|stored| viewed_shape(dtype, stored, view.shape())) else {
                continue;
            };
            let maker = makers
                .entry((leader, dtype))
                .or_insert_with(|| Arc::new(move |inputs| Ok(from_view(&inputs[0], dtype)?)));
            let lazy = LazyTensor::made(maker.clone(), vec![view.lazy_arc().clone()], dtype, shape);
            let plain = old.replacen(&name_suffix(dtype), "", 1);
            let new = if plain == old { plain } else { names.claim(&plain) };
            *view = view.with_lazy(lazy)?.with_path(&new);
            self.dtypes.insert(new.clone(), dtype);
            self.restored.insert(old, new);
        }
        Ok(())
    }

    /// Whether the target's tensor called `name` is or was a view. No cast applies to those, as in a load of the tree.
    pub fn contains(&self, name: &str) -> bool {
        self.dtypes.contains_key(name)
    }

    /// The source's tree as the target is to record it.
    pub fn update(&self, mut root: Node) -> Node {
        root.each_mut(&mut |node| {
            if let Node::Tensor(tensor) = node
                && let Some(name) = self.restored.get(&tensor.name)
            {
                (tensor.name, tensor.dtype) = (name.clone(), None);
            }
        });
        root
    }
}
