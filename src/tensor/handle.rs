//! The tensor: a shared handle whose content can be replaced.

use alloc::sync::Arc;

use super::{Array, Content, DType, Device, MemorySpace, ParamId, StorageKind, UploadTarget, Value, move_all};
use crate::error::{Remedy, Result, err};
use crate::parallel::ForkSafeLock;
use crate::prelude::*;

/// A handle to shared storage with a shape, strides and an offset.
///
/// `Clone` gives another handle to the same tensor; [`Tensor::copy`] copies the elements.
///
/// ```
/// use fatwood::Tensor;
///
/// let matrix = Tensor::from_slice(&[1i32, 2, 3, 4, 5, 6], &[2, 3])?;
/// let transposed = matrix.transpose(0, 1)?;
/// assert_eq!(transposed.data_ptr(), matrix.data_ptr());
/// assert_eq!(transposed.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), fatwood::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    role: Role,
    state: ForkSafeLock<State>,
}

struct State {
    content: Content,
    id: Option<ParamId>,
    requires_grad: bool,
    /// How many rows past its last this tensor, and no other, may grow into.
    spare_rows: usize,
}

/// What a tensor is to a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Parameter,
    Buffer { persistent: bool },
}

impl From<Content> for Tensor {
    fn from(content: Content) -> Self {
        Self::assemble(content, Role::Plain, None, false)
    }
}

impl From<Value> for Tensor {
    fn from(value: Value) -> Self {
        Content::from(value).into()
    }
}

impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        Content::from(array).into()
    }
}

impl Tensor {
    pub(crate) fn assemble(content: impl Into<Content>, role: Role, id: Option<ParamId>, requires_grad: bool) -> Self {
        let state = State { content: content.into(), id, requires_grad, spare_rows: 0 };
        Self(Arc::new(Inner { role, state: ForkSafeLock::new(state) }))
    }

    /// Sets how many unused rows follow each of its matrices, and returns the old count. Only one caller can take it.
    #[cfg(feature = "python")]
    pub(crate) fn replace_spare_rows(&self, count: usize) -> usize {
        self.0.state.with(|state| core::mem::replace(&mut state.spare_rows, count))
    }

    /// A new tensor with this one's role, id and flag around another content.
    pub(crate) fn with_content(&self, content: Content) -> Self {
        Self::assemble(content, self.role(), self.id(), self.requires_grad())
    }

    fn inspect<T>(&self, look: impl FnOnce(&Content) -> T) -> T {
        self.0.state.with(|state| look(state.content.refresh()))
    }

    pub(crate) fn content(&self) -> Content {
        self.inspect(Content::clone)
    }

    /// What the tensor holds. An initial value is made now.
    pub(crate) fn value(&self) -> Result<Value> {
        self.content().make()
    }

    /// The plain elements on the host, which `operation` needs.
    pub(crate) fn array(&self, operation: &str) -> Result<Array> {
        self.value()?.readable(operation)?.dense(operation)
    }

    /// [`Self::array`] for an operation that works on any device.
    pub(crate) fn array_anywhere(&self, operation: &str) -> Result<Array> {
        self.value()?.dense(operation)
    }

    pub(crate) fn set_content(&self, content: impl Into<Content>) {
        // The old content is dropped outside the lock, since its owner may run foreign code.
        let content = content.into();
        let _old = self.0.state.with(|state| {
            state.spare_rows = 0;
            core::mem::replace(&mut state.content, content)
        });
    }

    pub(crate) fn role(&self) -> Role {
        self.0.role
    }

    /// The id of the parameter that this is, or that it was saved or detached from.
    pub(crate) fn id(&self) -> Option<ParamId> {
        self.0.state.with(|state| state.id)
    }

    pub(crate) fn set_id(&self, id: ParamId) {
        self.0.state.with(|state| state.id = Some(id));
    }

