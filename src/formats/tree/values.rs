//! The list of a tree's plain values, by which it is shown and compared.

use core::fmt::{self, Write};

use super::{Node, TreePath, UniqueNames, small_integer};
use crate::error::Result;
use crate::formats::{Ignored, Index};
use crate::io::checksum;
use crate::prelude::*;
use crate::tensor::Scalar;

/// A container without tensors is listed as a whole if it has more items than this, as a vocabulary does.
const MAX_LISTED_ITEMS: usize = 100;
/// The bytes that the list may take. Any further values are only counted.
const MAX_LIST_BYTES: usize = 32 << 20;
/// The bytes of a value's text after which a hash stands for the rest.
const SHOWN: usize = 48;

#[derive(Default)]
struct Lister {
    path: TreePath,
    names: UniqueNames,
    listed: Vec<Ignored>,
    bytes: usize,
    unlisted: usize,
}

impl Lister {
    fn visit(&mut self, node: &Node) {
        if let Node::Tensor(tensor) = node {
            return tensor.state.get("attributes").into_iter().for_each(|attributes| self.visit_children(attributes));
        }
        let is_plain = node.tensors().is_empty() && node.unreadable().is_empty();
        let is_leaf = |node: &Node| node.children().next().is_none();
        let is_row = !matches!(node.inner(), Node::Dict(_)) && node.children().all(|(_, child)| is_leaf(child));
        let is_long = !self.path.as_str().is_empty() && node.children().nth(MAX_LISTED_ITEMS).is_some();
        if is_leaf(node) || is_plain && (is_row || is_long) {
            self.add(node, is_plain)
        } else {
            self.visit_children(node)
        }
    }

    fn visit_children(&mut self, node: &Node) {
        for (name, child) in node.children() {
            self.path.push(name);
            self.visit(child);
            self.path.pop();
        }
    }

    fn add(&mut self, node: &Node, is_plain: bool) {
        self.bytes = self.bytes.saturating_add(2 * (self.path.as_str().len() + size_of::<Ignored>()));
        if self.bytes > MAX_LIST_BYTES {
            self.unlisted += 1;
            return;
        }
        let name = self.names.claim(TreePath::name_of(self.path.as_str()));
        self.listed.push(Ignored { name, kind: node.type_name().into(), literal: is_plain.then(|| node.literal()) });
    }
}

/// Takes text until it has more than [`SHOWN`] bytes, and then fails, which ends the formatting.
struct Excerpt(String);

impl Write for Excerpt {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend(text.chars().take(SHOWN + 1));
        if self.0.len() > SHOWN { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Node {
    /// All but the tensors, by name.
    pub fn values(&self) -> Vec<Ignored> {
        let mut lister = Lister::default();
        lister.visit(self);
        let Lister { mut listed, unlisted, .. } = lister;
        listed.extend((unlisted > 0).then(|| Ignored::unread("<others>", format!("{unlisted} more values"))));
        listed
    }

    fn type_name(&self) -> &str {
        match self {
            Self::None => "None",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Text(_) => "str",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Tuple(_) => "tuple",
            Self::Dict(_) => "dict",
            Self::Tensor(tensor) => &tensor.class,
            Self::Object(object) => &object.class,
            Self::Unreadable(unreadable) => &unreadable.kind,
        }
    }

    /// A short text that differs if the value does.
    fn literal(&self) -> String {
        let mut excerpt = Excerpt(String::new());
        if write!(excerpt, "{self}").is_ok() {
            return excerpt.0;
        }
        let start: String = excerpt.0.chars().take(SHOWN / 2).collect();
        format!("{start}... (hash {:016x})", checksum(&self.encode()))
    }
}

/// Much as Python's `repr`.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |position| if position > 0 { ", " } else { "" };
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => Scalar::Bool(*value).fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => Scalar::Float(*value).fmt(f),
            Self::Text(text) => write!(f, "'{}'", text.escape_debug()),
            Self::Bytes(bytes) => write!(f, "b'{}'", bytes.escape_ascii()),
            Self::List(items) | Self::Tuple(items) => {
                let [open, close] = if matches!(self, Self::List(_)) { ['[', ']'] } else { ['(', ')'] };
                f.write_char(open)?;
                items.iter().enumerate().try_for_each(|(position, item)| write!(f, "{}{item}", comma(position)))?;
                f.write_char(close)
            }
            Self::Dict(pairs) => {
                f.write_char('{')?;
                let mut pairs = pairs.iter().enumerate();
                pairs.try_for_each(|(position, (key, value))| write!(f, "{}{key}: {value}", comma(position)))?;
                f.write_char('}')
            }
            Self::Object(object) => match (&*object.class, &object.value, &object.state) {
                ("int", Self::Bytes(bytes), _) if bytes.len() <= 16 => small_integer(bytes).unwrap_or_default().fmt(f),
                (class, value, Self::None) => write!(f, "{class}({value})"),
                (class, value, state) => write!(f, "{class}({value}, {state})"),
            },
            Self::Tensor(_) | Self::Unreadable(_) => write!(f, "<{}>", self.type_name()),
        }
    }
}

impl Index {
    /// The plain values of the tree, and [`Self::ignored`].
    pub fn values(&self) -> Result<Vec<Ignored>> {
        self.ignored_and_values(|_| true)
    }

    /// All that a flat load leaves out: [`Self::values`] without those that are also metadata or scalars.
    pub fn left_out(&self) -> Result<Vec<Ignored>> {
        self.ignored_and_values(|name| !self.labels.has(name))
    }

    fn ignored_and_values(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Ignored>> {
        let listed: HashSet<_> = self.ignored.iter().map(|one| &one.name).collect();
        let values = self.root()?.map_or_else(Vec::new, |root| root.values()).into_iter();
        let others = values.filter(|one| is_wanted(&one.name) && !listed.contains(&one.name));
        Ok(others.chain(self.ignored.iter().cloned()).collect())
    }
}
