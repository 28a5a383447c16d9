//! Keeps the interpreter's exit from crashing while a daemon thread is in a long call.

use pyo3::prelude::*;

use crate::parallel::dismissal;

/// `Python::attach` for a callback, which a daemon thread may reach after the interpreter has gone. It then waits for
/// the end of the process. The thread that finalizes keeps its state, so a `__del__` can still load and save.
pub(super) fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> T {
    // SAFETY: both functions may be called without the GIL, and at any time.
    let is_gone = unsafe { pyo3::ffi::Py_IsInitialized() == 0 && pyo3::ffi::PyGILState_GetThisThreadState().is_null() };
    if is_gone {
        loop {
            std::thread::park();
        }
    }
    Python::attach(work)
}

#[pyfunction]
fn dismiss_workers(py: Python<'_>) {
    py.detach(dismissal::dismiss_workers);
}

#[cfg(unix)]
#[pyfunction]
fn forget_workers() {
    dismissal::forget_workers();
}

pub(super) fn register(py: Python<'_>) -> PyResult<()> {
    // Later versions leave such a thread waiting, with its stack intact.
    if py.version_info() < (3, 14) {
        py.import("atexit")?.call_method1("register", (wrap_pyfunction!(dismiss_workers, py)?,))?;
        #[cfg(unix)]
        {
            use pyo3::types::IntoPyDict;
            let hooks = [("after_in_child", wrap_pyfunction!(forget_workers, py)?)].into_py_dict(py)?;
            py.import("os")?.call_method("register_at_fork", (), Some(&hooks))?;
        }
    }
    Ok(())
}
