//! The dotted names of a tree's values, which are those that its tensors have in the index.

use alloc::borrow::Cow;
use core::fmt::{Display, Write};

use super::Node;
use crate::prelude::*;
use crate::tensor::Scalar;

/// The name of the tensor in a file that holds nothing else.
pub(crate) const LONE_NAME: &str = "tensor";
/// The name of the saved object itself.
const ROOT_NAME: &str = "<root>";

impl Node {
    /// What this key, the `position`th of its dict, is called in a path.
    pub fn as_key(&self, position: usize) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Bool(value) => Scalar::Bool(*value).to_string().into(),
            Self::Int(value) => value.to_string().into(),
            Self::Float(value) => Scalar::Float(*value).to_string().into(),
            Self::Object(object) if object.class.starts_with("numpy.") => object.value.as_key(position),
            Self::None
            | Self::Bytes(_)
            | Self::List(_)
            | Self::Tuple(_)
            | Self::Dict(_)
            | Self::Tensor(_)
            | Self::Object(_)
            | Self::Unreadable(_) => position.to_string().into(),
        }
    }

    /// The node itself, or the value of the object that it is.
    pub fn inner(&self) -> &Self {
        if let Self::Object(object) = self { &object.value } else { self }
    }

    /// The items of a container, each with what it is called in a path.
    pub(super) fn children(&self) -> impl Iterator<Item = (Cow<'_, str>, &Self)> {
        let items = if let Self::List(items) | Self::Tuple(items) = self.inner() { &items[..] } else { &[] };
        let pairs = if let Self::Dict(pairs) = self.inner() { &pairs[..] } else { &[] };
        let items = items.iter().enumerate().map(|(position, item)| (position.to_string().into(), item));
        items.chain(pairs.iter().enumerate().map(|(position, (key, value))| (key.as_key(position), value)))
    }
}

/// Where a walk is in a tree.
#[derive(Default)]
pub(crate) struct TreePath {
    text: String,
    /// The length of the text before each step.
    steps: Vec<usize>,
}

impl TreePath {
    pub fn push(&mut self, step: impl Display) {
        self.steps.push(self.text.len());
        let _ = write!(self.text, "{}{step}", if self.text.is_empty() { "" } else { "." });
    }

    pub fn pop(&mut self) {
        self.text.truncate(self.steps.pop().unwrap_or_default());
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The name of a tensor that lies here.
    pub fn tensor_name(&self) -> &str {
        if self.steps.is_empty() { LONE_NAME } else { &self.text }
    }

    /// What a list or a message calls the value at `path`.
    pub fn name_of(path: &str) -> &str {
        if path.is_empty() { ROOT_NAME } else { path }
    }
}

/// Tells apart paths that read alike, such as those of the keys `1` and `"1"`.
#[derive(Default)]
pub(crate) struct UniqueNames(HashMap<String, usize>);

impl UniqueNames {
    /// `wanted`, or if that is taken, the same with `#2`, `#3` and so on.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = String::from(wanted);
        while self.0.contains_key(&name) {
            let count = self.0.entry_ref(wanted).or_default();
            *count += 1;
            name = format!("{wanted}#{count}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}
