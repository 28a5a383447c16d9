//! A tensor on another device, as another dtype, or quantized.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::device::{destination, gpu};
use super::memory_format::MemoryFormat;
use super::{PyTensor, This};
use super::{factory, nested};
use crate::python::errors::type_error;
use crate::python::store::labels;
use crate::tensor::UploadTarget;
use crate::{DType, Device, Tensor};

/// The stems of torch's names for the classes of tensors, such as `FloatTensor`.
const CLASS_STEMS: [(&str, DType); 10] = [
    ("Double", DType::F64),
    ("Float", DType::F32),
    ("Half", DType::F16),
    ("BFloat16", DType::BF16),
    ("Long", DType::I64),
    ("Int", DType::I32),
    ("Short", DType::I16),
    ("Char", DType::I8),
    ("Byte", DType::U8),
    ("Bool", DType::Bool),
];

/// The device and dtype that a class such as `FloatTensor`, or a name such as "torch.cuda.FloatTensor", stands for.
fn tensor_class(class: &Bound<'_, PyAny>) -> PyResult<Option<(Device, DType)>> {
    let Ok(name) = class.getattr_opt("__name__")?.as_ref().unwrap_or(class).extract::<String>() else {
        return Ok(None);
    };
    let name = name.trim_start_matches("torch.");
    let stem = name.trim_start_matches("cuda.").strip_suffix("Tensor");
    let Some(&(_, dtype)) = CLASS_STEMS.iter().find(|(known, _)| Some(*known) == stem) else { return Ok(None) };
    Ok(Some((if name.starts_with("cuda.") { gpu(class.py(), None)? } else { Device::Cpu }, dtype)))
}

