//! Elementwise operations that have options or three operands, and so fit no table.

use super::binary::{Binary, binary};
use super::unary::{Unary, unary};
use crate::error::{Result, bail};
use crate::ops::kernel::{
    ComputeType, Operand, Real, as_float, check_floats, common_dtype, dense, dense_floats, greatest_float, map,
    with_compute_type, with_real, zip, zip3,
};
use crate::tensor::{Array, BoolByte, DType, Number, Scalar, Tensor};

/// Refuses a `factor` that integers of `dtype` would truncate.
pub(crate) fn check_factor(name: &str, factor: Scalar, dtype: DType) -> Result<()> {
    if matches!(factor, Scalar::Float(_)) && !dtype.is_float() {
        bail!(Type, "for operands of {dtype}, {name} must be an integer, not {factor}");
    }
    Ok(())
}

/// `input + alpha * other`, or with `subtracts`, `input - alpha * other`.
pub(crate) fn with_alpha(input: &Operand, other: &Operand, alpha: Scalar, subtracts: bool) -> Result<Array> {
    let operation = if subtracts { Binary::Sub } else { Binary::Add };
    if f64::from_scalar(alpha) == 1.0 {
        return binary(operation, input, other);
    }
    let (pair, dtype) = operation.rule().check(input, other)?;
    check_factor("alpha", alpha, dtype)?;
    with_compute_type!(dtype, T => {
        let alpha = T::from_scalar(alpha).times(T::from_scalar(Scalar::Int(if subtracts { -1 } else { 1 })));
        zip(pair.each_ref(), dtype, move |a: T, b: T| a.plus(alpha.times(b)))
    })
}

/// Three operands as a formula takes them, and the dtype that they are promoted to.
fn promoted([first, second, third]: [&Operand; 3]) -> Result<([Array; 3], DType)> {
    let dtype = common_dtype(&[first, second, third])?;
    let prepare = |operand: &Operand| operand.as_arithmetic_input(dtype);
    Ok(([prepare(first)?, prepare(second)?, prepare(third)?], dtype))
}

/// `input + value * left * right`.
pub(crate) fn add_product(operands: [&Operand; 3], value: Scalar) -> Result<Array> {
    let (operands, dtype) = promoted(operands)?;
    check_factor("value", value, dtype)?;
    with_compute_type!(dtype, T => {
        let value = T::from_scalar(value);
        zip3(operands.each_ref(), dtype, move |input: T, left: T, right| input.plus(value.times(left).times(right)))
    })
}

/// `input + value * left / right`.
pub(crate) fn add_quotient(operands: [&Operand; 3], value: f64) -> Result<Array> {
    let (operands, dtype) = promoted(operands)?;
    check_floats(dtype)?;
    with_real!(dtype, T => {
        let value = T::of(value);
        zip3(operands.each_ref(), dtype, move |input: T, left: T, right| input + value * left / right)
    })
}

/// `start + weight * (end - start)`, measured from the nearer end so that both are met exactly.
pub(crate) fn lerp(operands: [&Operand; 3]) -> Result<Array> {
    let (operands, dtype) = promoted(operands)?;
    check_floats(operands[0].dtype())?;
    with_real!(dtype, T => zip3(operands.each_ref(), dtype, |start: T, end: T, weight| {
        if weight.abs() < 0.5 { start + weight * (end - start) } else { end - (end - start) * (1.0 - weight) }
    }))
}

/// Replaces NaN by `nan`, and the infinities by `high` and `low`, which default to the dtype's finite extremes.
pub(crate) fn nan_to_num(input: &Tensor, nan: f64, high: Option<f64>, low: Option<f64>) -> Result<Array> {
    let input = dense(input)?;
    let dtype = input.dtype();
    let Some(greatest) = greatest_float(dtype) else { return input.copy_as(dtype) };
    with_real!(dtype, T => {
        let [nan, high, low] = [nan, high.unwrap_or(greatest), low.unwrap_or(-greatest)].map(T::of);
        map(&input, dtype, move |x: T| match x {
            T::INFINITY => high,
            T::NEG_INFINITY => low,
            _ if x.is_nan() => nan,
            _ => x,
        })
    })
}

/// `log(x / (1 - x))`, with `x` first clamped to within `eps` of zero and one.
pub(crate) fn logit(input: &Tensor, eps: Option<f64>) -> Result<Array> {
    let (input, eps) = (dense(input)?, eps.filter(|&eps| eps >= 0.0).unwrap_or(f64::NEG_INFINITY));
    with_real!(input.dtype(), T => {
        let eps = T::of(eps);
        map(&input, as_float(input.dtype()), move |x: T| {
            let x = if x < eps { eps } else { x.min_or_nan(1.0 - eps) };
            (x / (1.0 - x)).ln()
        })
    })
}

/// Each element rounded to `decimals` places, ties to even.
pub(crate) fn round(input: &Tensor, decimals: i64) -> Result<Array> {
    if decimals == 0 {
        return unary(Unary::Round, input);
    }
    let input = dense_floats(input)?;
    with_real!(input.dtype(), T => {
        let scale = T::of(10f64.powf(decimals.unsigned_abs() as f64));
        map(&input, input.dtype(), move |x: T| {
            if decimals > 0 { (x * scale).nearest_even() / scale } else { (x / scale).nearest_even() * scale }
        })
    })
}

/// Whether each pair is equal, or finite and at most `atol + rtol * abs(other)` apart.
pub(crate) fn isclose(input: &Tensor, other: &Tensor, [rtol, atol]: [f64; 2], equal_nan: bool) -> Result<Array> {
    if !(rtol >= 0.0 && atol >= 0.0) {
        bail!(Value, "rtol and atol cannot be negative, as one of {rtol} and {atol} is");
    }
    zip([&dense(input)?, &dense(other)?], DType::Bool, move |a: f64, b: f64| {
        let is_near = (a - b).is_finite() && (a - b).abs() <= atol + rtol * b.abs();
        BoolByte::new(a == b || is_near || equal_nan && a.is_nan() && b.is_nan())
    })
}
