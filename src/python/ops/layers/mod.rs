//! The layers whose arguments take more than converting: bags of embeddings, recurrent layers and resampling.

mod bags;
mod recurrent;
mod resample;

use pyo3::prelude::*;

/// Adds the functions that torch has at its top level.
pub(super) fn register_ops(module: &Bound<'_, PyModule>) -> PyResult<()> {
    recurrent::register(module)
}

/// Adds the functions of `nn.functional`.
pub(super) fn register_functional(module: &Bound<'_, PyModule>) -> PyResult<()> {
    bags::register(module)?;
    resample::register(module)
}
