//! `embedding_bag`.

use pyo3::prelude::*;

use crate::Tensor;
use crate::error::bail;
use crate::ops::internal::{self as ops, BagMode, BagOptions};
use crate::python::ops::functions;
use crate::tensor::Array;

functions! {
    register;

    /// The "sum", "mean" or "max" of the rows of `weight` in each bag of ids.
    ///
    /// A bag is a row of a matrix `input`, or a part of a vector that starts at one of the `offsets`.
    fn embedding_bag(
        input: Tensor, weight: Tensor, offsets: Option<Tensor>, max_norm: Option<f64>, norm_type: f64,
        scale_grad_by_freq: bool, mode: &str, sparse: bool, per_sample_weights: Option<Tensor>,
        include_last_offset: bool, padding_idx: Option<isize>
    ) [
        weight, offsets=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=false, mode="mean", sparse=false,
        per_sample_weights=None, include_last_offset=false, padding_idx=None
    ] -> Array {
        let mode = match mode {
            "sum" => BagMode::Sum,
            "mean" => BagMode::Mean,
            "max" => BagMode::Max,
            other => bail!(Value, "mode is \"sum\", \"mean\" or \"max\", not {other:?}"),
        };
        let (offsets, per_sample_weights) = (offsets.as_ref(), per_sample_weights.as_ref());
        let max_norm = max_norm.map(|limit| (norm_type, limit));
        let options = BagOptions { mode, offsets, include_last_offset, per_sample_weights, padding_idx, max_norm };
        ops::embedding_bag(&input, &weight, &options)
    }
}
