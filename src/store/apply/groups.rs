//! Pairing each tensor of a module with the snapshots for its names, and checking that they fit it.

use super::{ApplyOptions, AssignMode};
use crate::error::{ApplyResult, Fact, Mismatch, MismatchKind, Result, bail};
use crate::prelude::*;
use crate::store::module::{ModuleTree, Slot};
use crate::store::snapshot::leaders;
use crate::store::{PathFilter, TensorSnapshot};
use crate::tensor::{DType, Device, tuple};

/// One tensor of the module, and the snapshots for any of its names.
pub(super) struct SlotGroup<'a> {
    pub slots: Vec<&'a Slot>,
    pub sources: Vec<TensorSnapshot>,
    /// The device of its new value. `None` leaves the value where its source is.
    pub device: Option<Device>,
}

/// Groups the chosen slots by tensor, and notes the skipped and unused names.
pub(super) fn match_names<'a>(
    tree: &'a ModuleTree,
    snapshots: Vec<TensorSnapshot>,
    filter: Option<&PathFilter>,
    result: &mut ApplyResult,
) -> Result<Vec<SlotGroup<'a>>> {
    let mut positions = HashMap::default();
    for (position, snapshot) in snapshots.iter().enumerate() {
        if positions.insert(snapshot.full_path(), position).is_some() {
            bail!(Value, "two of the tensors to load are named {:?}", snapshot.full_path());
        }
    }
    let mut groups: Vec<Vec<&Slot>> = Vec::new();
    let mut by_tensor = HashMap::default();
    for slot in &tree.slots {
        let group = *by_tensor.entry(slot.tensor.identity()).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(slot);
    }

    let mut used = vec![false; snapshots.len()];
    let mut targets = Vec::new();
    for slots in groups {
        let (mut chosen, mut others, mut is_wanted) = (Vec::new(), Vec::new(), false);
        for slot in &slots {
            let is_chosen = filter.map_or(Ok(true), |filter| filter.matches(&slot.path, &slot.container_path()))?;
            let position = positions.get(slot.path.as_str()).copied().inspect(|&position| used[position] = true);
            if is_chosen { &mut chosen } else { &mut others }.extend(position.map(|position| &snapshots[position]));
            is_wanted |= is_chosen;
        }
        if !is_wanted {
            result.skipped.extend(slots.iter().map(|slot| slot.path.clone()));
            continue;
        }
        // Tied slots change together, and a name that the filter leaves out counts only if the file has no other.
        let sources = distinct(if chosen.is_empty() { &others } else { &chosen });
        targets.push(SlotGroup { slots, sources, device: None });
    }
    let names = |wanted: bool| {
        let chosen = snapshots.iter().zip(&used).filter(|(_, used)| **used == wanted);
        chosen.map(|(snapshot, _)| snapshot.full_path().into()).collect()
    };
    result.unused = names(false);
    if !result.unused.is_empty() && targets.iter().any(|target| target.sources.is_empty()) {
        result.matched = names(true);
    }
    Ok(targets)
}

/// The first of each group of tied `snapshots`.
fn distinct(snapshots: &[&TensorSnapshot]) -> Vec<TensorSnapshot> {
    if let [only] = snapshots {
        return vec![(*only).clone()];
    }
    let leaders = leaders(snapshots.iter().map(|snapshot| snapshot.lazy()));
    leaders.into_iter().enumerate().filter(|(at, leader)| at == leader).map(|(at, _)| snapshots[at].clone()).collect()
}

impl SlotGroup<'_> {
    /// Chooses the device to read to: the slot's destination, or else the source's own choice, or else the slot's device.
    pub fn placed(mut self, destinations: &HashMap<usize, Device>, how: AssignMode) -> Self {
        let (slot, asked) = (&self.slots[0].tensor, self.sources[0].device);
        self.device = match how {
            AssignMode::Adopt => destinations.get(&slot.identity()).copied().or(asked).or(Some(slot.device())),
            AssignMode::Share => asked,
            AssignMode::CopyInto | AssignMode::Stage => None,
        };
        // Several sources must be compared, which is done on the host, and then only one is moved.
        let device = self.device.filter(|_| self.sources.len() == 1);
        self.sources.iter_mut().for_each(|source| source.device = device);
        self
    }

    /// Checks each source against the slot, and gives it the dtype that it will be loaded as.
    ///
    /// A mismatch comes with the expected and the found value, where there are such.
    pub fn check(&mut self, options: &ApplyOptions) -> Result<Option<(Mismatch, Option<[Fact; 2]>)>> {
        let (shape, own) = (self.slots[0].tensor.shape(), self.slots[0].tensor.dtype());
        for source in &mut self.sources {
            let mismatch =
                |kind, message, values| Ok(Some((Mismatch { path: source.full_path().into(), kind, message }, values)));
            // An unreadable tensor's shape may be unknown too.
            let found = match source.lazy().encoding.dtype() {
                Ok(found) => found,
                Err(unknown) => return mismatch(MismatchKind::DType, unknown.to_string(), None),
            };
            if source.shape() != shape {
                let values = [&shape, source.shape()].map(Fact::from);
                return mismatch(MismatchKind::Shape, describe_shapes(&shape, source.shape()), Some(values));
            }
            let is_real = |dtype: DType| dtype.is_float() || dtype == DType::Quantized;
            let widens = own
                .integer_range()
                .zip(found.integer_range())
                .is_some_and(|(own, found)| own.0 <= found.0 && found.1 <= own.1);
            *source = if is_real(own) && is_real(found) {
                source.clone().cast_float(options.dtype)?
            } else if own == found || widens {
                source.to_dtype(own)?
            } else {
                let way = if options.commit.takes_options() { "an adapter can cast it" } else { "cast it first" };
                let message = format!("expected {own}, found {found}; {way}");
                return mismatch(MismatchKind::DType, message, Some([own.name(), found.name()].map(Fact::from)));
            };
        }
        Ok(None)
    }
}

fn describe_shapes(expected: &[usize], found: &[usize]) -> String {
    let mut message = format!("expected shape {}, found {}", tuple(expected), tuple(found));
    if expected.len() == 2 && expected.iter().rev().eq(found) {
        message += ", which is transposed; check the layout, and that the layer states its kind";
    }
    message
}
