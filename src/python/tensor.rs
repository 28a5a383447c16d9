//! `fatwood.Tensor`.

use std::ffi::c_int;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyIterator, PyTuple};

use super::device::{PyDevice, destination};
use super::errors::{type_error, value_error};

use super::nested::{spread, to_nested};
use super::subscript::subscripts;
use super::{buffer_protocol, copying, detach_if_long, dlpack, labels, numpy, operands, torch};
use crate::tensor::resolve_dim;
use crate::{DType, Device, Result, Scalar, StorageKind, Tensor};

/// Shared storage with a shape, strides and an offset. Names and meanings are torch's.
#[pyclass(frozen, subclass, weakref, name = "Tensor", module = "fatwood")]
pub(super) struct PyTensor(pub Tensor);

type This<'py> = Bound<'py, PyTensor>;

impl PyTensor {
    /// The result of `work`, which may copy all of the tensor.
    fn work<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Tensor) -> Result<T> + Send) -> PyResult<T> {
        Ok(detach_if_long(py, self.0.nbytes(), || work(&self.0))?)
    }

    /// `this` if `change` leaves it alone, and otherwise the result as an object of the right class.
    fn changed<'py>(
        this: &This<'py>,
        change: impl FnOnce(&Tensor) -> Result<Tensor> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        match this.get().work(this.py(), change)? {
            same if same.is_same(&this.get().0) => Ok(this.clone().into_any()),
            other => copying::wrap_like(this, other),
        }
    }
}

