//! A pickle's objects as a tree, with their types. Only the classes named here are known, and none is ever called.

use super::heap::{Heap, Item, Object, Spelling};
use super::tensor::{PickledTensor, dtype_named};
use crate::error::Result;
use crate::formats::tree::{Node, TensorRef, TreePath, Unreadable, too_deep};
use crate::limits::MAX_NESTING;
use crate::prelude::*;
use crate::tensor::Scalar;

/// Gives the name in the index of the tensor that an item is, when it is reached by a path.
pub(super) type NameOf<'n> = &'n dyn Fn(Item, &str) -> Option<String>;

/// The tree of `root`, whose paths start with its `name`, if it has one.
///
/// What cannot be rebuilt becomes [`Node::Unreadable`], so that other branches still load.
pub(super) fn nest(heap: &Heap<'_>, root: Item, name: Option<&str>, name_of: NameOf<'_>) -> Result<Node> {
    let mut path = TreePath::default();
    name.inspect(|name| path.push(name));
    Nester { heap, name_of, path, ancestors: Vec::new() }.node(root)
}

struct Nester<'a, 'h> {
    heap: &'h Heap<'a>,
    name_of: NameOf<'h>,
    path: TreePath,
    /// The objects that the walk is inside.
    ancestors: Vec<Item>,
}

/// What the calls around a tensor's storage say of it.
#[derive(Default)]
struct Traits<'a> {
    is_parameter: bool,
    requires_grad: Option<bool>,
    device: Option<&'a [u8]>,
    subclass: Option<Item>,
}

fn number(scalar: Scalar) -> Node {
    match scalar {
        Scalar::Int(value) => Node::Int(value),
        Scalar::UInt(value) => Node::integer(&i128::from(value).to_le_bytes()),
        Scalar::Float(value) => Node::Float(value),
        Scalar::Bool(value) => Node::Bool(value),
    }
}

fn stateless(class: &str, value: Node) -> Node {
    Node::object(class, value, Node::None)
}

/// Python's pickles let a string have lone surrogates, which UTF-8 proper does not.
fn text(bytes: &[u8]) -> Node {
    str::from_utf8(bytes).map_or_else(|_| stateless("str", Node::Bytes(bytes.into())), |text| Node::Text(text.into()))
}

