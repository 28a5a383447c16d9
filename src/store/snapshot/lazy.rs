//! A lazy tensor: its type and shape are known, and its data is not made yet.

use alloc::sync::Arc;

use super::{Maker, Step};
use crate::error::{Remedy, Result, bail, err};
use crate::formats::{Codec, Derivation};
use crate::prelude::*;
use crate::store::open::{Checkpoint, ReadPolicy};
use crate::tensor::{
    Content, DType, Encoding, Geometry, Initializer, Shape, Tensor, Value, byte_len, concat_shape, infer_shape,
    resolve_dim,
};

#[cfg(feature = "python")]
use crate::tensor::quant::{BurnFormat, Dialect, QuantFormat};

pub(crate) struct LazyTensor {
    pub encoding: Encoding,
    pub shape: Shape,
    pub(crate) origin: Origin,
    /// The number of steps between it and its furthest source.
    depth: u16,
}

/// Where the data comes from. For the first two, a dtype other than the lazy tensor's is a cast yet to be done.
#[derive(Clone)]
pub(crate) enum Origin {
    Stored(Stored),
    /// A value in memory. An empty one has no address to detect a tie by, so it comes with its tensor.
    Held(Box<Value>, Option<Tensor>),
    Deferred(Arc<Initializer>),
    Derived(Step, Vec<Arc<LazyTensor>>),
}

/// Elements that lie in a file as they are.
#[derive(Clone)]
pub(crate) struct Stored {
    pub checkpoint: Arc<Checkpoint>,
    /// The position of an entry or a base.
    pub entry: u32,
    /// The wanted elements, with no negative stride. `None` for all of them, in the entry's own shape.
    /// Of GGUF's blocks, it selects bytes.
    pub window: Option<Box<Geometry>>,
    pub policy: ReadPolicy,
}

impl LazyTensor {
    pub(crate) fn new(encoding: Encoding, shape: Shape, origin: Origin) -> Arc<Self> {
        let depth = match &origin {
            Origin::Derived(_, inputs) => 1 + inputs.iter().map(|input| input.depth).max().unwrap_or(0),
            Origin::Stored(_) | Origin::Held(..) | Origin::Deferred(_) => 0,
        };
        Arc::new(Self { encoding, shape, origin, depth })
    }

    /// Lazy tensors are evaluated and dropped by recursion, which must stay well within the stack.
    pub fn within_depth(self: Arc<Self>) -> Result<Arc<Self>> {
        const MAX_DEPTH: u16 = 128;
        if self.depth > MAX_DEPTH {
            let error = err!(Value, "a snapshot can stack up at most {MAX_DEPTH} lazy steps");
            return Err(error.with_remedy(Remedy::advice("call to_tensor() along the way")));
        }
        Ok(self)
    }

    /// The tensor of the entry or the base at `position`.
    pub fn stored(checkpoint: &Arc<Checkpoint>, position: u32, policy: ReadPolicy) -> Arc<Self> {
        let entry = checkpoint.index.entry(position);
        match &entry.derivation {
            Some(derivation) => Self::of_derivation(checkpoint, derivation, &entry.encoding, policy),
            None => {
                let origin =
                    Origin::Stored(Stored { checkpoint: checkpoint.clone(), entry: position, window: None, policy });
                Self::new(entry.encoding.clone(), Shape::from_slice(checkpoint.index.shape(entry)), origin)
            }
        }
    }

