//! Resizing, warping and rearranging images.

use pyo3::prelude::*;

use crate::Tensor;
use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, GridMode, GridPadding, Interpolation, Sampling, TargetSize};
use crate::python::ops::arguments::{Argument, Integers, count};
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

    /// Samples a batch of images or volumes at the points of `grid`, whose coordinates run from -1 to 1, x first.
    ///
    /// `mode` is "bilinear", "nearest" or "bicubic". `padding_mode` is "zeros", "border" or "reflection".
    fn grid_sample(input: Tensor, grid: Tensor, mode: &str, padding_mode: &str, align_corners: Option<bool>)
    [grid, mode="bilinear", padding_mode="zeros", align_corners=None] -> Array {
        let mode = match mode {
            "bilinear" => GridMode::Linear,
            "nearest" => GridMode::Nearest,
            "bicubic" => GridMode::Cubic,
            other => bail!(Value, "mode is \"bilinear\", \"nearest\" or \"bicubic\", not {other:?}"),
        };
        let padding = match padding_mode {
            "zeros" => GridPadding::Zeros,
            "border" => GridPadding::Border,
            "reflection" => GridPadding::Reflection,
            other => bail!(Value, "padding_mode is \"zeros\", \"border\" or \"reflection\", not {other:?}"),
        };
        ops::grid_sample(&input, &grid, Sampling { mode, padding, align_corners: align_corners == Some(true) })
    }

    /// The grid with which `grid_sample` applies the affine maps `theta`, and gives a result of `size`.
    fn affine_grid(theta: Tensor, size: Integers, align_corners: Option<bool>) [size, align_corners=None] -> Array {
        ops::affine_grid(&theta, &size.counts("size")?, align_corners == Some(true))
    }

    /// Spreads each `upscale_factor ** 2` channels over a square of pixels.
    fn pixel_shuffle(input: Tensor, upscale_factor: isize) [upscale_factor] -> Array {
        ops::pixel_shuffle(&input, count("upscale_factor", upscale_factor)?)
    }

    /// The reverse of `pixel_shuffle`.
    fn pixel_unshuffle(input: Tensor, downscale_factor: isize) [downscale_factor] -> Array {
        ops::pixel_unshuffle(&input, count("downscale_factor", downscale_factor)?)
    }

    /// Interleaves the `groups` of channels.
    fn channel_shuffle(input: Tensor, groups: isize) [groups] -> Array {
        ops::channel_shuffle(&input, count("groups", groups)?)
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
