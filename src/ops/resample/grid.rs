//! Sampling an image or a volume at a grid of points. Coordinates run from -1 to 1, and the width's comes first.

use super::taps::cubic_weights;
use crate::error::{Result, bail};
use crate::ops::kernel::{ELEMENT_COST, Real, compute_dtype, dense_floats, map_rows, slice_of, volume, with_real};
use crate::ops::matmul::tiles;
use crate::parallel;
use crate::tensor::{Array, Tensor, byte_len};

/// The points of one task, whose taps are found once for all channels.
const TILE_POINTS: usize = 256;
/// The position of a tap that lies outside the input, and reads zero.
const OUTSIDE: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GridMode {
    Nearest,
    Linear,
    Cubic,
}

/// What a point outside the input reads.
#[derive(Clone, Copy)]
pub(crate) enum GridPadding {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub mode: GridMode,
    pub padding: GridPadding,
    /// Whether -1 and 1 are the centres of the outermost elements, and not their edges.
    pub align_corners: bool,
}

/// Samples `[batch, channels, extents..]` at `[batch, points.., coordinates]`, which gives `[batch, channels, points..]`.
pub(crate) fn grid_sample(input: &Tensor, grid: &Tensor, sampling: Sampling) -> Result<Array> {
    let (input, grid) = (dense_floats(input)?, dense_floats(grid)?);
    let shape = check_grid(input.shape(), grid.shape(), sampling.mode)?;
    let wide = |array: &Array| array.clone().cast(compute_dtype(input.dtype()))?.contiguous();
    let (planes, grid) = (wide(&input)?, wide(&grid)?);
    with_real!(input.dtype(), T => sampling.run::<T>(&planes, &grid, &shape))?.cast(input.dtype())
}

/// The shape of the result.
fn check_grid(input: &[usize], grid: &[usize], mode: GridMode) -> Result<Vec<usize>> {
    let rank = input.len();
    if !(4..=5).contains(&rank) || input[2..].contains(&0) {
        bail!(Value, "it takes a batch of images or volumes that are not empty, not shape {input:?}");
    }
    if grid.len() != rank || grid[0] != input[0] || grid[rank - 1] != rank - 2 {
        bail!(Value, "a grid of shape {grid:?} does not fit an input of shape {input:?}");
    }
    if mode == GridMode::Cubic && rank != 4 {
        bail!(Value, "mode \"bicubic\" takes 4 dimensions, not shape {input:?}");
    }
    Ok([&input[..2], &grid[1..rank - 1]].concat())
}

impl Sampling {
    fn run<T: Real>(self, input: &Array, grid: &Array, shape: &[usize]) -> Result<Array> {
        let (channels, extents) = (shape[1], &input.shape()[2..]);
        let (plane, points, dims) = (volume(extents), volume(&shape[2..]), extents.len());
        let each = self.width().pow(dims as u32);
        Array::compute(shape, |output: &mut [T]| {
            let cost = volume(&[output.len(), each, ELEMENT_COST]);
            let tasks = tiles(output, [channels, points], [channels, TILE_POINTS]);
            parallel::compute(tasks, cost, |taps: &mut Vec<(usize, T)>, mut tile| {
                let (batch, columns) = (tile.batch, tile.ranges().1);
                let grid = &slice_of::<T>(grid)[(batch * points + columns.start) * dims..][..columns.len() * dims];
                taps.resize(columns.len() * each, (0, T::zero()));
                taps.chunks_mut(each).zip(grid.chunks(dims)).for_each(|(taps, point)| self.fill(point, extents, taps));
                for (line, plane) in tile.lines().zip(slice_of::<T>(input)[batch * channels * plane..].chunks(plane)) {
                    for (output, taps) in line.iter_mut().zip(taps.chunks_exact(each)) {
                        let read = |at: usize| plane.get(at).copied().unwrap_or(T::zero());
                        *output = taps.iter().fold(T::zero(), |sum, &(at, weight)| sum + read(at) * weight);
                    }
                }
                Ok(())
            })
        })
    }

    /// The taps along one dimension.
    fn width(self) -> usize {
        match self.mode {
            GridMode::Nearest => 1,
            GridMode::Linear => 2,
            GridMode::Cubic => 4,
        }
    }

