//! Whatever Python may save or load, as snapshots with labels.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyString};

use super::labels;
use super::module::ModuleDescription;
use super::snapshot::{PySnapshot, unwrap_all};
use crate::formats::Labels;
use crate::prelude::*;
use crate::python::errors::{about_tensor, type_error};
use crate::python::exit;
use crate::python::interop::numpy::describe_swapped;
use crate::python::tensor::PyTensor;
use crate::python::tensor::factory::borrow;
use crate::store::{Contents, ModuleTree};
use crate::tensor::Foreign;
use crate::{LayoutMap, TensorSnapshot};

/// The tensors and labels for one call, which takes them and leaves this empty.
#[pyclass(name = "Contents", module = "fatwood._native")]
pub(crate) struct PyContents(pub Contents);

#[pymethods]
impl PyContents {
    #[staticmethod]
    fn of_module(module: ModuleDescription) -> Self {
        Self(Contents::of_module(ModuleTree::of(&module)))
    }

    #[staticmethod]
    fn of_snapshots(snapshots: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Contents { snapshots: unwrap_all(snapshots)?, ..Contents::default() }))
    }

    #[staticmethod]
    fn of_mapping(
        tensors: &Bound<'_, PyAny>,
        metadata: &Bound<'_, PyAny>,
        scalars: &Bound<'_, PyAny>,
        layout: Option<LayoutMap>,
    ) -> PyResult<Self> {
        let mut snapshots = Vec::with_capacity(tensors.cast::<PyDict>().map_or(0, PyDictMethods::len));
        // A big-endian array's snapshot is a closure, which keeps the array alive, and which its other names must share.
        let mut closures = HashMap::<usize, TensorSnapshot>::default();
        let add = |name: &str, value: &Bound<'_, PyAny>| {
            let mut snapshot = snapshot_of(name, value).map_err(|error| about_tensor(value.py(), error, name))?;
            if !value.is_instance_of::<PyTensor>() && describe_swapped(value)?.is_some() {
                snapshot = closures.entry(value.as_ptr().addr()).or_insert(snapshot).clone().with_path(name);
            }
            snapshots.push(snapshot);
            Ok(())
        };
        Foreign::keeping_ties(|| labels::each_entry("the state", tensors, add))?;
        let metadata = labels::strings("metadata", metadata)?.into_iter().collect();
        Ok(Self(Contents::labelled(
            snapshots,
            Labels { metadata, scalars: labels::scalars(scalars)?, layout: layout.unwrap_or_default(), tree: None },
        )?))
    }
}

pub(super) fn snapshot_of(name: &str, value: &Bound<'_, PyAny>) -> PyResult<TensorSnapshot> {
    if let Ok(tensor) = value.cast::<PyTensor>() {
        return Ok(TensorSnapshot::from_tensor(name, &tensor.get().0));
    }
    if let Ok(snapshot) = value.cast::<PySnapshot>() {
        return Ok(snapshot.get().0.clone().with_path(name));
    }
    // Big-endian arrays are converted one at a time, as they are needed.
    let Some((dtype, shape)) = describe_swapped(value)? else {
        return Ok(TensorSnapshot::from_tensor(name, &borrow(value).map_err(|error| with_advice(error, value))?));
    };
    let array = value.clone().unbind();
    Ok(TensorSnapshot::from_closure(name, dtype, &shape, move || Ok(exit::attach(|py| borrow(array.bind(py)))?))?)
}

/// Says where a training checkpoint's numbers, strings and nested dicts belong.
fn with_advice(error: PyErr, value: &Bound<'_, PyAny>) -> PyErr {
    let advice = match value {
        _ if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() => "numbers go in scalars=",
        _ if value.is_instance_of::<PyString>() => "text goes in metadata=",
        _ if value.is_instance_of::<PyDict>() => "a state is flat, so join the names with dots, or use save_tree",
        _ => return error,
    };
    type_error(format!("{}; {advice}", error.value(value.py())))
}

impl PyContents {
    pub fn take(&mut self) -> Contents {
        std::mem::take(&mut self.0)
    }
}
