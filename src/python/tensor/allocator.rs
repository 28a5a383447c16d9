//! What the CUDA layer needs from a framework in the same process: its allocator, its streams and its cache.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::Result;
use crate::cuda::{self, Allocated, Allocator, DEFAULT_STREAM, Framework};
use crate::python::errors::value_error;
use crate::python::exit;
use crate::python::interop::torch::cuda_if_started;

/// Torch calls the default stream zero.
fn stream_handle(stream: usize) -> usize {
    stream.max(DEFAULT_STREAM)
}

/// Calls `work` with `torch.cuda`, if torch uses a GPU. A failure is no reason to fail a load.
fn ask_torch<T>(work: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>) -> Option<T> {
    Python::try_attach(|py| cuda_if_started(py).and_then(|cuda| cuda.map(work).transpose()).ok())??
}

pub(in crate::python) const TORCH: Framework = Framework {
    current_stream: |index| {
        ask_torch(|cuda| cuda.call_method1("current_stream", (index,))?.getattr("cuda_stream")?.extract())
            .map(stream_handle)
    },
    empty_cache: || _ = ask_torch(|cuda| cuda.call_method0("empty_cache").map(drop)),
};

struct PyAllocator(Py<PyAny>);

impl Allocator for PyAllocator {
    fn allocate(&self, index: u32, lens: &[usize]) -> Result<Allocated> {
        let ask = |py: Python<'_>| {
            let (blocks, stream): (Vec<(usize, Py<PyAny>)>, usize) = self.0.call1(py, (index, lens))?.extract(py)?;
            if blocks.len() != lens.len() {
                return Err(value_error(format!("the allocator gave {} blocks, not {}", blocks.len(), lens.len())));
            }
            let blocks = blocks.into_iter().map(|(address, owner)| (address, Arc::new(owner) as _)).collect();
            Ok(Allocated { blocks, stream: stream_handle(stream) })
        };
        Ok(exit::attach(ask)?)
    }
}

/// Calls `work`, whose new tensors on GPUs get their memory from `allocate(device_index, lengths)`.
///
/// That returns an address and its owner for each length, and the stream that the memory was last used on.
#[pyfunction]
pub(crate) fn with_allocator<'py>(allocate: Py<PyAny>, work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the only caller, `fatwood.torch`, gives the addresses of new tensors of torch's, and its current stream.
    unsafe { cuda::with_allocator(Arc::new(PyAllocator(allocate)), || work.call0()) }
}
