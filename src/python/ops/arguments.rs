//! The arguments and results that operations share.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PyList, PyString, PyTuple, PyType};

use crate::error::{Result, bail};
use crate::ops::Operand;
use crate::python::factory::NoGenerator;
use crate::python::nested::integers;
use crate::python::tensor::PyTensor;
use crate::python::tensor::memory_format::MemoryFormat;
use crate::tensor::Array;
use crate::{DType, Scalar, Tensor};

/// An argument of an operation. The bytes of all its arguments decide whether it releases the GIL.
pub(super) trait Argument {
    fn bytes(&self) -> usize {
        0
    }
}

macro_rules! without_bytes {
    ($($type:ty),*) => {$(impl Argument for $type {})*};
}
without_bytes!(bool, isize, i64, f64, String, &str, DType, Scalar, Integers, NameOr<f64>, NameOr<Integers>, OutputSize);
without_bytes!(MemoryFormat, NoGenerator);

impl Argument for Tensor {
    fn bytes(&self) -> usize {
        self.nbytes()
    }
}

impl Argument for Operand {
    fn bytes(&self) -> usize {
        match self {
            Self::Tensor(tensor) => tensor.nbytes(),
            Self::Number(_) => 0,
        }
    }
}

impl<T: Argument> Argument for Option<T> {
    fn bytes(&self) -> usize {
        self.as_ref().map_or(0, T::bytes)
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn bytes(&self) -> usize {
        self.iter().fold(0, |sum, item| sum.saturating_add(item.bytes()))
    }
}

/// An integer, or a sequence of them.
pub(crate) struct Integers {
    pub values: Vec<isize>,
    pub is_single: bool,
}

impl FromPyObject<'_, '_> for Integers {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_exact_instance_of::<PyInt>()
            && let Ok(value) = object.extract()
        {
            return Ok(Self::single(value));
        }
        Ok(Self {
            values: integers(&object)?,
            is_single: !object.is_instance_of::<PyTuple>() && object.try_iter().is_err(),
        })
    }
}

impl Integers {
    pub fn single(value: isize) -> Self {
        Self { values: vec![value], is_single: true }
    }

    pub fn list(values: Vec<isize>) -> Self {
        Self { values, is_single: false }
    }

    /// The values of the argument `name`, none of which may be negative.
    pub fn counts(&self, name: &str) -> Result<Vec<usize>> {
        self.values.iter().map(|&value| count(name, value)).collect()
    }

    /// [`Self::counts`] for each of `dims` dimensions. One value stands for all.
    pub fn for_each(&self, name: &str, dims: usize) -> Result<Vec<usize>> {
        match self.counts(name)? {
            counts if counts.len() == dims => Ok(counts),
            counts if counts.len() == 1 => Ok(counts.repeat(dims)),
            counts => bail!(Value, "{name} must be one integer or {dims}, not {counts:?}"),
        }
    }
}

pub(super) fn count(name: &str, value: isize) -> Result<usize> {
    match value.try_into() {
        Ok(count) => Ok(count),
        Err(_) => bail!(Value, "{name} cannot be negative, as {value} is"),
    }
}

/// The dimensions that an optional `dim` names. Empty means all of them.
pub(super) fn dims(dim: &Option<Integers>) -> &[isize] {
    dim.as_ref().map_or(&[], |dim| &dim.values)
}

/// The argument `dim`, which torch also takes under NumPy's name.
pub(super) fn dim_or_axis<T>(dim: Option<T>, axis: Option<T>) -> Result<Option<T>> {
    if dim.is_some() && axis.is_some() {
        bail!(Type, "it takes dim or axis, not both");
    }
    Ok(dim.or(axis))
}

/// Tensors given one by one, or as one list or tuple.
pub(super) fn spread_tensors(arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<Tensor>> {
    match arguments.get_item(0) {
        Ok(only) if arguments.len() == 1 && (only.is_instance_of::<PyList>() || only.is_instance_of::<PyTuple>()) => {
            only.extract()
        }
        _ => arguments.extract(),
    }
}

/// A string, or a value of another type.
pub(crate) enum NameOr<T> {
    Name(String),
    Value(T),
}

impl<'a, 'py, T: FromPyObject<'a, 'py>> FromPyObject<'a, 'py> for NameOr<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>() {
            object.extract().map(Self::Name)
        } else {
            object.extract().map(Self::Value).map_err(Into::into)
        }
    }
}

/// The extents of an adaptive pooling's result, in which `None` keeps the input's.
#[derive(FromPyObject)]
pub(super) enum OutputSize {
    Each(Vec<Option<isize>>),
    All(Option<isize>),
}

/// Views, as a tuple.
pub(super) struct Parts(pub Vec<Tensor>);

impl<'py> IntoPyObject<'py> for Parts {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyTuple::new(py, self.0.into_iter().map(PyTensor))
    }
}

/// Values and their positions, as a named tuple.
pub(super) struct Ranked(pub [Array; 2]);

impl<'py> IntoPyObject<'py> for Ranked {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let [values, indices] = self.0;
        CLASS.import(py, "fatwood._ranked", "Ranked")?.call1((values, indices))
    }
}

/// One of two kinds of result, as the arguments of the operation decide.
#[derive(IntoPyObject)]
pub(super) enum Either<L, R> {
    Left(L),
    Right(R),
}
