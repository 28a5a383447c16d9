//! `fatwood.DType`, and the arguments that convert to one.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

use crate::DType;
use crate::python::errors::type_error;
use crate::python::interop::dispatch;
use crate::python::type_name;

/// The type of a tensor's elements. It equals its name, which `str()` gives.
#[pyclass(frozen, name = "DType", module = "fatwood")]
pub(crate) struct PyDType(DType);

#[pymethods]
impl PyDType {
    #[new]
    fn new(py: Python<'_>, name: DType) -> PyResult<Py<Self>> {
        Ok(name.into_pyobject(py)?.cast_into()?.unbind())
    }

    /// The bytes of one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    /// Whether this is float64, float32, float16 or bfloat16.
    #[getter]
    fn is_floating_point(&self) -> bool {
        self.0.is_float()
    }

    fn __str__(&self) -> &'static str {
        self.0.name()
    }

    fn __repr__(&self) -> String {
        format!("fatwood.{}", self.0)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        other.cast::<Self>().is_ok_and(|other| other.get().0 == self.0)
            || other.extract::<&str>().is_ok_and(|name| name == self.0.name())
            || dispatch::is_active()
                && type_name(other) == "torch.dtype"
                && other.extract::<DType>().is_ok_and(|other| other == self.0)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, self.0.name()).hash()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (&'static str,)) {
        (py.get_type::<Self>(), (self.0.name(),))
    }
}

impl<'py> IntoPyObject<'py> for DType {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    /// Each dtype is one object, so `is` works.
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static OBJECTS: [PyOnceLock<Py<PyDType>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];
        Ok(OBJECTS[self as usize].get_or_try_init(py, || Py::new(py, PyDType(self)))?.bind(py).clone().into_any())
    }
}

impl FromPyObject<'_, '_> for DType {
    type Error = PyErr;

    /// Ours, a name, NumPy's, torch's, or one of `float`, `int` and `bool`.
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(own) = object.cast::<PyDType>() {
            return Ok(own.get().0);
        }
        let name = match object.cast::<PyType>() {
            Ok(class) => class.name()?.to_string(),
            Err(_) if object.is_instance_of::<PyString>() || type_name(&object).to_lowercase().contains("dtype") => {
                object.str()?.to_string()
            }
            Err(_) => {
                return Err(type_error(format!(
                    "expected a dtype, such as fatwood.float32, not {}",
                    type_name(&object)
                )));
            }
        };
        Ok(match name.trim_start_matches("torch.") {
            "float" if object.is_instance_of::<PyType>() => Self::F64,
            "int" if object.is_instance_of::<PyType>() => Self::I64,
            "bool_" => Self::Bool,
            name => name.parse()?,
        })
    }
}
