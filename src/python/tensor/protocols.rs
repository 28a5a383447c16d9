//! Python's protocols for a tensor: its length, iteration, conversion to numbers and text, hashing and copying.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};

use super::{PyTensor, This, copying};
use crate::python::errors::type_error;

#[pymethods]
impl PyTensor {
    fn __len__(&self) -> PyResult<usize> {
        self.0.shape().first().copied().ok_or_else(|| type_error("a tensor of no dimensions has no length".into()))
    }

    fn __iter__<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyIterator>> {
        let builtins = this.py().import("builtins")?;
        let positions = builtins.call_method1("range", (this.get().__len__()?,))?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, positions))?.try_iter()
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.item()?.into_pyobject(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.item()?.into_pyobject(py)?.call_method0("__int__")
    }

    fn __float__(&self, py: Python<'_>) -> PyResult<f64> {
        self.item()?.into_pyobject(py)?.extract()
    }

    fn __index__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.0.dtype().integer_range() {
            Some(_) if self.ndim() == 0 => self.__int__(py),
            _ => Err(type_error("only an integer tensor of no dimensions is an index".into())),
        }
    }

    fn __hash__(this: &This<'_>) -> usize {
        this.as_ptr().addr() / align_of::<ffi::PyObject>()
    }

    fn __format__(&self, py: Python<'_>, format_spec: &str) -> PyResult<String> {
        match format_spec {
            "" if self.ndim() > 0 => self.__repr__(),
            _ => self.item()?.into_pyobject(py)?.call_method1("__format__", (format_spec,))?.extract(),
        }
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(self.0.describe()?)
    }

    fn __copy__<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        copying::wrap_like(this, this.get().0.clone())
    }

    fn __deepcopy__<'py>(this: &This<'py>, memo: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        copying::deep_copy(this, memo)
    }

    fn __reduce__<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyTuple>> {
        copying::reduce(this)
    }
}
