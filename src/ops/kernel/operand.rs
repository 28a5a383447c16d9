//! Tensors and plain numbers as operands, and torch's rules for the dtype of a result.

use super::compute_type::compute_dtype;
use super::inputs::dense;
use crate::error::{Remedy, Result, err};
use crate::state::{Buffer, Parameter};
use crate::tensor::{Array, DType, Number, Scalar, Tensor, with_number};

/// A tensor or a number, as an argument of an elementwise operation.
///
/// It is made by `into()`, so `x.add(&y)`, `x.add(&parameter)` and `x.add(1.5)` all work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operand {
    /// A tensor, which is broadcast against the other operands.
    Tensor(Tensor),
    /// A number. It changes the result's dtype only if it is a float among integers, or an integer among bools.
    Number(Scalar),
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Array> for Operand {
    fn from(array: Array) -> Self {
        Self::Tensor(array.into())
    }
}

impl From<&Parameter> for Operand {
    fn from(parameter: &Parameter) -> Self {
        parameter.tensor().into()
    }
}

impl From<&Buffer> for Operand {
    fn from(buffer: &Buffer) -> Self {
        buffer.tensor().into()
    }
}

impl<N: Into<Scalar>> From<N> for Operand {
    fn from(number: N) -> Self {
        Self::Number(number.into())
    }
}

impl Operand {
    /// The operand rounded to `dtype`, which an integer must fit. The cast is left to the kernel if it does the same.
    pub(crate) fn as_dtype(&self, dtype: DType) -> Result<Array> {
        match self {
            Self::Number(number) => dense(&Tensor::from_scalars(&[], dtype, |_| *number)?),
            Self::Tensor(tensor) => match dense(tensor)? {
                array if dtype == compute_dtype(dtype) => Ok(array),
                array => array.cast(dtype),
            },
        }
    }

    /// [`Self::as_dtype`] for arithmetic: a number keeps the precision of the compute type, and an integer may wrap.
    pub(crate) fn as_arithmetic_input(&self, dtype: DType) -> Result<Array> {
        let number = match self {
            Self::Number(number) => *number,
            Self::Tensor(tensor) if dtype.is_float() && tensor.shape().is_empty() => return dense(tensor),
            Self::Tensor(_) => return self.as_dtype(dtype),
        };
        with_number!(compute_dtype(dtype), T => Array::compute(&[], |element| {
            element.fill(T::from_scalar(number));
            Ok(())
        }))
    }
}

/// Bools rank under integers, and those under floats.
pub(crate) fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// The narrowest dtype that holds the values of both, or for an integer and a float, the float.
pub(crate) fn promote(first: DType, second: DType) -> Result<DType> {
    if first == second || category(first) != category(second) {
        return Ok(if category(first) > category(second) { first } else { second });
    }
    let Some((first_range, second_range)) = first.integer_range().zip(second.integer_range()) else {
        return Ok(if [first, second].contains(&DType::F64) { DType::F64 } else { DType::F32 });
    };
    let (low, high) = (first_range.0.min(second_range.0), first_range.1.max(second_range.1));
    let fits = |dtype: &DType| dtype.integer_range().is_some_and(|range| range.0 <= low && high <= range.1);
    match DType::ALL.into_iter().filter(fits).min_by_key(|dtype| dtype.size()) {
        Some(dtype) => Ok(dtype),
        None => Err(err!(Type, "no dtype holds both {first} and {second}")
            .with_values(first.name(), second.name())
            .with_remedy(Remedy::advice("cast one of them"))),
    }
}

/// The dtype that `operands` are promoted to. As in torch there are three tiers: tensors with dimensions, tensors
/// without, and numbers. A later tier counts only if its [`category`] is higher.
pub(crate) fn common_dtype(operands: &[&Operand]) -> Result<DType> {
    let mut tiers = [None; 3];
    for operand in operands {
        let (tier, dtype) = match operand {
            Operand::Tensor(tensor) => {
                let array = dense(tensor)?;
                (usize::from(array.shape().is_empty()), array.dtype())
            }
            Operand::Number(Scalar::UInt(_)) => (2, DType::I64),
            Operand::Number(number) => (2, Scalar::common_dtype(&[*number])),
        };
        tiers[tier] = Some(tiers[tier].map_or(Ok(dtype), |known| promote(known, dtype))?);
    }
    let outranking = |known, dtype| if category(dtype) > category(known) { dtype } else { known };
    Ok(tiers.into_iter().flatten().reduce(outranking).unwrap_or(DType::F32))
}

/// The dtype of a result that is a float even where the input is not.
pub(crate) fn as_float(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

/// The greatest finite number of a floating-point dtype.
#[cfg(feature = "python")]
pub(crate) fn greatest_float(dtype: DType) -> Option<f64> {
    let digits = dtype.mantissa_digits()? as i32;
    let exponent_bits = dtype.size() as i32 * 8 - digits;
    Some(libm::ldexp(2.0 - libm::ldexp(1.0, 1 - digits), (1 << (exponent_bits - 1)) - 1))
}
