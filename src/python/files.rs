//! Calls on files that Python's own cannot make on every system.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::Error;

/// `os.replace`, which on Windows also replaces a file that tensors map.
#[pyfunction]
pub(super) fn replace_file(py: Python<'_>, source: PathBuf, target: PathBuf) -> PyResult<()> {
    Ok(py.detach(|| crate::io::replace_file(&source, &target).map_err(|error| Error::io(&target, error)))?)
}
