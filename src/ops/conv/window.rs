//! A window that slides over the last one, two or three dimensions, as in convolution and pooling.

use std::ops::Range;

use crate::error::{Result, bail};
use crate::ops::kernel::volume;

/// Keeps all arithmetic on positions from overflowing: the product of two, plus a few more, fits in a `usize`.
const MAX_EXTENT: usize = (1 << (usize::BITS / 2 - 1)) - 1;

/// One entry for each dimension that the window slides over.
pub(crate) struct Window {
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
}

/// The window along one dimension.
#[derive(Clone, Copy)]
pub(crate) struct WindowAxis {
    pub extent: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the first element.
    pub before: usize,
    /// How many positions the window takes, which is the extent of the output.
    pub positions: usize,
}

/// The window along the depth, the height and the width. Those that the input lacks have an extent of one.
pub(crate) type WindowAxes = [WindowAxis; 3];

const UNIT_AXES: WindowAxes = [WindowAxis::unit(1); 3];

/// The elements of a plane, the positions of the window, and the taps of the kernel.
pub(super) fn volumes(axes: &WindowAxes) -> [usize; 3] {
    [axes.map(|axis| axis.extent), axes.map(|axis| axis.positions), axes.map(|axis| axis.kernel)]
        .map(|all| volume(&all))
}

/// A shape's batch, which may be absent, its channels, and the `dims` extents that a window slides over.
pub(crate) fn split_shape(shape: &[usize], dims: usize) -> Result<(&[usize], usize, &[usize])> {
    if !(dims + 1..=dims + 2).contains(&shape.len()) {
        bail!(Value, "it takes {} dimensions, or {} without a batch, not shape {shape:?}", dims + 2, dims + 1);
    }
    let channels = shape.len() - dims - 1;
    Ok((&shape[..channels], shape[channels], &shape[channels + 1..]))
}

impl Window {
    /// Checks the window against `shape`, and gives its axes. With `ceil_mode`, the last position may
    /// reach past the padding.
    pub(crate) fn over(
        &self,
        shape: &[usize],
        kernel: &[usize],
        padding: &[[usize; 2]],
        ceil_mode: bool,
    ) -> Result<WindowAxes> {
        let (Self { stride, dilation }, extents) = (self, split_shape(shape, kernel.len())?.2);
        self.check(extents, kernel, padding.as_flattened())?;
        let mut axes = UNIT_AXES;
        for (dim, axis) in axes[UNIT_AXES.len() - kernel.len()..].iter_mut().enumerate() {
            let (extent, [before, after], stride) = (extents[dim], padding[dim], stride[dim]);
            let room = before + extent + after + if ceil_mode { stride - 1 } else { 0 };
            let Some(slack) = room.checked_sub(dilation[dim] * (kernel[dim] - 1) + 1).filter(|_| extent > 0) else {
                bail!(
                    Value,
                    "a kernel of {kernel:?} with dilation {dilation:?} does not fit in shape {shape:?}, padded"
                );
            };
            // As in torch, the last window must start before the padding at the end.
            let last = slack / stride;
            let positions = last + usize::from(!ceil_mode || last * stride < before + extent);
            *axis = WindowAxis { extent, kernel: kernel[dim], stride, dilation: dilation[dim], before, positions };
        }
        Ok(axes)
    }

    /// The axes over the result of a transposed convolution, on which the window takes the positions in `shape`.
    #[cfg(feature = "python")]
    pub(super) fn transposed(
        &self,
        shape: &[usize],
        kernel: &[usize],
        padding: &[usize],
        output_padding: &[usize],
    ) -> Result<WindowAxes> {
        let extents = split_shape(shape, kernel.len())?.2;
        self.check(extents, kernel, padding)?;
        let mut axes = UNIT_AXES;
        for (dim, axis) in axes[UNIT_AXES.len() - kernel.len()..].iter_mut().enumerate() {
            let (positions, stride, dilation, before) =
                (extents[dim], self.stride[dim], self.dilation[dim], padding[dim]);
            if output_padding[dim] >= stride.max(dilation) {
                bail!(Value, "output_padding {output_padding:?} must be less than the stride or the dilation");
            }
            let reach = positions.saturating_sub(1) * stride + dilation * (kernel[dim] - 1) + 1 + output_padding[dim];
            if positions == 0 || reach <= 2 * before {
                bail!(Value, "shape {shape:?} with a kernel of {kernel:?} and padding {padding:?} gives no result");
            }
            *axis = WindowAxis { extent: reach - 2 * before, kernel: kernel[dim], stride, dilation, before, positions };
        }
        Ok(axes)
    }

    fn check(&self, extents: &[usize], kernel: &[usize], padding: &[usize]) -> Result<()> {
        let Self { stride, dilation } = self;
        if [kernel, stride, dilation].iter().any(|values| values.contains(&0)) {
            bail!(Value, "kernel size {kernel:?}, stride {stride:?} and dilation {dilation:?} must be positive");
        }
        if [extents, kernel, stride, dilation, padding].concat().iter().any(|&value| value > MAX_EXTENT) {
            bail!(Value, "no extent, kernel size, stride, dilation or padding may pass {MAX_EXTENT}");
        }
        Ok(())
    }
}

impl WindowAxis {
    /// A window of one element, which visits each of `extent`.
    pub const fn unit(extent: usize) -> Self {
        Self { extent, kernel: 1, stride: 1, dilation: 1, before: 0, positions: extent }
    }

    /// Whether each output reads the input at its own position alone.
    pub fn is_unit(&self) -> bool {
        (self.kernel, self.before, self.positions) == (1, 0, self.extent) && (self.stride == 1 || self.extent == 1)
    }

    /// The input index that `tap` reads for output `out`, unless that is in the padding.
    #[inline(always)]
    pub fn index(&self, out: usize, tap: usize) -> Option<usize> {
        Some(self.position(out, tap) as usize).filter(|&index| index < self.extent)
    }

    /// The input index that element `tap` of the kernel reads for output `out`. In the padding it is out of range.
    #[inline(always)]
    pub fn position(&self, out: usize, tap: usize) -> isize {
        (out * self.stride + tap * self.dilation) as isize - self.before as isize
    }

    /// The outputs for which `tap` reads the input, and not the padding.
    pub fn outputs_of(&self, tap: usize) -> Range<usize> {
        self.within(self.position(0, tap), self.stride, self.positions)
    }

    /// The taps that read the input, and not the padding, for output `out`.
    pub fn taps_at(&self, out: usize) -> Range<usize> {
        self.within(self.position(out, 0), self.dilation, self.kernel)
    }

    /// Which of `count` positions, `step` apart from `start` on, are in range.
    fn within(&self, start: isize, step: usize, count: usize) -> Range<usize> {
        let steps_to = |position: isize| ((position - start).max(0) as usize).div_ceil(step).min(count);
        steps_to(0)..steps_to(self.extent as isize)
    }
}