    fn of_derivation(
        checkpoint: &Arc<Checkpoint>,
        derivation: &Derivation,
        encoding: &Encoding,
        policy: ReadPolicy,
    ) -> Arc<Self> {
        let base = |number| Self::stored(checkpoint, checkpoint.index.base(number), policy);
        match *derivation {
            Derivation::View(number, None) => base(number),
            Derivation::View(number, Some(ref view)) => {
                let (entry, window) = (checkpoint.index.base(number), Some(Box::new(view.clone())));
                let origin = Origin::Stored(Stored { checkpoint: checkpoint.clone(), entry, window, policy });
                Self::new(encoding.clone(), view.shape.clone(), origin)
            }
            Derivation::Decoded(number, codec, ref view) => {
                let (run, stored) = (Self::decoded(checkpoint, number, codec, policy), Encoding::plain(codec.dtype));
                let viewed = Self::derived(Step::View(view.clone().into()), vec![run], stored, view.shape.clone());
                match viewed.encoding == *encoding {
                    true => viewed,
                    false => Self::derived(Step::Cast, vec![viewed], encoding.clone(), view.shape.clone()),
                }
            }
            Derivation::Joined(dim, ref parts) => {
                let parts: Vec<_> = parts
                    .iter()
                    .map(|derivation| Self::of_derivation(checkpoint, derivation, encoding, policy))
                    .collect();
                let mut shape = parts[0].shape.clone();
                shape[dim] = parts.iter().map(|part| part.shape[dim]).sum();
                Self::derived(Step::Concat(dim), parts, encoding.clone(), shape)
            }
        }
    }

    /// All the elements that the base with this `number` decodes to.
    fn decoded(checkpoint: &Arc<Checkpoint>, number: u32, codec: Codec, mut policy: ReadPolicy) -> Arc<Self> {
        if codec.embedded.is_some_and(|embedded| embedded.is_incidental || policy.zero_copy.is_none()) {
            policy.zero_copy = Some(false);
        }
        checkpoint.decoding((number, codec, policy), || {
            let (input, codec) = match codec.stages() {
                Some((first, rest)) => (Self::decoded(checkpoint, number, first, policy), rest),
                None => (Self::stored(checkpoint, checkpoint.index.base(number), policy), codec),
            };
            let (encoding, shape) = (Encoding::plain(codec.dtype), [codec.count][..].into());
            Self::derived(Step::Decode(codec.into()), vec![input], encoding, shape)
        })
    }

    pub fn held(tensor: &Tensor) -> Arc<Self> {
        let value = match tensor.content() {
            Content::Ready(value) => value,
            Content::Deferred(initial) => {
                let (encoding, shape) = (Encoding::plain(initial.dtype()), Shape::from_slice(initial.shape()));
                return Self::new(encoding, shape, Origin::Deferred(initial));
            }
        };
        let encoding = match &value {
            Value::Dense(array) => Encoding::Dense(array.dtype(), array.spelling),
            Value::Quantized(quantized) => Encoding::Quantized(quantized.format().clone()),
        };
        let empty_source = (value.nbytes() == 0).then(|| tensor.clone());
        Self::new(encoding, Shape::from_slice(value.shape()), Origin::Held(Box::new(value), empty_source))
    }

    pub(crate) fn made(maker: Arc<Maker>, inputs: Vec<Arc<Self>>, dtype: DType, shape: &[usize]) -> Result<Arc<Self>> {
        byte_len(shape, dtype.plain()?.size())?;
        Ok(Self::derived(Step::Make(maker), inputs, Encoding::plain(dtype), Shape::from_slice(shape)))
    }

    pub(crate) fn derived(step: Step, inputs: Vec<Arc<Self>>, encoding: Encoding, shape: Shape) -> Arc<Self> {
        Self::new(encoding, shape, Origin::Derived(step, inputs))
    }

    pub fn dtype(&self) -> Option<DType> {
        match self.encoding {
            Encoding::Unreadable(_) => None,
            Encoding::Dense(..) | Encoding::Quantized(_) => self.encoding.dtype().ok(),
        }
    }

    /// A rearrangement of `self`. Over a held value it is a view, made at once.
    pub(crate) fn rearranged(self: &Arc<Self>, step: Step, shape: Shape) -> Result<Arc<Self>> {
        let origin = match &self.origin {
            Origin::Held(value, empty_source) => {
                Origin::Held(Box::new(step.rearrange(Value::clone(value), &shape)?), empty_source.clone())
            }
            Origin::Stored(_) | Origin::Deferred(_) | Origin::Derived(..) => Origin::Derived(step, vec![self.clone()]),
        };
        Ok(Self::new(self.encoding.clone(), shape, origin))
    }

