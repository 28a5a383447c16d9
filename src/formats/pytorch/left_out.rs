//! The list of what a pickle holds beside its tensors and labels.

use super::heap::{Budget, Heap, Item};
use super::literal::Literals;
use crate::error::Result;
use crate::formats::Ignored;
use crate::formats::tree::TreePath;

/// The entries that are listed by name. Any more are only counted.
const MAX_LISTED: usize = 100_000;
/// The bytes of an entry that cost no budget. The list's length bounds their memory, and most entries are replaced.
const FREE_LEN: usize = 128;

/// Names, each with the type of what it names, and that itself.
#[derive(Default)]
pub(super) struct LeftOut {
    listed: Vec<(String, String, Item)>,
    /// With those that did not fit in the list.
    count: usize,
}

impl LeftOut {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, budget: &Budget, path: &str, item: Item, type_name: impl FnOnce() -> String) -> Result<()> {
        self.count += 1;
        if self.count <= MAX_LISTED {
            let entry = (TreePath::name_of(path).to_owned(), type_name(), item);
            budget.spend((entry.0.len() + entry.1.len()).saturating_sub(FREE_LEN))?;
            self.listed.push(entry);
        }
        Ok(())
    }

    /// Keeps the first `count` entries, so that one for a whole object can replace those for its parts.
    pub fn truncate(&mut self, count: usize) {
        self.listed.truncate(count);
        self.count = count;
    }

    pub fn finish(self, heap: &Heap<'_>) -> Vec<Ignored> {
        let (more, mut literals) = (self.count - self.listed.len(), Literals::new(heap));
        let others = (more > 0).then(|| Ignored::unread("<others>", format!("{more} more values and objects")));
        let listed = self.listed.into_iter();
        listed.map(|(name, kind, item)| Ignored { name, kind, literal: literals.of(item) }).chain(others).collect()
    }
}
