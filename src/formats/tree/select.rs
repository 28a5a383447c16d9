//! Finding the branch that a dotted key names.

use super::Node;
use crate::error::{Remedy, Result, err};
use crate::prelude::*;

/// The keys that an error offers.
const MAX_CANDIDATES: usize = 12;

/// What a key may mean.
#[derive(Default)]
struct Matches<'a> {
    values: Vec<&'a Node>,
    /// For each dict whose own dotted keys start with it: those entries, without that prefix.
    prefixed: Vec<Vec<(Node, Node)>>,
}

impl<'a> Matches<'a> {
    fn search(&mut self, node: &'a Node, key: &str) {
        // The caller then reports that, and not a missing key.
        if matches!(node, Node::Unreadable(_)) {
            return self.values.push(node);
        }
        let mut prefixed = Vec::new();
        for (name, child) in node.children() {
            if name == key {
                self.values.push(child);
            } else if let Some(rest) = below(key, &name) {
                self.search(child, rest);
            } else if let Some(rest) = below(&name, key) {
                prefixed.push((Node::Text(rest.into()), child.clone()));
            }
        }
        self.prefixed.extend(Some(prefixed).filter(|pairs| !pairs.is_empty()));
    }
}

/// The rest of `path` after `prefix` and a dot.
fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix)?.strip_prefix('.')
}

impl Node {
    /// The value at `key`. Where a state dict has names that start with it, it is a dict of those.
    pub fn select(&self, key: &str) -> Result<Self> {
        let mut found = Matches::default();
        found.search(self, key);
        match (&found.values[..], &mut found.prefixed[..]) {
            ([value], _) => Ok((*value).clone()),
            ([], [pairs]) => Ok(Self::Dict(core::mem::take(pairs))),
            ([], []) => {
                let remedy = Remedy::ChooseKey { given: key.into(), candidates: self.keys_near(key) };
                Err(err!(Value, "nothing lies under that key").with_remedy(remedy))
            }
            _ => Err(err!(Value, "several values have the path {key:?}")
                .with_remedy(Remedy::advice("load the container that holds them"))),
        }
    }

    /// The first keys of the deepest container that a prefix of `key` names.
    fn keys_near(&self, key: &str) -> Vec<String> {
        let leads_on =
            |(name, child): &(_, &Self)| below(key, AsRef::<str>::as_ref(name)).and(child.children().next()).is_some();
        match self.children().find(leads_on) {
            Some((name, child)) => {
                child.keys_near(&key[name.len() + 1..]).into_iter().map(|rest| format!("{name}.{rest}")).collect()
            }
            None => self.children().take(MAX_CANDIDATES).map(|(name, _)| name.into()).collect(),
        }
    }
}
