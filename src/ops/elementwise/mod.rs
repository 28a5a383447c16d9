//! Operations on each element, or on each pair of elements.
//!
//! A unary operation, a binary one or an activation is one row of the table in its file.

mod activation;
mod binary;
#[cfg(feature = "python")]
mod compound;
mod dropout;
#[cfg(feature = "python")]
mod in_place;
mod rules;
mod select;
mod special;
mod unary;

pub(crate) use activation::{gelu, gelu_tanh, silu};
pub(crate) use binary::{Binary, binary};
pub(crate) use dropout::{check_probability, dropout_formula};
#[cfg(feature = "python")]
pub(crate) use {compound::check_factor, select::check_mask};

use crate::error::Result;
use crate::ops::kernel::Operand;
use crate::ops::named;
use crate::tensor::{Scalar, Tensor};

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::activation::{Activation, activate, activation_table, glu, prelu};
    pub(crate) use super::binary::{Binary, binary, binary_table, logical};
    pub(crate) use super::compound::{add_product, add_quotient, isclose, lerp, logit, nan_to_num, round, with_alpha};
    pub(crate) use super::dropout::{alpha_dropout, check_probability, dropout, dropout_slices};
    pub(crate) use super::in_place::{Pointwise, make_writable, update, write_back};
    pub(crate) use super::select::{clamp, masked_fill, triangle, where_cond};
    pub(crate) use super::unary::{Unary, unary, unary_table};
}

/// Masking and clamping. See [`ops`](crate::ops).
impl Tensor {
    /// Whether both of each pair are other than zero.
    pub fn logical_and(&self, other: &Self) -> Result<Self> {
        named("logical_and", binary::logical(Binary::And, self, other))
    }

    /// Whether either of each pair is other than zero.
    pub fn logical_or(&self, other: &Self) -> Result<Self> {
        named("logical_or", binary::logical(Binary::Or, self, other))
    }

    /// Each element, raised to `min` and then lowered to `max`. For one bound, use [`maximum`](Self::maximum) or
    /// [`minimum`](Self::minimum).
    pub fn clamp(&self, min: impl Into<Operand>, max: impl Into<Operand>) -> Result<Self> {
        named("clamp", select::clamp(self, Some(&min.into()), Some(&max.into())))
    }

    /// A copy with `value` wherever `mask`, which holds bools, is set.
    pub fn masked_fill(&self, mask: &Self, value: impl Into<Scalar>) -> Result<Self> {
        named("masked_fill", select::masked_fill(self, mask, value.into()))
    }

    /// A copy with zeros above each matrix's `diagonal`. The main diagonal is 0.
    pub fn tril(&self, diagonal: isize) -> Result<Self> {
        named("tril", select::triangle(self, diagonal as i64, false))
    }

    /// A copy with zeros below each matrix's `diagonal`. The main diagonal is 0.
    pub fn triu(&self, diagonal: isize) -> Result<Self> {
        named("triu", select::triangle(self, diagonal as i64, true))
    }

    /// A leaky ReLU whose `weight` holds one slope for all channels, or one for each.
    pub fn prelu(&self, weight: &Self) -> Result<Self> {
        named("prelu", activation::prelu(self, weight))
    }
}

/// `input` where `condition`, which holds bools, is set, and `other` elsewhere. It is torch's `where`.
pub fn where_cond(condition: &Tensor, input: impl Into<Operand>, other: impl Into<Operand>) -> Result<Tensor> {
    named("where_cond", select::where_cond(condition, &input.into(), &other.into()))
}

/// Zeroes each element with probability `p`, and scales the others up to keep the mean. For inference, leave it out.
pub fn dropout(input: &Tensor, p: f64) -> Result<Tensor> {
    named("dropout", dropout::dropout(input, p))
}
