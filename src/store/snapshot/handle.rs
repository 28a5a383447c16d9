//! A named tensor whose data is made on demand.

use alloc::sync::Arc;
use core::fmt;

use super::{Container, LazyTensor, Lineage, QuantPart};
use crate::Layout;
use crate::error::{BoxError, Result, err};
use crate::prelude::*;
use crate::store::read::{self, Ticket, Usage};
use crate::tensor::{DType, Device, ParamId, Role, Tensor, tuple};

/// A lazy handle to a tensor, with its path and the modules around it. It is cheap to clone, and
/// only [`TensorSnapshot::to_tensor`] touches data.
///
/// ```
/// use fatwood::{DType, Tensor, TensorSnapshot};
///
/// let make = || Ok(Tensor::ones(&[2, 3], DType::F32)?);
/// let snapshot = TensorSnapshot::from_closure("fc.weight", DType::F32, &[2, 3], make)?.transpose(0, 1)?;
/// assert_eq!((snapshot.shape(), snapshot.data_len()), ([3, 2].as_slice(), 24));
/// assert_eq!(snapshot.to_tensor()?.shape(), [3, 2]);
/// # Ok::<(), fatwood::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorSnapshot {
    path: Arc<str>,
    lazy: Arc<LazyTensor>,
    pub(crate) containers: Option<Arc<[Container]>>,
    pub(crate) id: Option<ParamId>,
    pub(crate) lineage: Lineage,
    /// The device to read it to. With `None`, it stays wherever its source is.
    pub(crate) device: Option<Device>,
    /// What it is to another library's quantized weight. It is marked only where a cast may follow.
    pub(crate) quant_part: Option<QuantPart>,
    /// Only a store's own snapshots for a GPU have one.
    pub(crate) ticket: Option<Arc<Ticket>>,
}

impl TensorSnapshot {
    pub(crate) fn new(path: Arc<str>, lazy: Arc<LazyTensor>) -> Self {
        Self {
            path,
            lazy,
            containers: None,
            id: None,
            lineage: Lineage::default(),
            device: None,
            quant_part: None,
            ticket: None,
        }
    }

    /// A snapshot of the memory that `tensor` has now, with its id if it has one.
    pub fn from_tensor(path: &str, tensor: &Tensor) -> Self {
        Self { id: tensor.id(), ..Self::new(path.into(), LazyTensor::held(tensor)) }
    }

    /// A snapshot of a copy of little-endian, row-major `bytes`.
    pub fn from_data(path: &str, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        Ok(Self::from_tensor(path, &Tensor::from_bytes(bytes, shape, dtype).map_err(|error| error.about_tensor(path))?))
    }

