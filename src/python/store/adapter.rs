//! The Rust side of the adapter classes in `fatwood._adapters`.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;

use super::snapshot::{PySnapshot, unwrap_all, wrap_all};
use crate::adapters::{
    AdaptContext, Adapter, BurnToPyTorchAdapter, ChainAdapter, HalfPrecisionAdapter, JoinAdapter, PyTorchToBurnAdapter,
    SplitAdapter,
};
use crate::python::exit;
use crate::{DType, Layout, Result, TensorSnapshot};

#[pyclass(frozen, name = "Adapter", module = "fatwood._native")]
pub(crate) struct PyAdapter(Arc<dyn Adapter>);

fn wrap(adapter: impl Adapter + 'static) -> PyAdapter {
    PyAdapter(Arc::new(adapter))
}

#[pymethods]
impl PyAdapter {
    #[staticmethod]
    fn chain(adapters: Vec<PyRef<'_, Self>>) -> Self {
        wrap(ChainAdapter::new(adapters.iter().map(|adapter| adapter.0.clone()).collect()))
    }

    #[staticmethod]
    fn convert(to: &str, variants: BTreeMap<String, String>) -> PyResult<Self> {
        let variants = variants.iter();
        Ok(match to.parse()? {
            Layout::Burn => wrap(
                variants.fold(PyTorchToBurnAdapter::new(), |adapter, (path, name)| adapter.with_variant(path, name)),
            ),
            Layout::PyTorch => wrap(
                variants.fold(BurnToPyTorchAdapter::new(), |adapter, (path, name)| adapter.with_variant(path, name)),
            ),
        })
    }

    /// The adapter, and the kinds that it converts.
    #[staticmethod]
    fn half(dtype: DType, modules: Option<Vec<String>>, without: Vec<String>) -> PyResult<(Self, Vec<String>)> {
        let mut adapter = HalfPrecisionAdapter::new(dtype)?;
        if let Some(modules) = modules {
            adapter = adapter.with_modules(&modules);
        }
        let adapter = without.iter().try_fold(adapter, |adapter, kind| adapter.without_module(kind))?;
        Ok((wrap(adapter.clone()), adapter.modules().into()))
    }

    #[staticmethod]
    fn split(whole: &str, parts: Vec<String>, dim: isize, sizes: Option<Vec<usize>>) -> Self {
        let adapter = SplitAdapter::new(whole, &parts, dim);
        wrap(sizes.iter().fold(adapter, |adapter, sizes| adapter.with_sizes(sizes)))
    }

    #[staticmethod]
    fn join(parts: Vec<String>, whole: &str, dim: isize) -> Self {
        wrap(JoinAdapter::new(&parts, whole, dim))
    }

    #[staticmethod]
    fn custom(adapt_all: Py<PyAny>, layout: Option<&str>) -> PyResult<Self> {
        Ok(wrap(Custom { adapt_all, layout: layout.map(str::parse).transpose()? }))
    }

    #[getter(layout)]
    fn layout_name(&self) -> Option<&'static str> {
        self.0.layout().map(Layout::name)
    }

    fn run(&self, snapshots: &Bound<'_, PyAny>) -> PyResult<Vec<PySnapshot>> {
        Ok(wrap_all(self.0.adapt(unwrap_all(snapshots)?, &mut AdaptContext::default())?))
    }
}

/// An adapter that is written in Python.
struct Custom {
    adapt_all: Py<PyAny>,
    layout: Option<Layout>,
}

impl Adapter for Custom {
    fn adapt(&self, snapshots: Vec<TensorSnapshot>, _: &mut AdaptContext<'_>) -> Result<Vec<TensorSnapshot>> {
        Ok(exit::attach(|py| unwrap_all(&self.adapt_all.bind(py).call1((wrap_all(snapshots),))?))?)
    }

    fn layout(&self) -> Option<Layout> {
        self.layout
    }
}

impl Adapter for PyAdapter {
    fn adapt(&self, snapshots: Vec<TensorSnapshot>, context: &mut AdaptContext<'_>) -> Result<Vec<TensorSnapshot>> {
        self.0.adapt(snapshots, context)
    }

    fn layout(&self) -> Option<Layout> {
        self.0.layout()
    }
}

impl FromPyObject<'_, '_> for PyAdapter {
    type Error = PyErr;

    /// An adapter, a function of one snapshot, or a list of those.
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let compiled = object.py().import("fatwood._adapters")?.call_method1("to_native", (object,))?;
        Ok(Self(compiled.cast::<Self>()?.get().0.clone()))
    }
}