    /// As `dtype`. Where it can, the cast moves next to the source, so that it happens as the bytes are copied.
    pub fn cast(self: &Arc<Self>, dtype: DType) -> Result<Arc<Self>> {
        let Some(own) = self.dtype().filter(|own| *own != dtype) else { return Ok(self.clone()) };
        byte_len(&self.shape, dtype.plain()?.size())?;
        own.check_cast(dtype)?;
        let origin = match &self.origin {
            _ if own == DType::Quantized => Origin::Derived(Step::Cast, vec![self.clone()]),
            Origin::Stored(Stored { checkpoint, entry, .. })
                if checkpoint.index.entry(*entry).encoding == self.encoding && own != DType::Bool =>
            {
                self.origin.clone()
            }
            Origin::Held(value, _) if value.dtype() == own => self.origin.clone(),
            Origin::Derived(step @ (Step::Transpose(..) | Step::Concat(_)), inputs) => {
                Origin::Derived(step.clone(), inputs.iter().map(|input| input.cast(dtype)).collect::<Result<_>>()?)
            }
            Origin::Stored(_) | Origin::Held(..) | Origin::Deferred(_) | Origin::Derived(..) => {
                Origin::Derived(Step::Cast, vec![self.clone()])
            }
        };
        Ok(Self::new(Encoding::plain(dtype), self.shape.clone(), origin))
    }

    /// Dequantized if it is quantized, for the steps that packed values do not allow.
    pub(crate) fn dequantized(self: &Arc<Self>) -> Result<Arc<Self>> {
        if self.dtype() == Some(DType::Quantized) { self.cast(DType::F32) } else { Ok(self.clone()) }
    }

    pub fn transpose(self: &Arc<Self>, first: isize, second: isize) -> Result<Arc<Self>> {
        let rank = self.shape.len();
        let (first, second) = (resolve_dim(first, rank)?, resolve_dim(second, rank)?);
        let dims = (first.min(second), first.max(second));
        let mut shape = self.shape.clone();
        shape.swap(first, second);
        match &self.origin {
            _ if first == second => Ok(self.clone()),
            Origin::Derived(Step::Transpose(a, b), inputs) if (*a, *b) == dims => Ok(inputs[0].clone()),
            _ if rank == 2 => self.rearranged(Step::Transpose(0, 1), shape),
            Origin::Stored(_) | Origin::Held(..) | Origin::Deferred(_) | Origin::Derived(..) => {
                self.dequantized()?.rearranged(Step::Transpose(dims.0, dims.1), shape)
            }
        }
    }

    pub fn reshape(self: &Arc<Self>, shape: &[isize]) -> Result<Arc<Self>> {
        self.dequantized()?.rearranged(Step::Reshape, infer_shape(shape, &self.shape)?)
    }

    /// Consecutive parts along `dim`, of the given `sizes`.
    pub fn split(self: &Arc<Self>, dim: isize, sizes: &[usize]) -> Result<Vec<Arc<Self>>> {
        let dim = resolve_dim(dim, self.shape.len())?;
        if sizes.iter().try_fold(0usize, |sum, size| sum.checked_add(*size)) != Some(self.shape[dim]) {
            bail!(Value, "parts of {sizes:?} do not make up dimension {dim} of shape {:?}", self.shape);
        }
        let whole = self.dequantized()?;
        let mut end = 0;
        let part = |&size: &usize| {
            let mut shape = self.shape.clone();
            shape[dim] = size;
            end += size;
            let cuts = (0..shape.len()).map(|other| (if other == dim { end - size } else { 0 }, 1));
            whole.rearranged(Step::Cut(cuts.collect()), shape)
        };
        sizes.iter().map(part).collect()
    }

