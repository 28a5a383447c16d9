//! What a file records beside its tensors.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::LayoutMap;
use crate::prelude::*;
use crate::tensor::Scalar;

/// A file's metadata, scalars and layout.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    pub metadata: BTreeMap<String, String>,
    pub scalars: BTreeMap<String, Scalar>,
    pub layout: LayoutMap,
    /// The encoded tree that a save is to write. Readers leave it out, so that no flat copy of a file carries it along.
    pub tree: Option<Arc<[u8]>>,
}

impl Labels {
    /// Whether the metadata or the scalars have `key`.
    pub fn has(&self, key: &str) -> bool {
        self.metadata.contains_key(key) || self.scalars.contains_key(key)
    }

    /// Moves the metadata's `format` to a key that no reader heeds, and returns that.
    pub fn set_format_aside(&mut self) -> Option<String> {
        let (label, mut key) = (self.metadata.remove("format")?, String::from("source_format"));
        while self.metadata.contains_key(&key) {
            key.insert_str(0, "source_");
        }
        self.metadata.insert(key.clone(), label);
        Some(key)
    }
}

/// Something in a file that no flat load gives.
#[derive(Clone)]
pub(crate) struct Ignored {
    pub name: String,
    /// Its type, or what else is known of it.
    pub kind: String,
    /// A short text that differs if the value does. `None` if not all of the value can be read.
    #[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only a comparison asks"))]
    pub literal: Option<String>,
}

impl Ignored {
    pub fn unread(name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { name: name.into(), kind: kind.into(), literal: None }
    }

    /// One whose value is `text`. A long one stands by its hash.
    #[cfg(feature = "std")]
    pub fn with_text(name: impl Into<String>, kind: impl Into<String>, text: &str) -> Self {
        const MAX_SHOWN: usize = 60;
        let literal = match text.len() <= MAX_SHOWN && !text.contains(char::is_control) {
            true => text.into(),
            false => format!("<{:016x}>", crate::io::checksum(text.as_bytes())),
        };
        Self { literal: Some(literal), ..Self::unread(name, kind) }
    }
}