impl<'a> Nester<'a, '_> {
    fn unreadable(&self, kind: String) -> Result<Node> {
        self.heap.budget.spend(self.path.as_str().len() + kind.len() + size_of::<Unreadable>())?;
        Ok(Node::Unreadable(Box::new(Unreadable { path: self.path.as_str().into(), kind })))
    }

    fn node(&mut self, item: Item) -> Result<Node> {
        self.heap.budget.spend(size_of::<Node>())?;
        let object = match item {
            Item::None => return Ok(Node::None),
            Item::Bool(value) => return Ok(Node::Bool(value)),
            Item::Int(value) => return Ok(Node::Int(value.into())),
            Item::Object(position) => &self.heap.objects[position as usize],
        };
        if !object.may_hold_tensors() {
            return self.object(item, object)?.map_or_else(|| self.unreadable(self.heap.type_name(item)), Ok);
        }
        if self.ancestors.contains(&item) {
            return self.unreadable(format!("{}, which contains itself", self.heap.type_name(item)));
        } else if self.ancestors.len() > MAX_NESTING {
            return Err(too_deep());
        }
        self.ancestors.push(item);
        let node = self.object(item, object)?;
        self.ancestors.pop();
        node.map_or_else(|| self.unreadable(self.heap.type_name(item)), Ok)
    }

    /// `None` if the object is of an unknown class, or is not made as Python makes it.
    fn object(&mut self, item: Item, object: &Object) -> Result<Option<Node>> {
        let heap = self.heap;
        let bytes = |range| heap.budget.spend(heap.bytes(range).len()).map(|()| heap.bytes(range));
        let node = match object {
            Object::Long(_) | Object::Unsigned(_) | Object::Float(_) => return Ok(heap.scalar(item).map(number)),
            Object::Huge(digits) if heap.spelling(item) == Some(Spelling::Decimal) => {
                let digits = str::from_utf8(bytes(digits)?).unwrap_or_default().trim_end_matches('L');
                return Ok(digits.parse::<i128>().ok().map(|value| Node::integer(&value.to_le_bytes())));
            }
            Object::Huge(range) => Node::integer(bytes(range)?),
            Object::Text(range) => text(bytes(range)?),
            Object::Bytes(range) => Node::Bytes(bytes(range)?.into()),
            Object::Tuple(_) if heap.spelling(item).is_none() => {
                Node::Tuple(self.items(heap.sequence(item).unwrap_or_default())?)
            }
            Object::Tuple(_) | Object::List(_) => Node::List(self.items(heap.sequence(item).unwrap_or_default())?),
            Object::Dict(_) => self.pairs(item)?,
            Object::Global(..) => {
                let dtype = heap.global(item).filter(|(module, _)| *module == b"torch");
                let dtype = dtype.and_then(|(_, name)| dtype_named(name));
                return Ok(dtype.map(|dtype| stateless("dtype", Node::Text(dtype.name().into()))));
            }
            Object::Persistent(_) | Object::Call(..) => {
                heap.budget.spend(8 * size_of::<Node>())?;
                return match heap.tensor_or_array(item)? {
                    Some(tensor) => self.tensor(item, &tensor).map(Some),
                    None => self.call(item),
                };
            }
        };
        Ok(Some(match heap.spelling(item) {
            Some(Spelling::Set) => stateless("set", node),
            Some(Spelling::FrozenSet) => stateless("frozenset", node),
            Some(Spelling::ByteArray) => stateless("bytearray", node),
            Some(Spelling::Decimal) | None => node,
        }))
    }

    fn items(&mut self, items: &[Item]) -> Result<Vec<Node>> {
        let child = |(position, &item): (usize, &Item)| {
            self.path.push(position);
            self.node(item).inspect(|_| self.path.pop())
        };
        items.iter().enumerate().map(child).collect()
    }

    fn pairs(&mut self, dict: Item) -> Result<Node> {
        let mut pairs = Vec::new();
        for (position, (key, value)) in self.heap.pairs(dict).enumerate() {
            self.path.push(format_args!("<key {position}>"));
            let key = self.node(key)?;
            self.path.pop();
            self.path.push(key.as_key(position));
            pairs.push((key, self.node(value)?));
            self.path.pop();
        }
        Ok(Node::Dict(pairs))
    }

    /// The instance of a known class that a call makes.
    fn call(&mut self, item: Item) -> Result<Option<Node>> {
        let heap = self.heap;
        if let Some(value) = heap.numpy_scalar(item).map(number).or(heap.numpy_text(item)?.map(Node::Text)) {
            return Ok(Some(stateless(&heap.type_name(item), value)));
        } else if let Some(dtype) = heap.numpy_dtype(item) {
            return Ok(Some(stateless("numpy.dtype", Node::Text(dtype.name().into()))));
        } else if let Some(bytes) = heap.spelled_bytes(item)? {
            return Ok(Some(Node::Bytes(bytes)));
        }
        let Some((module, name, arguments)) = heap.call(item) else { return Ok(None) };
        let (state, filled) = heap.instance_state(item).map_or((Item::None, &[][..]), |own| (own.state, &own.items));
        let is_dict = |item| matches!(heap.object(item), Some(Object::Dict(_)));
        let has_attributes = is_dict(state);
        let module = if module == b"__builtin__" { b"builtins" } else { module };
        let (class, value, state) = match (module, name, arguments) {
            (b"collections", b"OrderedDict", [] | [_]) if has_attributes || state == Item::None => {
                ("collections.OrderedDict", self.pairs(item)?, self.node(state)?)
            }
            (b"argparse", b"Namespace", []) if has_attributes || state == Item::None => {
                ("argparse.Namespace", self.pairs(state)?, Node::None)
            }
            (b"types", b"SimpleNamespace", []) if has_attributes || state == Item::None => {
                ("types.SimpleNamespace", self.pairs(state)?, Node::None)
            }
            _ if state != Item::None => return Ok(None),
            (b"collections", b"Counter", &[counts]) if is_dict(counts) => {
                ("collections.Counter", self.pairs(counts)?, Node::None)
            }
            (b"collections", b"defaultdict", [] | [_]) => {
                let factory = match arguments.first().map(|&factory| heap.global(factory)) {
                    None => Node::None,
                    Some(Some((b"builtins" | b"__builtin__", name))) => match name {
                        b"long" => Node::Text("int".into()),
                        b"unicode" => Node::Text("str".into()),
                        b"list" | b"dict" | b"set" | b"tuple" | b"int" | b"float" | b"bool" | b"str" => text(name),
                        _ => return Ok(None),
                    },
                    Some(_) => return Ok(None),
                };
                ("collections.defaultdict", self.pairs(item)?, factory)
            }
            (b"collections", b"deque", [] | [_] | [_, _]) => {
                let Some(given) = arguments.first().map_or(Some(&[][..]), |&given| heap.sequence(given)) else {
                    return Ok(None);
                };
                let maxlen = self.node(arguments.get(1).copied().unwrap_or_default())?;
                ("collections.deque", Node::List(self.items(&[given, filled].concat())?), maxlen)
            }
            (b"builtins", b"set" | b"frozenset", &[items]) | (b"torch", b"Size", &[items]) => {
                let Some(items) = heap.sequence(items) else { return Ok(None) };
                (str::from_utf8(name).unwrap_or_default(), Node::List(self.items(items)?), Node::None)
            }
            (b"builtins", b"bytearray", []) => ("bytearray", Node::Bytes(Vec::new()), Node::None),
            (b"builtins", b"bytearray", &[bytes]) => ("bytearray", self.node(bytes)?, Node::None),
            (b"builtins", b"complex" | b"range" | b"xrange" | b"slice", [_, _, ..]) => {
                let class = str::from_utf8(name).unwrap_or_default().trim_start_matches('x');
                (class, Node::List(self.items(arguments)?), Node::None)
            }
            (b"pathlib" | b"pathlib._local", b"PosixPath" | b"WindowsPath", _)
                if cfg!(windows) || name == b"PosixPath" =>
            {
                let parts = self.items(arguments)?;
                let Some(parts) = parts.iter().map(Node::as_text).collect::<Option<Vec<_>>>() else { return Ok(None) };
                let path: std::path::PathBuf = parts.into_iter().collect();
                ("pathlib.Path", Node::Text(path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")), Node::None)
            }
            (b"torch", b"device", [_] | [_, _]) => match &self.items(arguments)?[..] {
                [Node::Text(kind)] => ("device", Node::Text(kind.clone()), Node::None),
                [Node::Text(kind), Node::Int(index)] => ("device", Node::Text(format!("{kind}:{index}")), Node::None),
                _ => return Ok(None),
            },
            (b"torch.torch_version", b"TorchVersion", &[version]) => ("TorchVersion", self.node(version)?, Node::None),
            _ => return Ok(None),
        };
        Ok(Some(Node::object(class, value, state)))
    }

    fn tensor(&mut self, item: Item, tensor: &PickledTensor<'a>) -> Result<Node> {
        let (heap, traits) = (self.heap, self.traits(item));
        let (class, view) = match (tensor, traits.subclass) {
            (PickledTensor::Unreadable(_, reason), _) => return self.unreadable(format!("a tensor, but {reason}")),
            (_, Some(class)) => return self.unreadable(heap.type_name(class)),
            (PickledTensor::Array(array), _) if !array.is_tensor => ("numpy.ndarray", Some(&array.view)),
            (PickledTensor::Dense(.., view), _) => (TensorRef::PLAIN, Some(view)),
            (PickledTensor::Array(_) | PickledTensor::Cast(..), _) => (TensorRef::PLAIN, None),
        };
        heap.budget.spend(2 * self.path.as_str().len())?;
        let Some(name) = (self.name_of)(item, self.path.tensor_name()) else {
            return self.unreadable("a tensor without a name".into());
        };
        heap.budget.spend(name.len() + traits.device.map_or(0, <[u8]>::len))?;
        let attributes = heap.pairs(heap.attributes(item)).next().map(|_| self.pairs(heap.attributes(item)));
        let state = Node::fields([
            ("device", traits.device.filter(|device| *device != b"cpu").map(text)),
            ("requires_grad", traits.requires_grad.filter(|&trains| trains).map(Node::Bool)),
            ("attributes", attributes.transpose()?),
        ]);
        let mut found = TensorRef::new(&name, if traits.is_parameter { "Parameter" } else { class }, state);
        view.inspect(|view| found.keep_order_of(view));
        Ok(Node::Tensor(Box::new(found)))
    }

    /// Follows the calls from a tensor down to its storage. The outermost that says something counts.
    fn traits(&self, mut item: Item) -> Traits<'a> {
        let (heap, mut traits) = (self.heap, Traits::default());
        let flag = |item: Option<&Item>| if let Some(&Item::Bool(flag)) = item { Some(flag) } else { None };
        for _ in 0..MAX_NESTING {
            if let Some(&Object::Persistent(id)) = heap.object(item) {
                traits.device = heap.sequence(id).and_then(|id| heap.text(*id.get(3)?));
            }
            let Some((_, mut name, mut arguments)) = heap.call(item) else { break };
            if let (b"_rebuild_from_type" | b"_rebuild_from_type_v2", &[function, class, inner, ..]) = (name, arguments)
            {
                traits.subclass = (heap.global(class) != Some((b"torch", b"Tensor"))).then_some(class);
                name = heap.global(function).map_or(name, |(_, name)| name);
                arguments = heap.sequence(inner).unwrap_or_default();
            }
            let is_parameter = matches!(name, b"_rebuild_parameter" | b"_rebuild_parameter_with_state" | b"Parameter");
            let requires_grad = flag(arguments.get(if is_parameter { 1 } else { 4 }));
            traits.is_parameter |= is_parameter;
            traits.requires_grad = traits.requires_grad.or(requires_grad).or(is_parameter.then_some(true));
            item = arguments.first().copied().unwrap_or_default();
        }
        traits
    }
}
