//! A tree as CBOR, which has exact floats, bytes, and keys of any type. `docs/format.md` describes it.

use ciborium_ll::{Header, simple};

use super::{Node, Object, TensorRef, too_deep};
use crate::error::{Error, Result, err};
use crate::formats::common::cbor::{CborReader, CborWriter};
use crate::formats::common::head::check_count;
use crate::limits::{MAX_NESTING, MAX_TREE_VALUES};
use crate::prelude::*;

/// CBOR's tag for an array of a type's name and its constructor's arguments.
const OBJECT_TAG: u64 = 27;
const TUPLE: &str = "tuple";
const TENSOR: &str = "tensor";
/// One level of a tree takes up to four of CBOR: a tensor's tag and array, its state, and the attributes in that.
const MAX_DEPTH: usize = 4 * MAX_NESTING + 8;

impl Node {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = CborWriter(Vec::new());
        write(&mut writer, self);
        writer.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut decoder = Decoder { reader: CborReader::new(bytes), count: 0 };
        let root = decoder.node(0).map_err(|error| error.about("its tree"))?;
        if decoder.reader.rest().is_empty() { Ok(root) } else { Err(malformed("other bytes follow it")) }
    }
}

fn write<'w>(writer: &'w mut CborWriter, node: &Node) -> &'w mut CborWriter {
    match node {
        Node::None => writer.null(),
        Node::Bool(value) => writer.bool(*value),
        Node::Int(value) => writer.i64(*value),
        Node::Float(value) => writer.f64(*value),
        Node::Text(text) => writer.str(text),
        Node::Bytes(bytes) => writer.bytes(bytes),
        Node::List(items) => writer.array(items, write),
        Node::Tuple(items) => start_object(writer, TUPLE, 2).array(items, write),
        Node::Dict(pairs) => {
            pairs.iter().fold(writer.map(pairs.len()), |writer, (key, value)| write(write(writer, key), value))
        }
        Node::Tensor(tensor) => write_object(writer, TENSOR, &tensor.fields(), &tensor.state),
        Node::Object(object) => write_object(writer, &object.class, &object.value, &object.state),
        // No reader knows this class. A conversion takes these out before it writes.
        Node::Unreadable(unreadable) => start_object(writer, "unreadable", 2).str(&unreadable.kind),
    }
}

fn start_object<'w>(writer: &'w mut CborWriter, class: &str, len: usize) -> &'w mut CborWriter {
    writer.header(Header::Tag(OBJECT_TAG)).header(Header::Array(Some(len))).str(class)
}

fn write_object<'w>(writer: &'w mut CborWriter, class: &str, value: &Node, state: &Node) -> &'w mut CborWriter {
    match *state == Node::None {
        true => write(start_object(writer, class, 2), value),
        false => write(write(start_object(writer, class, 3), value), state),
    }
}

impl TensorRef {
    fn fields(&self) -> Node {
        let dim_order = self.dim_order.iter().map(|&dim| Node::Int(dim as i64));
        Node::fields([
            ("name", Some(Node::Text(self.name.clone()))),
            ("class", (self.class != Self::PLAIN).then(|| Node::Text(self.class.clone()))),
            ("dtype", self.dtype.map(|dtype| Node::Text(dtype.name().into()))),
            ("dim_order", (dim_order.len() > 0).then(|| Node::List(dim_order.collect()))),
        ])
    }

    fn from_fields(fields: &Node, state: Node) -> Option<Self> {
        let class = fields.get("class").map_or(Some(Self::PLAIN), Node::as_text)?;
        let mut tensor = Self::new(fields.get("name")?.as_text()?, class, state);
        if let Some(dtype) = fields.get("dtype") {
            tensor.dtype = Some(dtype.as_text()?.parse().ok()?);
        }
        if let Some(order) = fields.get("dim_order") {
            let Node::List(dims) = order else { return None };
            let dim = |dim: &Node| if let Node::Int(dim) = dim { usize::try_from(*dim).ok() } else { None };
            tensor.dim_order = dims.iter().map(dim).collect::<Option<_>>()?;
        }
        Some(tensor)
    }
}

fn malformed(why: &str) -> Error {
    err!(Format, "its tree is malformed: {why}")
}

struct Decoder<'a> {
    reader: CborReader<'a>,
    /// The values that have been declared so far.
    count: usize,
}

impl Decoder<'_> {
    /// An empty list with room for `len` items of `width` values each. Each value takes at least a byte of the input.
    fn reserve<T>(&mut self, len: usize, width: usize) -> Result<Vec<T>> {
        self.count = self.count.saturating_add(len.saturating_mul(width));
        if self.count > self.reader.input().len() {
            return Err(err!(Format, "it declares more values than it has bytes"));
        }
        check_count(self.count, MAX_TREE_VALUES, "values").map(|()| Vec::with_capacity(len))
    }

    fn node(&mut self, depth: usize) -> Result<Node> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut ahead = self.reader.clone();
        let node = match ahead.header("", Some)? {
            Header::Positive(_) | Header::Negative(_) => return self.reader.i64().map(Node::Int),
            Header::Text(_) => return Ok(Node::Text(self.reader.str()?.into())),
            Header::Bytes(_) => return Ok(Node::Bytes(self.reader.bytes()?.into())),
            Header::Float(value) => Node::Float(value),
            Header::Simple(simple::NULL) => Node::None,
            Header::Simple(value @ (simple::FALSE | simple::TRUE)) => Node::Bool(value == simple::TRUE),
            Header::Array(Some(len)) => {
                self.reader = ahead;
                let mut items = self.reserve(len, 1)?;
                for _ in 0..len {
                    items.push(self.node(depth + 1)?);
                }
                return Ok(Node::List(items));
            }
            Header::Map(Some(len)) => {
                self.reader = ahead;
                let mut pairs = self.reserve(len, 2)?;
                for _ in 0..len {
                    pairs.push((self.node(depth + 1)?, self.node(depth + 1)?));
                }
                return Ok(Node::Dict(pairs));
            }
            Header::Tag(OBJECT_TAG) => {
                self.reader = ahead;
                return object(self.node(depth + 1)?).ok_or_else(|| err!(Format, "an object in it is malformed"));
            }
            Header::Simple(_) | Header::Array(None) | Header::Map(None) | Header::Tag(_) | Header::Break => {
                return Err(err!(Format, "it has a kind of CBOR item that no tree has"));
            }
        };
        self.reader = ahead;
        Ok(node)
    }
}

/// The node that the array after an [`OBJECT_TAG`] stands for.
fn object(array: Node) -> Option<Node> {
    let Node::List(parts) = array else { return None };
    let mut parts = parts.into_iter();
    let (Some(Node::Text(class)), Some(value), state, None) = (parts.next(), parts.next(), parts.next(), parts.next())
    else {
        return None;
    };
    let state = state.unwrap_or_default();
    match (class.as_str(), value) {
        (TUPLE, Node::List(items)) => Some(Node::Tuple(items)),
        (TUPLE, _) => None,
        (TENSOR, fields) => Some(Node::Tensor(Box::new(TensorRef::from_fields(&fields, state)?))),
        (_, value) => Some(Node::Object(Box::new(Object { class, value, state }))),
    }
}
