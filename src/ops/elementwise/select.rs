//! Choosing each element from one of two operands: by a mask, by its position, or by its size.

use super::binary::binary;
use crate::error::{Remedy, Result, bail, err};
use crate::ops::elementwise::Binary;
use crate::ops::kernel::{Operand, common_dtype, dense, with_compute_type, zip3};
use crate::tensor::{Array, BoolByte, DType, Number, Scalar, Tensor};

/// `if_set` where `condition` is set, and `otherwise` elsewhere.
pub(crate) fn where_cond(condition: &Tensor, if_set: &Operand, otherwise: &Operand) -> Result<Array> {
    where_as(condition, if_set, otherwise, common_dtype(&[if_set, otherwise])?)
}

pub(crate) fn check_mask(dtype: DType) -> Result<()> {
    if dtype != DType::Bool {
        let error = err!(Type, "the condition or mask must hold bools, not {dtype}");
        return Err(error
            .with_values(DType::Bool.name(), dtype.name())
            .with_remedy(Remedy::advice("ne(0) makes them")));
    }
    Ok(())
}

fn where_as(condition: &Tensor, if_set: &Operand, otherwise: &Operand, dtype: DType) -> Result<Array> {
    check_mask(condition.dtype())?;
    let operands = [&dense(condition)?, &if_set.as_dtype(dtype)?, &otherwise.as_dtype(dtype)?];
    with_compute_type!(dtype, T => zip3(operands, dtype, |flag: BoolByte, a: T, b| if flag.is_set() { a } else { b }))
}

pub(crate) fn masked_fill(input: &Tensor, mask: &Tensor, value: Scalar) -> Result<Array> {
    where_as(mask, &Operand::Number(value), &input.into(), dense(input)?.dtype())
}

/// Zeroes the elements of each matrix below its `diagonal` if `is_upper`, and otherwise those above it.
pub(crate) fn triangle(input: &Tensor, diagonal: i64, is_upper: bool) -> Result<Array> {
    let shape = input.shape();
    let [.., rows, columns] = shape[..] else {
        bail!(Value, "it takes at least 2 dimensions, not shape {shape:?}");
    };
    if input.numel() == 0 {
        return dense(input);
    }
    let counting = |shape: &[usize], from: i64| {
        Tensor::from_scalars(shape, DType::I64, |index| from.saturating_add(index as i64).to_scalar())
    };
    let (edge, columns) = (counting(&[rows, 1], diagonal)?, counting(&[columns], 0)?);
    let outside = binary(if is_upper { Binary::Lt } else { Binary::Gt }, &(&columns).into(), &(&edge).into())?;
    masked_fill(input, &outside.into(), Scalar::Int(0))
}

/// Each element, raised to `min` and then lowered to `max`.
pub(crate) fn clamp(input: &Tensor, min: Option<&Operand>, max: Option<&Operand>) -> Result<Array> {
    let input = Operand::from(input);
    let dtype = common_dtype(&[Some(&input), min, max].into_iter().flatten().collect::<Vec<_>>())?;
    let bound = |clamped: Array, (bound, operation): (Option<&Operand>, Binary)| match bound {
        Some(bound) => binary(operation, &clamped.into(), &bound.as_dtype(dtype)?.cast(dtype)?.into()),
        None => Ok(clamped),
    };
    if min.is_none() && max.is_none() {
        bail!(Value, "it needs min, max or both");
    }
    [(min, Binary::Maximum), (max, Binary::Minimum)].into_iter().try_fold(input.as_dtype(dtype)?.cast(dtype)?, bound)
}
