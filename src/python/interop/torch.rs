//! Our tensors as torch's over the same memory, and the checks on torch's before we use theirs.

use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;

use super::{dispatch, dlpack};
use crate::error::{Remedy, err};
use crate::python::errors::about_tensor;
use crate::python::tensor::PyTensor;
use crate::python::{detach_if_long, type_name};
use crate::tensor::Role;

pub(crate) fn to_torch<'py>(this: &Bound<'py, PyTensor>) -> PyResult<Bound<'py, PyAny>> {
    let (tensor, torch) = (&this.get().0, this.py().import("torch")?);
    if dlpack::reason_to_copy(&tensor.array_anywhere("torch()")?).is_some() && tensor.role() != Role::Plain {
        tensor.set_content(detach_if_long(this.py(), tensor.nbytes(), || tensor.content().copy())?);
    }
    let shared = torch.call_method1("from_dlpack", (this,))?;
    let trains = tensor.requires_grad() && tensor.dtype().is_float();
    match tensor.role() {
        Role::Parameter => torch.getattr("nn")?.call_method1("Parameter", (shared, trains)),
        Role::Plain | Role::Buffer { .. } => shared.call_method1("requires_grad_", (trains,)),
    }
}

/// `source` in a form that DLPack can export, if it is a torch tensor. Any other producer stays as it is.
pub(super) fn exportable<'py>(source: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = source.py();
    if !source.hasattr(intern!(py, "resolve_neg"))? {
        return Ok(source.clone());
    }
    dispatch::guard_gradient(source)?;
    // Torch exports neither a tensor that requires grad nor a lazy conjugate, and a lazy negation with the wrong sign.
    detached(source)?.call_method0(intern!(py, "resolve_neg"))?.call_method0(intern!(py, "resolve_conj"))
}

/// Raises, naming the tensor, unless torch's `tensor` is dense and has memory for all its elements.
#[pyfunction]
pub(crate) fn require_memory(name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    detached(tensor).map(drop).map_err(|error| about_tensor(tensor.py(), error, name))
}

/// `source.detach()`, if its elements can be read. Torch itself exports, and reads, a pointer to nothing.
fn detached<'py>(source: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = source.py();
    let torch = py.import(intern!(py, "sys"))?.getattr(intern!(py, "modules"))?.call_method1("get", ("torch",))?;
    let base = torch.getattr_opt(intern!(py, "Tensor"))?;
    let Some(base) = base.filter(|base| source.is_instance(base).unwrap_or(false)) else {
        return source.call_method0(intern!(py, "detach"));
    };
    require_dense(source, &torch)?;
    // A subclass that wraps a tensor may give that up here.
    let tensor = unless_refused(py, source.call_method0(intern!(py, "detach")))?.ok_or_else(|| no_memory(source))?;
    let Some(available) = unless_refused(py, storage_len(&tensor))?.flatten() else {
        let exports_itself = !tensor.get_type().getattr("__dlpack__")?.is(&base.getattr("__dlpack__")?);
        let is_empty = tensor.get_type().is(&base) && tensor.call_method0("numel")?.extract::<u64>()? == 0;
        let starts_at_null = || tensor.call_method0("storage_offset")?.extract::<u64>().map(|offset| offset == 0);
        // If such an export only passes the call on to torch, its null pointer is refused later.
        return if is_empty || exports_itself && starts_at_null()? { Ok(tensor) } else { Err(no_memory(source)) };
    };
    require_span(&tensor, available).map(|()| tensor)
}

/// Raises if `object` is a torch tensor whose `item()` would read past its storage. Other sorts answer or raise.
pub(crate) fn require_item(object: &Bound<'_, PyAny>) -> PyResult<()> {
    if !object.hasattr(intern!(object.py(), "untyped_storage"))? {
        return Ok(());
    }
    unless_refused(object.py(), storage_len(object))?.flatten().map_or(Ok(()), |len| require_span(object, len))
}

fn require_span(tensor: &Bound<'_, PyAny>, available: u64) -> PyResult<()> {
    let needed = span(tensor)?;
    if needed > available {
        let error = err!(Value, "torch's tensor needs {needed} bytes of its storage, which was resized to {available}");
        let advice = "if FSDP freed it, gather the parameters first, or use fatwood.distributed";
        return Err(error.with_values(needed, available).with_remedy(Remedy::advice(advice)).into());
    }
    Ok(())
}