#[pymethods]
impl PyTensor {
    /// This tensor on a device, as a dtype, or both. It keeps its class, flag and id.
    ///
    /// It is copied only if something changes. `copy` asks for a plain copy even if nothing does.
    ///
    /// With `non_blocking`, a copy to a GPU may still be under way. Whatever reads the result through fatwood waits for it.
    #[pyo3(signature = (*args, device=None, dtype=None, non_blocking=false, copy=false, memory_format=None))]
    pub(in crate::python) fn to<'py>(
        this: &This<'py>,
        args: &Bound<'_, PyTuple>,
        device: Option<Device>,
        dtype: Option<DType>,
        non_blocking: bool,
        copy: bool,
        memory_format: Option<MemoryFormat>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (device, dtype) = destination(args, device, dtype)?;
        Self::changed(this, |tensor| {
            let (device, dtype) = (device.unwrap_or(tensor.device()), dtype.unwrap_or(tensor.dtype()));
            let converted = tensor.converted(device, dtype, UploadTarget::fresh(non_blocking))?;
            match MemoryFormat::arrange(memory_format, converted)? {
                same if copy && same.is_same(tensor) => MemoryFormat::arrange(memory_format, same.copy()?),
                other => Ok(other),
            }
        })
    }

    /// Short for `to("cpu")`.
    fn cpu<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to(Device::Cpu))
    }

    /// Short for `to` with a GPU, by default the current one.
    #[pyo3(signature = (device=None, non_blocking=false))]
    fn cuda<'py>(this: &This<'py>, device: Option<Device>, non_blocking: bool) -> PyResult<Bound<'py, PyAny>> {
        Self::to(this, &PyTuple::empty(this.py()), Some(gpu(this.py(), device)?), None, non_blocking, false, None)
    }

    /// Whether the memory is on a GPU.
    #[getter]
    fn is_cuda(&self) -> bool {
        self.0.device() != Device::Cpu
    }

    /// This tensor if it is pinned, and otherwise a copy in host memory that a GPU can copy from by itself.
    fn pin_memory<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, Tensor::pin_memory)
    }

    /// Whether the memory came from `pin_memory`.
    fn is_pinned(&self) -> bool {
        self.0.is_pinned()
    }

    /// Short for `to(float32)`.
    fn float<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::F32))
    }

    /// Short for `to(float64)`.
    fn double<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::F64))
    }

    /// Short for `to(float16)`.
    fn half<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::F16))
    }

    /// Short for `to(bfloat16)`.
    fn bfloat16<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::BF16))
    }

    /// Short for `to(int64)`.
    fn long<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::I64))
    }

    /// Short for `to(int32)`.
    fn int<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::I32))
    }

    /// Short for `to(int16)`.
    fn short<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::I16))
    }

    /// Short for `to(int8)`.
    fn char<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::I8))
    }

    /// Short for `to(uint8)`.
    fn byte<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::U8))
    }

    /// `to` a dtype, or a class such as `FloatTensor` or its name. Without one, torch's name for this tensor's class.
    #[pyo3(signature = (dtype=None, non_blocking=false))]
    fn r#type<'py>(
        this: &This<'py>,
        dtype: Option<&Bound<'_, PyAny>>,
        non_blocking: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), this.get());
        let Some(wanted) = dtype else {
            let Some((stem, _)) = CLASS_STEMS.iter().find(|(_, dtype)| *dtype == own.0.dtype()) else {
                return Err(type_error(format!("type() has no name for a tensor of {}; read dtype", own.0.dtype())));
            };
            return format!("torch.{}{stem}Tensor", if own.is_cuda() { "cuda." } else { "" }).into_bound_py_any(py);
        };
        let (device, dtype) = match tensor_class(wanted)? {
            Some((device, dtype)) => (Some(device), dtype),
            None => (None, wanted.extract()?),
        };
        Self::to(this, &PyTuple::empty(py), device, Some(dtype), non_blocking, false, None)
    }

    /// Short for `to(bool)`.
    fn bool<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to_dtype(DType::Bool))
    }

    /// Short for `to(other.dtype)`.
    fn type_as<'py>(this: &This<'py>, other: &Bound<'_, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let dtype = factory::borrow(other)?.dtype();
        Self::changed(this, |tensor| tensor.to_dtype(dtype))
    }

    /// Whether it holds packed values and scales, rather than plain elements.
    #[getter]
    fn is_quantized(&self) -> bool {
        self.0.dtype() == DType::Quantized
    }

    /// For a quantized tensor, its "value" and "scale" types, its "block" and the "burn" release that reads it.
    ///
    /// For a GGUF file's blocks, "value" is their type, such as "Q4_K", and "scale" and "burn" are None.
    #[getter]
    fn scheme<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let of_ggml = || self.0.ggml_type().map(|kind| labels::ggml_scheme(py, kind));
        self.0.scheme().map(|scheme| labels::scheme(py, &scheme)).or_else(of_ggml).transpose()
    }

    /// Quantizes symmetrically to 8 or 4 `bits`, with a scale for each `block` of the trailing dimensions or for the tensor.
    ///
    /// `burn` is the release that must read it, "0.21" or "0.22": neither reads the other's schemes.
    #[pyo3(signature = (bits=8, *, block=None, burn="0.21"))]
    fn quantize(&self, py: Python<'_>, bits: usize, block: Option<&Bound<'_, PyAny>>, burn: &str) -> PyResult<Self> {
        let block = block.map(|block| nested::shape(nested::integers(block)?)).transpose()?;
        let dialect = labels::dialect(burn)?;
        self.work(py, |tensor| tensor.quantize(bits, block.as_deref(), dialect)).map(Self)
    }

    /// The float32 numbers that a quantized tensor stands for.
    ///
    /// Where the file leaves it open, the error asks for `blocks` ("rectangles" or "runs") or `packing` ("flat" or "lines").
    #[pyo3(signature = (*, blocks=None, packing=None))]
    fn dequantize(&self, py: Python<'_>, blocks: Option<&str>, packing: Option<&str>) -> PyResult<Self> {
        let reading = labels::reading(blocks, packing)?;
        self.work(py, |tensor| tensor.detach().dequantize(reading)).map(Self)
    }
}
