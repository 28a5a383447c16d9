//! The functions that make tensors.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::PyTensor;
use super::memory_format::MemoryFormat;
use super::nested::{from_nested, integers, shape, spread_or};
use crate::ops::internal as ops;
use crate::python::errors::type_error;
use crate::python::interop::{dlpack, numpy};
use crate::python::{detach_if_long, type_name};
use crate::tensor::UploadTarget;
use crate::tensor::{Fill, Seed};
use crate::{DType, Device, Result, Scalar, Tensor};

/// A tensor over the memory of one of ours, a NumPy array or scalar, or a DLPack producer; `None` for anything else.
pub(crate) fn try_borrow(data: &Bound<'_, PyAny>) -> PyResult<Option<Tensor>> {
    if let Ok(own) = data.cast::<PyTensor>() {
        return Ok(Some(own.get().0.clone()));
    }
    match numpy::borrow(data)? {
        None if data.hasattr("__dlpack__")? => Ok(Some(dlpack::from_dlpack(data)?.0)),
        None if data.hasattr("__array__")? => numpy::borrow(&data.call_method0("__array__")?),
        found => Ok(found),
    }
}

/// [`try_borrow`], with an error for anything else.
pub(crate) fn borrow(data: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    try_borrow(data)?.ok_or_else(|| {
        type_error(format!("expected a tensor, a NumPy array or a DLPack producer, not {}", type_name(data)))
    })
}

/// Runs `make`, and moves its tensor to `device`. `shape` only decides whether to release the GIL.
pub(crate) fn make_on(
    py: Python<'_>,
    shape: &[usize],
    device: Option<Device>,
    make: impl FnOnce() -> Result<Tensor> + Send,
) -> PyResult<PyTensor> {
    let bytes = shape.iter().fold(size_of::<f32>(), |bytes, &extent| bytes.saturating_mul(extent));
    Ok(PyTensor(detach_if_long(py, bytes, || make()?.to(device.unwrap_or_default()))?))
}

/// A new tensor with a copy of `data`: a number, nested lists, a tensor, a NumPy array or a DLPack producer.
///
/// Python's floats become float32 and its integers int64, unless `dtype` says otherwise. `device` defaults to
/// that of `data`.
#[pyfunction]
#[pyo3(signature = (data, dtype=None, *, device=None, requires_grad=false))]
pub(crate) fn tensor(
    data: &Bound<'_, PyAny>,
    dtype: Option<DType>,
    device: Option<Device>,
    requires_grad: bool,
) -> PyResult<PyTensor> {
    let Some(source) = try_borrow(data)? else {
        let tensor = from_nested(data, dtype)?;
        return make_on(data.py(), &tensor.shape(), device, || Ok(tensor))?.flagged(requires_grad);
    };
    let (device, dtype) = (device.unwrap_or(source.device()), dtype.unwrap_or(source.dtype()));
    make_on(data.py(), &source.shape(), Some(device), || {
        match source.converted(device, dtype, UploadTarget::Fresh)? {
            same if same.is_same(&source) => same.copy(),
            copy => Ok(copy.content().into()),
        }
    })?
    .flagged(requires_grad)
}

/// The argument `generator`, which can only be `None`.
pub(crate) enum NoGenerator {}

impl FromPyObject<'_, '_> for NoGenerator {
    type Error = PyErr;

    fn extract(_: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Err(type_error("there are no generators; manual_seed() makes random values repeatable".into()))
    }
}

