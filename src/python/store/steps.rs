//! The Rust side of `fatwood.Checkpoints`.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

use crate::store::Steps;

#[pyclass(frozen, name = "Steps", module = "fatwood._native")]
pub(crate) struct PySteps(Steps);

#[pymethods]
impl PySteps {
    #[new]
    fn new(folder: PathBuf) -> Self {
        Self(Steps(folder))
    }

    fn path(&self, step: u64) -> OsString {
        self.0.path(step).into_os_string()
    }

    fn all(&self, py: Python<'_>) -> PyResult<Vec<u64>> {
        Ok(py.detach(|| self.0.list())?)
    }

    fn create(&self, py: Python<'_>) -> PyResult<()> {
        Ok(py.detach(|| self.0.create())?)
    }

    fn prune(&self, py: Python<'_>, saved: u64, keep: usize, damaged: Vec<u64>) -> PyResult<()> {
        Ok(py.detach(|| self.0.prune(saved, keep, &damaged))?)
    }
}
