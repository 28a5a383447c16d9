//! Operations that move elements without computing: indexing, joining, splitting, repeating and padding.

#[cfg(feature = "python")]
mod bags;
mod gather;
mod join;
#[cfg(feature = "python")]
mod lookup;
mod pad;
#[cfg(feature = "python")]
mod rearrange;
mod repeat;
#[cfg(feature = "python")]
mod scatter;
mod selection;
mod split;
#[cfg(feature = "python")]
mod update;
#[cfg(feature = "python")]
mod views;

pub use pad::PadMode;

pub(crate) use gather::gather_array;
pub(super) use join::cat as join_along;
pub(super) use selection::{IndexEntry, index};
#[cfg(feature = "python")]
pub(crate) use {
    lookup::naturals,
    views::{diagonal, windows_along},
};

use crate::error::Result;
use crate::ops::named;
use crate::tensor::Tensor;

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::bags::{BagMode, BagOptions, embedding_bag};
    pub(crate) use super::gather::{embedding, gather, index_select};
    pub(crate) use super::join::{cat, stack};
    pub(crate) use super::pad::pad;
    pub(crate) use super::repeat::{repeat, repeat_interleave};
    pub(crate) use super::selection::{IndexEntry, index};
    pub(crate) use super::split::{chunk, split, split_at, split_evenly, unbind};
    pub(crate) use super::update::{Combine, Update};
    pub(crate) use super::{lookup::*, rearrange::*, scatter::*, views::*};
}

/// Indexing and repeating, which copy. See [`ops`](crate::ops).
impl Tensor {
    /// The elements that `indices` pick from the leading dimensions, as `x[a, b]` does in torch.
    ///
    /// Each holds positions in one dimension, or is a mask of bools over as many dimensions as it has.
    pub fn index_tensors(&self, indices: &[&Self]) -> Result<Self> {
        let entries: Vec<_> = indices.iter().map(|&index| IndexEntry::Tensor(index.clone())).collect();
        named("index_tensors", selection::index(self, &entries))
    }

    /// The slices along `dim` at the positions in the vector `index`.
    pub fn index_select(&self, dim: isize, index: &Self) -> Result<Self> {
        named("index_select", gather::index_select(self, dim, index))
    }

    /// For each element of `index`, this tensor's element at the same place, but at that position along `dim`.
    pub fn gather(&self, dim: isize, index: &Self) -> Result<Self> {
        named("gather", gather::gather(self, dim, index))
    }

    /// The whole tensor, this many times along each dimension.
    pub fn repeat(&self, repeats: &[usize]) -> Result<Self> {
        named("repeat", repeat::repeat(self, repeats))
    }

    /// Each slice along `dim`, `repeats` times in a row.
    pub fn repeat_interleave(&self, repeats: usize, dim: isize) -> Result<Self> {
        named("repeat_interleave", repeat::repeat_interleave(self, repeats, Some(dim)))
    }
}

/// The rows of `weight` at the ids in `input`. They have its dtype, or are float32 if it is quantized.
pub fn embedding(input: &Tensor, weight: &Tensor) -> Result<Tensor> {
    named("embedding", gather::embedding(input, weight))
}

/// The tensors one after another along `dim`.
pub fn cat(tensors: &[&Tensor], dim: isize) -> Result<Tensor> {
    named("cat", join::cat(tensors, dim))
}

/// Tensors of one shape, along a new dimension `dim`.
pub fn stack(tensors: &[&Tensor], dim: isize) -> Result<Tensor> {
    named("stack", join::stack(tensors, dim))
}

/// Views of consecutive parts of `split_size` along `dim`. The last may be smaller.
pub fn split(input: &Tensor, split_size: usize, dim: isize) -> Result<Vec<Tensor>> {
    named("split", split::split(input, &[split_size], true, dim))
}

/// Views of consecutive parts along `dim`, whose `sizes` add up to its extent.
pub fn split_with_sizes(input: &Tensor, sizes: &[usize], dim: isize) -> Result<Vec<Tensor>> {
    named("split_with_sizes", split::split(input, sizes, false, dim))
}

/// At most `chunks` views of about equal size along `dim`.
pub fn chunk(input: &Tensor, chunks: usize, dim: isize) -> Result<Vec<Tensor>> {
    named("chunk", split::chunk(input, chunks, dim))
}

/// A view of each slice along `dim`, without that dimension.
pub fn unbind(input: &Tensor, dim: isize) -> Result<Vec<Tensor>> {
    named("unbind", split::unbind(input, dim))
}

/// Pads the trailing dimensions. `amounts` has one before and one after for each, the last dimension first.
///
/// A negative amount cuts.
pub fn pad(input: &Tensor, amounts: &[isize], mode: PadMode) -> Result<Tensor> {
    named("pad", pad::pad(input, amounts, mode))
}
