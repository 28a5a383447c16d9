//! Copies and pickles of tensors, which keep their class and attributes.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple, PyType};

use super::PyTensor;
use super::state::{PyBuffer, PyParameter};
use crate::python::detach_if_long;
use crate::python::errors::value_error;
use crate::python::interop::buffer_protocol::borrow_bytes;
use crate::tensor::quant::{GgmlType, Quantized};
use crate::tensor::{Role, Value};
use crate::{DType, Device, ParamId, Store, Tensor, TensorSnapshot};

/// A tensor that already has its role and id, which the constructors of `Parameter` and `Buffer` take as it is.
#[pyclass(frozen, module = "fatwood._native")]
pub(crate) struct Prebuilt(pub Tensor);

/// `tensor` as an instance of `class`, whose own constructor is not run.
fn wrap<'py>(class: &Bound<'py, PyType>, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
    let py = class.py();
    let base = match tensor.role() {
        Role::Plain => return Ok(Bound::new(py, PyTensor(tensor))?.into_any()),
        Role::Parameter => py.get_type::<PyParameter>(),
        Role::Buffer { .. } => py.get_type::<PyBuffer>(),
    };
    base.call_method1("__new__", (class, Prebuilt(tensor)))
}

fn attributes<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    object.getattr_opt("__dict__")
}

/// `tensor` with the class and attributes of `original`, unless it is a plain tensor.
pub(crate) fn wrap_like<'py>(original: &Bound<'py, PyTensor>, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
    let copy = wrap(&original.get_type(), tensor)?;
    if let Some((own, others)) = attributes(&copy)?.zip(attributes(original)?) {
        own.call_method1("update", (others,))?;
    }
    Ok(copy)
}

/// A copy of a Parameter is another parameter, so it gets an id of its own.
pub(crate) fn deep_copy<'py>(
    original: &Bound<'py, PyTensor>,
    memo: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, tensor) = (original.py(), &original.get().0);
    // Shallow copies are different objects for one tensor, and must stay one.
    let key = ("fatwood.Tensor", tensor.identity());
    if let Some(copy) = memo.get_item(key)? {
        return Ok(copy);
    }
    let copied = tensor.with_content(detach_if_long(py, tensor.nbytes(), || tensor.content().copy())?);
    if tensor.role() == Role::Parameter {
        copied.set_id(ParamId::random());
    }
    let copy = wrap(&original.get_type(), copied)?;
    memo.set_item(key, &copy)?;
    if let Some((own, others)) = attributes(&copy)?.zip(attributes(original)?) {
        own.call_method1("update", (py.import("copy")?.call_method1("deepcopy", (others, memo))?,))?;
    }
    Ok(copy)
}

/// A pickle holds the tensor as a Burnpack of one entry, so it stays readable as files do.
///
/// If Burnpack lacks the dtype, the pickle holds its name, and the tensor viewed as bytes. For a GGUF file's blocks, it
/// holds their rows of bytes, the number of their type, and whether the tensor is their transpose.
pub(crate) fn reduce<'py>(original: &Bound<'py, PyTensor>) -> PyResult<Bound<'py, PyTuple>> {
    let (py, tensor) = (original.py(), &original.get().0);
    let mut store = Store::in_memory().clear_metadata();
    let special = Some(tensor.dtype()).filter(|dtype| dtype.is_for_storage());
    let (blocks, rows) = ggml_rows(tensor).unzip();
    detach_if_long(py, tensor.nbytes(), || {
        let bytes = special.map(|_| tensor.contiguous()?.unsqueeze(-1)?.view_dtype(DType::U8)).transpose()?.or(rows);
        let mut snapshot = TensorSnapshot::from_tensor("", bytes.as_ref().unwrap_or(tensor));
        snapshot.id = tensor.id();
        store.save_snapshots(vec![snapshot])
    })?;
    let persistent = tensor.role() == Role::Buffer { persistent: true };
    let file = to_bytes(py, store.get_bytes()?)?;
    let arguments = (
        original.get_type(),
        file,
        tensor.requires_grad(),
        persistent,
        tensor.device().to_string(),
        special.map(DType::name),
        blocks,
    );
    (py.import("fatwood._native")?.getattr("_unpickle")?, arguments, attributes(original)?).into_pyobject(py)
}

/// What a pickle holds of a GGUF file's blocks.
fn ggml_rows(tensor: &Tensor) -> Option<((u32, bool), Tensor)> {
    let content = tensor.content();
    let Some(Value::Quantized(quantized)) = content.ready() else { return None };
    quantized.ggml_rows().map(|(kind, rows)| ((kind as u32, quantized.is_transposed()), rows.into()))
}

/// The inverse of [`ggml_rows`].
fn of_ggml_rows((id, is_transposed): (u32, bool), rows: &Tensor) -> PyResult<Tensor> {
    let kind = GgmlType::from_id(id).ok_or_else(|| value_error(format!("the pickle's GGUF type {id} is unknown")))?;
    let tensor =
        Tensor::from(Quantized::of_ggml_rows(kind, &rows.value()?.dense("unpickling")?).map(Value::Quantized)?);
    Ok(if is_transposed { tensor.transpose(0, 1)? } else { tensor })
}

/// A copy as `bytes`, or `MemoryError`.
pub(crate) fn to_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |copy| {
        copy.copy_from_slice(bytes);
        Ok(())
    })
}

#[pyfunction]
#[pyo3(signature = (cls, file, requires_grad, persistent, device=None, dtype=None, blocks=None))]
pub(crate) fn _unpickle<'py>(
    cls: &Bound<'py, PyType>,
    file: &Bound<'_, PyAny>,
    requires_grad: bool,
    persistent: bool,
    device: Option<Device>,
    dtype: Option<DType>,
    blocks: Option<(u32, bool)>,
) -> PyResult<Bound<'py, PyAny>> {
    let bytes = borrow_bytes(file)?;
    let (len, store) = (bytes.len(), Store::from_storage(bytes).zero_copy(false).device(device.unwrap_or_default()));
    let state = detach_if_long(cls.py(), len, || store.load())?;
    let stored = state.get("").ok_or_else(|| value_error("the pickle holds no tensor".into()))?;
    let (role, id) = if cls.is_subclass_of::<PyParameter>()? {
        (Role::Parameter, stored.id().or_else(|| Some(ParamId::random())))
    } else if cls.is_subclass_of::<PyBuffer>()? {
        (Role::Buffer { persistent }, stored.id())
    } else {
        (Role::Plain, stored.id())
    };
    let typed = dtype.map(|dtype| stored.view_dtype(dtype)?.squeeze(Some(-1))).transpose()?;
    let typed = typed.or(blocks.map(|blocks| of_ggml_rows(blocks, stored)).transpose()?);
    let tensor = Tensor::assemble(typed.as_ref().unwrap_or(stored).content(), role, id, false);
    tensor.set_requires_grad(requires_grad)?;
    wrap(cls, tensor)
}
