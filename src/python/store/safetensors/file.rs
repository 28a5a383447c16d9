//! Reading a safetensors file or its bytes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList};
use pyo3::{IntoPyObjectExt, ffi, intern};

use crate::error::err;
use crate::io::Source;
use crate::python::detach_if_long;
use crate::python::interop::buffer_protocol::borrow_bytes;
use crate::python::tensor::PyTensor;
use crate::python::tensor::subscript::{only_basic, subscripts};
use crate::store::safetensors::{Access, SafetensorsFile, check_subscripts};
use crate::tensor::{Array, Storage, kept_lines};
use crate::{Device, StorageKind, Subscript, Tensor};

#[pyclass(frozen, name = "SafetensorsFile", module = "fatwood._native")]
pub(crate) struct PySafetensorsFile(SafetensorsFile);

#[pymethods]
impl PySafetensorsFile {
    /// With `shares`, the tensors are views of the mapping that `maps` allows. A GPU as `device` overrides both.
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, maps: bool, shares: bool, device: Option<Device>) -> PyResult<Self> {
        let access = match (device, maps, shares) {
            (Some(device), ..) => Access::Upload(device),
            (None, true, true) => Access::View,
            (None, true, false) => Access::Copy,
            (None, false, _) => Access::Read,
        };
        Ok(Self(py.detach(|| SafetensorsFile::open(Source::open(&path)?, access))?))
    }

    #[staticmethod]
    fn from_bytes(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let source = Source::in_memory("<bytes>".into(), borrow_bytes(data)?);
        Ok(Self(data.py().detach(|| SafetensorsFile::open(source, Access::Read))?))
    }

    fn keys(&self) -> Vec<&str> {
        self.0.by_name().map(|position| self.0.name(position)).collect()
    }

    fn offset_keys(&self) -> Vec<&str> {
        self.0.by_offset().into_iter().map(|position| self.0.name(position)).collect()
    }

    fn metadata(&self) -> Option<&BTreeMap<String, String>> {
        self.0.metadata()
    }

    /// Raises unless it has a tensor called `name` that can be read.
    fn require(&self, name: &str) -> PyResult<()> {
        Ok(self.0.dtype(self.0.find(name)?).map(drop)?)
    }

    /// The dtype and the shape of a tensor, as the file spells them.
    fn describe(&self, name: &str) -> PyResult<(&'static str, Vec<usize>)> {
        let (dtype, shape) = self.0.describe(self.0.find(name)?)?;
        Ok((dtype, shape.into_vec()))
    }

    fn tensor<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let position = self.0.find(name)?;
        self.wrap(py, position, detach_if_long(py, self.0.cost(position), || self.0.tensor(position))?)
    }

    /// All tensors by name, in the order of their data.
    #[pyo3(signature = (checks_views=false))]
    fn tensors<'py>(&self, py: Python<'py>, checks_views: bool) -> PyResult<Bound<'py, PyDict>> {
        let (positions, tensors) = (self.0.by_offset(), PyDict::new(py));
        for (&position, tensor) in positions.iter().zip(py.detach(|| self.0.tensors(&positions, checks_views))?) {
            tensors.set_item(self.0.name(position), self.wrap(py, position, tensor)?)?;
        }
        Ok(tensors)
    }

    /// A slice by the official library's rules.
    fn slice(&self, name: &str, key: &Bound<'_, PyAny>) -> PyResult<PyTensor> {
        let position = self.0.find(name)?;
        let basic = match key.cast::<PyList>().map(|list| list.is_empty()) {
            Ok(true) => vec![Subscript::Range { start: None, end: Some(0), step: 1 }],
            Ok(false) => return Err(err!(Index, "Non empty lists are not implemented").into()),
            Err(_) => only_basic(&subscripts(key)?)
                .ok_or_else(|| err!(Index, "an index holds only integers, slices and ..."))?,
        };
        check_subscripts(&basic, self.0.shape(position))?;
        self.sliced(key.py(), position, &basic)
    }

    /// A slice by torch's rules, or None if torch must index the whole tensor, or refuse to.
    fn slice_for_torch(&self, name: &str, key: &Bound<'_, PyAny>) -> PyResult<Option<PyTensor>> {
        let position = self.0.find(name)?;
        if self.0.gives_bytes(position)? {
            return Ok(None);
        }
        let runs_forwards = |subscript: &Subscript| !matches!(subscript, Subscript::Range { step: ..1, .. });
        let fits =
            |basic: &Vec<_>| basic.iter().all(runs_forwards) && kept_lines(basic, self.0.shape(position)).is_ok();
        let basic = subscripts(key).ok().and_then(|entries| only_basic(&entries)).filter(fits);
        basic.map(|basic| self.sliced(key.py(), position, &basic)).transpose()
    }
}

impl PySafetensorsFile {
    /// A tensor that comes as its bytes becomes a tuple of those, its dtype's name and its shape.
    fn wrap<'py>(&self, py: Python<'py>, position: u32, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
        let dtype = self.0.dtype(position)?;
        match tensor.dtype() == dtype {
            true => PyTensor(tensor).into_bound_py_any(py),
            false => (PyTensor(tensor), dtype.name(), self.0.shape(position)).into_bound_py_any(py),
        }
    }

    fn sliced(&self, py: Python<'_>, position: u32, basic: &[Subscript]) -> PyResult<PyTensor> {
        Ok(PyTensor(detach_if_long(py, self.0.cost(position), || self.0.slice(position, basic))?))
    }
}

/// For each tensor in `data`: its name, and a dict of its shape, its dtype and a `bytearray` of its data.
#[pyfunction]
pub(crate) fn deserialize_safetensors<'py>(data: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    let (py, PySafetensorsFile(file)) = (data.py(), PySafetensorsFile::from_bytes(data)?);
    let (items, mut targets) = (PyList::empty(py), Vec::new());
    for position in file.by_offset() {
        let ((dtype, shape), item) = (file.describe(position)?, PyDict::new(py));
        let bytes = match file.copy_if_small(position) {
            Some(value) => PyByteArray::new(py, value.storage().bytes()),
            None => {
                let (bytes, storage) = unwritten(py, file.data_len(position))?;
                targets.push((position, Array::new(storage, file.dtype(position)?, file.shape(position))?));
                bytes
            }
        };
        item.set_item(intern!(py, "shape"), &shape[..])?;
        item.set_item(intern!(py, "dtype"), dtype)?;
        item.set_item(intern!(py, "data"), bytes)?;
        items.append((file.name(position), item))?;
    }
    // SAFETY: the bytearrays are new, and have not been handed out.
    py.detach(|| unsafe { file.fill(targets) })?;
    Ok(items)
}

/// A new bytearray, which the caller is to fill through the storage before anyone else sees it. Zeroing costs a pass.
fn unwritten(py: Python<'_>, len: usize) -> PyResult<(Bound<'_, PyByteArray>, Storage)> {
    // SAFETY: with a null source, this call only allocates. It returns a new reference, or null with an error set.
    let bytes = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyByteArray_FromStringAndSize(std::ptr::null(), len as isize))?
    };
    let bytes = bytes.cast_into::<PyByteArray>()?;
    // SAFETY: the bytearray has `len` writable bytes, and no one can resize it before it is handed out.
    let storage =
        unsafe { Storage::from_raw(Arc::new(bytes.clone().unbind()), bytes.data(), len, true, StorageKind::Borrowed) };
    Ok((bytes, storage))
}
