//! The `fatwood._native` extension. It converts arguments, results and errors, and holds no logic.

mod errors;
mod exit;
mod files;
mod interop;
mod ops;
mod settings;
mod store;
mod tensor;

use pyo3::marker::Ungil;
use pyo3::prelude::*;

use self::tensor::{factory, nested, subscript};

/// Work on fewer bytes than this is over before another thread could make use of the GIL.
const MIN_BYTES_TO_RELEASE_GIL: usize = 64 << 10;

/// Runs `work`, which touches about `bytes`, without the GIL if it is long.
fn detach_if_long<T: Ungil>(py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Ungil) -> T {
    if bytes < MIN_BYTES_TO_RELEASE_GIL { work() } else { py.detach(work) }
}

/// On a thread of Python's, runs `work` without the GIL. On any other it does nothing, since that must not wait for the GIL.
fn release_gil(work: &mut (dyn FnMut() + Send + '_)) {
    // SAFETY: this function only reads a thread-local, and may be called without the GIL.
    if !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
        Python::try_attach(|py| py.detach(work));
    }
}

/// The name of an object's class, for errors.
fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().fully_qualified_name().map_or_else(|_| "an unknown type".into(), |name| name.to_string())
}

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        files::replace_file,
        interop::dispatch::{Switch, set_gradient_guard, set_metaclass, swap_torch_scope, torch_scope},
        interop::dlpack::from_dlpack,
        interop::numpy::{adopt_arrays, from_numpy},
        interop::torch::require_memory,
        ops::fused::{fused_conv, fused_linear, quantize_input_of, stored_by_columns},
        settings::{get_num_threads, limit_simd, manual_seed, set_num_threads, simd_levels},
        store::adapter::PyAdapter,
        store::contents::PyContents,
        store::filter::PyPathFilter,
        store::handle::{PyCaptured, PyStore},
        store::module::{apply, collect, move_module},
        store::remap::PyKeyRemapper,
        store::report::{PyApplyResult, PyMismatch, PyVerification},
        store::safetensors::{
            PySafetensorsFile, deserialize_safetensors, safetensors_dtypes, save_safetensors, serialize_safetensors,
            spell_for_safetensors,
        },
        store::snapshot::{PySnapshot, fill},
        store::steps::PySteps,
        store::tree::PyBranch,
        tensor::PyTensor,
        tensor::allocator::with_allocator,
        tensor::copying::_unpickle,
        tensor::device::{PyDevice, device_count, is_available, synchronize},
        tensor::dtype::PyDType,
        tensor::factory::{arange, full, full_like, initial, ones, ones_like, rand, randn, tensor, zeros, zeros_like},
        tensor::state::{PyBuffer, PyParameter},
    };

    #[pymodule_export]
    const DEBUG_BUILD: bool = cfg!(debug_assertions);

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::error::always_diagnose();
        crate::parallel::INTERRUPT
            .get_or_init(|| || Ok(Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?));
        crate::parallel::RELEASE_GIL.get_or_init(|| super::release_gil);
        crate::cuda::FRAMEWORK.get_or_init(|| super::tensor::allocator::TORCH);
        super::exit::register(module.py())?;
        super::interop::dispatch::route_factories(module)?;
        super::ops::add_modules(module)
    }
}
