//! Nested state: the containers and plain values around a checkpoint's tensors.
//!
//! A tree refers to each tensor by its name in the index. Any other type of Python's is an [`Object`]: inert data under
//! the name of a class, which the bindings look up in a closed table. `docs/format.md` lists those names.

// Only the bindings make and load trees. Without them, a tree is just listed and verified.
#![cfg_attr(not(feature = "python"), allow(dead_code))]

mod codec;
mod names;
mod select;
mod values;

#[cfg(feature = "std")]
pub(crate) use names::LONE_NAME;
pub(crate) use names::{TreePath, UniqueNames};

use super::Index;
use crate::error::{Error, Remedy, Result, err};
use crate::limits::MAX_NESTING;
use crate::prelude::*;
use crate::tensor::{DType, Geometry};

/// The nesting of a checkpoint.
pub(crate) enum Tree {
    /// As our record holds it. Only a caller that wants the nesting pays for decoding it.
    Encoded(Vec<u8>),
    /// As a reader made it of another format.
    Decoded(Node),
}

/// One value of a tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Node {
    #[default]
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Node>),
    Tuple(Vec<Node>),
    Dict(Vec<(Node, Node)>),
    Tensor(Box<TensorRef>),
    Object(Box<Object>),
    Unreadable(Box<Unreadable>),
}

/// `value` as an instance of `class`. The items of `value` count as the object's own in paths.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Object {
    pub class: String,
    pub value: Node,
    /// What else the class needs, such as a state dict's attributes.
    pub state: Node,
}

/// A tensor of the index, and how it is to come back.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TensorRef {
    pub name: String,
    /// Such as [`Self::PLAIN`], `Parameter` or `numpy.ndarray`.
    pub class: String,
    /// Its dtype, if the format lacks that and stores a view of it.
    pub dtype: Option<DType>,
    /// Its dimensions from the widest stride to the narrowest. Empty if that is the row-major order.
    pub dim_order: Vec<usize>,
    /// None, or a dict with any of `device`, `requires_grad` and `attributes`.
    pub state: Node,
}

/// Something in a pickle that only its own code could rebuild.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unreadable {
    pub path: String,
    /// Its type, or what else is known of it.
    pub kind: String,
}

impl TensorRef {
    /// The class of a tensor that takes the type of whichever library loads it.
    pub const PLAIN: &str = "Tensor";

    pub fn new(name: &str, class: &str, state: Node) -> Self {
        Self { name: name.into(), class: class.into(), dtype: None, dim_order: Vec::new(), state }
    }

    /// Records the order of a dense `geometry`, such as channels-last. A fused optimizer needs its state in that of
    /// its parameters.
    pub fn keep_order_of(&mut self, geometry: &Geometry) {
        let order = geometry.memory_order();
        if !geometry.is_contiguous() && geometry.permuted(&order).is_contiguous() {
            self.dim_order = order.into_vec();
        }
    }

    /// The device that it was saved from, unless that is the CPU.
    pub fn location(&self) -> Option<&str> {
        self.state.get("device")?.as_text()
    }
}

impl Node {
    /// The tensor called `name`, as a plain one.
    pub fn tensor(name: &str) -> Self {
        Self::Tensor(Box::new(TensorRef::new(name, TensorRef::PLAIN, Self::None)))
    }

    /// An [`Object`]. A set's items are sorted, so that equal sets give equal files.
    pub fn object(class: &str, mut value: Self, state: Self) -> Self {
        if let ("set" | "frozenset", Self::List(items)) = (class, &mut value) {
            items.sort_by_cached_key(Self::encode);
        }
        Self::Object(Box::new(Object { class: class.into(), value, state }))
    }

    /// An integer of any size, from its little-endian two's complement.
    pub fn integer(mut bytes: &[u8]) -> Self {
        while let [.., 0..0x80, 0] | [.., 0x80..=0xff, 0xff] = bytes {
            bytes = &bytes[..bytes.len() - 1];
        }
        match small_integer(bytes).and_then(|value| value.try_into().ok()) {
            Some(value) => Self::Int(value),
            None => Self::object("int", Self::Bytes(bytes.into()), Self::None),
        }
    }

