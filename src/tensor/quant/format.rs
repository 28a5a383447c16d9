//! All that is known of a quantized tensor apart from its shape and bytes.

use core::fmt;

use super::arrangement::{Packing, Words, candidates};
use super::scheme::{QuantScheme, QuantStore, QuantValue};
use super::{GgmlType, encode};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QuantFormat {
    /// All the values, and then all the scales.
    Burn(BurnFormat),
    /// Blocks along each row, as in a GGUF file. No format that we write holds them.
    #[cfg_attr(not(feature = "std"), allow(dead_code))]
    Ggml(GgmlType),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BurnFormat {
    pub scheme: QuantScheme,
    /// The bytes of values and scales together.
    pub len: usize,
    /// The packing, where the file's writer is known.
    pub packing: Option<Packing>,
}

impl QuantFormat {
    pub fn burn(&self) -> Option<&BurnFormat> {
        match self {
            Self::Burn(format) => Some(format),
            Self::Ggml(_) => None,
        }
    }

    pub fn ggml(&self) -> Option<GgmlType> {
        match self {
            Self::Burn(_) => None,
            Self::Ggml(kind) => Some(*kind),
        }
    }

    /// The bytes of its tensor, which has `shape`.
    pub fn byte_len(&self, shape: &[usize]) -> usize {
        match self {
            Self::Burn(format) => format.len,
            Self::Ggml(kind) => kind.byte_len(shape),
        }
    }

    /// The format that [`Quantized::repacked`](super::Quantized::repacked) gives a transposed matrix of `shape`.
    pub fn repacked(&self, shape: &[usize]) -> Self {
        let Self::Burn(format) = self else { return self.clone() };
        Self::Burn(match format.scheme.swapped_axis(shape.len()) {
            Some(axis) => format.swapped(shape, axis),
            None => format.plan_repacking(shape, format.scheme.value).0,
        })
    }
}

impl fmt::Display for QuantFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Burn(format) => format.scheme.fmt(f),
            Self::Ggml(kind) if kind.is_decodable() => write!(f, "quantized {}", kind.name()),
            Self::Ggml(kind) => write!(f, "quantized {}, which cannot be dequantized", kind.name()),
        }
    }
}

impl BurnFormat {
    /// Whether some release of Burn stores `shape` in this many bytes.
    pub fn fits(&self, shape: &[usize]) -> bool {
        !candidates(&self.scheme, shape, self.len).is_empty()
    }

    /// The format of the same bytes, for the tensor whose [swapped](QuantScheme::swapped_axis) `axis` is the last.
    pub(super) fn swapped(&self, shape: &[usize], axis: usize) -> Self {
        let store = match self.scheme.store {
            QuantStore::Native => QuantStore::Native,
            QuantStore::PackedNative(_) => QuantStore::PackedNative(0),
            QuantStore::PackedU32(_) => QuantStore::PackedU32(0),
        };
        let mut block = self.scheme.block.as_ref().map(|_| self.scheme.block_over(shape));
        block.iter_mut().for_each(|block| block.swap(axis, shape.len() - 1));
        Self { scheme: QuantScheme { store, block, ..self.scheme.clone() }, ..*self }
    }

    pub(super) fn plan_repacking(&self, shape: &[usize], value: QuantValue) -> (Self, Words) {
        let block = self.scheme.block.as_ref().map(|_| self.scheme.block_over(shape).into_iter().rev().collect());
        encode::plan(shape, value, block, self.scheme.dialect)
    }
}
