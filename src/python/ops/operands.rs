//! What an operation takes, and the right-hand side of an assignment: a tensor, an array, a list or a number.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use super::operators::write;
use crate::Tensor;
use crate::ops::internal::{self as ops, Combine, IndexEntry, Operand};
use crate::python::errors::type_error;
use crate::python::factory::{borrow, try_borrow};
use crate::python::nested::from_nested;
use crate::python::subscript::only_basic;
use crate::python::tensor::PyTensor;
use crate::python::{detach_if_long, type_name};

impl FromPyObject<'_, '_> for Tensor {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        borrow(&object)
    }
}

impl FromPyObject<'_, '_> for Operand {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>() {
            return object.extract().map(Self::Number);
        }
        match try_borrow(&object)? {
            // Of all that has no dimensions, only NumPy's scalars lack DLPack.
            Some(tensor) if tensor.shape().is_empty() && !object.hasattr("__dlpack__")? => {
                Ok(Self::Number(tensor.item()?))
            }
            Some(tensor) => Ok(Self::Tensor(tensor)),
            None => {
                Err(type_error(format!("expected a tensor, a NumPy array or a number, not {}", type_name(&object))))
            }
        }
    }
}

/// Writes `source` over `target[entries]`. A number that the dtype cannot hold is an error.
pub(in crate::python) fn assign(target: &Tensor, entries: &[IndexEntry], source: &Bound<'_, PyAny>) -> PyResult<()> {
    let dtype = target.array_anywhere("writing")?.dtype();
    let is_number = |tensor: &Tensor| tensor.shape().is_empty() && !source.is_instance_of::<PyTensor>();
    let values =
        try_borrow(source)?.filter(|tensor| !is_number(tensor)).map_or_else(|| from_nested(source, Some(dtype)), Ok)?;
    let values = ops::without_leading_ones(values)?;
    let view = only_basic(entries).map(|basic| target.slice(&basic)).transpose()?;
    let write = || match &view {
        // SAFETY: no slice of this memory is borrowed on this thread. As with NumPy, Python code must not use memory on
        // one thread while another writes to it.
        Some(view) => unsafe { view.copy_(&values) },
        None => ops::index_put(target, entries, &values, Combine::Replace).map(|update| write(&update)),
    };
    Ok(detach_if_long(source.py(), view.as_ref().unwrap_or(target).nbytes(), write)?)
}
