//! Turns the crate's errors into exceptions, and exceptions into errors.

mod remedy;

pub(super) use remedy::{for_route, in_python};

use std::io;
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyException, PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Route;
use crate::python::exit;
use crate::python::store::report::PyApplyResult;
use crate::{BoxError, Diagnostic, Error, Fact, Remedy, SnapshotFailure};

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Aborted(error.into())
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        exit::attach(|py| to_exception(py, error).unwrap_or_else(|failure| failure))
    }
}

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("fatwood._errors")?.getattr(name)
}

fn to_exception(py: Python<'_>, error: Error) -> PyResult<PyErr> {
    let Diagnostic { error, file, tensor, expected, found, remedy } = *error.into_flat_diagnostic();
    let message = followed_by(error.to_string(), remedy.as_ref());
    let new = |name| class(py, name)?.call1((&message,));
    let route = if let Error::Apply(result) = &error { result.route.clone() } else { Route::default() };
    let exception = match error {
        Error::Value(_) => new("InvalidValueError")?,
        Error::Type(_) => new("InvalidTypeError")?,
        Error::Index(_) => new("InvalidIndexError")?,
        Error::Format(_) => new("FormatError")?,
        Error::Checksum(_) => new("ChecksumError")?,
        Error::Limit(_) => new("LimitError")?,
        Error::OutOfMemory(_) => new("OutOfMemoryError")?,
        Error::Cuda(_) => new("CudaError")?,
        Error::CudaOutOfMemory(_) => new("CudaOutOfMemoryError")?,
        Error::Apply(result) => class(py, "ApplyError")?.call1((result.report(for_route), PyApplyResult(*result)))?,
        Error::Snapshot { tensor, kind, source } => {
            let kind = match kind {
                SnapshotFailure::Io => "io",
                SnapshotFailure::Data => "data",
                SnapshotFailure::Panic => "panic",
            };
            let exception = class(py, "SnapshotError")?.call1((&message, tensor, kind))?;
            PyErr::from_value(exception.clone()).set_cause(py, source.downcast::<PyErr>().ok().map(|cause| *cause));
            exception
        }
        Error::Aborted(cause) => match cause.downcast::<PyErr>() {
            Ok(original) => return Ok(*original),
            Err(_) => new("Error")?,
        },
        Error::Io { path, source, hint } => return os_error(py, path, &source, hint, remedy.as_ref()),
        diagnosed @ Error::Diagnosed(_) => return to_exception(py, diagnosed),
    };
    // What is unknown stays None, the default of the class.
    for (name, text) in [("file", file), ("tensor", tensor)] {
        text.map(|text| exception.setattr(name, text)).transpose()?;
    }
    for (name, fact) in [("expected", expected), ("found", found)] {
        fact.map(|fact| exception.setattr(name, fact_to_object(py, fact)?)).transpose()?;
    }
    with_remedy(exception, remedy.as_ref(), &route)
}

/// The command line relies on this form when it puts its own wording in place of Python's.
fn followed_by(message: String, remedy: Option<&Remedy>) -> String {
    match remedy {
        Some(remedy) => format!("{message}; {}", in_python(remedy)),
        None => message,
    }
}

fn with_remedy(exception: Bound<'_, PyAny>, remedy: Option<&Remedy>, route: &Route) -> PyResult<PyErr> {
    if let Some(remedy) = remedy {
        exception.setattr("remedy", remedy::to_object(exception.py(), remedy, route)?)?;
    }
    Ok(PyErr::from_value(exception))
}

