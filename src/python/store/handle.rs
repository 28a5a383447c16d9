//! The Rust side of `fatwood.Store`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::adapter::PyAdapter;
use super::contents::PyContents;
use super::labels;
use super::remote::PyBucket;
use super::report::PyVerification;
use super::snapshot::{PySnapshot, read_and_warn, wrap_all};
use crate::parallel::ForkSafeLock;
use crate::prelude::*;
use crate::python::errors::{about_option, type_error, value_error};
use crate::python::exit;
use crate::python::interop::buffer_protocol::borrow_bytes;
use crate::python::tensor::PyTensor;
use crate::store::Captured;
use crate::{DeviceMap, Format, LayoutMap, Result, Store};

/// It holds `None` once it is closed.
#[pyclass(frozen, name = "Store", module = "fatwood._native")]
pub(crate) struct PyStore(ForkSafeLock<Option<Arc<Store>>>);

impl From<Store> for PyStore {
    fn from(mut store: Store) -> Self {
        store.options.warn = Some(warn);
        store.options.log = Some(log);
        Self(ForkSafeLock::new(Some(Arc::new(store))))
    }
}

impl PyStore {
    pub fn store(&self) -> PyResult<Arc<Store>> {
        self.0.get().ok_or_else(|| value_error("the store is closed".into()))
    }

    /// Runs `work` without the GIL, since any use of a store may have to open it.
    pub fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Store) -> Result<T> + Send) -> PyResult<T> {
        let store = self.store()?;
        read_and_warn(py, || work(&store))
    }

    /// [`Self::with`] for a save, after which the store reads what it wrote.
    pub fn change<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut Store) -> Result<T> + Send) -> PyResult<T> {
        let mut store = Store::clone(&*self.store()?);
        let outcome = py.detach(|| work(&mut store))?;
        let mut other = Arc::new(store);
        self.0.with(|open| open.iter_mut().for_each(|own| std::mem::swap(own, &mut other)));
        Ok(outcome)
    }
}

/// Issues a Python warning, which the caller's filters may turn into an exception.
pub(super) fn warn(message: &str) -> Result<()> {
    Ok(exit::attach(|py| py.import("fatwood._store")?.call_method1("warn_caller", (message,)).map(drop))?)
}

/// Logs a warning. Unlike [`warn`], this cannot make a finished save raise.
fn log(message: &str) {
    exit::attach(|py| {
        let logger = py.import("logging").and_then(|logging| logging.call_method1("getLogger", ("fatwood",)));
        if let Err(error) = logger.and_then(|logger| logger.call_method1("warning", ("%s", message))) {
            error.write_unraisable(py, None);
        }
    });
}

fn configure(store: Store, option: &str, value: &Bound<'_, PyAny>) -> PyResult<Store> {
    Ok(match option {
        "metadata" => {
            labels::strings("metadata", value)?.iter().fold(store, |store, (key, text)| store.metadata(key, text))
        }
        "scalars" => labels::scalars(value)?.iter().fold(store, |store, (key, scalar)| store.scalar(key, *scalar)),
        "default_metadata" => store.with_default_metadata(value.extract()?),
        "device" => store.device(value.extract::<DeviceMap>()?),
        "allow_partial" => store.allow_partial(value.extract()?),
        "validate" => store.validate(value.extract()?),
        "overwrite" => store.overwrite(value.extract()?),
        "durable" => store.durable(value.extract()?),
        "auto_extension" => store.auto_extension(value.extract()?),
        "zero_copy" => store.zero_copy(value.extract()?),
        "protect" => store.protect(value.extract()?),
        "verify" => store.verify(value.extract()?),
        "dtype" => store.dtype(value.extract()?),
        "layout" => store.layout(value.extract::<LayoutMap>()?),
        "bool_store" => store.bool_store(labels::bool_store(value.extract()?)?),
        "format" => store.format(value.extract::<&str>()?.parse()?),
        "max_shard_size" => store.max_shard_size(labels::byte_count(value)?),
        "key" => store.key(value.extract()?),
        "subfolder" => store.subfolder(value.extract()?),
        "variant" => store.variant(value.extract()?),
        "progress" if !value.is_callable() => {
            return Err(type_error("expected a function of the bytes done and the bytes in all".into()));
        }
        "progress" => {
            let report = value.clone().unbind();
            store.progress(move |done, total| Ok(exit::attach(|py| report.call1(py, (done, total)).map(drop))?))
        }
        "filter" => store.filter(value.extract()?),
        "remap" => store.remap(value.extract()?),
        "from_adapter" => store.with_from_adapter(value.extract::<PyAdapter>()?),
        "to_adapter" => store.with_to_adapter(value.extract::<PyAdapter>()?),
        "strict" => {
            return Err(type_error("there is no such option; allow_partial=True lets tensors be missing".into()));
        }
        _ => return Err(type_error("there is no such option".into())),
    })
}

#[pymethods]
impl PyStore {
    #[staticmethod]
    fn from_file(path: PathBuf) -> Self {
        Store::from_file(path).into()
    }

