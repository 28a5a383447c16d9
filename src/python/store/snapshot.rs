//! `fatwood.TensorSnapshot`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::StorageKind;
use crate::error::err;
use crate::python::errors::{closure_failure, type_error};
use crate::python::exit;
use crate::python::interop::buffer_protocol::borrow_bytes;
use crate::python::tensor::PyTensor;
use crate::python::tensor::factory::borrow;
use crate::python::tensor::nested::{self, integers, spread};
use crate::python::tensor::subscript::{only_basic, subscripts};
use crate::store::Losses;
use crate::{BoxError, DType, Layout, ParamId, Subscript, Tensor, TensorSnapshot};

/// A lazy handle to a tensor, with its path and the modules around it. Only `to_tensor()` and indexing touch data.
#[pyclass(frozen, mapping, name = "TensorSnapshot", module = "fatwood")]
pub(crate) struct PySnapshot(pub TensorSnapshot);

/// Runs `work` without the GIL, and then warns if one of its casts has overflowed.
pub(crate) fn read_and_warn<T: Send>(py: Python<'_>, work: impl FnOnce() -> crate::Result<T> + Send) -> PyResult<T> {
    let (outcome, losses) = py.detach(|| Losses::of(work))?;
    if let Some(warning) = losses.overflow_warning() {
        py.import("fatwood._store.stores")?.call_method1("warn_caller", (warning,))?;
    }
    Ok(outcome)
}

pub(crate) fn unwrap_all(snapshots: &Bound<'_, PyAny>) -> PyResult<Vec<TensorSnapshot>> {
    snapshots.try_iter()?.map(|snapshot| Ok(snapshot?.cast::<PySnapshot>()?.get().0.clone())).collect()
}

pub(crate) fn wrap_all(snapshots: Vec<TensorSnapshot>) -> Vec<PySnapshot> {
    snapshots.into_iter().map(PySnapshot).collect()
}

/// Calls a user's function for a tensor.
fn call(function: &Py<PyAny>, input: Option<&Tensor>) -> Result<Tensor, BoxError> {
    exit::attach(|py| {
        let arguments = PyTuple::new(py, input.cloned().map(PyTensor));
        arguments
            .and_then(|arguments| borrow(&function.bind(py).call1(arguments)?))
            .map_err(|error| closure_failure(py, error))
    })
}

/// Sets the containers and the id, where they are given.
fn with_origin(
    mut snapshot: TensorSnapshot,
    container_stack: Option<Vec<String>>,
    tensor_id: Option<u64>,
) -> PySnapshot {
    if let Some(stack) = container_stack {
        snapshot = snapshot.with_container_stack(&stack);
    }
    if let Some(id) = tensor_id {
        snapshot = snapshot.with_id(ParamId(id));
    }
    PySnapshot(snapshot)
}

#[pymethods]
impl PySnapshot {
    /// A snapshot of the memory that a tensor, a NumPy array or a DLPack producer has now.
    #[staticmethod]
    #[pyo3(signature = (path, tensor, *, container_stack=None, tensor_id=None))]
    fn from_tensor(
        path: &str,
        tensor: &Bound<'_, PyAny>,
        container_stack: Option<Vec<String>>,
        tensor_id: Option<u64>,
    ) -> PyResult<Self> {
        Ok(with_origin(TensorSnapshot::from_tensor(path, &borrow(tensor)?), container_stack, tensor_id))
    }

    /// A snapshot of a copy of little-endian, row-major bytes.
    #[staticmethod]
    #[pyo3(signature = (path, data, dtype, shape, *, container_stack=None, tensor_id=None))]
    fn from_data(
        path: &str,
        data: &Bound<'_, PyAny>,
        dtype: DType,
        shape: &Bound<'_, PyAny>,
        container_stack: Option<Vec<String>>,
        tensor_id: Option<u64>,
    ) -> PyResult<Self> {
        let snapshot =
            TensorSnapshot::from_data(path, dtype, &nested::shape(integers(shape)?)?, borrow_bytes(data)?.bytes())?;
        Ok(with_origin(snapshot, container_stack, tensor_id))
    }

    /// A snapshot that calls `make()` each time its data is needed. A failure becomes a `SnapshotError`.
    #[staticmethod]
    #[pyo3(signature = (path, make, dtype, shape, *, container_stack=None, tensor_id=None))]
    fn from_closure(
        path: &str,
        make: Py<PyAny>,
        dtype: DType,
        shape: &Bound<'_, PyAny>,
        container_stack: Option<Vec<String>>,
        tensor_id: Option<u64>,
    ) -> PyResult<Self> {
        let snapshot =
            TensorSnapshot::from_closure(path, dtype, &nested::shape(integers(shape)?)?, move || call(&make, None))?;
        Ok(with_origin(snapshot, container_stack, tensor_id))
    }

    /// The type of the elements, or None if the file names one that is unknown.
    #[getter]
    fn dtype(&self) -> Option<DType> {
        self.0.dtype()
    }

    /// The extent of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The bytes that the tensor takes in a file, with the scales of a quantized one.
    #[getter]
    fn data_len(&self) -> usize {
        self.0.data_len()
    }

    /// The dotted path.
    #[getter]
    fn full_path(&self) -> &str {
        self.0.full_path()
    }

    /// The parts of the path.
    #[getter]
    fn path_stack(&self) -> Vec<&str> {
        self.0.path_stack()
    }

    /// The modules around the tensor, such as `["Struct:Model", "Vec", "Struct:Linear"]`. Files do not store them.
    #[getter]
    fn container_stack(&self) -> Vec<&str> {
        self.0.container_stack()
    }