    /// A snapshot that calls `make` each time its data is needed.
    ///
    /// An error, a panic or another dtype or shape than promised becomes [`Error::Snapshot`](crate::Error::Snapshot).
    pub fn from_closure(
        path: &str,
        dtype: DType,
        shape: &[usize],
        make: impl Fn() -> Result<Tensor, BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self::new(path.into(), LazyTensor::made(Arc::new(move |_| make()), Vec::new(), dtype, shape)?))
    }

    /// The type of the elements, or `None` if the file names one that is unknown.
    pub fn dtype(&self) -> Option<DType> {
        self.lazy.dtype()
    }

    /// The extent of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.lazy.shape
    }

    /// The bytes that the tensor takes in a file, with the scales of a quantized one.
    pub fn data_len(&self) -> usize {
        self.lazy.data_len()
    }

    /// The dotted path.
    pub fn full_path(&self) -> &str {
        &self.path
    }

    /// The parts of the path.
    pub fn path_stack(&self) -> Vec<&str> {
        self.path.split('.').collect()
    }

    /// The modules around the tensor, outermost first, such as `["Struct:Model", "Vec", "Struct:Linear"]`.
    /// Files do not store this: it comes from the module that is saved or loaded.
    pub fn container_stack(&self) -> Vec<&str> {
        self.containers().iter().map(Container::label).collect()
    }

    /// The container stack, joined by dots.
    pub fn container_path(&self) -> String {
        self.container_stack().join(".")
    }

    /// The innermost container.
    pub fn container_type(&self) -> Option<&str> {
        self.containers().last().map(Container::label)
    }

    /// The innermost container that is a struct or an enum.
    pub fn module_type(&self) -> Option<&str> {
        self.module().map(Container::label)
    }

    /// The id of the parameter.
    pub fn tensor_id(&self) -> Option<ParamId> {
        self.id
    }

    /// The layout of its name and shape, if it came from a file or a module.
    pub fn layout(&self) -> Option<Layout> {
        self.lineage.layout
    }

    /// Makes the data: maps or reads it, or calls the closure.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let read = || Ok(read::values(&[self], Usage::Keep, None)?.swap_remove(0));
        let value = self.ticket.as_ref().and_then(|ticket| ticket.fetch(self)).unwrap_or_else(read)?;
        Ok(Tensor::assemble(value, Role::Plain, self.id, false))
    }

    /// The same under another path.
    pub fn with_path(self, path: &str) -> Self {
        Self { path: path.into(), ..self }
    }

    /// The same inside other modules. A bare `"Linear"` stands for `"Struct:Linear"`.
    pub fn with_container_stack(self, stack: &[impl AsRef<str>]) -> Self {
        let containers =
            (!stack.is_empty()).then(|| stack.iter().map(|label| Container::of_kind(label.as_ref())).collect());
        Self { containers, ..self }
    }

    /// The same with another id.
    pub fn with_id(self, id: ParamId) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Lazily cast, or dequantized, to `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        self.with_lazy(self.lazy.cast(dtype))
    }

    /// Lazily transposed, as a view.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        self.with_lazy(self.lazy.transpose(first, second))
    }

    /// Lazily reshaped. One extent may be -1.
    pub fn reshape(&self, shape: &[isize]) -> Result<Self> {
        self.with_lazy(self.lazy.reshape(shape))
    }

    /// Lazily passed through `change`, which must give `dtype` and `shape`.
    pub fn map(
        &self,
        dtype: DType,
        shape: &[usize],
        change: impl Fn(&Tensor) -> Result<Tensor, BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        self.with_lazy(LazyTensor::made(
            Arc::new(move |inputs| change(&inputs[0])),
            vec![self.lazy.clone()],
            dtype,
            shape,
        ))
    }

    /// Lazily cut along `dim` into views of the given `sizes`. Each has an id of its own, and still this path.
    pub fn split(&self, dim: isize, sizes: &[usize]) -> Result<Vec<Self>> {
        let parts = self.lazy.split(dim, sizes).map_err(|error| error.about_tensor(&self.path))?;
        let part = |(index, lazy)| Ok(Self { id: self.id.map(|id| id.part(index)), ..self.with_lazy(Ok(lazy))? });
        parts.into_iter().enumerate().map(part).collect()
    }

    /// `parts` lazily joined along `dim`, with the path and id of the first.
    pub fn concat(parts: &[Self], dim: isize) -> Result<Self> {
        let layouts = || parts.iter().filter_map(Self::layout);
        if let Some((own, other)) = layouts().zip(layouts().skip(1)).find(|(own, other)| own != other) {
            let error = err!(Value, "parts in the {own} and the {other} layout cannot be joined");
            return Err(error.with_values(own.name(), other.name()).about_tensor(&parts[0].path));
        }
        let joined = LazyTensor::concat(&parts.iter().map(|part| &part.lazy).collect::<Vec<_>>(), dim);
        match parts.first() {
            Some(first) => first.with_lazy(joined),
            None => joined.map(|lazy| Self::new("".into(), lazy)),
        }
    }

    pub(crate) fn with_lazy(&self, lazy: Result<Arc<LazyTensor>>) -> Result<Self> {
        Ok(Self {
            lazy: lazy.and_then(LazyTensor::within_depth).map_err(|error| error.about_tensor(&self.path))?,
            ..self.clone()
        })
    }

    /// Whether it is a part of a quantized weight that a cast of all floats to `dtype` must leave alone.
    pub(crate) fn is_spared_by(&self, dtype: DType) -> bool {
        self.quant_part.zip(self.dtype()).is_some_and(|(part, own)| part.is_spared(own, dtype))
    }

    /// Cast to `dtype` if that is given, and this is a floating-point tensor that is not [spared](Self::is_spared_by).
    ///
    /// GGUF's blocks count as floats, unlike Burn's, since they cannot be saved as they are.
    pub(crate) fn cast_float(self, dtype: Option<DType>) -> Result<Self> {
        let is_float = || self.dtype().is_some_and(DType::is_float) || self.lazy.encoding.ggml_type().is_some();
        match dtype {
            Some(dtype) if is_float() && !self.is_spared_by(dtype) => self.to_dtype(dtype),
            _ => Ok(self),
        }
    }

    /// Whether the other layout might give a module on its path another index.
    pub(crate) fn may_be_renumbered(&self) -> bool {
        match &self.containers {
            Some(containers) => containers.iter().any(|container| container.follows_gap),
            None => self.path.split('.').rev().skip(1).any(|part| part.parse::<usize>().is_ok()),
        }
    }

    pub(crate) fn lazy(&self) -> &LazyTensor {
        &self.lazy
    }

    pub(crate) fn lazy_arc(&self) -> &Arc<LazyTensor> {
        &self.lazy
    }

    pub(crate) fn containers(&self) -> &[Container] {
        self.containers.as_deref().unwrap_or_default()
    }

    pub(crate) fn module(&self) -> Option<&Container> {
        self.containers().iter().rfind(|container| container.is_module())
    }
}

impl fmt::Debug for TensorSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype().map_or("unknown", DType::name);
        write!(f, "TensorSnapshot({:?}, shape={}, dtype={dtype})", self.path, tuple(self.shape()))
    }
}
