//! `fatwood.Parameter` and `fatwood.Buffer`.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple, PyType};

use super::PyTensor;
use super::copying::Prebuilt;
use super::factory;
use super::nested::integers;
use crate::python::errors::{type_error, value_error};
use crate::python::type_name;
use crate::tensor::Role;
use crate::{Buffer, DType, Parameter, Tensor};

fn data_for(class: &str, data: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    match data.cast::<PyTensor>() {
        Ok(tensor) => Ok(tensor.get().0.clone()),
        Err(_) if data.is_none() => Err(value_error(format!("a {class} needs a tensor, not None"))),
        Err(_) => Err(type_error(format!(
            "a {class} takes a fatwood.Tensor, not {}; tensor() or from_numpy() makes one",
            type_name(data)
        ))),
    }
}

/// The `Tensor` part of a new Parameter or Buffer: the result of `make`, unless `data` is [`Prebuilt`].
fn base(data: &Bound<'_, PyAny>, make: impl FnOnce() -> PyResult<Tensor>) -> PyResult<PyClassInitializer<PyTensor>> {
    Ok(PyTensor(data.cast::<Prebuilt>().map_or_else(|_| make(), |prebuilt| Ok(prebuilt.get().0.clone()))?).into())
}

/// A tensor that is trained. It shares the memory of `data`, and a module registers it on assignment.
#[pyclass(frozen, extends = PyTensor, subclass, dict, name = "Parameter", module = "fatwood")]
pub(crate) struct PyParameter;

#[pymethods]
impl PyParameter {
    #[new]
    #[pyo3(signature = (data, requires_grad=true))]
    fn new(data: &Bound<'_, PyAny>, requires_grad: bool) -> PyResult<PyClassInitializer<Self>> {
        let make = || {
            let parameter = Parameter::new(&data_for("Parameter", data)?);
            parameter.set_requires_grad(requires_grad)?;
            Ok(parameter.tensor().clone())
        };
        Ok(base(data, make)?.add_subclass(Self))
    }

    /// A 64-bit number that a save records and a load restores.
    #[getter]
    fn id(this: &Bound<'_, Self>) -> Option<u64> {
        this.as_super().get().0.id().map(|id| id.0)
    }

    /// Puts the memory of `data` in this parameter; every holder of it sees the change. The id and the flag stay.
    fn set_data(this: &Bound<'_, Self>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        this.as_super().get().0.set_content(data_for("Parameter", data)?.content());
        Ok(())
    }
}

/// A tensor that belongs to a module and never requires grad. Unless `persistent`, it is neither saved nor loaded.
#[pyclass(frozen, extends = PyTensor, subclass, dict, name = "Buffer", module = "fatwood")]
pub(crate) struct PyBuffer;

fn wrapped<'py>(class: &Bound<'py, PyType>, data: PyTensor, persistent: bool) -> PyResult<Bound<'py, PyAny>> {
    class.call((data,), Some(&[("persistent", persistent)].into_py_dict(class.py())?))
}

#[pymethods]
impl PyBuffer {
    #[new]
    #[pyo3(signature = (data, *, persistent=true))]
    fn new(data: &Bound<'_, PyAny>, persistent: bool) -> PyResult<PyClassInitializer<Self>> {
        let make = || Ok(Buffer::with_persistence(&data_for("Buffer", data)?, persistent).tensor().clone());
        Ok(base(data, make)?.add_subclass(Self))
    }

    /// A buffer of zeros.
    #[classmethod]
    #[pyo3(signature = (*size, dtype=None, persistent=true))]
    fn zeros<'py>(
        class: &Bound<'py, PyType>,
        size: &Bound<'_, PyTuple>,
        dtype: Option<DType>,
        persistent: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        wrapped(class, factory::zeros(size, None, dtype, None, false)?, persistent)
    }

    /// A buffer of ones.
    #[classmethod]
    #[pyo3(signature = (*size, dtype=None, persistent=true))]
    fn ones<'py>(
        class: &Bound<'py, PyType>,
        size: &Bound<'_, PyTuple>,
        dtype: Option<DType>,
        persistent: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        wrapped(class, factory::ones(size, None, dtype, None, false)?, persistent)
    }

    /// A buffer with a copy of `values`, in the given shape.
    #[classmethod]
    #[pyo3(signature = (values, shape=None, *, dtype=None, persistent=true))]
    fn from_slice<'py>(
        class: &Bound<'py, PyType>,
        values: &Bound<'_, PyAny>,
        shape: Option<&Bound<'_, PyAny>>,
        dtype: Option<DType>,
        persistent: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut data = factory::tensor(values, dtype, None, false)?;
        if let Some(shape) = shape {
            data = PyTensor(data.0.reshape(&integers(shape)?)?);
        }
        wrapped(class, data, persistent)
    }

    /// Whether it is saved and loaded with its module.
    #[getter]
    fn persistent(this: &Bound<'_, Self>) -> bool {
        this.as_super().get().0.role() == Role::Buffer { persistent: true }
    }

    /// A plain tensor over the same memory.
    fn tensor(this: &Bound<'_, Self>) -> PyTensor {
        PyTensor(this.as_super().get().0.detach())
    }

    /// Puts the memory of `data` in this buffer; every holder of it sees the change.
    fn set_data(this: &Bound<'_, Self>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        this.as_super().get().0.set_content(data_for("Buffer", data)?.content());
        Ok(())
    }
}