    /// A number that equals another living tensor's only if they are the same.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[cfg(feature = "python")]
    pub(crate) fn has_other_handles(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Whether both are handles to one tensor, so that each sees what is loaded into the other.
    pub fn is_same(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.inspect(Content::dtype)
    }

    /// Where the memory is.
    pub fn device(&self) -> Device {
        self.inspect(Content::device)
    }

    /// Whether the memory is on the host, and a GPU can access it directly.
    pub fn is_pinned(&self) -> bool {
        self.inspect(|content| content.ready().is_some_and(|value| value.storage().place() == MemorySpace::Pinned))
    }

    /// The extent of each dimension.
    pub fn shape(&self) -> Vec<usize> {
        self.inspect(|content| content.shape().to_vec())
    }

    /// The distance between neighbours in each dimension, in elements.
    pub fn strides(&self) -> Result<Vec<isize>> {
        Ok(self.array_anywhere("stride()")?.geometry().strides.to_vec())
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.inspect(|content| content.shape().iter().product())
    }

    /// The bytes that the elements take, with the scales of a quantized tensor.
    pub fn nbytes(&self) -> usize {
        self.inspect(Content::nbytes)
    }

    /// The address of the first element, or null if there is no memory for an initial value.
    pub fn data_ptr(&self) -> *const u8 {
        self.value().map_or(core::ptr::null(), |value| value.shared_ptr())
    }

    /// Whether the bytes are mapped from a file, borrowed, or owned.
    pub fn storage_kind(&self) -> StorageKind {
        self.inspect(|content| content.ready().map_or(StorageKind::Owned, |value| value.storage().kind()))
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.inspect(|content| match content.ready() {
            Some(Value::Dense(array)) => array.geometry().is_contiguous(),
            Some(Value::Quantized(quantized)) => !quantized.is_transposed(),
            None => true,
        })
    }

    /// Whether an optimizer in torch should train this tensor.
    pub fn requires_grad(&self) -> bool {
        self.0.state.with(|state| state.requires_grad)
    }

    /// Sets [`Tensor::requires_grad`]. Turning it on for a buffer is an error.
    pub fn set_requires_grad(&self, requires_grad: bool) -> Result<()> {
        if requires_grad && matches!(self.role(), Role::Buffer { .. }) {
            let error = err!(Value, "a Buffer never requires grad");
            return Err(error.with_remedy(Remedy::advice("use a Parameter for a tensor that is trained")));
        }
        self.0.state.with(|state| state.requires_grad = requires_grad);
        Ok(())
    }

    /// A plain tensor over the same memory, which does not require grad and keeps this storage.
    pub fn detach(&self) -> Self {
        Self::assemble(self.content(), Role::Plain, self.id(), false)
    }

    /// A row-major copy in memory of its own.
    pub fn copy(&self) -> Result<Self> {
        Ok(self.content().copy()?.into())
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() {
            return Ok(self.clone());
        }
        match self.content() {
            Content::Ready(Value::Quantized(quantized)) => Ok(Value::Quantized(quantized.repacked()?).into()),
            dense @ (Content::Ready(Value::Dense(_)) | Content::Deferred(_)) => Ok(dense.copy()?.into()),
        }
    }

    /// This tensor if it has `dtype`, and otherwise a copy rounded as torch rounds.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        self.converted(self.device(), dtype, UploadTarget::Fresh)
    }

    /// This tensor if it is on `device`, and otherwise a row-major copy that is.
    pub fn to(&self, device: Device) -> Result<Self> {
        self.converted(device, self.dtype(), UploadTarget::Fresh)
    }

    pub(crate) fn converted(&self, device: Device, dtype: DType, targets: UploadTarget) -> Result<Self> {
        if (device, dtype) == (self.device(), self.dtype()) {
            return Ok(self.clone());
        }
        Ok(self.with_content(move_all(vec![(self.content(), device, dtype)], targets)?.swap_remove(0)))
    }

    /// This tensor if it [is pinned](Self::is_pinned), and otherwise a copy that is.
    pub fn pin_memory(&self) -> Result<Self> {
        if self.is_pinned() {
            return Ok(self.clone());
        }
        Ok(self
            .with_content(self.value()?.readable("pin_memory()")?.copy_to(MemorySpace::Pinned, self.dtype())?.into()))
    }

    /// Writes `source`, broadcast and cast, over this tensor's elements.
    ///
    /// # Safety
    ///
    /// Meanwhile, no other thread may use this tensor's elements or write those of `source`, and no slice from
    /// [`Tensor::as_slice`] may cover one of this tensor's. Other elements of the same storage may be in use, and
    /// `source` may overlap this tensor.
    pub unsafe fn copy_(&self, source: &Self) -> Result<()> {
        // SAFETY: the caller guarantees that nothing else reads, writes or borrows this tensor's elements.
        unsafe { self.array_anywhere("copy_()")?.assign(&source.array_anywhere("copy_()")?) }
    }
}
