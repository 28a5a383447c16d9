//! Converting between Burn's names and shapes and PyTorch's.

use std::collections::BTreeMap;

use super::context::AdaptContext;
use super::{Adapter, attention, stem};
use crate::Layout;
use crate::error::{Result, bail};
use crate::store::TensorSnapshot;
use crate::store::renumber::Translation;

const NORMS: [&str; 4] = ["BatchNorm", "LayerNorm", "GroupNorm", "InstanceNorm"];

/// Kinds of module, and what PyTorch and Burn call one of their tensors.
const NAMES: [(&[&str], &str, &str); 4] = [
    (&NORMS, "weight", "gamma"),
    (&NORMS, "bias", "beta"),
    (&["RMSNorm"], "weight", "gamma"),
    (&["PReLU"], "weight", "alpha"),
];

/// What PyTorch's batch norm has and Burn's lacks.
const COUNTER: &str = "num_batches_tracked";

macro_rules! layout_adapter {
    ($(#[$doc:meta])* $name:ident => $to:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(Conversion);

        impl $name {
            /// The adapter, for a model without enums.
            pub fn new() -> Self {
                Self(Conversion { automatic: false, ..Conversion::automatic($to) })
            }

            /// Says that in Burn the module at `path` is an enum, and that it holds `variant`.
            pub fn with_variant(mut self, path: &str, variant: &str) -> Self {
                self.0.variants.insert(path.into(), variant.into());
                self
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl Adapter for $name {
            fn adapt(&self, snapshots: Vec<TensorSnapshot>, context: &mut AdaptContext<'_>) -> Result<Vec<TensorSnapshot>> {
                self.0.run(snapshots, context)
            }

            fn layout(&self) -> Option<Layout> {
                Some($to)
            }
        }
    };
}

layout_adapter! {
    /// From PyTorch's names and shapes to Burn's, for each module that states its kind.
    PyTorchToBurnAdapter => Layout::Burn
}

layout_adapter! {
    /// From Burn's names and shapes to PyTorch's, for each module that states its kind.
    BurnToPyTorchAdapter => Layout::PyTorch
}

#[derive(Clone, Debug)]
pub(super) struct Conversion {
    to: Layout,
    /// Whether it goes by what each tensor's layout is known to be, rather than by the caller's choice of adapter.
    automatic: bool,
    variants: BTreeMap<String, String>,
}

impl Conversion {
    pub fn automatic(to: Layout) -> Self {
        Self { to, automatic: true, variants: BTreeMap::new() }
    }

    fn from(&self) -> Layout {
        if self.to == Layout::Burn { Layout::PyTorch } else { Layout::Burn }
    }

    pub fn run(
        &self,
        mut snapshots: Vec<TensorSnapshot>,
        context: &mut AdaptContext<'_>,
    ) -> Result<Vec<TensorSnapshot>> {
        // Paths of modules change only where the file as a whole has the other layout.
        let whole = !self.automatic || context.whole == Some(Layout::Burn);
        let tree = context.tree.filter(|_| whole);
        let module_is_burn = context.is_loading() == (self.to == Layout::Burn);
        let stored = snapshots.iter().map(TensorSnapshot::full_path).filter(|_| context.is_loading());
        let translation = tree.map(|tree| match module_is_burn {
            true => Translation::with_pytorch(tree, stored),
            false => Translation::with_burn(tree, stored, &self.variants),
        });
        let rename = |snapshots: Vec<TensorSnapshot>, rename: &dyn Fn(&str) -> String| -> Vec<_> {
            snapshots
                .into_iter()
                .map(|snapshot| (rename(snapshot.full_path()), snapshot))
                .map(|(path, snapshot)| snapshot.with_path(&path))
                .collect()
        };

        if let Some(translation) = translation.as_ref().filter(|_| context.is_loading()) {
            snapshots = rename(snapshots, &|path| translation.to_module(path));
        }
        context.place(&mut snapshots);
        let any_marked = snapshots.iter().any(|snapshot| snapshot.layout == Some(self.from()));
        if whole && self.to == Layout::Burn {
            snapshots = attention::split(snapshots, context)?;
        }
        let mut converted = Vec::with_capacity(snapshots.len());
        for snapshot in snapshots {
            converted.extend(self.convert(snapshot, any_marked, whole, context)?);
        }
        if whole && self.to == Layout::PyTorch {
            converted = attention::join(converted, context)?;
        }
        if let Some(translation) = translation.as_ref().filter(|_| context.is_saving()) {
            converted = rename(converted, &|path| translation.to_file(path));
        }
        if let Some(tree) = tree.filter(|_| context.is_loading() && !module_is_burn) {
            let counters = tree.slots.iter().filter(|slot| is_counter(&slot.path, slot.containers.last()));
            context.excused.extend(counters.map(|slot| slot.path.as_str()));
        }
        Ok(converted)
    }

    /// Gives one tensor the name and shape that its layer has in the other layout, or drops it.
    fn convert(
        &self,
        mut snapshot: TensorSnapshot,
        any_marked: bool,
        whole: bool,
        context: &AdaptContext<'_>,
    ) -> Result<Option<TensorSnapshot>> {
        let path = snapshot.full_path().to_owned();
        let (own, wanted) = if context.is_saving() {
            let known = snapshot.layout.filter(|_| self.automatic || snapshot.containers.is_none());
            let wanted = if self.automatic {
                context.asked_for(&path).or(known).or(context.whole)
            } else {
                context.stated_for(&path)
            };
            (known, wanted.unwrap_or(self.to))
        } else {
            // An adapter that the caller chose overrules a file's record, but not the exceptions in it.
            let known = snapshot.layout.filter(|_| self.automatic || any_marked || snapshot.containers.is_none());
            (context.stated_for(&path).or(known), self.to)
        };
        snapshot.layout = Some(wanted);
        let Some(container) = snapshot.containers().last().cloned() else {
            if let Some(own) = own.filter(|own| *own != wanted) {
                bail!(
                    Value,
                    "tensor {path:?} has the {own} layout, and without a module nothing says which layer it belongs to; \
                     go through the module to get the {wanted} layout"
                );
            }
            return Ok(Some(snapshot));
        };
        if own.unwrap_or(self.from()) == wanted {
            return Ok(Some(snapshot));
        }
        if wanted == Layout::Burn && whole && is_counter(&path, Some(&container)) {
            return Ok(None);
        }
        let is_linear = container.is_any(&["Linear"]) || attention::is_projection(&snapshot);
        if is_linear && stem(&path, "weight").is_some() && snapshot.shape().len() == 2 {
            return snapshot.transpose(0, 1).map(Some);
        }
        for (_, pytorch, burn) in NAMES.iter().filter(|(kinds, ..)| container.is_any(kinds)) {
            let (old, new) = if wanted == Layout::Burn { (pytorch, burn) } else { (burn, pytorch) };
            if let Some(stem) = stem(&path, old) {
                return Ok(Some(snapshot.with_path(&format!("{stem}{new}"))));
            }
        }
        Ok(Some(snapshot))
    }
}

fn is_counter(path: &str, container: Option<&crate::store::container::Container>) -> bool {
    stem(path, COUNTER).is_some() && container.is_some_and(|container| container.is_any(&["BatchNorm"]))
}
