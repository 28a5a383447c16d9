//! Nested state between Python's objects and a tree.
//!
//! Only the built-in types that a tree has itself are converted here. `fatwood._tree` takes apart and builds the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyArithmeticError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::contents::PyContents;
use super::handle::PyStore;
use super::snapshot::{PySnapshot, read_and_warn};
use crate::error::err;
use crate::formats::tree::{Node, TensorRef, TreePath};
use crate::prelude::*;
use crate::python::errors::about;
use crate::python::tensor::PyTensor;
use crate::store::{Branch, TreeBuilder};
use crate::{Device, Store, Tensor};

#[pymethods]
impl PyStore {
    /// What this store is to save of `tree`. `reduce(value)` gives the class, the value and the state of any other type.
    fn contents_of_tree(&self, tree: &Bound<'_, PyAny>, reduce: &Bound<'_, PyAny>) -> PyResult<PyContents> {
        let mut walk = Walk { builder: self.with(tree.py(), TreeBuilder::new)?, reduce };
        // A walk that fails stays where it was.
        match walk.node(tree) {
            Ok(root) => Ok(PyContents(walk.builder.finish(&root)?)),
            Err(error) => {
                let path = TreePath::name_of(walk.builder.path.as_str());
                Err(about(tree.py(), error, &format!("cannot save {path:?}")))
            }
        }
    }

    /// The tree, or its branch at the store's key, without any of its tensors yet.
    fn branch(&self, py: Python<'_>) -> PyResult<PyBranch> {
        Ok(PyBranch { branch: self.with(py, Store::branch)?, store: self.store()? })
    }

    fn has_tree(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, Store::has_tree)
    }

    /// The name, the type and the literal of all that is no tensor.
    fn tree_values(&self, py: Python<'_>) -> PyResult<Vec<(String, String, Option<String>)>> {
        Ok(self.with(py, Store::tree_values)?.into_iter().map(|one| (one.name, one.kind, one.literal)).collect())
    }
}

/// A tensor's class, and the device that it was saved from unless that is the CPU.
type Origin = (String, Option<String>);

fn origin(tensor: &TensorRef) -> Origin {
    (tensor.class.clone(), tensor.location().map(String::from))
}

#[pyclass(frozen, name = "Branch", module = "fatwood._native")]
pub(crate) struct PyBranch {
    store: Arc<Store>,
    branch: Branch,
}

#[pymethods]
impl PyBranch {
    fn origins(&self) -> BTreeSet<Origin> {
        self.branch.root.tensors().into_iter().map(origin).collect()
    }

    /// Reads each tensor onto the device for its origin. `build(class, value, state)` makes each tensor and object.
    fn load<'py>(&self, devices: BTreeMap<Origin, Device>, build: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, Self { store, branch }) = (build.py(), self);
        let device = |tensor| devices.get(&origin(tensor)).copied().unwrap_or_default();
        let wanted: Vec<_> = branch.root.tensors().into_iter().map(|tensor| (tensor, device(tensor))).collect();
        let tensors = read_and_warn(py, || store.read_branch(branch, &wanted))?.into_iter();
        Rebuild { build, tensors, tied: HashMap::default() }.object(&branch.root).map_err(|error| {
            // Only a file that no save wrote has, say, a list as a key.
            let faults =
                [py.get_type::<PyTypeError>(), py.get_type::<PyValueError>(), py.get_type::<PyArithmeticError>()];
            match faults.iter().any(|class| error.is_instance(py, class)) {
                true => err!(Format, "a value cannot be rebuilt: {}", error.value(py)).about_file(branch.file()).into(),
                false => error,
            }
        })
    }
}

struct Walk<'a, 'py> {
    builder: TreeBuilder,
    reduce: &'a Bound<'py, PyAny>,
}

/// The node of a value without parts, if its type is exactly a built-in one, and it fits.
fn leaf(value: &Bound<'_, PyAny>) -> Option<Node> {
    if let Ok(number) = value.cast_exact::<PyFloat>() {
        Some(Node::Float(number.value()))
    } else if let Ok(number) = value.cast_exact::<PyInt>() {
        number.extract().ok().map(Node::Int)
    } else if let Ok(text) = value.cast_exact::<PyString>() {
        text.to_str().ok().map(|text| Node::Text(text.into()))
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        Some(Node::Bool(flag.is_true()))
    } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
        Some(Node::Bytes(bytes.as_bytes().into()))
    } else {
        value.is_none().then_some(Node::None)
    }
}

