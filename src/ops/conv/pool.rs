//! Max and average pooling, with a sliding window or to a chosen size.

use super::window::{Window, WindowAxis, split_shape};
use crate::error::{Result, bail};
use crate::ops::kernel::{ComputeType, Real, dense_floats, map_rows, sum_of, update_slice_with, volume, with_real};
use crate::ops::simd::{Simd, Strided, with_simd, with_stride};
use crate::tensor::{Array, DType, Number, Tensor, prefetch, reserved};

/// How many elements ahead the input is fetched. Some processors do not follow masked loads by themselves.
const AHEAD: usize = 1024;

/// Which elements give each result. It has one entry for each dimension that is pooled.
pub(crate) enum Pooling {
    Sliding {
        kernel: Vec<usize>,
        padding: Vec<usize>,
        window: Window,
        ceil_mode: bool,
    },
    /// The extents of the result. `None` keeps the input's.
    Adaptive(Vec<Option<usize>>),
}

/// What an average divides by.
#[derive(Clone, Copy)]
pub(crate) enum Divisor {
    Elements,
    ElementsAndPadding,
    Fixed(i64),
}

impl Divisor {
    pub fn new(count_include_pad: bool, divisor_override: Option<i64>) -> Self {
        divisor_override.map_or(if count_include_pad { Self::ElementsAndPadding } else { Self::Elements }, Self::Fixed)
    }
}

/// The input elements, along one dimension, that one output is pooled from.
#[derive(Clone, Copy)]
struct PoolRange {
    start: usize,
    len: usize,
    step: usize,
    /// `len`, with the padding that the window covers.
    padded: usize,
}

impl PoolRange {
    #[inline(always)]
    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |tap| self.start + tap * self.step)
    }

    fn sliding(axis: &WindowAxis, out: usize) -> Self {
        let taps = axis.taps_at(out);
        let padded = axis.kernel.min(axis.extent + 2 * axis.before - out * axis.stride);
        Self { start: axis.position(out, taps.start).max(0) as usize, len: taps.len(), step: axis.dilation, padded }
    }

    fn adaptive(extent: usize, positions: usize, out: usize) -> Self {
        let [extent, positions, out] = [extent, positions, out].map(|value| value as u128);
        let start = out * extent / positions;
        let len = (((out + 1) * extent).div_ceil(positions) - start) as usize;
        Self { start: start as usize, len, step: 1, padded: len }
    }
}

struct PoolPlan {
    input: Array,
    shape: Vec<usize>,
    /// The elements of an input plane, and of its rows.
    plane: usize,
    width: usize,
    /// The rows of one slice of a plane, which has several slices only if three dimensions are pooled.
    height: usize,
    deep: Vec<PoolRange>,
    down: Vec<PoolRange>,
    across: Vec<PoolRange>,
    /// The window along the rows, if it slides.
    sliding: Option<WindowAxis>,
}

fn ranges(count: usize, range: impl Fn(usize) -> PoolRange) -> Result<Vec<PoolRange>> {
    let mut all = reserved(count)?;
    all.extend((0..count).map(range));
    Ok(all)
}

impl PoolPlan {
    /// Checks the input and the pooling, and lists the windows.
    fn new(input: &Tensor, pooling: &Pooling) -> Result<Self> {
        let input = dense_floats(input)?;
        let dims = match pooling {
            Pooling::Sliding { kernel, .. } => kernel.len(),
            Pooling::Adaptive(sizes) => sizes.len(),
        };
        let (batch, channels, extents) = split_shape(input.shape(), dims)?;
        let mut sliding = None;
        let [deep, down, across] = match pooling {
            Pooling::Sliding { kernel, padding, window, ceil_mode } => {
                if padding.iter().zip(kernel).any(|(&padding, &kernel)| padding > kernel / 2) {
                    bail!(Value, "padding {padding:?} is more than half of kernel size {kernel:?}");
                }
                let padding: Vec<_> = padding.iter().map(|&amount| [amount; 2]).collect();
                let axes = window.over(input.shape(), kernel, &padding, *ceil_mode)?;
                sliding = Some(axes[2]);
                axes.map(|axis| ranges(axis.positions, |out| PoolRange::sliding(&axis, out)))
            }
            Pooling::Adaptive(_) if extents.contains(&0) => {
                bail!(Value, "shape {:?} has nothing to pool", input.shape())
            }
            Pooling::Adaptive(sizes) => [3, 2, 1].map(|from_end| {
                let dim = dims.checked_sub(from_end);
                let (extent, positions) = dim.map_or((1, 1), |dim| (extents[dim], sizes[dim].unwrap_or(extents[dim])));
                ranges(positions, |out| PoolRange::adaptive(extent, positions, out))
            }),
        };
        let (deep, down, across) = (deep?, down?, across?);
        let shape = [batch, &[channels], &[deep.len(), down.len(), across.len()][3 - dims..]].concat();
        let (plane, width) = (extents.iter().product(), extents[dims - 1]);
        let height = dims.checked_sub(2).map_or(1, |dim| extents[dim]);
        Ok(Self { input, shape, plane, width, height, deep, down, across, sliding })
    }

    /// Where in a plane each row of a window starts.
    #[inline(always)]
    fn row_starts(&self, [deep, down]: [PoolRange; 2]) -> impl Iterator<Item = usize> {
        deep.positions().flat_map(move |z| down.positions().map(move |y| (z * self.height + y) * self.width))
    }