    /// A dict of those `fields` that have a value, or None if none has.
    pub fn fields<const N: usize>(fields: [(&str, Option<Self>); N]) -> Self {
        let pairs: Vec<_> =
            fields.into_iter().filter_map(|(key, value)| Some((Self::Text(key.into()), value?))).collect();
        if pairs.is_empty() { Self::None } else { Self::Dict(pairs) }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The value under `key`, if this is a dict that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Dict(pairs) = self else { return None };
        pairs.iter().find(|(own, _)| own.as_text() == Some(key)).map(|(_, value)| value)
    }

    /// Calls `visit` with this node and all that it is made of, keys and states included.
    pub fn each<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::List(items) | Self::Tuple(items) => items.iter().for_each(|item| item.each(visit)),
            Self::Dict(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|part| part.each(visit)),
            Self::Tensor(tensor) => tensor.state.each(visit),
            Self::Object(object) => [&object.value, &object.state].into_iter().for_each(|part| part.each(visit)),
            Self::None
            | Self::Bool(_)
            | Self::Int(_)
            | Self::Float(_)
            | Self::Text(_)
            | Self::Bytes(_)
            | Self::Unreadable(_) => {}
        }
    }

    /// [`Self::each`], to change them. It goes on into what `visit` leaves in a node's place.
    pub fn each_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        match self {
            Self::List(items) | Self::Tuple(items) => items.iter_mut().for_each(|item| item.each_mut(visit)),
            Self::Dict(pairs) => {
                pairs.iter_mut().flat_map(|(key, value)| [key, value]).for_each(|part| part.each_mut(visit));
            }
            Self::Tensor(tensor) => tensor.state.each_mut(visit),
            Self::Object(object) => {
                [&mut object.value, &mut object.state].into_iter().for_each(|part| part.each_mut(visit));
            }
            Self::None
            | Self::Bool(_)
            | Self::Int(_)
            | Self::Float(_)
            | Self::Text(_)
            | Self::Bytes(_)
            | Self::Unreadable(_) => {}
        }
    }

    pub fn tensors(&self) -> Vec<&TensorRef> {
        let mut found = Vec::new();
        self.each(&mut |node| found.extend(if let Self::Tensor(tensor) = node { Some(&**tensor) } else { None }));
        found
    }

    pub fn unreadable(&self) -> Vec<&Unreadable> {
        let mut found = Vec::new();
        self.each(&mut |node| found.extend(if let Self::Unreadable(one) = node { Some(&**one) } else { None }));
        found
    }
}

/// The value of a little-endian two's complement of at most 16 bytes.
pub(super) fn small_integer(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.last().is_some_and(|&top| top >= 0x80));
    (bytes.len() <= 16).then(|| bytes.iter().rfold(sign, |value, &byte| value << 8 | i128::from(byte)))
}

/// The error for containers past [`MAX_NESTING`].
pub(crate) fn too_deep() -> Error {
    err!(Limit, "the values are nested deeper than the limit of {MAX_NESTING}")
        .with_values(MAX_NESTING, MAX_NESTING + 1)
}

impl Index {
    /// The nesting that the checkpoint records, if any. It need not [fit](Self::check_tree).
    pub fn root(&self) -> Result<Option<Node>> {
        match &self.tree {
            None => Ok(None),
            Some(Tree::Decoded(root)) => Ok(Some(root.clone())),
            Some(Tree::Encoded(bytes)) => Node::decode(bytes).map(Some),
        }
    }

    /// Fails unless `root` names just the tensors that are here. It does not in a first shard that is opened by itself,
    /// or where another program has carried the record over to other tensors. Such a file is still a sound flat one.
    pub fn check_tree(&self, root: &Node) -> Result<()> {
        // A pickle's tree leaves out the tensors inside unknown objects.
        if matches!(self.tree, Some(Tree::Decoded(_))) {
            return Ok(());
        }
        let named: HashSet<_> = root.tensors().into_iter().map(|tensor| tensor.name.as_str()).collect();
        let absent = root.tensors().into_iter().map(|tensor| &*tensor.name).find(|name| self.find(name).is_none());
        let extra = self.entries.iter().map(|entry| self.name(entry)).find(|name| !named.contains(name));
        let error = match (absent, extra) {
            (Some(name), _) => err!(Format, "its tree has tensor {name:?}, which the file lacks").with_tensor(name),
            (_, Some(name)) => err!(Format, "it has tensor {name:?}, which its tree lacks").with_tensor(name),
            (None, None) => return Ok(()),
        };
        Err(error.with_remedy(Remedy::advice("if this is one shard, open their index; a flat load gives what is here")))
    }
}
