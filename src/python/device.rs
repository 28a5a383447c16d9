//! `fatwood.Device`, and the arguments of `to`.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use super::errors::type_error;
use super::tensor::PyTensor;
use super::type_name;
use crate::{DType, Device};

/// Where a tensor's memory is. It equals its name, which `str()` gives.
#[pyclass(frozen, name = "Device", module = "fatwood")]
pub(super) struct PyDevice(pub Device);

#[pymethods]
impl PyDevice {
    #[new]
    fn new(name: Device) -> Self {
        Self(name)
    }

    /// The kind of device.
    #[getter]
    fn r#type(&self) -> &'static str {
        match self.0 {
            Device::Cpu => "cpu",
        }
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.0)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        other.extract::<Device>().is_ok_and(|other| other == self.0)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, &self.__str__()).hash()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.__str__(),))
    }
}

impl FromPyObject<'_, '_> for Device {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<PyDevice>() {
            Ok(own) => Ok(own.get().0),
            Err(_) if object.is_instance_of::<PyString>() || type_name(&object) == "torch.device" => {
                Ok(object.str()?.to_str()?.parse()?)
            }
            Err(_) => Err(type_error(format!("expected a device, such as \"cpu\", not {}", type_name(&object)))),
        }
    }
}

/// What a call of `to` asks for: a device, a dtype, both, or those of another tensor.
pub(super) fn destination(
    arguments: &Bound<'_, PyTuple>,
    mut device: Option<Device>,
    mut dtype: Option<DType>,
) -> PyResult<(Option<Device>, Option<DType>)> {
    for argument in arguments.iter().filter(|argument| !argument.is_none()) {
        let is_repeated = if let Ok(other) = argument.cast::<PyTensor>() {
            device.replace(other.get().0.device()).is_some() | dtype.replace(other.get().0.dtype()).is_some()
        } else {
            match argument.extract::<DType>() {
                Ok(found) => dtype.replace(found).is_some(),
                Err(error) if type_name(&argument).to_lowercase().contains("type") => return Err(error),
                Err(_) => device.replace(argument.extract()?).is_some(),
            }
        };
        if is_repeated {
            return Err(type_error("to() takes one device and one dtype at most".into()));
        }
    }
    Ok((device, dtype))
}
