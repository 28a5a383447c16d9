//! Which tensors a conversion quantizes, in which blocks, and when that costs too much.

use super::changes::{Change, QuantReport};
use crate::error::{Error, Remedy, err};
use crate::path::split_last;
use crate::prelude::*;
use crate::store::read::losses::first_few;
use crate::store::{PathFilter, TensorSnapshot};
use crate::tensor::quant::default_block;
use crate::{DType, Dialect, Layout, Result};

/// In blocks of 32, 4 bits cost normally distributed weights a relative error of 0.097, and heavy tails a little more.
const LARGE_ERROR: f64 = 0.15;
/// One huge weight can make the relative error small while it wipes out all the others. This shows that.
const LARGE_ZEROED_SHARE: f64 = 0.5;

pub(crate) struct Quantization {
    pub bits: usize,
    /// By default, each tensor gets a block that suits its shape. `[0]` stands for one scale a tensor.
    pub block: Option<Vec<usize>>,
    pub dialect: Dialect,
    /// By default, the floating-point matrices that are called `weight`.
    pub filter: Option<PathFilter>,
}

impl Quantization {
    pub(super) fn chooses(&self, snapshot: &TensorSnapshot) -> Result<bool> {
        let is_float = snapshot.dtype().is_some_and(DType::is_float) && snapshot.quant_part.is_none();
        let is_matrix = is_float && snapshot.shape().len() == 2;
        match &self.filter {
            Some(filter) => Ok(is_matrix && filter.matches(snapshot.full_path(), "")?),
            None => Ok(is_matrix && split_last(snapshot.full_path()).1 == "weight"),
        }
    }

    /// The error for `snapshots` of which it chooses none.
    pub(super) fn nothing_chosen(&self, snapshots: &[TensorSnapshot]) -> Error {
        let rule = match self.filter {
            Some(_) => "the patterns match no floating-point matrix",
            None => "by default those are the floating-point matrices called \"weight\"",
        };
        let error = err!(Value, "no tensor is chosen to be quantized: {rule}");
        match snapshots
            .iter()
            .find(|snapshot| snapshot.dtype() == Some(DType::Quantized))
            .map(TensorSnapshot::full_path)
        {
            Some(name) => err!(Value, "{error}, and {name:?} is quantized already").with_remedy(Remedy::Dequantize),
            None => error,
        }
    }

    /// Quantizes a [chosen](Self::chooses) `matrix` for a file of `layout`.
    pub(super) fn apply(
        &self,
        matrix: &TensorSnapshot,
        layout: Option<Layout>,
        change: &mut Change,
    ) -> Result<TensorSnapshot> {
        let is_for_old_burn = layout == Some(Layout::Burn) && self.dialect == Dialect::Burn21;
        let block = match self.block.as_deref() {
            Some([0]) => None,
            Some(block) => Some(block.to_vec()),
            None => default_block([matrix.shape()[0], matrix.shape()[1]], !is_for_old_burn),
        };
        let quantized = matrix.with_lazy(matrix.lazy_arc().quantize(self.bits, block.as_deref(), self.dialect))?;
        change.steps.push(format!("quantized to {} bits", self.bits));
        if quantized.lazy().encoding.burn_format().is_some_and(|format| format.scheme.dialect() != self.dialect) {
            change.steps.push("written for Burn 0.22, since 0.21 cannot read its blocks".into());
        }
        change.quantized = Some(QuantReport { block, ..QuantReport::default() });
        Ok(quantized)
    }
}

/// A warning that names the worst of the tensors which quantizing has cost much.
pub(super) fn distortion_warning(changes: &[Change]) -> Option<String> {
    let reports =
        changes.iter().filter_map(|change| Some((change.name.as_ref()?, change.quantized.as_ref()?.distortion)));
    let mut large: Vec<_> = reports
        .filter(|(_, own)| own.relative_error() > LARGE_ERROR || own.zeroed_share() > LARGE_ZEROED_SHARE)
        .collect();
    large.sort_by(|(_, one), (_, other)| other.relative_error().total_cmp(&one.relative_error()));
    let tensors = first_few(large.iter().map(|(name, own)| {
        let (error, zeroed) = (100.0 * own.relative_error(), 100.0 * own.zeroed_share());
        format!("{name:?} (error {error:.0}%, {zeroed:.0}% of its values became zero)")
    }));
    (!large.is_empty()).then(|| {
        format!("quantizing has caused a large error in {tensors}; use more bits or smaller blocks, or leave them out")
    })
}
