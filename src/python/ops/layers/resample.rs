//! `interpolate`.

use pyo3::prelude::*;

use crate::Tensor;
use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Interpolation, TargetSize};
use crate::python::ops::arguments::{Argument, Integers};
use crate::python::ops::functions;
use crate::tensor::Array;

/// A scale factor for each dimension, or one for all.
#[derive(FromPyObject)]
enum Factors {
    Each(Vec<f64>),
    All(f64),
}

impl Argument for Factors {}

functions! {
    register;

    /// Resizes the 1 to 3 dimensions after `[batch, channels]`, to `size` or by `scale_factor`.
    ///
    /// `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    fn interpolate(
        input: Tensor, size: Option<Integers>, scale_factor: Option<Factors>, mode: &str, align_corners: Option<bool>,
        recompute_scale_factor: Option<bool>, antialias: bool
    ) [size=None, scale_factor=None, mode="nearest", align_corners=None, recompute_scale_factor=None, antialias=false]
    -> Array {
        let shape = input.shape();
        let interpolation = interpolation(&shape, mode, align_corners, antialias)?;
        let size = target_size(shape.len() - 2, size, scale_factor, recompute_scale_factor == Some(true))?;
        ops::interpolate(&input, &size, interpolation)
    }
}

fn interpolation(shape: &[usize], mode: &str, corners: Option<bool>, antialias: bool) -> Result<Interpolation> {
    let align_corners = corners == Some(true);
    let (interpolation, rank) = match mode {
        "nearest" | "nearest-exact" => (Interpolation::Nearest { is_exact: mode != "nearest" }, None),
        "area" => (Interpolation::Area, None),
        "linear" => (Interpolation::Linear { align_corners, antialias }, Some(3)),
        "bilinear" => (Interpolation::Linear { align_corners, antialias }, Some(4)),
        "trilinear" => (Interpolation::Linear { align_corners, antialias }, Some(5)),
        "bicubic" => (Interpolation::Cubic { align_corners, antialias }, Some(4)),
        _ => bail!(Value, "mode is nearest, nearest-exact, linear, bilinear, trilinear, bicubic or area, not {mode:?}"),
    };
    match rank {
        Some(rank) if rank != shape.len() => bail!(Value, "mode {mode:?} takes {rank} dimensions, not shape {shape:?}"),
        None if !(3..=5).contains(&shape.len()) => bail!(Value, "it takes 3 to 5 dimensions, not shape {shape:?}"),
        None if corners.is_some() => bail!(Value, "align_corners has no meaning in mode {mode:?}"),
        _ if antialias && rank != Some(4) => bail!(Value, "antialias needs mode bilinear or bicubic, not {mode:?}"),
        _ => Ok(interpolation),
    }
}

fn target_size(dims: usize, size: Option<Integers>, factors: Option<Factors>, recompute: bool) -> Result<TargetSize> {
    match (size, factors) {
        (Some(_), Some(_)) | (None, None) => bail!(Value, "it takes either size or scale_factor"),
        (Some(_), None) if recompute => bail!(Value, "recompute_scale_factor has no meaning with a size"),
        (Some(size), None) if !size.is_single && size.values.len() != dims => {
            bail!(Value, "size must be one integer or {dims}, not {:?}", size.values)
        }
        (Some(size), None) => size.for_each("size", dims).map(TargetSize::Extents),
        (None, Some(Factors::All(factor))) => Ok(TargetSize::Factors { factors: vec![factor; dims], recompute }),
        (None, Some(Factors::Each(factors))) if factors.len() != dims => {
            bail!(Value, "scale_factor must be one number or {dims}, not {factors:?}")
        }
        (None, Some(Factors::Each(factors))) => Ok(TargetSize::Factors { factors, recompute }),
    }
}