fn fact_to_object(py: Python<'_>, fact: Fact) -> PyResult<Bound<'_, PyAny>> {
    match fact {
        Fact::Number(number) => number.into_bound_py_any(py),
        Fact::Shape(shape) => PyTuple::new(py, shape).map(Bound::into_any),
        Fact::Name(name) => name.into_bound_py_any(py),
    }
}

fn os_error(
    py: Python<'_>,
    path: PathBuf,
    source: &io::Error,
    hint: Option<&str>,
    remedy: Option<&Remedy>,
) -> PyResult<PyErr> {
    let code = errno(py, source)?;
    let mut reason = match code {
        // Windows' own codes come with a message that says more.
        Some(code) if source.get_ref().is_none() && (cfg!(unix) || source.raw_os_error().is_none()) => {
            py.import("os")?.call_method1("strerror", (code,))?.to_string()
        }
        _ => source.to_string(),
    };
    if let Some(hint) = hint {
        reason = format!("{reason}; {hint}");
    }
    // With a code, `OSError` turns itself into the matching subclass.
    let exception = py.get_type::<PyOSError>().call1((code, followed_by(reason, remedy), path.into_os_string()))?;
    with_remedy(exception, remedy, &Route::default())
}

fn errno(py: Python<'_>, error: &io::Error) -> PyResult<Option<i32>> {
    let name = match (error.raw_os_error(), error.kind()) {
        (Some(code), _) if cfg!(unix) => return Ok(Some(code)),
        // Python translates Windows' codes.
        (Some(code), _) if cfg!(windows) => {
            return py.get_type::<PyOSError>().call1((0, "", py.None(), code))?.getattr("errno")?.extract();
        }
        (_, io::ErrorKind::TimedOut) if cfg!(windows) => "ETIMEDOUT",
        (_, io::ErrorKind::NotFound) => "ENOENT",
        (_, io::ErrorKind::AlreadyExists) => "EEXIST",
        (_, io::ErrorKind::IsADirectory) => "EISDIR",
        (_, io::ErrorKind::PermissionDenied) => "EACCES",
        (_, io::ErrorKind::InvalidInput) => "EINVAL",
        _ => return Ok(None),
    };
    py.import("errno")?.getattr(name)?.extract()
}

/// What a snapshot's closure raised, as its failure. `KeyboardInterrupt` and its like pass through unwrapped.
pub(super) fn closure_failure(py: Python<'_>, error: PyErr) -> BoxError {
    if !error.is_instance_of::<PyException>(py) {
        return Error::from(error).into();
    }
    let kind = if error.is_instance_of::<PyOSError>(py) { SnapshotFailure::Io } else { SnapshotFailure::Data };
    // The code that reads the snapshot fills in the tensor's name.
    Error::Snapshot { tensor: String::new(), kind, source: error.into() }.into()
}

pub(super) fn type_error(message: String) -> PyErr {
    Error::Type(message).into()
}

pub(super) fn value_error(message: String) -> PyErr {
    Error::Value(message).into()
}

/// Puts `subject` before the message of a `TypeError`, `BufferError` or `ValueError`, and keeps its data.
pub(super) fn about(py: Python<'_>, error: PyErr, subject: &str) -> PyErr {
    let message = format!("{subject}: {}", error.value(py));
    let reworded = if error.is_instance_of::<PyTypeError>(py) {
        type_error(message)
    } else if error.is_instance_of::<PyBufferError>(py) {
        return PyBufferError::new_err(message);
    } else if class(py, "LimitError").is_ok_and(|limit| error.is_instance(py, &limit)) {
        Error::Limit(message).into()
    } else if error.is_instance_of::<PyValueError>(py) {
        value_error(message)
    } else {
        return error;
    };
    copy_data(py, &error, &reworded).err().unwrap_or(reworded)
}

/// [`about`] for a tensor, whose name also becomes the exception's `tensor`.
pub(super) fn about_tensor(py: Python<'_>, error: PyErr, name: &str) -> PyErr {
    with_attribute(py, about(py, error, &format!("tensor {name:?}")), "tensor", name)
}

/// [`about`] for a keyword argument. The command line reads `_option` to name its own flag instead.
pub(super) fn about_option(py: Python<'_>, error: PyErr, keyword: &str) -> PyErr {
    let is_reworded = error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyValueError>(py);
    let error = about(py, error, &format!("{keyword}="));
    if is_reworded { with_attribute(py, error, "_option", keyword) } else { error }
}

/// Sets an attribute, unless it has a value already or the exception is not one of ours.
fn with_attribute(py: Python<'_>, error: PyErr, attribute: &str, value: &str) -> PyErr {
    let set = || -> PyResult<()> {
        if is_ours(py, &error)? && error.value(py).getattr_opt(attribute)?.is_none_or(|old| old.is_none()) {
            error.value(py).setattr(attribute, value)?;
        }
        Ok(())
    };
    set().err().unwrap_or(error)
}

fn is_ours(py: Python<'_>, error: &PyErr) -> PyResult<bool> {
    Ok(error.is_instance(py, &class(py, "Error")?))
}

fn copy_data(py: Python<'_>, source: &PyErr, target: &PyErr) -> PyResult<()> {
    if is_ours(py, source)? {
        for name in ["file", "tensor", "expected", "found", "remedy"] {
            target.value(py).setattr(name, source.value(py).getattr(name)?)?;
        }
    }
    Ok(())
}
