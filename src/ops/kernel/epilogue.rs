//! What a convolution or a linear layer does to its sums while they are in cache.

use super::loops::{add_slice, update_slice};
use crate::error::Result;
use crate::ops::elementwise::{gelu, gelu_tanh, silu};
use crate::ops::simd::{Simd, unroll};
use crate::tensor::{Array, Tensor};

/// The activations that a layer applies itself.
#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(feature = "python"), allow(dead_code))]
pub(crate) enum FusedActivation {
    #[default]
    Identity,
    Relu,
    Relu6,
    Hardswish,
    Silu,
    Gelu,
    GeluTanh,
}

impl FusedActivation {
    /// The activation as an operation of its own.
    pub(super) fn of(self, input: Array) -> Result<Array> {
        let operation = match self {
            Self::Identity => return Ok(input),
            Self::Relu => Tensor::relu,
            Self::Relu6 => Tensor::relu6,
            Self::Hardswish => Tensor::hardswish,
            Self::Silu => Tensor::silu,
            Self::Gelu => Tensor::gelu,
            Self::GeluTanh => Tensor::gelu_tanh,
        };
        operation(&input.into())?.array("it")
    }

    fn apply(self, line: &mut [f32]) {
        match self {
            Self::Identity => {}
            Self::Relu => update_slice(line, &|x| if x < 0.0 { 0.0 } else { x }),
            Self::Relu6 => update_slice(line, &|x| x.clamp(0.0, 6.0)),
            Self::Hardswish => update_slice(line, &|x| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0)),
            Self::Silu => update_slice(line, &silu),
            Self::Gelu => update_slice(line, &gelu),
            Self::GeluTanh => update_slice(line, &gelu_tanh),
        }
    }
}

/// `activation(sum * scale + bias + residual)`, with a scale and a bias for each output channel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue<'a> {
    /// Only a convolution takes these.
    pub scales: Option<&'a [f32]>,
    pub bias: Option<&'a [f32]>,
    /// It is laid out as the output is.
    pub residual: Option<&'a [f32]>,
    pub activation: FusedActivation,
}

impl<'a> Epilogue<'a> {
    /// Adds the residual to a line that has its bias and starts at `offset` in the output, and activates it.
    pub fn update(&self, line: &mut [f32], offset: usize) {
        self.residual.inspect(|residual| add_slice(line, &residual[offset..]));
        self.activation.apply(line);
    }

    /// The epilogue in registers, for a line of one channel that starts at `offset` in the output.
    #[inline(always)]
    pub fn channel<S: Simd>(&self, simd: S, channel: usize, offset: usize) -> ChannelEpilogue<'a, S> {
        let [floor, cap] = match self.activation {
            FusedActivation::Relu => [0.0, f32::INFINITY],
            FusedActivation::Relu6 => [0.0, 6.0],
            FusedActivation::Hardswish => [0.0, 1.0],
            FusedActivation::Identity | FusedActivation::Silu | FusedActivation::Gelu | FusedActivation::GeluTanh => {
                [f32::NEG_INFINITY, f32::INFINITY]
            }
        };
        ChannelEpilogue {
            simd,
            scale: simd.splat(self.scales.map_or(1.0, |scales| scales[channel])),
            bias: simd.splat(self.bias.map_or(0.0, |bias| bias[channel])),
            residual: self.residual.map(|residual| &residual[offset..]),
            bounds: [simd.splat(floor), simd.splat(cap)],
            is_gate: self.activation == FusedActivation::Hardswish,
        }
    }

    /// Applies an activation that [`ChannelEpilogue`] leaves out, to the lines that it has written.
    pub fn complete<'b>(&self, lines: impl Iterator<Item = &'b mut [f32]>) {
        if matches!(self.activation, FusedActivation::Silu | FusedActivation::Gelu | FusedActivation::GeluTanh) {
            lines.for_each(|line| self.activation.apply(line));
        }
    }
}

pub(crate) struct ChannelEpilogue<'a, S: Simd> {
    simd: S,
    scale: S::Vector,
    bias: S::Vector,
    residual: Option<&'a [f32]>,
    bounds: [S::Vector; 2],
    /// Whether the bounds are those of hardswish's gate.
    is_gate: bool,
}

impl<S: Simd> ChannelEpilogue<'_, S> {
    /// Writes the results of `sums` from `at` on, as far as `line` reaches.
    #[inline(always)]
    pub fn store(&self, line: &mut [f32], at: usize, sums: S::Vector) {
        self.store_rows(line, at, [0, S::LANES.min(line.len() - at)], 1, [sums]);
    }

    /// Writes `len` results of each of the first `count` of `sums`, from `at` on and `pitch` apart.
    #[inline(always)]
    pub fn store_rows<const ROWS: usize>(
        &self,
        line: &mut [f32],
        at: usize,
        [pitch, len]: [usize; 2],
        count: usize,
        mut sums: [S::Vector; ROWS],
    ) {
        let (&Self { simd, bounds: [floor, cap], .. }, count, len) = (self, count.clamp(1, ROWS), len.min(S::LANES));
        let span = at..at + (count - 1) * pitch + len;
        unroll!(row in 8 => if row < ROWS { sums[row] = simd.mul_add(sums[row], self.scale, self.bias) });
        if let Some(residual) = self.residual {
            let (residual, mask) = (residual[span.clone()].as_ptr(), simd.mask(0..len));
            unroll!(row in 8 => if row < ROWS && row < count {
                // SAFETY: the span has `len` elements in each of these rows.
                sums[row] = simd.add(sums[row], unsafe { simd.read_masked(residual.add(row * pitch), mask, simd.zero()) });
            });
        }
        if self.is_gate {
            unroll!(row in 8 => if row < ROWS {
                let gate = simd.mul_add(sums[row], simd.splat(1.0 / 6.0), simd.splat(0.5));
                sums[row] = simd.mul(sums[row], simd.at_most(simd.at_least(gate, floor), cap));
            });
        } else {
            unroll!(row in 8 => if row < ROWS { sums[row] = simd.at_most(simd.at_least(sums[row], floor), cap) });
        }
        let target = line[span].as_mut_ptr();
        unroll!(row in 8 => if row < ROWS && row < count {
            // SAFETY: the span has `len` elements in each of these rows.
            unsafe { simd.write(target.add(row * pitch), len, sums[row]) };
        });
    }
}