/// Defines factories that take their sizes one by one or as one sequence, and make float32 by default.
///
/// The expression makes the tensor from its shape, dtype and device. Those that are lazy need not release the GIL.
macro_rules! sized {
    ($($(#[$attribute:meta])* $name:ident $(($generator:ident))?: lazy = $is_lazy:literal, $make:expr;)*) => {$(
        #[pyfunction]
        $(#[$attribute])*
        #[pyo3(signature = (*extents, size=None, dtype=None, device=None, requires_grad=false $(, $generator=None)?))]
        #[pyo3(text_signature = "(*size, dtype=None, device=None, requires_grad=False)")]
        pub(crate) fn $name(
            extents: &Bound<'_, PyTuple>, size: Option<&Bound<'_, PyAny>>, dtype: Option<DType>, device: Option<Device>,
            requires_grad: bool, $($generator: Option<NoGenerator>)?
        ) -> PyResult<PyTensor> {
            $(let _ = $generator;)?
            let (shape, make): (_, fn(&[usize], DType, Device) -> _) = (shape(spread_or(extents, size)?)?, $make);
            let make = || make(&shape, dtype.unwrap_or(DType::F32), device.unwrap_or_default());
            make_on(extents.py(), if $is_lazy { &[] } else { &shape }, device, make)?.flagged(requires_grad)
        }
    )*};
}
sized! {
    /// A tensor of zeros, float32 by default.
    zeros: lazy = false, |shape, dtype, device| Tensor::full_on(shape, Scalar::Int(0), dtype, device);
    /// A tensor of ones, float32 by default.
    ones: lazy = false, |shape, dtype, device| Tensor::full_on(shape, Scalar::Float(1.0), dtype, device);
    /// A tensor whose values do not matter, float32 by default. It holds zeros, which are made when first read.
    empty: lazy = true, |shape, dtype, _| ops::empty(shape, dtype);
    /// Random values from zero up to but excluding one, float32 by default. They are made when first read.
    rand(generator): lazy = true, |shape, dtype, _| Tensor::rand(shape, dtype);
    /// Random values from the standard normal distribution, float32 by default. They are made when first read.
    randn(generator): lazy = true, |shape, dtype, _| Tensor::randn(shape, dtype);
}

/// A tensor with `fill_value` in every element. The value's type gives the default dtype.
#[pyfunction]
#[pyo3(signature = (size, fill_value, dtype=None, *, device=None, requires_grad=false))]
pub(crate) fn full(
    size: &Bound<'_, PyAny>,
    fill_value: Scalar,
    dtype: Option<DType>,
    device: Option<Device>,
    requires_grad: bool,
) -> PyResult<PyTensor> {
    let (shape, dtype) = (shape(integers(size)?)?, dtype.unwrap_or(Scalar::common_dtype(&[fill_value])));
    let make = || Tensor::full_on(&shape, fill_value, dtype, device.unwrap_or_default());
    make_on(size.py(), &shape, device, make)?.flagged(requires_grad)
}

/// Defines factories that take the shape of `input`, and by default its dtype and device.
///
/// The expression makes the tensor from those three. Any further arguments may be given by position.
macro_rules! like {
    ($($(#[$attribute:meta])* $name:ident($($argument:ident: $Argument:ty),*) [$($signature:tt)*] $make:expr;)*) => {$(
        #[pyfunction]
        $(#[$attribute])*
        #[pyo3(signature = (input, $($signature)*, dtype=None, device=None, requires_grad=false, memory_format=None))]
        #[allow(clippy::too_many_arguments)]
        pub(crate) fn $name(
            py: Python<'_>, input: Tensor, $($argument: $Argument,)* dtype: Option<DType>, device: Option<Device>,
            requires_grad: bool, memory_format: Option<MemoryFormat>,
        ) -> PyResult<PyTensor> {
            let shape = input.shape();
            let (dtype, device) = (dtype.unwrap_or(input.dtype()), device.unwrap_or(input.device()));
            let make: &(dyn Fn(&[usize], DType, Device) -> Result<Tensor> + Sync) = &$make;
            let make = || MemoryFormat::arrange(memory_format, make(&shape, dtype, device)?);
            $crate::python::factory::make_on(py, &shape, Some(device), make)?.flagged(requires_grad)
        }
    )*};
}
pub(crate) use like;

like! {
    /// Zeros in the shape of `input`, and by default its dtype and device.
    zeros_like() [*] |shape, dtype, device| Tensor::full_on(shape, Scalar::Int(0), dtype, device);
    /// Ones in the shape of `input`, and by default its dtype and device.
    ones_like() [*] |shape, dtype, device| Tensor::full_on(shape, Scalar::Int(1), dtype, device);
    /// `fill_value` in the shape of `input`, and by default its dtype and device.
    full_like(fill_value: Scalar) [fill_value, *]
        |shape, dtype, device| Tensor::full_on(shape, fill_value, dtype, device);
}

/// A layer's initial value: all `value`, uniform within `bound` of zero, or else normal but for `zero_row`.
#[pyfunction]
#[pyo3(signature = (size, device, dtype, *, value=None, bound=None, zero_row=None))]
pub(crate) fn initial(
    size: &Bound<'_, PyAny>,
    device: Option<Device>,
    dtype: Option<DType>,
    value: Option<f64>,
    bound: Option<f64>,
    zero_row: Option<usize>,
) -> PyResult<PyTensor> {
    let fill = match (value, bound) {
        (Some(value), _) => Fill::Constant(value),
        (None, Some(bound)) => Fill::Within(Seed::next(), bound),
        (None, None) => Fill::Normal(Seed::next(), zero_row),
    };
    let shape = shape(integers(size)?)?;
    make_on(size.py(), &[], device, || Tensor::initial(&shape, dtype.unwrap_or(DType::F32), fill))
}

/// The numbers from `start` up to but excluding `end`, `step` apart; with one argument, from zero.
#[pyfunction]
#[pyo3(signature = (start=None, end=None, step=Scalar::Int(1), *, dtype=None, device=None, requires_grad=false))]
pub(crate) fn arange(
    py: Python<'_>,
    start: Option<Scalar>,
    end: Option<Scalar>,
    step: Scalar,
    dtype: Option<DType>,
    device: Option<Device>,
    requires_grad: bool,
) -> PyResult<PyTensor> {
    let (start, end) = match (start, end) {
        (Some(start), Some(end)) => (start, end),
        (Some(end), None) | (None, Some(end)) => (Scalar::Int(0), end),
        (None, None) => return Err(type_error("arange() needs an end".into())),
    };
    let dtype = dtype.unwrap_or(Scalar::common_dtype(&[start, end, step]));
    PyTensor(py.detach(|| Tensor::arange(start, end, step, dtype)?.to(device.unwrap_or_default()))?)
        .flagged(requires_grad)
}