#[pymethods]
impl PyTensor {
    /// The extent of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// Where the memory is.
    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.shape().len()
    }

    /// The bytes that the elements take, with the scales of a quantized tensor.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.nbytes()
    }

    /// Whether the bytes are "mapped" from a file, "borrowed" from another object, or "owned".
    #[getter]
    fn storage_kind(&self) -> &'static str {
        match self.0.storage_kind() {
            StorageKind::Mapped => "mapped",
            StorageKind::Borrowed => "borrowed",
            StorageKind::Owned => "owned",
        }
    }

    /// Whether a torch optimizer should train it, through `torch()`.
    #[getter]
    fn requires_grad(&self) -> bool {
        self.0.requires_grad()
    }

    #[setter]
    fn set_requires_grad(&self, requires_grad: bool) -> PyResult<()> {
        Ok(self.0.set_requires_grad(requires_grad)?)
    }

    /// Sets `requires_grad`, and returns the tensor.
    #[pyo3(signature = (requires_grad=true))]
    fn requires_grad_(this: This<'_>, requires_grad: bool) -> PyResult<This<'_>> {
        this.get().set_requires_grad(requires_grad).map(|()| this.clone())
    }

    /// Whether both are one tensor, so that each sees what is loaded into the other.
    fn is_same(&self, other: &Self) -> bool {
        self.0.is_same(&other.0)
    }

    #[getter]
    fn _identity(&self) -> usize {
        self.0.identity()
    }

    /// The number of dimensions.
    fn dim(&self) -> usize {
        self.ndim()
    }

    /// The shape, or the extent of `dim`.
    #[pyo3(signature = (dim=None))]
    fn size<'py>(&self, py: Python<'py>, dim: Option<isize>) -> PyResult<Bound<'py, PyAny>> {
        all_or_one(self.shape(py)?, dim)
    }

    /// The strides in elements, or that of `dim`.
    #[pyo3(signature = (dim=None))]
    fn stride<'py>(&self, py: Python<'py>, dim: Option<isize>) -> PyResult<Bound<'py, PyAny>> {
        all_or_one(PyTuple::new(py, self.0.strides()?)?, dim)
    }

    /// The number of elements.
    fn numel(&self) -> usize {
        self.0.numel()
    }

    /// The bytes of one element.
    fn element_size(&self) -> usize {
        self.0.dtype().size()
    }

    /// The address of the first element.
    fn data_ptr(&self) -> usize {
        self.0.data_ptr().addr()
    }

    /// Whether the elements lie in row-major order without gaps.
    fn is_contiguous(&self) -> bool {
        self.0.is_contiguous()
    }

    /// Whether the dtype is float64, float32, float16 or bfloat16.
    fn is_floating_point(&self) -> bool {
        self.0.dtype().is_float()
    }

    /// The tensor under a new shape, in which one extent may be -1. It copies only if it must.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let extents = spread(shape)?;
        self.0.view(&extents).or_else(|_| self.work(shape.py(), |tensor| tensor.reshape(&extents))).map(Self)
    }

    /// Like `reshape`, but an error where that would copy.
    #[pyo3(signature = (*shape))]
    fn view(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        Ok(Self(self.0.view(&spread(shape)?)?))
    }

    /// Merges the dimensions from `start_dim` to `end_dim`.
    #[pyo3(signature = (start_dim=0, end_dim=-1), text_signature = "($self, start_dim=0, end_dim=-1)")]
    fn flatten(&self, py: Python<'_>, start_dim: isize, end_dim: isize) -> PyResult<Self> {
        self.work(py, |tensor| tensor.flatten(start_dim, end_dim)).map(Self)
    }

    /// A view with two dimensions swapped.
    fn transpose(&self, dim0: isize, dim1: isize) -> PyResult<Self> {
        Ok(Self(self.0.transpose(dim0, dim1)?))
    }

    /// The transposed view of a tensor of at most two dimensions.
    fn t(&self) -> PyResult<Self> {
        match self.ndim() {
            0..=2 => self.transpose(0, -1),
            rank => {
                Err(value_error(format!("t() takes at most 2 dimensions, not {rank}; use transpose() or permute()")))
            }
        }
    }

    /// A view with all dimensions reversed.
    #[getter(T)]
    fn reversed(&self) -> PyResult<Self> {
        match self.ndim() as isize {
            0..=2 => self.t(),
            rank => Ok(Self(self.0.permute(&(0..rank).rev().collect::<Vec<_>>())?)),
        }
    }

    /// A view with the dimensions in the given order.
    #[pyo3(signature = (*dims))]
    fn permute(&self, dims: &Bound<'_, PyTuple>) -> PyResult<Self> {
        Ok(Self(self.0.permute(&spread(dims)?)?))
    }

    /// A view of `length` positions of `dim`, from `start` on.
    fn narrow(&self, dim: isize, start: isize, length: usize) -> PyResult<Self> {
        Ok(Self(self.0.narrow(dim, start, length)?))
    }

    /// A view without `dim` if its extent is one, or without every such dimension.
    #[pyo3(signature = (dim=None))]
    fn squeeze(&self, dim: Option<isize>) -> PyResult<Self> {
        Ok(Self(self.0.squeeze(dim)?))
    }

    /// A view with a new dimension of one.
    fn unsqueeze(&self, dim: isize) -> PyResult<Self> {
        Ok(Self(self.0.unsqueeze(dim)?))
    }

    /// A plain tensor over the same memory.
    fn detach(&self) -> Self {
        Self(self.0.detach())
    }

    /// A plain tensor over the same memory. Assigning to it puts other memory in this tensor.
    #[getter]
    fn data(&self) -> Self {
        self.detach()
    }

    #[setter(data)]
    fn replace_data(&self, data: &Self) {
        self.0.set_value(data.0.value());
    }

    /// A plain, row-major copy.
    #[pyo3(name = "clone")]
    fn copy(&self, py: Python<'_>) -> PyResult<Self> {
        self.work(py, Tensor::copy).map(Self)
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    fn contiguous<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, Tensor::contiguous)
    }

    /// This tensor on a device, as a dtype, or both. It is copied only if something changes, and keeps its class, flag and id.
    #[pyo3(signature = (*args, device=None, dtype=None))]
    fn to<'py>(
        this: &This<'py>,
        args: &Bound<'_, PyTuple>,
        device: Option<Device>,
        dtype: Option<DType>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (device, dtype) = destination(args, device, dtype)?;
        Self::changed(this, |tensor| {
            tensor.to_dtype(dtype.unwrap_or(tensor.dtype()))?.to(device.unwrap_or(tensor.device()))
        })
    }

    /// Short for `to("cpu")`.
    fn cpu<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        Self::changed(this, |tensor| tensor.to(Device::Cpu))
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

    /// Writes `src`, broadcast and cast, over the elements.
    fn copy_<'py>(this: This<'py>, src: &Bound<'_, PyAny>) -> PyResult<This<'py>> {
        operands::assign(&this.get().0, src).map(|()| this.clone())
    }

    /// Writes `value` into every element.
    fn fill_(this: This<'_>, value: Scalar) -> PyResult<This<'_>> {
        let value = value.into_pyobject(this.py())?;
        Self::copy_(this, &value)
    }

    /// Writes zero into every element.
    fn zero_(this: This<'_>) -> PyResult<This<'_>> {
        Self::fill_(this, Scalar::Int(0))
    }

    /// Whether it holds packed values and scales, rather than plain elements.
    #[getter]
    fn is_quantized(&self) -> bool {
        self.0.dtype() == DType::Quantized
    }

    /// For a quantized tensor, its "value" and "scale" types, its "block" and the "burn" release that reads it.
    #[getter]
    fn scheme<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        self.0.scheme().map(|scheme| labels::scheme(py, &scheme)).transpose()
    }

    /// Quantizes symmetrically to 8 or 4 `bits`, with a scale for each `block` of the trailing dimensions or for the tensor.
    ///
    /// `burn` is the release that must read it, "0.21" or "0.22": neither reads the other's schemes.
    #[pyo3(signature = (bits=8, *, block=None, burn="0.21"))]
    fn quantize(&self, py: Python<'_>, bits: usize, block: Option<&Bound<'_, PyAny>>, burn: &str) -> PyResult<Self> {
        let block = block.map(|block| super::nested::shape(super::nested::integers(block)?)).transpose()?;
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

    /// The value of a tensor that has one element.
    fn item(&self) -> PyResult<Scalar> {
        Ok(self.0.item()?)
    }

    /// The elements as nested lists.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_nested(py, &self.0.array("tolist()")?)
    }

    /// A NumPy array over the same memory, read-only if that is.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        numpy::to_numpy(py, &self.0.array("numpy()")?)
    }

    /// A torch tensor over the same memory; for a Parameter, a `torch.nn.Parameter`.
    ///
    /// Torch cannot take read-only or reversed memory. A Parameter or Buffer first moves to memory of its own, so
    /// that it still sees torch's writes; a plain tensor gives a copy.
    fn torch<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        torch::to_torch(this)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (array, numpy) = (self.numpy(py)?, py.import("numpy")?);
        match copy {
            None => numpy.call_method1("asarray", (array, dtype)),
            Some(copy) => numpy.call_method("array", (array, dtype), Some(&[("copy", copy)].into_py_dict(py)?)),
        }
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if stream.is_some_and(|stream| stream != -1) || dl_device.is_some_and(|device| device != dlpack::CPU) {
            return Err(PyBufferError::new_err("the tensor is on the CPU, so it takes no stream and no other device"));
        }
        dlpack::export(py, self.0.array("DLPack")?, max_version.is_some_and(|(major, _)| major >= 1), copy)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::CPU
    }

    unsafe fn __getbuffer__(this: This<'_>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let array = this.get().0.array("the buffer protocol")?;
        // SAFETY: Python passes a buffer to fill, and hands it to `__releasebuffer__` later.
        unsafe { buffer_protocol::export(this.into_any(), array, view, flags) }
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: Python releases each buffer that `__getbuffer__` filled, once.
        unsafe { buffer_protocol::release(view) }
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.slice(&subscripts(key)?)?))
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        operands::assign(&self.__getitem__(key)?.0, value)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.0.shape().first().copied().ok_or_else(|| type_error("a tensor of no dimensions has no length".into()))
    }

    fn __iter__<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyIterator>> {
        let builtins = this.py().import("builtins")?;
        let positions = builtins.call_method1("range", (this.get().__len__()?,))?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, positions))?.try_iter()
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.item()?.into_pyobject(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.item()?.into_pyobject(py)?.call_method0("__int__")
    }

    fn __float__(&self, py: Python<'_>) -> PyResult<f64> {
        self.item()?.into_pyobject(py)?.extract()
    }

    fn __index__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.0.dtype().integer_range() {
            Some(_) if self.ndim() == 0 => self.__int__(py),
            _ => Err(type_error("only an integer tensor of no dimensions is an index".into())),
        }
    }

    fn __eq__<'py>(&self, other: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        operands::compare(&self.0, other, true)
    }

    fn __ne__<'py>(&self, other: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        operands::compare(&self.0, other, false)
    }

    fn __hash__(this: &This<'_>) -> usize {
        this.as_ptr().addr() / align_of::<ffi::PyObject>()
    }

    fn __format__(&self, py: Python<'_>, format_spec: &str) -> PyResult<String> {
        match format_spec {
            "" if self.ndim() > 0 => Ok(self.__repr__()),
            _ => self.item()?.into_pyobject(py)?.call_method1("__format__", (format_spec,))?.extract(),
        }
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    fn __copy__<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyAny>> {
        copying::wrap_like(this, this.get().0.clone())
    }

    fn __deepcopy__<'py>(this: &This<'py>, memo: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        copying::deep_copy(this, memo)
    }

    fn __reduce__<'py>(this: &This<'py>) -> PyResult<Bound<'py, PyTuple>> {
        copying::reduce(this)
    }
}

fn all_or_one<'py>(all: Bound<'py, PyTuple>, dim: Option<isize>) -> PyResult<Bound<'py, PyAny>> {
    match dim {
        Some(dim) => all.get_item(resolve_dim(dim, all.len())?),
        None => Ok(all.into_any()),
    }
}
