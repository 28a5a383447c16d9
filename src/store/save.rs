//! What a save is given, and what it gives back.

use std::path::PathBuf;

use super::adapters::{Adapter, adapt_for_save};
use super::filter::select;
use super::module::Tree;
use super::{PathFilter, TensorSnapshot};
use crate::formats::Labels;
use crate::{Layout, LayoutMap, Result};

/// What a save did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    /// The file that was written, with the extension that it was given, or the index of the shards. `None` in memory.
    pub path: Option<PathBuf>,
    /// A line for each thing that would keep the format's own library from reading the file.
    pub warnings: Vec<String>,
}

/// Tensors to save, and what came with them.
#[derive(Default)]
pub(crate) struct Contents {
    pub snapshots: Vec<TensorSnapshot>,
    /// The module that they came from.
    pub tree: Option<Tree>,
    pub labels: Labels,
}

impl Contents {
    pub fn of_module(tree: Tree) -> Self {
        Self { snapshots: tree.snapshots(), tree: Some(tree), labels: Labels::default() }
    }
}

/// Filters and adapts `contents`, and says which layout the result has.
pub(crate) fn collect(
    contents: Contents,
    filter: Option<&PathFilter>,
    adapter: Option<&dyn Adapter>,
    wanted: &LayoutMap,
) -> Result<(Vec<TensorSnapshot>, Labels)> {
    let Contents { snapshots, tree, mut labels } = contents;
    wanted.check_paths(snapshots.iter().map(TensorSnapshot::full_path))?;
    let (snapshots, whole) =
        adapt_for_save(select(snapshots, filter)?, adapter, tree.as_ref(), wanted, labels.layout.whole)?;
    labels.layout = layout_of(&snapshots, whole);
    Ok((snapshots, labels))
}

/// `whole`, with an exception for each snapshot that differs.
pub(super) fn layout_of(snapshots: &[TensorSnapshot], whole: Layout) -> LayoutMap {
    let exception = |snapshot: &TensorSnapshot| {
        snapshot.layout().filter(|own| *own != whole).map(|own| (snapshot.full_path().into(), own))
    };
    LayoutMap { whole: Some(whole), paths: snapshots.iter().filter_map(exception).collect() }
}