    pub fn concat(parts: &[&Arc<Self>], dim: isize) -> Result<Arc<Self>> {
        let (shape, dim) = concat_shape(parts.iter().map(|part| part.shape.as_slice()), dim)?;
        let parts = parts.iter().map(|part| part.dequantized()).collect::<Result<Vec<_>>>()?;
        if let Some(unreadable) = parts.iter().find(|part| part.dtype().is_none()) {
            return Ok(Self::derived(Step::Concat(dim), parts.clone(), unreadable.encoding.clone(), shape));
        }
        let dtype = parts[0].encoding.dtype()?;
        if let Some(other) = parts.iter().filter_map(|part| part.dtype()).find(|other| *other != dtype) {
            let error =
                err!(Type, "parts of {dtype} and {other} cannot be joined").with_values(dtype.name(), other.name());
            return Err(error.with_remedy(Remedy::advice("cast them first")));
        }
        byte_len(&shape, dtype.size())?;
        Ok(Self::derived(Step::Concat(dim), parts, Encoding::plain(dtype), shape))
    }

    /// Quantized as [`Tensor::quantize`] would do it.
    #[cfg(feature = "python")]
    pub fn quantize(self: &Arc<Self>, bits: usize, block: Option<&[usize]>, dialect: Dialect) -> Result<Arc<Self>> {
        let format = QuantFormat::Burn(BurnFormat::choose(self.encoding.dtype()?, &self.shape, bits, block, dialect)?);
        Ok(Self::derived(Step::Quantize, vec![self.clone()], Encoding::Quantized(Arc::new(format)), self.shape.clone()))
    }

    /// How a file would hold it, which differs for a transposed quantized matrix.
    pub fn file_encoding(&self) -> Encoding {
        let transposed = match &self.origin {
            Origin::Held(value, _) => matches!(&**value, Value::Quantized(quantized) if quantized.is_transposed()),
            Origin::Derived(step, _) => matches!(step, Step::Transpose(..)),
            Origin::Stored(..) | Origin::Deferred(_) => false,
        };
        match &self.encoding {
            Encoding::Quantized(format) if transposed => Encoding::Quantized(Arc::new(format.repacked(&self.shape))),
            Encoding::Quantized(_) | Encoding::Dense(..) | Encoding::Unreadable(_) => self.encoding.clone(),
        }
    }

    /// The bytes that it takes in a file.
    pub fn data_len(&self) -> usize {
        match (self.file_encoding().stored_len(&self.shape), &self.origin) {
            (Ok(len), _) => len,
            (Err(_), Origin::Stored(Stored { checkpoint, entry, .. })) => checkpoint.index.entry(*entry).len(),
            (Err(_), _) => 0,
        }
    }

    /// About how many bytes of files it is made of.
    pub(crate) fn stored_len(&self) -> u64 {
        match &self.origin {
            Origin::Stored(Stored { checkpoint, entry, .. }) => {
                checkpoint.index.entry(*entry).encoding.stored_len(&self.shape).unwrap_or(0) as u64
            }
            Origin::Derived(Step::Cut(_) | Step::View(_), _) => self.data_len() as u64,
            Origin::Derived(_, inputs) => inputs.iter().map(|input| input.stored_len()).fold(0, u64::saturating_add),
            Origin::Held(..) | Origin::Deferred(_) => 0,
        }
    }

    /// Whether the tensor that it makes lies in memory that nothing else can reach.
    pub fn is_private(&self) -> bool {
        match &self.origin {
            Origin::Stored(..) => true,
            Origin::Derived(Step::Cast | Step::Concat(_) | Step::Decode(_) | Step::Quantize, _) => true,
            Origin::Held(value, _) => Some(value.dtype()) != self.dtype(),
            Origin::Deferred(_) | Origin::Derived(Step::Make(_), _) => false,
            Origin::Derived(Step::Reshape | Step::Transpose(..) | Step::Cut(_) | Step::View(_), inputs) => {
                inputs[0].is_private()
            }
        }
    }
}