fn require_dense(tensor: &Bound<'_, PyAny>, torch: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = tensor.py();
    // Only a tensor of a lazy module has this method, and it raises on most others.
    let (error, advice) = if tensor.hasattr(intern!(py, "materialize"))? && is_lazy(tensor, torch)? {
        (err!(Value, "torch's tensor belongs to a lazy module"), "run the model once to give it a shape")
    } else if tensor.getattr(intern!(py, "is_nested"))?.is_truthy()? {
        (err!(Type, "torch's tensor is nested, not dense"), "unbind() gives its parts")
    } else if !tensor.getattr(intern!(py, "layout"))?.is(&torch.getattr(intern!(py, "strided"))?) {
        (err!(Type, "torch's tensor is not dense, but {}", tensor.getattr("layout")?), "to_dense() converts it")
    } else if tensor.getattr(intern!(py, "is_quantized"))?.is_truthy()? {
        (err!(Type, "torch's tensor is quantized in torch's own way"), "dequantize() it first")
    } else if tensor.getattr(intern!(py, "is_meta"))?.is_truthy()? {
        (err!(Value, "torch's tensor is on the meta device, so it has no values"), "load or initialize it first")
    } else {
        return Ok(());
    };
    Err(error.with_remedy(Remedy::advice(advice)).into())
}

fn is_lazy(tensor: &Bound<'_, PyAny>, torch: &Bound<'_, PyAny>) -> PyResult<bool> {
    torch.getattr("nn")?.getattr("parameter")?.call_method1("is_lazy", (tensor,))?.is_truthy()
}

/// `None` if torch raised an ordinary exception. Each sort of tensor without memory has its own.
fn unless_refused<T>(py: Python<'_>, outcome: PyResult<T>) -> PyResult<Option<T>> {
    match outcome {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The bytes in the tensor's storage, or `None` if that only claims to have some.
fn storage_len(tensor: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
    let py = tensor.py();
    let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
    let len: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
    // A fake tensor states a real device, and warns if it is asked for its pointer.
    let is_fake = storage.getattr(intern!(py, "device"))?.getattr(intern!(py, "type"))?.eq(intern!(py, "meta"))?;
    let is_real = !is_fake
        && !tensor.call_method0(intern!(py, "_is_zerotensor"))?.is_truthy()?
        && (len == 0 || storage.call_method0(intern!(py, "data_ptr"))?.is_truthy()?);
    Ok(is_real.then_some(len))
}

/// The bytes from the start of the tensor's storage to the end of its last element. Torch has no negative strides.
fn span(tensor: &Bound<'_, PyAny>) -> PyResult<u64> {
    let py = tensor.py();
    let shape: Vec<u64> = tensor.getattr(intern!(py, "shape"))?.extract()?;
    if shape.contains(&0) {
        return Ok(0);
    }
    let strides: Vec<u64> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
    let offset: u64 = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
    let steps = shape.iter().zip(strides).map(|(extent, stride)| (extent - 1).saturating_mul(stride));
    let elements = steps.fold(offset.saturating_add(1), u64::saturating_add);
    Ok(elements.saturating_mul(tensor.call_method0(intern!(py, "element_size"))?.extract()?))
}

fn no_memory(tensor: &Bound<'_, PyAny>) -> PyErr {
    let class = type_name(tensor);
    let advice = match class.rsplit('.').next() {
        Some("DTensor") => "full_tensor() gathers it, and fatwood.distributed saves and loads its shards",
        Some("FakeTensor") => "it has no values, so pass a real one",
        Some("Tensor" | "Parameter") => {
            "call this outside of torch.func's transforms, or clone() a tensor of lazy zeros"
        }
        _ => "pass the plain tensor that it stands for, such as its dequantize()",
    };
    err!(Type, "this {class} has no memory of its own").with_remedy(Remedy::advice(advice)).into()
}

/// `torch.cuda`, if torch is imported and uses a GPU.
pub(crate) fn cuda_if_started(py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
    let cuda = py.import("sys")?.getattr("modules")?.call_method1("get", ("torch.cuda",))?;
    let is_started = cuda.getattr_opt("is_initialized")?.map(|ask| ask.call0()?.is_truthy()).transpose()?;
    Ok((is_started == Some(true)).then_some(cuda))
}
