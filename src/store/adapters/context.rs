//! What adapters know of the load or save around them, and the order in which they run.

use foldhash::HashSet;

use super::Adapter;
use super::layout::Conversion;
use crate::store::TensorSnapshot;
use crate::store::module::Tree;
use crate::{Layout, LayoutMap, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Load,
    Save,
}

/// The load or save that an adapter is part of. The default is neither, for calling an adapter directly.
#[derive(Default)]
pub struct AdaptContext<'a> {
    pub(super) direction: Option<Direction>,
    /// The module that is loaded or saved.
    pub(super) tree: Option<&'a Tree>,
    /// The caller's word on the file's layout, by the module's paths.
    stated: Option<&'a LayoutMap>,
    /// The file's layout as a whole.
    pub(super) whole: Option<Layout>,
    /// Slots that the file's layout has no tensor for.
    pub(super) excused: HashSet<&'a str>,
}

impl<'a> AdaptContext<'a> {
    pub(crate) fn loading(
        tree: Option<&'a Tree>,
        stated: &'a LayoutMap,
        recorded: Option<Layout>,
        snapshots: &[TensorSnapshot],
    ) -> Self {
        let found = || snapshots.iter().any(|snapshot| snapshot.layout == Some(Layout::Burn)).then_some(Layout::Burn);
        let whole = Some(stated.whole.or(recorded).or_else(found).unwrap_or_default());
        Self { direction: Some(Direction::Load), tree, stated: Some(stated), whole, ..Self::default() }
    }

    pub(crate) fn saving(tree: Option<&'a Tree>, stated: &'a LayoutMap, whole: Layout) -> Self {
        Self { direction: Some(Direction::Save), tree, stated: Some(stated), whole: Some(whole), ..Self::default() }
    }

    /// Whether the tensors are on their way from a file.
    pub fn is_loading(&self) -> bool {
        self.direction == Some(Direction::Load)
    }

    /// Whether the tensors are on their way to a file.
    pub fn is_saving(&self) -> bool {
        self.direction == Some(Direction::Save)
    }

    pub(crate) fn is_excused(&self, path: &str) -> bool {
        self.excused.contains(path)
    }

    /// The layout that the caller gave for this very path, or for a module around it.
    pub(super) fn stated_for(&self, path: &str) -> Option<Layout> {
        self.stated?.by_path(path)
    }

    /// The layout that the caller gave for this path, or for the whole file.
    pub(super) fn asked_for(&self, path: &str) -> Option<Layout> {
        self.stated?.get(path)
    }

    /// Puts snapshots into the module's containers by their paths. On a save, those that have containers keep them.
    pub(super) fn place(&self, snapshots: &mut [TensorSnapshot]) {
        let Some(tree) = self.tree else { return };
        for snapshot in snapshots.iter_mut().filter(|snapshot| self.is_loading() || snapshot.containers.is_none()) {
            snapshot.containers = Some(tree.nodes[tree.owner(snapshot.full_path()).0].containers.clone());
        }
    }
}

/// Runs the caller's adapter, and then converts to the module's layout unless that adapter does.
pub(crate) fn adapt_for_load(
    mut snapshots: Vec<TensorSnapshot>,
    adapter: Option<&dyn Adapter>,
    context: &mut AdaptContext<'_>,
) -> Result<Vec<TensorSnapshot>> {
    let stated = context.stated.and_then(|stated| stated.whole);
    for snapshot in &mut snapshots {
        snapshot.layout = stated.or(snapshot.layout).or(Some(Layout::PyTorch));
    }
    let given = adapter.and_then(Adapter::layout);
    if let Some(adapter) = adapter {
        context.place(&mut snapshots);
        snapshots = adapter.adapt(snapshots, context)?;
        for snapshot in &mut snapshots {
            // One that the adapter made anew is still in the file's layout.
            snapshot.layout = given.or(snapshot.layout).or(context.whole);
        }
    }
    let names_burn = context.stated.is_some_and(|stated| !stated.paths.is_empty());
    let has_burn =
        context.whole == Some(Layout::Burn) || snapshots.iter().any(|snapshot| snapshot.layout == Some(Layout::Burn));
    if given.is_some() || context.tree.is_none() || !(has_burn || names_burn) {
        return Ok(snapshots);
    }
    Conversion::automatic(Layout::PyTorch).run(snapshots, context)
}

/// Converts to the file's layout unless the caller's adapter does, and then runs that adapter.
pub(crate) fn adapt_for_save(
    mut snapshots: Vec<TensorSnapshot>,
    adapter: Option<&dyn Adapter>,
    context: &mut AdaptContext<'_>,
) -> Result<Vec<TensorSnapshot>> {
    let given = adapter.and_then(Adapter::layout);
    let is_asked = context.stated.is_some_and(|stated| *stated != LayoutMap::default());
    if given.is_none() && is_asked {
        snapshots = Conversion::automatic(Layout::Burn).run(snapshots, context)?;
    }
    let Some(adapter) = adapter else { return Ok(snapshots) };
    snapshots = adapter.adapt(snapshots, context)?;
    // With no exceptions asked for, all have the layout that the adapter says it gives.
    if given.is_some() && context.stated.is_none_or(|stated| stated.paths.is_empty()) {
        snapshots.iter_mut().for_each(|snapshot| snapshot.layout = given);
    }
    Ok(snapshots)
}