    /// The container stack, joined by dots.
    #[getter]
    fn container_path(&self) -> String {
        self.0.container_path()
    }

    /// The innermost container.
    #[getter]
    fn container_type(&self) -> Option<&str> {
        self.0.container_type()
    }

    /// The innermost container that is a struct or an enum.
    #[getter]
    fn module_type(&self) -> Option<&str> {
        self.0.module_type()
    }

    /// The id of the parameter.
    #[getter]
    fn tensor_id(&self) -> Option<u64> {
        self.0.tensor_id().map(|id| id.0)
    }

    /// "pytorch" or "burn", if it came from a file or a module.
    #[getter]
    fn layout(&self) -> Option<&'static str> {
        self.0.layout().map(Layout::name)
    }

    /// Makes the data: maps or reads it, or calls the closure.
    fn to_tensor(&self, py: Python<'_>) -> PyResult<PyTensor> {
        Ok(PyTensor(read_and_warn(py, || self.0.to_tensor())?))
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Bound::new(py, self.to_tensor(py)?)?.call_method1("__array__", (dtype, copy))
    }

    /// A tensor of the elements that integers, slices, None and ... choose. Only those are read.
    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<PyTensor> {
        let Some(basic) = only_basic(&subscripts(key)?) else {
            return Err(type_error("a snapshot takes integers, slices, None and ...; to pick by positions or a mask, call to_tensor() first".into()));
        };
        Ok(PyTensor(read_and_warn(key.py(), || self.0.slice(&basic)?.to_tensor())?))
    }

    /// The same data under another path, inside other containers, or with another id.
    #[pyo3(signature = (path=None, *, container_stack=None, tensor_id=None))]
    fn replace(&self, path: Option<&str>, container_stack: Option<Vec<String>>, tensor_id: Option<u64>) -> Self {
        with_origin(self.0.clone().with_path(path.unwrap_or(self.0.full_path())), container_stack, tensor_id)
    }

    /// Lazily cast, or dequantized, to `dtype`.
    fn to(&self, dtype: DType) -> PyResult<Self> {
        Ok(Self(self.0.to_dtype(dtype)?))
    }

    /// Lazily transposed, as a view.
    fn transpose(&self, dim0: isize, dim1: isize) -> PyResult<Self> {
        Ok(Self(self.0.transpose(dim0, dim1)?))
    }

    /// Lazily reshaped. One extent may be -1.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        Ok(Self(self.0.reshape(&spread(shape)?)?))
    }

    /// Lazily passed through `change`, which gives the same dtype and shape unless others are named.
    #[pyo3(signature = (change, *, dtype=None, shape=None))]
    fn map(&self, change: Py<PyAny>, dtype: Option<DType>, shape: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let dtype = dtype.map_or_else(|| self.0.lazy().encoding.dtype(), Ok)?;
        let shape = shape.map_or(Ok(self.0.shape().into()), |shape| nested::shape(integers(shape)?))?;
        Ok(Self(self.0.map(dtype, &shape, move |input| call(&change, Some(input)))?))
    }

    /// Lazily cut along `dim` into views of the given `sizes`. Each has an id of its own, and still this path.
    #[pyo3(signature = (sizes, dim=0))]
    fn split(&self, sizes: Vec<usize>, dim: isize) -> PyResult<Vec<Self>> {
        Ok(wrap_all(self.0.split(dim, &sizes)?))
    }

    /// `parts` lazily joined along `dim`, with the path and id of the first.
    #[staticmethod]
    #[pyo3(signature = (parts, dim=0))]
    fn cat(parts: &Bound<'_, PyAny>, dim: isize) -> PyResult<Self> {
        Ok(Self(TensorSnapshot::concat(&unwrap_all(parts)?, dim)?))
    }

    fn __copy__(&self) -> Self {
        Self(self.0.clone())
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// Writes each snapshot, from the given offsets on, over the tensor beside it.
#[pyfunction]
#[pyo3(signature = (parts, interruptible=true))]
pub(crate) fn fill(
    py: Python<'_>,
    parts: Vec<(PyRef<'_, PySnapshot>, Vec<isize>, Bound<'_, PyAny>)>,
    interruptible: bool,
) -> PyResult<()> {
    let pair = |(snapshot, offsets, object): &(PyRef<'_, PySnapshot>, Vec<isize>, Bound<'_, PyAny>)| {
        let range = |(&start, len): (&isize, usize)| Subscript::Range {
            start: Some(start),
            end: Some(start.saturating_add_unsigned(len)),
            step: 1,
        };
        let target = object.extract::<Tensor>()?.array_anywhere("loading")?;
        // Importing misaligned memory copies it, and filling the copy would load nothing.
        if target.storage().kind() != StorageKind::Borrowed && !object.is_instance_of::<PyTensor>() {
            let error = err!(Value, "the memory to load it into is not aligned for {}", target.dtype());
            return Err(error.about_tensor(snapshot.0.full_path()).into());
        }
        let ranges: Vec<_> = offsets.iter().zip(target.shape().iter().copied()).map(range).collect();
        Ok((snapshot.0.slice(&ranges)?, target))
    };
    let pairs = parts.iter().map(pair).collect::<PyResult<Vec<_>>>()?;
    // SAFETY: this thread holds no reference into the targets. As with NumPy's arrays, the user must keep other threads
    // from using them during the call.
    let fill = || unsafe { crate::store::fill_in_turn(pairs) };
    read_and_warn(py, || if interruptible { fill() } else { crate::parallel::uninterrupted(fill) })
}