    /// Writes the position in a plane and the weight of each tap of `point`.
    fn fill<T: Real>(self, point: &[T], extents: &[usize], taps: &mut [(usize, T)]) {
        let (width, mut count) = (self.width(), 1);
        taps[0] = (0, T::one());
        for (&coordinate, &extent) in point.iter().rev().zip(extents) {
            let along = self.taps_along(coordinate, extent);
            // Each tap so far becomes `width` of them. Going backwards reads it before it is overwritten.
            for outer in (0..count).rev() {
                let (start, share) = taps[outer];
                for (tap, &(at, weight)) in taps[outer * width..][..width].iter_mut().zip(&along) {
                    *tap = (start.saturating_mul(extent).saturating_add(at), share * weight);
                }
            }
            count *= width;
        }
    }

    /// Only the first [`Self::width`] count.
    fn taps_along<T: Real>(self, coordinate: T, extent: usize) -> [(usize, T); 4] {
        let (size, half) = (T::of(extent as f64), T::of(0.5));
        let position = match self.align_corners {
            true => (coordinate + T::one()) * half * (size - T::one()),
            false => (coordinate + T::one()) * half * size - half,
        };
        let index = |x: T| if x >= T::zero() && x < size { x.as_f64() as usize } else { OUTSIDE };
        match self.mode {
            GridMode::Nearest => [(index(self.padded(position, size).nearest_even()), T::one()); 4],
            GridMode::Linear => {
                let position = self.padded(position, size);
                let (before, past) = (position.floor(), position - position.floor());
                let after = (index(before + T::one()), past);
                [(index(before), T::one() - past), after, after, after]
            }
            GridMode::Cubic => {
                let (before, weights) = (position.floor(), cubic_weights(position - position.floor()));
                [0, 1, 2, 3].map(|tap| (index(self.padded(before + T::of(tap as f64 - 1.0), size)), weights[tap]))
            }
        }
    }

    /// Moves `position` into an extent of `size`, unless the padding is zeros.
    fn padded<T: Real>(self, position: T, size: T) -> T {
        let last = size - T::one();
        match self.padding {
            GridPadding::Zeros => position,
            GridPadding::Border => position.max(T::zero()).min(last),
            GridPadding::Reflection => {
                let (edge, span) = if self.align_corners { (T::zero(), last) } else { (T::of(-0.5), size) };
                let phase = (position - edge).abs() % (span + span);
                (phase.min(span + span - phase) + edge).max(T::zero()).min(last)
            }
        }
    }
}

/// The grid that samples an input of `size` through each of the affine maps `theta`.
pub(crate) fn affine_grid(theta: &Tensor, size: &[usize], align_corners: bool) -> Result<Array> {
    let (theta, dims) = (dense_floats(theta)?, size.len().saturating_sub(2));
    if !(2..=3).contains(&dims) || size.contains(&0) {
        bail!(Value, "size must be 4 or 5 positive extents, not {size:?}");
    }
    let (expected, extents) = ([size[0], dims, dims + 1], &size[2..]);
    if theta.shape() != expected {
        bail!(Value, "for size {size:?} theta must have shape {expected:?}, not {:?}", theta.shape());
    }
    let shape = [&size[..1], extents, &[dims]].concat();
    byte_len(&shape, size_of::<f64>())?;
    with_real!(theta.dtype(), T => map_points::<T>(&theta, &shape, align_corners))?.cast(theta.dtype())
}

fn map_points<T: Real>(theta: &Array, shape: &[usize], align_corners: bool) -> Result<Array> {
    let (dims, extents) = (shape.len() - 2, &shape[1..shape.len() - 1]);
    let coordinate = |at: usize, extent: usize| {
        T::of(((2 * at + 1) as f64 - extent as f64) / (extent - usize::from(align_corners)).max(1) as f64)
    };
    map_rows(theta, dims * (dims + 1), (shape, volume(&shape[1..])), |_, _, theta: &[T], output: &mut [T]| {
        for (mut rest, output) in output.chunks_mut(dims).enumerate() {
            // The coordinates are followed by a one, which picks up the translation.
            let mut point = [T::one(); 4];
            for (x, &extent) in point.iter_mut().zip(extents.iter().rev()) {
                *x = coordinate(rest % extent, extent);
                rest /= extent;
            }
            for (output, row) in output.iter_mut().zip(theta.chunks(dims + 1)) {
                *output = row.iter().zip(point).fold(T::zero(), |sum, (&factor, x)| sum + factor * x);
            }
        }
        Ok(())
    })
}
