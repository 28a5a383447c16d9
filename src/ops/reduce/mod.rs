//! Operations along dimensions: reductions, softmax and sorting.

#[cfg(feature = "python")]
mod counting;
#[cfg(feature = "python")]
mod distance;
mod fold;
mod order;
mod rows;
mod scan;
#[cfg(feature = "python")]
mod search;
mod softmax;

pub(crate) use fold::{Reduction, greatest, reduce};
#[cfg(feature = "python")]
pub(crate) use rows::ReductionRows;
pub(crate) use softmax::to_probabilities;

use crate::error::Result;
use crate::ops::named;
use crate::tensor::{Array, Tensor};
use order::Extreme;

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::fold::{Reduction, reduce};
    pub(crate) use super::order::{Extreme, arg_extreme, extreme, median, topk};
    pub(crate) use super::softmax::softmax;
    pub(crate) use super::{counting::*, distance::*, scan::*, search::*};
}

/// Operations along dimensions. See [`ops`](crate::ops).
///
/// Empty `dims` mean all dimensions. With `keepdim`, a reduced dimension stays, with an extent of one.
///
/// ```
/// let x = fatwood::Tensor::from_slice(&[1f32, 5., 2., 4., 0., 3.], &[2, 3])?;
/// assert_eq!(x.sum(&[-1], false)?.to_vec::<f32>()?, [8., 7.]);
/// assert_eq!(x.mean(&[], false)?.to_vec::<f32>()?, [2.5]);
/// let (values, indices) = x.max(1, false)?;
/// assert_eq!((values.to_vec::<f32>()?, indices.to_vec::<i64>()?), (vec![5., 4.], vec![1, 0]));
/// # Ok::<(), fatwood::Error>(())
/// ```
impl Tensor {
    /// The sum. That of bools and integers is int64, or uint64 for uint64.
    pub fn sum(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("sum", reduce(Reduction::Sum, self, dims, keepdim, None))
    }

    /// The mean.
    pub fn mean(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("mean", reduce(Reduction::Mean, self, dims, keepdim, None))
    }

    /// The product, in the dtype that [`sum`](Self::sum) gives.
    pub fn prod(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("prod", reduce(Reduction::Prod, self, dims, keepdim, None))
    }

    /// The greatest elements, over any dimensions.
    pub fn amax(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("amax", reduce(Reduction::Max, self, dims, keepdim, None))
    }

    /// The least elements, over any dimensions.
    pub fn amin(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("amin", reduce(Reduction::Min, self, dims, keepdim, None))
    }

    /// Whether any element is other than zero.
    pub fn any(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("any", reduce(Reduction::Any, self, dims, keepdim, None))
    }

    /// Whether all elements are other than zero.
    pub fn all(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("all", reduce(Reduction::All, self, dims, keepdim, None))
    }

    /// The logarithm of the sum of exponentials, without overflow.
    pub fn logsumexp(&self, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("logsumexp", reduce(Reduction::LogSumExp, self, dims, keepdim, None))
    }

    /// The variance. `correction` is subtracted from the count: 1 for a sample, as is torch's default, or 0.
    pub fn var(&self, dims: &[isize], correction: f64, keepdim: bool) -> Result<Self> {
        named("var", reduce(Reduction::Var(correction), self, dims, keepdim, None))
    }

    /// The standard deviation: the root of [`var`](Self::var).
    pub fn std(&self, dims: &[isize], correction: f64, keepdim: bool) -> Result<Self> {
        named("std", reduce(Reduction::Std(correction), self, dims, keepdim, None))
    }

    /// The vector norm of order `p`.
    pub fn norm(&self, p: f64, dims: &[isize], keepdim: bool) -> Result<Self> {
        named("norm", reduce(Reduction::Norm(p), self, dims, keepdim, None))
    }

    /// The greatest elements along `dim`, and their indices.
    pub fn max(&self, dim: isize, keepdim: bool) -> Result<(Self, Self)> {
        named("max", order::extreme(Extreme::Greatest, self, dim, keepdim).map(pair))
    }

    /// The index of the first greatest element along `dim`.
    pub fn argmax(&self, dim: isize, keepdim: bool) -> Result<Self> {
        named("argmax", order::arg_extreme(Extreme::Greatest, self, Some(dim), keepdim))
    }

    /// The least elements along `dim`, and their indices.
    pub fn min(&self, dim: isize, keepdim: bool) -> Result<(Self, Self)> {
        named("min", order::extreme(Extreme::Least, self, dim, keepdim).map(pair))
    }

    /// The index of the first least element along `dim`.
    pub fn argmin(&self, dim: isize, keepdim: bool) -> Result<Self> {
        named("argmin", order::arg_extreme(Extreme::Least, self, Some(dim), keepdim))
    }

    /// The `k` greatest elements along `dim` if `largest`, or else the least, in order; and their indices.
    pub fn topk(&self, k: usize, dim: isize, largest: bool) -> Result<(Self, Self)> {
        named("topk", order::topk(Extreme::new(largest), self, Some(k), dim).map(pair))
    }

    /// The elements sorted along `dim`, and their indices. The sort is stable, and NaN counts as the greatest.
    pub fn sort(&self, dim: isize, descending: bool) -> Result<(Self, Self)> {
        named("sort", order::topk(Extreme::new(descending), self, None, dim).map(pair))
    }

    /// The running sums along `dim`, in the dtype that [`sum`](Self::sum) gives.
    pub fn cumsum(&self, dim: isize) -> Result<Self> {
        named("cumsum", scan::cumsum(self, dim, None))
    }

    /// The exponentials, scaled to add up to one along `dim`.
    pub fn softmax(&self, dim: isize) -> Result<Self> {
        named("softmax", softmax::softmax(self, dim, false))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, dim: isize) -> Result<Self> {
        named("log_softmax", softmax::softmax(self, dim, true))
    }
}

fn pair([values, indices]: [Array; 2]) -> (Tensor, Tensor) {
    (values.into(), indices.into())
}
