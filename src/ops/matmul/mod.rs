//! Matrix products. A layer's weights are read in place by kernels of our own, and the `gemm` crate does the rest.

mod batch;
mod check;
#[cfg(feature = "python")]
mod compound;
mod dispatch;
mod dots;
#[cfg(feature = "python")]
mod einsum;
mod lookahead;
mod matrix;
pub(crate) mod panel;
mod product;
mod quantized;

pub(crate) use batch::{MatrixBatch, PanelBuffers};
pub(crate) use check::weight_matrices;
pub(crate) use dots::{dots, weighted_sum};
pub(crate) use matrix::{Matrix, Tile, tiles};
pub(crate) use product::KERNEL_WIDTH;

use crate::error::Result;
use crate::ops::named;
use crate::tensor::Tensor;

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::compound::*;
    pub(crate) use super::dispatch::{bmm, fused_linear, linear, matmul, outer};
    pub(crate) use super::einsum::einsum;
}

/// Matrix products. The dtypes may differ, and an operand may be quantized. See [`ops`](crate::ops).
impl Tensor {
    /// The matrix product, with broadcast batches. A vector counts as a row on the left, and a column on the right.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        named("matmul", dispatch::matmul(self, other))
    }

    /// The products of two equally long batches of matrices. Unlike [`matmul`](Self::matmul), it never broadcasts.
    pub fn bmm(&self, other: &Self) -> Result<Self> {
        named("bmm", dispatch::bmm(self, other))
    }

    /// The product of each element of one vector with each of another. Neither may be quantized.
    pub fn outer(&self, other: &Self) -> Result<Self> {
        named("outer", dispatch::outer(self, other))
    }
}

/// `input` times the transpose of `weight`, plus `bias`. The weight is `[out_features, in_features]`.
pub fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    named("linear", dispatch::linear(input, weight, bias))
}
