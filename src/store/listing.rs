//! A file's tensors under the names that a store shows.

use std::sync::Arc;

use foldhash::HashMap;

use super::archive::{Archive, Policy};
use super::lazy::Lazy;
use super::lineage::Numbering;
use super::module::Tree;
use super::{KeyRemapper, TensorSnapshot};
use crate::{LayoutMap, Result};

pub(super) struct Listing {
    pub archive: Arc<Archive>,
    renamed: Option<Renamed>,
}

struct Renamed {
    /// By position in the index.
    names: Vec<String>,
    /// Whether the remapper chose the indices in each name.
    is_numbered: Vec<bool>,
    positions: HashMap<String, u32>,
}

impl Listing {
    pub fn new(archive: Arc<Archive>, remapper: Option<&KeyRemapper>, target: Option<&Tree>) -> Result<Self> {
        let index = &archive.index;
        let rename = |remapper: &KeyRemapper| {
            let stored: Vec<_> =
                (0..index.order().len() as u32).map(|position| index.name(index.entry(position))).collect();
            let (names, is_numbered) =
                remapper.remap_for(&stored, target).map_err(|error| error.about(archive.source.name()))?;
            Ok::<_, crate::Error>(Renamed { positions: names.iter().cloned().zip(0..).collect(), names, is_numbered })
        };
        Ok(Self { renamed: remapper.map(rename).transpose()?, archive })
    }

    pub fn name(&self, position: u32) -> &str {
        match &self.renamed {
            Some(renamed) => &renamed.names[position as usize],
            None => self.archive.index.name(self.archive.index.entry(position)),
        }
    }

    /// The names, in the order of the data.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.archive.index.order().iter().map(|&position| self.name(position))
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        match &self.renamed {
            Some(renamed) => renamed.positions.get(name).copied(),
            None => self.archive.index.find(name),
        }
    }

    /// The snapshot at `position`, whose recorded layout `layout` overrides.
    pub fn snapshot(&self, position: u32, policy: Policy, layout: &LayoutMap) -> TensorSnapshot {
        let (index, name) = (&self.archive.index, self.name(position));
        let entry = index.entry(position);
        let mut snapshot = TensorSnapshot::new(name.into(), Lazy::stored(&self.archive, position, policy));
        snapshot.id = entry.id;
        snapshot.lineage = snapshot.lineage.overridden(&index.labels.layout, index.name(entry));
        if self.renamed.as_ref().is_some_and(|renamed| renamed.is_numbered[position as usize]) {
            snapshot.lineage.numbering = Numbering::Target;
        }
        snapshot.lineage = snapshot.lineage.overridden(layout, name);
        snapshot
    }

    pub fn snapshots(&self, policy: Policy, layout: &LayoutMap) -> Vec<TensorSnapshot> {
        self.archive.index.order().iter().map(|&position| self.snapshot(position, policy, layout)).collect()
    }
}
