//! Tensors whose elements follow from their positions.

use std::f64::consts::TAU;

use crate::error::Result;
use crate::ops::kernel::check_floats;
use crate::tensor::{Array, DType, Fill, Scalar, Tensor};

/// Zeros that are made when first read, so that a parameter which is loaded first never takes memory for them.
pub(crate) fn empty(shape: &[usize], dtype: DType) -> Result<Tensor> {
    if dtype.is_for_storage() {
        Tensor::zeros(shape, dtype)
    } else {
        Tensor::initial(shape, dtype, Fill::Constant(0.0))
    }
}

pub(crate) fn eye(rows: usize, columns: usize, dtype: DType) -> Result<Tensor> {
    let set_diagonal = |bytes: &mut [u8]| {
        let diagonal = bytes.chunks_mut(dtype.size()).step_by(columns + 1);
        diagonal.take(columns).try_for_each(|element| Scalar::Int(1).write(dtype, element))
    };
    Ok(Array::build(dtype, &[rows, columns], set_diagonal)?.into())
}

/// `steps` evenly spaced numbers from `start` to `end`, or with a `base`, its powers to those.
pub(crate) fn linspace([start, end]: [f64; 2], steps: usize, base: Option<f64>, dtype: DType) -> Result<Tensor> {
    let [start, end] = if dtype.is_float() || base.is_some() { [start, end] } else { [start.trunc(), end.trunc()] };
    let step = (end - start) / (steps.max(2) - 1) as f64;
    Tensor::from_scalars(&[steps], dtype, |index| {
        // Counting from the nearer end meets both exactly.
        let is_early = index < (steps / 2).max(1);
        let point = if is_early { start + step * index as f64 } else { end - step * (steps - 1 - index) as f64 };
        Scalar::Float(base.map_or(point, |base| base.powf(point)))
    })
}

/// `alpha - beta * cos(angle)` over one turn. If `periodic`, the turn ends one step after the last element.
pub(crate) fn cosine_window(len: usize, periodic: bool, [alpha, beta]: [f64; 2], dtype: DType) -> Result<Tensor> {
    check_floats(dtype)?;
    let period = len as f64 - if periodic { 0.0 } else { 1.0 };
    let element = |index| if len == 1 { 1.0 } else { alpha - beta * (TAU * index as f64 / period).cos() };
    Tensor::from_scalars(&[len], dtype, |index| Scalar::Float(element(index)))
}

/// A Kaiser window, whose `beta` trades the width of its main lobe against the height of the others.
pub(crate) fn kaiser_window(len: usize, periodic: bool, beta: f64, dtype: DType) -> Result<Tensor> {
    check_floats(dtype)?;
    let middle = (len as f64 - if periodic { 0.0 } else { 1.0 }) / 2.0;
    let offset = |index| if len == 1 { 0.0 } else { (index as f64 - middle) / middle };
    let element = |index| bessel_i0(beta * (1.0 - offset(index) * offset(index)).sqrt()) / bessel_i0(beta);
    Tensor::from_scalars(&[len], dtype, |index| Scalar::Float(element(index)))
}

/// The modified Bessel function of order zero, by its power series.
fn bessel_i0(x: f64) -> f64 {
    let (mut sum, mut term, mut order) = (1.0, 1.0, 0.0);
    while term > sum * f64::EPSILON {
        order += 1.0;
        term *= x * x / (4.0 * order * order);
        sum += term;
    }
    sum
}