    /// Calls `kernel(input_plane, window_rows, scratch_row, output_row)` for each row of the result.
    fn each_row<T: Real, O: Number>(
        &self,
        kernel: impl Fn(&[T], [PoolRange; 2], &mut [T], &mut [O]) + Sync,
    ) -> Result<Array> {
        map_rows(&self.input, self.plane, self.result(), |scratch, _, plane, output: &mut [O]| {
            let space = scratch.slice(self.width)?;
            for (output, &deep) in output.chunks_mut(self.down.len() * self.across.len()).zip(&self.deep) {
                for (row, &down) in output.chunks_mut(self.across.len()).zip(&self.down) {
                    kernel(plane, [deep, down], space, row);
                }
            }
            Ok(())
        })
    }

    /// Fills a plane of the result with the greatest elements of a window that slides along the rows as `across` says.
    #[inline(always)]
    fn peaks<S: Simd, const STRIDE: usize>(&self, simd: S, across: &WindowAxis, plane: &[f32], output: &mut [f32]) {
        let mut lines = output.chunks_exact_mut(across.positions);
        for &deep in &self.deep {
            for (&down, line) in self.down.iter().zip(&mut lines) {
                for x in (0..across.positions).step_by(S::LANES) {
                    let mut peak = simd.splat(f32::NEG_INFINITY);
                    for tap in 0..across.kernel {
                        let reader =
                            Strided::<S, STRIDE>::new(simd, across.position(x, tap), across.stride, across.extent);
                        for z in deep.positions() {
                            for y in down.positions() {
                                let start = (z * self.height + y) * self.width;
                                prefetch(
                                    plane.as_ptr().wrapping_add(start + x * across.stride + tap * S::LANES + AHEAD),
                                );
                                peak = simd.max_or_nan(peak, reader.load(plane, start, f32::NEG_INFINITY));
                            }
                        }
                    }
                    simd.store(&mut line[x..], peak);
                }
            }
        }
    }

    /// The shape of the result, and the elements of one of its planes.
    fn result(&self) -> (&[usize], usize) {
        (&self.shape, volume(&[self.deep.len(), self.down.len(), self.across.len()]))
    }

    /// Combines each window's rows first, which vectorises, and then its columns.
    fn fold<T: Real>(
        &self,
        start: T,
        combine: impl Fn(T, T) -> T + Sync,
        finish: impl Fn(T, [PoolRange; 3]) -> T + Sync,
    ) -> Result<Array> {
        let pooled = self.each_row(|plane: &[T], rows, columns, output: &mut [T]| {
            columns.fill(start);
            self.row_starts(rows).for_each(|at| update_slice_with(columns, &plane[at..][..self.width], &combine));
            for (output, &across) in output.iter_mut().zip(&self.across) {
                let total = across.positions().fold(start, |total, x| combine(total, columns[x]));
                *output = finish(total, [rows[0], rows[1], across]);
            }
        });
        pooled?.cast(self.input.dtype())
    }
}

pub(crate) fn max_pool(input: &Tensor, pooling: &Pooling) -> Result<Array> {
    let plan = PoolPlan::new(input, pooling)?;
    if let Some(across) = plan.sliding.filter(|across| across.stride <= 2 && across.kernel <= across.extent)
        && plan.input.dtype() != DType::F64
    {
        let pooled = map_rows(&plan.input, plan.plane, plan.result(), |_, _, plane, output| {
            with_stride!(across.stride, STRIDE => with_simd!(simd => plan.peaks::<_, STRIDE>(simd, &across, plane, output)));
            Ok(())
        });
        return pooled?.cast(plan.input.dtype());
    }
    with_real!(plan.input.dtype(), T => plan.fold(T::NEG_INFINITY, T::max_or_nan, |peak, _| peak))
}

/// Where in its flattened plane each result of [`max_pool`] lies.
#[cfg(feature = "python")]
pub(crate) fn max_pool_indices(input: &Tensor, pooling: &Pooling) -> Result<Array> {
    let plan = PoolPlan::new(input, pooling)?;
    with_real!(plan.input.dtype(), T => plan.each_row(|plane: &[T], rows, _, output: &mut [i64]| {
        for (output, across) in output.iter_mut().zip(&plan.across) {
            let window = plan.row_starts(rows).flat_map(|start| across.positions().map(move |x| start + x));
            let best = window.reduce(|best, at| if plane[at] > plane[best] || plane[at].is_nan() { at } else { best });
            *output = best.map_or(-1, |best| best as i64);
        }
    }))
}

pub(crate) fn avg_pool(input: &Tensor, pooling: &Pooling, divisor: Divisor) -> Result<Array> {
    if let Divisor::Fixed(0) = divisor {
        bail!(Value, "the divisor cannot be zero");
    }
    let plan = PoolPlan::new(input, pooling)?;
    let count = |[deep, down, across]: [PoolRange; 3]| match divisor {
        Divisor::Elements => (deep.len * down.len * across.len) as f64,
        Divisor::ElementsAndPadding => deep.padded as f64 * (down.padded * across.padded) as f64,
        Divisor::Fixed(count) => count as f64,
    };
    if let ([deep], [down], [across]) = (&plan.deep[..], &plan.down[..], &plan.across[..])
        && deep.len * down.len * across.len == plan.plane
    {
        let count = count([*deep, *down, *across]);
        let means = with_real!(plan.input.dtype(), T => map_rows(&plan.input, plan.plane, plan.result(), |_, _, plane, mean| {
            mean[0] = T::of(sum_of(plane, |x: T| x) / count);
            Ok(())
        }));
        return means?.cast(plan.input.dtype());
    }
    with_real!(plan.input.dtype(), T => plan.fold(0.0, |a: T, b| a + b, |sum, ranges| sum / T::of(count(ranges))))
}
