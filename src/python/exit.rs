//! Keeps the interpreter's exit from crashing while a daemon thread is in a long call.

use pyo3::prelude::*;

use crate::parallel::dismissal;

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
