//! Between files and modules.
//!
//! A [`Store`] [`open`]s a checkpoint and shows its tensors as [`snapshot`]s, under the [`names`] that the caller
//! wants. [`adapters`] change them lazily. [`read`] makes their data, which [`apply`] puts into a [`module`]'s slots and
//! [`save`] writes out.

pub mod adapters;
mod apply;
mod handle;
mod load;
mod module;
mod names;
mod open;
mod options;
mod read;
#[cfg(feature = "python")]
pub(crate) mod safetensors;
mod save;
mod snapshot;
mod state_dict;
mod tools;
#[cfg(feature = "python")]
mod tree;

pub use handle::{BurnpackStore, Store};
pub use module::{Module, Visitor};
pub use names::{KeyRemapper, PathFilter};
pub use save::Saved;
pub use snapshot::TensorSnapshot;
pub use state_dict::StateDict;
pub use tools::Verification;

#[cfg(feature = "python")]
pub(crate) use {
    apply::{ApplyOptions, AssignMode, apply, fill_in_turn},
    module::{ModuleTree, move_module},
    read::losses::Losses,
    save::{Captured, Contents, collect},
    tools::{ConvertOptions, Listed, Quantization, page_in},
    tree::{Branch, Steps, TreeBuilder},
};
