//! Settings of the whole process: the number of threads, the instruction set and the random seed.

use pyo3::prelude::*;

use super::errors::type_error;
use crate::Scalar;

/// The number of threads that compute and copy: by default one for each usable processor, up to 16.
#[pyfunction]
pub(super) fn get_num_threads() -> usize {
    crate::num_threads()
}

/// Sets the number of threads that compute and copy, for the whole process.
#[pyfunction]
pub(super) fn set_num_threads(count: isize) -> PyResult<()> {
    Ok(crate::set_num_threads(count.try_into().unwrap_or(0))?)
}

/// For tests: the instruction sets that this processor has kernels for, the fastest first.
#[pyfunction]
pub(super) fn simd_levels() -> Vec<&'static str> {
    crate::ops::internal::simd_levels()
}

/// For tests: makes the whole process use one of `simd_levels()`. No operation may be running.
#[pyfunction]
pub(super) fn limit_simd(level: &str) -> PyResult<()> {
    Ok(crate::ops::internal::limit_simd(level)?)
}

/// Makes the layers and random tensors that are defined from here on repeatable, in whatever order they are read.
#[pyfunction]
pub(super) fn manual_seed(seed: Scalar) -> PyResult<()> {
    match seed {
        Scalar::Float(_) => return Err(type_error(format!("a seed is an integer, not {seed}"))),
        Scalar::Int(_) | Scalar::UInt(_) | Scalar::Bool(_) => {
            crate::manual_seed(seed.truncated().unwrap_or_default() as u64)
        }
    }
    Ok(())
}
