//! Histograms.

use super::fold::{greatest, least};
use crate::error::{Result, bail};
use crate::ops::index::naturals;
use crate::ops::kernel::{Real, compute_dtype, dense, slice_of, with_real};
use crate::tensor::{Array, DType, Tensor};

/// How many elements fall in each of `bins` equal parts of a range, in the dtype of `input`. An empty range stands for
/// that of the elements.
pub(crate) fn histc(input: &Tensor, bins: usize, range: [f64; 2]) -> Result<Array> {
    fn count<T: Real>(elements: &[T], bins: usize, range: [f64; 2]) -> Result<Array> {
        let [mut low, mut high] = range.map(T::of);
        if low == high && !elements.is_empty() {
            (low, high) = (least(elements), greatest(elements));
        }
        if low == high {
            (low, high) = (low - T::one(), high + T::one());
        }
        if !(low.is_finite() && high.is_finite() && low <= high) {
            bail!(Value, "{} to {} is no finite range", low.as_f64(), high.as_f64());
        }
        Array::compute(&[bins], |counts: &mut [i64]| {
            counts.fill(0);
            for &x in elements.iter().filter(|&&x| low <= x && x <= high) {
                counts[(((x - low) * T::of(bins as f64) / (high - low)).as_f64() as usize).min(bins - 1)] += 1;
            }
            Ok(())
        })
    }
    if bins == 0 {
        bail!(Value, "it needs at least one bin");
    }
    let dtype = if input.dtype().is_float() { compute_dtype(input.dtype()) } else { DType::F64 };
    let elements = dense(input)?.cast(dtype)?.contiguous()?;
    with_real!(dtype, T => count::<T>(slice_of(&elements), bins, range))?.cast(input.dtype())
}

/// How often each integer from zero on occurs in the vector `input`, or the sum of its `weights`.
pub(crate) fn bincount(input: &Tensor, weights: Option<&Tensor>, min_len: usize) -> Result<Array> {
    let (array, shape) = (naturals(input, "the elements")?, input.shape());
    if shape.len() != 1 || weights.is_some_and(|weights| weights.shape() != shape) {
        bail!(Value, "it takes a vector, and weights of the same shape; the input has shape {shape:?}");
    }
    let bins = slice_of::<i64>(&array);
    let len = bins.iter().max().map_or(0, |&last| last as usize + 1).max(min_len);
    let (weights, dtype) = match weights {
        Some(weights) => (weights.clone(), if weights.dtype() == DType::F32 { DType::F32 } else { DType::F64 }),
        None => (Tensor::ones(&shape, DType::F64)?, DType::I64),
    };
    let weights = dense(&weights)?.cast(DType::F64)?.contiguous()?;
    let add_up = |sums: &mut [f64]| {
        sums.fill(0.0);
        bins.iter().zip(slice_of::<f64>(&weights)).for_each(|(&bin, weight)| sums[bin as usize] += weight);
        Ok(())
    };
    Array::compute(&[len], add_up)?.cast(dtype)
}
