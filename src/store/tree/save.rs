//! From a walk over nested state to the contents of a save.

use super::views::{free_names, name_suffix, to_view};
use crate::error::{Result, err};
use crate::formats::tree::{Node, TensorRef, TreePath, UniqueNames, too_deep};
use crate::formats::{Format, Labels};
use crate::limits::{MAX_INDEX_BYTES, MAX_NESTING, MAX_TREE_VALUES};
use crate::store::save::Contents;
use crate::store::{Store, TensorSnapshot};
use crate::{DType, Layout, LayoutMap, Remedy, Tensor};

/// What a tensor or an object adds to the values of an encoded tree at most, beside its value and its state.
const VALUES_OF_OBJECT: usize = 12;

/// Names the tensors that a walk finds, and keeps the walk within the limits that a load has.
pub(crate) struct TreeBuilder {
    format: Format,
    pub path: TreePath,
    /// The identities of the containers that the walk is inside.
    ancestors: Vec<usize>,
    names: UniqueNames,
    snapshots: Vec<TensorSnapshot>,
    values: usize,
    bytes: usize,
}

impl TreeBuilder {
    pub fn new(store: &Store) -> Result<Self> {
        let (format, names) = (store.save_format()?, free_names());
        let (path, ancestors, snapshots) = Default::default();
        Ok(Self { format, path, ancestors, names, snapshots, values: 0, bytes: 0 })
    }

    /// Goes into the container that `identity` tells from all others.
    pub fn enter(&mut self, identity: usize) -> Result<()> {
        if self.ancestors.contains(&identity) {
            return Err(err!(Value, "it contains itself, which a tree cannot"));
        } else if self.ancestors.len() > MAX_NESTING {
            return Err(too_deep());
        }
        self.ancestors.push(identity);
        Ok(())
    }

    pub fn leave(&mut self) {
        self.ancestors.pop();
    }

    /// Counts a finished `node`, without its parts. Containers that are shared can make a tree of any size.
    pub fn count(&mut self, node: Node) -> Result<Node> {
        let (values, bytes) = match &node {
            Node::Text(text) => (1, text.len()),
            Node::Bytes(bytes) => (1, bytes.len()),
            Node::Tuple(_) => (3, 0),
            Node::Tensor(tensor) => (VALUES_OF_OBJECT + tensor.dim_order.len(), 2 * tensor.name.len()),
            Node::Object(_) | Node::Unreadable(_) => (VALUES_OF_OBJECT, 0),
            Node::None | Node::Bool(_) | Node::Int(_) | Node::Float(_) | Node::List(_) | Node::Dict(_) => (1, 0),
        };
        (self.values, self.bytes) = (self.values + values, self.bytes + bytes);
        for (count, limit, things) in [(self.values, MAX_TREE_VALUES, "values"), (self.bytes, MAX_INDEX_BYTES, "bytes")]
        {
            if count > limit {
                let error = err!(Limit, "beside its tensors, the tree has more {things} than the limit of {limit}");
                return Err(error.with_values(limit, count).with_remedy(Remedy::advice("keep bulk data in arrays")));
            }
        }
        Ok(node)
    }

    /// Adds `tensor` under the current path. If the format lacks its dtype, it stores its parts or its bytes.
    pub fn tensor(&mut self, tensor: &Tensor, class: &str, state: Node) -> Result<Node> {
        let mut found = TensorRef::new(self.path.tensor_name(), class, state);
        let (dtype, mut stored) = (tensor.dtype(), tensor.clone());
        if dtype != DType::Quantized {
            if !tensor.is_contiguous() {
                found.keep_order_of(tensor.array_anywhere("a save")?.geometry());
            }
            if !self.format.holds(dtype) {
                found.dtype = Some(dtype);
                found.name += &name_suffix(dtype);
                stored = to_view(tensor)?;
            }
        }
        found.name = self.names.claim(&found.name);
        self.snapshots.push(TensorSnapshot::from_tensor(&found.name, &stored));
        Ok(Node::Tensor(Box::new(found)))
    }

    /// Adds a tensor whose data is made only as it is written.
    pub fn snapshot(&mut self, snapshot: &TensorSnapshot) -> Node {
        let name = self.names.claim(self.path.tensor_name());
        self.snapshots.push(snapshot.clone().with_path(&name));
        Node::tensor(&name)
    }

    pub fn finish(self, root: &Node) -> Result<Contents> {
        let labels = Labels { tree: Some(root.encode().into()), layout: layouts_in(root), ..Labels::default() };
        Contents::labelled(self.snapshots, labels)
    }
}

/// The tensors of the state dicts in Burn's layout, which a flat load must not take for PyTorch's.
fn layouts_in(root: &Node) -> LayoutMap {
    let mut layouts = LayoutMap::default();
    root.each(&mut |node| {
        if let Node::Object(object) = node
            && object.class == "fatwood.StateDict"
            && object.state.get("layout").and_then(Node::as_text) == Some(Layout::Burn.name())
        {
            layouts.paths.extend(object.value.tensors().iter().map(|tensor| (tensor.name.clone(), Layout::Burn)));
        }
    });
    layouts
}
