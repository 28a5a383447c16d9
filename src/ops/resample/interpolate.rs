//! Resizing, one dimension at a time.

use super::taps::{Resize, Taps};
use crate::error::{Result, bail};
use crate::ops::conv::internal::{Divisor, Pooling, avg_pool};
use crate::ops::kernel::{
    ELEMENT_COST, Real, TASK_LEN, dense, dense_floats, map_rows, map_slice, row_len, slice_of, update_slice_with,
    volume, with_real,
};
use crate::parallel;
use crate::tensor::{Array, DType, Tensor, byte_len};

/// An image whose height and width add up to no more than this is small to [`Resize::nearest`].
const SMALL_IMAGE: usize = 128;

#[derive(Clone, Copy)]
pub(crate) enum Interpolation {
    Nearest { is_exact: bool },
    Linear { align_corners: bool, antialias: bool },
    Cubic { align_corners: bool, antialias: bool },
    Area,
}

/// The size of the result, with one entry for each dimension after the channels.
pub(crate) enum TargetSize {
    Extents(Vec<usize>),
    /// With `recompute`, the factors only choose the extents, whose ratios then place the samples.
    Factors {
        factors: Vec<f64>,
        recompute: bool,
    },
}

/// Resizes the dimensions after the channels of `[batch, channels, ..]`.
pub(crate) fn interpolate(input: &Tensor, size: &TargetSize, interpolation: Interpolation) -> Result<Array> {
    let takes_bytes = matches!(interpolation, Interpolation::Nearest { .. }) && input.dtype() == DType::U8;
    let input = if takes_bytes { dense(input) } else { dense_floats(input) }?;
    let (shape, factors) = resized_shape(input.shape(), size)?;
    if byte_len(&shape, input.dtype().size())? == 0 {
        return Array::build(input.dtype(), &shape, |_| Ok(()));
    }
    let is_small_image = shape.len() == 4 && shape[2] + shape[3] <= SMALL_IMAGE;
    let resize = |dim: usize, align_corners| Resize {
        from: input.shape()[dim],
        to: shape[dim],
        factor: factors.map(|all| all[dim - 2]),
        align_corners,
    };
    let resized = with_real!(input.dtype(), T => match interpolation {
        Interpolation::Nearest { is_exact } => {
            resample::<T>(&input, &shape, &|dim| resize(dim, false).nearest(is_exact, is_small_image))
        }
        Interpolation::Linear { align_corners, antialias } => resample::<T>(&input, &shape, &|dim| {
            if antialias { resize(dim, align_corners).antialiased(false) } else { resize(dim, align_corners).linear() }
        }),
        Interpolation::Cubic { align_corners, antialias } => resample::<T>(&input, &shape, &|dim| {
            if antialias { resize(dim, align_corners).antialiased(true) } else { resize(dim, align_corners).cubic() }
        }),
        Interpolation::Area => {
            let pooling = Pooling::Adaptive(shape[2..].iter().copied().map(Some).collect());
            avg_pool(&input.clone().into(), &pooling, Divisor::Elements)
        }
    });
    resized?.cast(input.dtype())
}

/// The shape of the result, and the factors that place its samples.
fn resized_shape<'a>(shape: &[usize], size: &'a TargetSize) -> Result<(Vec<usize>, Option<&'a [f64]>)> {
    let [batch, channels, extents @ ..] = shape else {
        bail!(Value, "it takes a batch of channels, not shape {shape:?}");
    };
    let (resized, factors) = match size {
        TargetSize::Extents(resized) => (resized.clone(), None),
        TargetSize::Factors { factors, recompute } => {
            let scaled = extents.iter().zip(factors).map(|(&extent, factor)| (extent as f64 * factor) as usize);
            (scaled.collect(), (!recompute).then_some(&factors[..]))
        }
    };
    if resized.len() != extents.len() || extents.contains(&0) || resized.contains(&0) {
        bail!(Value, "extents {extents:?} cannot be resized to {resized:?}: each must be at least 1");
    }
    Ok(([&[*batch, *channels], &resized[..]].concat(), factors))
}

fn resample<T: Real>(input: &Array, shape: &[usize], taps: &dyn Fn(usize) -> Result<Taps<T>>) -> Result<Array> {
    // Only the pass along rows does not vectorise, so it runs when there are fewest rows.
    let last = shape.len() - 1;
    let (growing, shrinking): (Vec<_>, Vec<_>) = (2..last).partition(|&dim| shape[dim] > input.shape()[dim]);
    let mut result: Option<Array> = None;
    for dim in [shrinking, vec![last], growing].concat() {
        let (source, taps) = (result.as_ref().unwrap_or(input), taps(dim)?);
        if !taps.is_identity(source.shape()[dim]) {
            let mut shape = source.shape().to_vec();
            shape[dim] = taps.outputs();
            let next =
                if dim == last { along_rows(source, &shape, &taps) } else { across_rows(source, dim, &shape, &taps) };
            result = Some(next?);
        }
    }
    result.map_or_else(|| input.copy_as(input.dtype()), Ok)
}

fn along_rows<T: Real>(input: &Array, shape: &[usize], taps: &Taps<T>) -> Result<Array> {
    /// With a constant `width`, the inner loop is unrolled.
    #[inline(always)]
    fn weigh<T: Real>(row: &[T], entries: &[(usize, T)], width: usize, output: &mut [T]) {
        for (output, taps) in output.iter_mut().zip(entries.chunks_exact(width)) {
            *output = taps[1..].iter().fold(row[taps[0].0] * taps[0].1, |sum, &(at, weight)| sum + row[at] * weight);
        }
    }
    map_rows(input, row_len(input), (shape, taps.outputs()), |_, _, row: &[T], output| {
        match taps.width {
            1 => weigh(row, &taps.entries, 1, output),
            2 => weigh(row, &taps.entries, 2, output),
            4 => weigh(row, &taps.entries, 4, output),
            width => weigh(row, &taps.entries, width, output),
        }
        Ok(())
    })
}

/// Resamples along `dim`, where each element of the result is a weighted sum of whole lines of the input.
fn across_rows<T: Real>(input: &Array, dim: usize, shape: &[usize], taps: &Taps<T>) -> Result<Array> {
    let input = input.clone().cast(T::KIND)?.contiguous()?;
    let (elements, extent, len) = (slice_of::<T>(&input), input.shape()[dim], volume(&shape[dim + 1..]));
    Array::compute(shape, |output: &mut [T]| {
        let (lines, cost) = (TASK_LEN.div_ceil(len), volume(&[output.len(), ELEMENT_COST + taps.width]));
        parallel::compute(output.chunks_mut(lines * len).enumerate(), cost, |(): &mut (), (task, output)| {
            for (output, line) in output.chunks_mut(len).zip(task * lines..) {
                let source = |at: usize| &elements[(line / shape[dim] * extent + at) * len..][..len];
                let taps = &taps.entries[line % shape[dim] * taps.width..][..taps.width];
                let (first, weight) = taps[0];
                map_slice(source(first), output, &move |x| x * weight);
                for &(at, weight) in &taps[1..] {
                    update_slice_with(output, source(at), &move |sum, x: T| sum + x * weight);
                }
            }
            Ok(())
        })
    })
}