    /// The store owns `descriptor` from here on, and closes it.
    #[cfg(unix)]
    #[staticmethod]
    fn from_descriptor(name: PathBuf, descriptor: std::os::fd::RawFd, start: u64, end: u64) -> PyResult<Self> {
        // SAFETY: the only caller, `fatwood._store`, passes the result of `os.dup`, which is open and has no other owner.
        let file = unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) };
        Ok(Store::from_open_file(name, file, start..end)?.into())
    }

    /// The length of the legacy PyTorch or `.npy` file that begins with `head`, or None if that is too short to tell.
    #[staticmethod]
    fn saved_len(py: Python<'_>, head: &[u8]) -> PyResult<Option<u64>> {
        Ok(py.detach(|| crate::formats::saved_len(head))?)
    }

    #[staticmethod]
    fn on_server(bucket: Bound<'_, PyAny>, key: String) -> PyResult<Self> {
        Ok(Store::on_server(PyBucket::new(bucket)?, key).into())
    }

    #[staticmethod]
    fn from_zip(archive: PathBuf, member: &str) -> Self {
        Store::from_zip(archive, member).into()
    }

    #[staticmethod]
    fn from_bytes(data: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(data.map(borrow_bytes).transpose()?.map_or_else(Store::in_memory, Store::from_storage).into())
    }

    /// Another store for the same source, with each of `options` that is not None.
    fn configured(&self, options: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut store = Store::clone(&*self.store()?);
        labels::each_entry("options", options, |option, value| {
            if !value.is_none() {
                let unchanged = std::mem::replace(&mut store, Store::in_memory());
                store = configure(unchanged, option, value).map_err(|error| about_option(value.py(), error, option))?;
            }
            Ok(())
        })?;
        Ok(store.into())
    }

    /// Another store for the same source, which reads quantized tensors unless `zero_copy` demands a mapping.
    fn reading_quantized(&self) -> PyResult<Self> {
        let mut store = Store::clone(&*self.store()?);
        store.options.policy.reads_quantized = true;
        Ok(store.into())
    }

    fn close(&self) {
        self.0.replace(None);
    }

    fn count(&self, py: Python<'_>) -> PyResult<usize> {
        self.with(py, Store::count)
    }

    fn keys(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.with(py, Store::keys)
    }

    fn get_snapshot(&self, py: Python<'_>, name: &str) -> PyResult<Option<PySnapshot>> {
        Ok(self.with(py, |store| store.get_snapshot(name))?.map(PySnapshot))
    }

    fn get_all_snapshots(&self, py: Python<'_>) -> PyResult<Vec<PySnapshot>> {
        self.with(py, Store::get_all_snapshots).map(wrap_all)
    }

    fn metadata(&self, py: Python<'_>) -> PyResult<BTreeMap<String, String>> {
        self.with(py, Store::get_metadata)
    }

    fn scalars<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        labels::scalars_dict(py, self.with(py, Store::get_scalars)?)
    }

    fn layout(&self, py: Python<'_>) -> PyResult<Option<LayoutMap>> {
        Ok(Some(self.with(py, Store::get_layout)?).filter(|layout| layout.whole.is_some()))
    }

    fn format(&self, py: Python<'_>) -> PyResult<&'static str> {
        self.with(py, Store::get_format).map(Format::name)
    }

    fn files(&self, py: Python<'_>) -> PyResult<Vec<OsString>> {
        Ok(self.with(py, Store::get_files)?.into_iter().map(PathBuf::into_os_string).collect())
    }

    fn ignored(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        self.with(py, Store::get_ignored)
    }

    fn get_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        crate::python::tensor::copying::to_bytes(py, self.store()?.get_bytes()?)
    }

    fn contents(&self, py: Python<'_>) -> PyResult<PyContents> {
        self.with(py, Store::contents_to_save).map(PyContents)
    }

    fn verify(&self, py: Python<'_>) -> PyResult<PyVerification> {
        self.with(py, Store::verify_all).map(PyVerification)
    }

    /// Fills `target`, a `StateDict`. Tied names get one object.
    fn load_into(&self, target: &Bound<'_, PyDict>) -> PyResult<()> {
        let py = target.py();
        let state = self.with(py, Store::load)?;
        let mut tied = HashMap::<usize, Bound<'_, PyTensor>>::default();
        for (name, tensor) in state.tensors {
            let (identity, is_tied) = (tensor.identity(), tensor.has_other_handles());
            let object = tied.get(&identity).cloned().map_or_else(|| Bound::new(py, PyTensor(tensor)), Ok)?;
            target.set_item(name, &object)?;
            if is_tied {
                tied.insert(identity, object);
            }
        }
        target.setattr(intern!(py, "metadata"), state.metadata)?;
        target.setattr(intern!(py, "scalars"), labels::scalars_dict(py, state.scalars)?)?;
        target.setattr(intern!(py, "layout"), state.layout)
    }

    /// Saves `contents`, and returns the warnings.
    fn write(&self, py: Python<'_>, contents: &mut PyContents) -> PyResult<Vec<String>> {
        let contents = contents.take();
        Ok(self.change(py, |store| store.write(contents))?.warnings)
    }

    fn capture(&self, py: Python<'_>, contents: &mut PyContents) -> PyResult<PyCaptured> {
        let contents = contents.take();
        self.with(py, |store| store.capture(contents)).map(|captured| PyCaptured(Some(captured)))
    }

    /// Saves what was captured, frees it, and returns the warnings.
    fn write_captured(&self, py: Python<'_>, captured: &mut PyCaptured) -> PyResult<Vec<String>> {
        let captured = captured.0.take().ok_or_else(|| value_error("the values have been saved already".into()))?;
        Ok(self.change(py, |store| store.write_captured(captured))?.warnings)
    }

    fn name_shards(&self, py: Python<'_>, count: usize) -> PyResult<Vec<String>> {
        self.with(py, |store| store.name_shards(count))
    }

    fn adopt_shards(&self, py: Python<'_>, files: Vec<String>) -> PyResult<()> {
        self.with(py, |store| store.adopt_shards(files))?.as_deref().into_iter().for_each(log);
        Ok(())
    }
}

/// The values of a save that is yet to be written.
#[pyclass(name = "Captured", module = "fatwood._native")]
pub(crate) struct PyCaptured(Option<Captured>);
