//! `fatwood.Tensor`: its attributes and basic methods. Arithmetic is in [`crate::python::ops`].

pub(super) mod allocator;
mod casts;
pub(super) mod copying;
pub(super) mod device;
pub(super) mod dtype;
pub(super) mod factory;
pub(super) mod memory_format;
pub(super) mod nested;
mod protocols;
pub(super) mod state;
pub(super) mod subscript;
mod views;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use self::device::PyDevice;
use self::memory_format::MemoryFormat;
use self::nested::to_nested;
use crate::python::{detach_if_long, ops};
use crate::tensor::{Array, resolve_dim};
use crate::{DType, Result, Scalar, StorageKind, Tensor};

/// Shared storage with a shape, strides and an offset. Names and meanings are torch's.
#[pyclass(frozen, subclass, weakref, name = "Tensor", module = "fatwood")]
pub(crate) struct PyTensor(pub Tensor);

pub(crate) type This<'py> = Bound<'py, PyTensor>;

impl<'py> IntoPyObject<'py> for Array {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(Bound::new(py, PyTensor(self.into()))?.into_any())
    }
}

impl PyTensor {
    /// Runs `work`, without the GIL if the tensor is large.
    fn work<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Tensor) -> Result<T> + Send) -> PyResult<T> {
        Ok(detach_if_long(py, self.0.nbytes(), || work(&self.0))?)
    }

    /// A new tensor, after it has taken a factory's argument `requires_grad`.
    pub(super) fn flagged(self, requires_grad: bool) -> PyResult<Self> {
        Ok(self.0.set_requires_grad(requires_grad).map(|()| self)?)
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

    /// The number of dimensions.
    fn ndimension(&self) -> usize {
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

    /// The number of elements.
    fn nelement(&self) -> usize {
        self.numel()
    }

    /// The bytes of one element.
    fn element_size(&self) -> usize {
        self.0.dtype().size()
    }

    /// Checks the checksums that a mapped tensor still has pending, for code that is about to read it by pointer.
    fn _check(&self, py: Python<'_>) -> PyResult<()> {
        self.work(py, |tensor| tensor.value()?.check())
    }

    /// The address of the first element.
    fn data_ptr(&self) -> PyResult<usize> {
        Ok(self.0.value()?.shared_ptr().addr())
    }

    /// Whether the elements lie in row-major order without gaps.
    fn is_contiguous(&self) -> bool {
        self.0.is_contiguous()
    }

    /// Whether the dtype is float64, float32, float16 or bfloat16.
    fn is_floating_point(&self) -> bool {
        self.0.dtype().is_float()
    }

    /// A plain tensor over the same memory.
    fn detach(&self) -> Self {
        Self(self.0.detach())
    }

    /// Turns `requires_grad` off, and returns the tensor.
    fn detach_(this: This<'_>) -> PyResult<This<'_>> {
        Self::requires_grad_(this, false)
    }

    /// A plain tensor over the same memory. Assigning to it puts other memory in this tensor.
    #[getter]
    fn data(&self) -> Self {
        self.detach()
    }

    #[setter(data)]
    fn replace_data(&self, data: &Self) {
        self.0.set_content(data.0.content());
    }

    /// A plain copy, which is row-major unless `memory_format` says otherwise.
    #[pyo3(name = "clone", signature = (*, memory_format=None))]
    fn copy(&self, py: Python<'_>, memory_format: Option<MemoryFormat>) -> PyResult<Self> {
        self.work(py, |tensor| MemoryFormat::arrange(memory_format, tensor.copy()?)).map(Self)
    }

    /// This tensor if it is row-major or in `memory_format`, and otherwise a copy that is.
    #[pyo3(signature = (*, memory_format=None))]
    fn contiguous<'py>(this: &This<'py>, memory_format: Option<MemoryFormat>) -> PyResult<Bound<'py, PyAny>> {
        let format = memory_format.filter(|format| !matches!(format, MemoryFormat::Preserve));
        let format = format.or(Some(MemoryFormat::Contiguous));
        Self::changed(this, |tensor| MemoryFormat::arrange(format, tensor.clone()))
    }

    /// Writes `src`, broadcast and cast, over the elements, between any two devices. It always waits for the copy.
    #[pyo3(signature = (src, non_blocking=false))]
    fn copy_<'py>(this: This<'py>, src: &Bound<'_, PyAny>, non_blocking: bool) -> PyResult<This<'py>> {
        let _ = non_blocking;
        ops::assign(&this.get().0, &[], src).map(|()| this.clone())
    }

    /// Writes `value` into every element.
    fn fill_(this: This<'_>, value: Scalar) -> PyResult<This<'_>> {
        let value = value.into_pyobject(this.py())?;
        Self::copy_(this, &value, false)
    }

    /// Writes zero into every element.
    fn zero_(this: This<'_>) -> PyResult<This<'_>> {
        Self::fill_(this, Scalar::Int(0))
    }

    /// The value of a tensor that has one element.
    fn item(&self) -> PyResult<Scalar> {
        Ok(self.0.item()?)
    }

    /// The elements as nested lists.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_nested(py, &self.work(py, |tensor| tensor.array_anywhere("tolist()")?.on_host())?)
    }
}

fn all_or_one<'py>(all: Bound<'py, PyTuple>, dim: Option<isize>) -> PyResult<Bound<'py, PyAny>> {
    match dim {
        Some(dim) => all.get_item(resolve_dim(dim, all.len())?),
        None => Ok(all.into_any()),
    }
}
