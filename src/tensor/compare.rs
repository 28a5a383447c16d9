//! Comparing tensors element by element.

use super::{DType, Scalar, Tensor};
use crate::Result;

impl Tensor {
    /// A bool tensor that says where the two, broadcast together, are equal, or with `!wanted` differ.
    pub(crate) fn equals(&self, other: &Self, wanted: bool) -> Result<Self> {
        let (own, other) = (self.array("a comparison")?, other.array("a comparison")?);
        let extent =
            |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied().filter(|&extent| extent != 1);
        let dims = (0..own.shape().len().max(other.shape().len())).rev();
        let shape: Vec<_> =
            dims.map(|dim| extent(own.shape(), dim).or(extent(other.shape(), dim)).unwrap_or(1)).collect();
        let (own, other) =
            (own.view(own.geometry().broadcast(&shape)?)?, other.view(other.geometry().broadcast(&shape)?)?);
        Self::from_scalars(&shape, DType::Bool, |index| {
            let equal = match (own.get(index), other.get(index)) {
                (Scalar::Float(own), Scalar::Float(other)) => own == other,
                (Scalar::Float(float), whole) | (whole, Scalar::Float(float)) => {
                    whole.truncated().is_some_and(|whole| whole as f64 == float)
                }
                (own, other) => own.truncated() == other.truncated(),
            };
            Scalar::Bool(equal == wanted)
        })
    }
}
