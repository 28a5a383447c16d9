//! What follows a convolution or a linear layer: a batch norm, a sum and an activation.
//!
//! In float32 they become the layer's [`Epilogue`]. Whatever that cannot take runs as an operation of its own.

use super::epilogue::{Epilogue, FusedActivation};
use super::inputs::dense;
use super::loops::slice_of;
use crate::error::Result;
use crate::ops::elementwise::{Binary, binary};
use crate::ops::norm::RunningNorm;
use crate::tensor::{Array, DType, Tensor};

/// `activation(norm(result) + residual)`. The default changes nothing.
#[derive(Default)]
pub(crate) struct Fusion<'a> {
    pub norm: Option<RunningNorm<'a>>,
    pub residual: Option<&'a Tensor>,
    pub activation: FusedActivation,
}

impl Fusion<'_> {
    /// The result of a layer and what follows it. The layer's own has this shape, axis of channels and dtype.
    ///
    /// `narrow(epilogue, output)` computes it in float32, and `wide(bias, output)` in float64.
    pub fn run(
        &self,
        (shape, channel_axis, dtype): (&[usize], usize, DType),
        bias: Option<&Array>,
        narrow: impl FnOnce(&Epilogue<'_>, &mut [f32]) -> Result<()>,
        wide: impl FnOnce(Option<&[f64]>, &mut [f64]) -> Result<()>,
    ) -> Result<Array> {
        if dtype == DType::F64 {
            return self.one_by_one(Array::compute(shape, |output| wide(bias.map(slice_of), output))?);
        }
        let (bias, residual) = (bias.map(slice_of), self.residual.map(dense).transpose()?);
        let fuses_norm = self.norm.is_none() || channel_axis == 1 && shape.len() > 2;
        let fuses_residual = residual.as_ref().is_none_or(|other| (other.shape(), other.dtype()) == (shape, dtype));
        if dtype != DType::F32 || !fuses_norm || !fuses_residual {
            let plain = Epilogue { bias, ..Epilogue::default() };
            return self.one_by_one(Array::compute(shape, |output| narrow(&plain, output))?.cast(dtype)?);
        }
        let folded = self.norm.as_ref().map(|norm| norm.folded(shape, bias)).transpose()?;
        let residual = residual.map(Array::contiguous).transpose()?;
        let epilogue = Epilogue {
            scales: folded.as_ref().map(|[scales, _]| &scales[..]),
            bias: folded.as_ref().map(|[_, shifts]| &shifts[..]).or(bias),
            residual: residual.as_ref().map(slice_of),
            activation: self.activation,
        };
        Array::compute(shape, |output| narrow(&epilogue, output))
    }

    fn one_by_one(&self, mut result: Array) -> Result<Array> {
        if let Some(norm) = &self.norm {
            result = norm.apply(&result.into())?;
        }
        if let Some(residual) = self.residual {
            result = binary(Binary::Add, &Tensor::from(result).into(), &residual.into())?;
        }
        self.activation.of(result)
    }
}
