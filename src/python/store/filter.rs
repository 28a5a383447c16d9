//! `fatwood.PathFilter`, and the arguments that convert to one.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::PathFilter;
use crate::python::errors::type_error;
use crate::python::exit;
use crate::python::type_name;

/// Chooses the tensors that meet any of its criteria; with none, nothing. Each method returns a new filter.
#[pyclass(frozen, name = "PathFilter", module = "fatwood")]
pub(crate) struct PyPathFilter(PathFilter);

#[pymethods]
impl PyPathFilter {
    #[new]
    fn new() -> Self {
        Self(PathFilter::new())
    }

    /// A filter that chooses everything.
    #[staticmethod]
    fn all() -> Self {
        Self(PathFilter::all())
    }

    /// Also chooses the paths in which any of `patterns` is found.
    #[pyo3(signature = (*patterns))]
    fn with_regex(&self, patterns: Vec<String>) -> PyResult<Self> {
        Ok(Self(patterns.iter().try_fold(self.0.clone(), |filter, pattern| filter.with_regex(pattern))?))
    }

    /// Also chooses these very paths.
    #[pyo3(signature = (*paths))]
    fn with_full_path(&self, paths: Vec<String>) -> Self {
        Self(paths.iter().fold(self.0.clone(), |filter, path| filter.with_full_path(path)))
    }

    /// Also chooses what `predicate(path, container_path)` accepts.
    fn with_predicate(&self, predicate: Py<PyAny>) -> Self {
        Self(with_predicate(self.0.clone(), predicate))
    }

    /// Whether it chooses the tensor at `path`, inside the containers of `container_path`.
    #[pyo3(signature = (path, container_path=""))]
    fn matches(&self, path: &str, container_path: &str) -> PyResult<bool> {
        Ok(self.0.matches(path, container_path)?)
    }

    /// The number of its regexes, paths and predicates; one if it chooses everything.
    fn criteria_count(&self) -> usize {
        self.0.criteria_count()
    }

    /// Whether it has no criterion, and so chooses nothing.
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn __or__(&self, other: &Self) -> Self {
        Self(self.0.clone().or(other.0.clone()))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

fn with_predicate(filter: PathFilter, predicate: Py<PyAny>) -> PathFilter {
    filter.with_fallible_predicate(move |path, containers| {
        Ok(exit::attach(|py| predicate.bind(py).call1((path, containers))?.is_truthy())?)
    })
}

impl FromPyObject<'_, '_> for PathFilter {
    type Error = PyErr;

    /// A filter, a regex, a predicate, or a list of those.
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let one = |object: &Bound<'_, PyAny>| match object.cast::<PyPathFilter>() {
            Ok(filter) => Ok(filter.get().0.clone()),
            Err(_) if object.is_instance_of::<PyString>() => Ok(Self::new().with_regex(object.extract()?)?),
            Err(_) if object.is_callable() => Ok(with_predicate(Self::new(), object.clone().unbind())),
            Err(_) => Err(type_error(format!(
                "a filter is a PathFilter, a regex as a string, or a predicate, not {}",
                type_name(object)
            ))),
        };
        if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            return object.try_iter()?.try_fold(Self::new(), |all, item| Ok(all.or(one(&item?)?)));
        }
        one(&object)
    }
}