impl<'py> Walk<'_, 'py> {
    fn node(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Node> {
        let node = match leaf(value) {
            Some(node) => node,
            None => {
                self.builder.enter(value.as_ptr().addr())?;
                let node = self.container(value)?.map_or_else(|| self.object(value), Ok)?;
                self.builder.leave();
                node
            }
        };
        Ok(self.builder.count(node)?)
    }

    /// The node of a list, a tuple or a dict, and of no subclass.
    fn container(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Option<Node>> {
        Ok(Some(if let Ok(list) = value.cast_exact::<PyList>() {
            Node::List(self.items(list.iter())?)
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            Node::Tuple(self.items(tuple.iter())?)
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            // A copy, since another thread may run while `reduce` does.
            Node::Dict(
                dict.copy()?
                    .iter()
                    .enumerate()
                    .map(|(position, pair)| self.pair(position, pair))
                    .collect::<PyResult<_>>()?,
            )
        } else {
            return Ok(None);
        }))
    }

    fn items(&mut self, items: impl Iterator<Item = Bound<'py, PyAny>>) -> PyResult<Vec<Node>> {
        items.enumerate().map(|(position, item)| self.under(position, &item)).collect()
    }

    fn pair(
        &mut self,
        position: usize,
        (key, value): (Bound<'py, PyAny>, Bound<'py, PyAny>),
    ) -> PyResult<(Node, Node)> {
        let key = self.under(format_args!("<key {position}>"), &key)?;
        let value = self.under(key.as_key(position), &value)?;
        Ok((key, value))
    }

    fn under(&mut self, step: impl std::fmt::Display, value: &Bound<'py, PyAny>) -> PyResult<Node> {
        // Most values of a long list need no path.
        if let Some(node) = leaf(value) {
            return Ok(self.builder.count(node)?);
        }
        self.builder.path.push(step);
        self.node(value).inspect(|_| self.builder.path.pop())
    }

    fn object(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Node> {
        if let Ok(snapshot) = object.cast::<PySnapshot>() {
            return Ok(self.builder.snapshot(&snapshot.get().0));
        }
        let (class, value, state): (String, Bound<'py, PyAny>, Bound<'py, PyAny>) =
            self.reduce.call1((object,))?.extract()?;
        let state = self.part(&state)?;
        Ok(match value.cast::<PyTensor>() {
            Ok(tensor) => self.builder.tensor(&tensor.get().0, &class, state)?,
            Err(_) => Node::object(&class, self.part(&value)?, state),
        })
    }

    /// The value or the state of an object, which is no level of its own.
    fn part(&mut self, part: &Bound<'py, PyAny>) -> PyResult<Node> {
        self.container(part)?.map_or_else(|| self.node(part), Ok)
    }
}

struct Rebuild<'a, 'py> {
    build: &'a Bound<'py, PyAny>,
    /// In the order of [`Node::tensors`].
    tensors: std::vec::IntoIter<Tensor>,
    /// The object of each tensor so far, by its identity and its encoded state.
    tied: HashMap<(usize, Vec<u8>), Bound<'py, PyTensor>>,
}

impl<'py> Rebuild<'_, 'py> {
    fn object(&mut self, node: &Node) -> PyResult<Bound<'py, PyAny>> {
        let py = self.build.py();
        match node {
            Node::None => py.None().into_bound_py_any(py),
            Node::Bool(value) => value.into_bound_py_any(py),
            Node::Int(value) => value.into_bound_py_any(py),
            Node::Float(value) => value.into_bound_py_any(py),
            Node::Text(text) => text.into_bound_py_any(py),
            Node::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Node::List(items) => PyList::new(py, self.all(items)?).map(Bound::into_any),
            Node::Tuple(items) => PyTuple::new(py, self.all(items)?).map(Bound::into_any),
            Node::Dict(pairs) => {
                let dict = PyDict::new(py);
                pairs.iter().try_for_each(|(key, value)| dict.set_item(self.object(key)?, self.object(value)?))?;
                Ok(dict.into_any())
            }
            Node::Tensor(saved) => {
                let tensor = self.tensors.next().map(|tensor| self.wrap(tensor, saved.state.clone())).transpose()?;
                self.build.call1((&saved.class, tensor, self.object(&saved.state)?))
            }
            Node::Object(object) => {
                self.build.call1((&object.class, self.object(&object.value)?, self.object(&object.state)?))
            }
            Node::Unreadable(unreadable) => Err(err!(Format, "it is {}", unreadable.kind).into()),
        }
    }

    fn all(&mut self, items: &[Node]) -> PyResult<Vec<Bound<'py, PyAny>>> {
        items.iter().map(|item| self.object(item)).collect()
    }

    /// Tied names get one object only if they were saved with the same `state`, such as their attributes.
    fn wrap(&mut self, tensor: Tensor, mut state: Node) -> PyResult<Bound<'py, PyTensor>> {
        // The tensors in the state come next. They count by what they are, since each has a name of its own.
        let mut inner = self.tensors.as_slice().iter();
        state.each_mut(&mut |node| {
            if let Node::Tensor(saved) = node {
                saved.name = inner.next().map_or(0, Tensor::identity).to_string();
            }
        });
        let identity = (tensor.identity(), state.encode());
        let object =
            self.tied.get(&identity).cloned().map_or_else(|| Bound::new(self.build.py(), PyTensor(tensor)), Ok)?;
        self.tied.insert(identity, object.clone());
        Ok(object)
    }
}
