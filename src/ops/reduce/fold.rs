//! Sums, extremes and statistics over some dimensions.

use super::rows::ReductionRows;
use crate::error::Result;
use crate::ops::kernel::{
    ComputeType, Real, as_float, check_floats, dense, fold_slice, moments, sum_of, with_compute_type, with_real,
};
use crate::tensor::{Array, BoolByte, DType, Number, Tensor};

#[derive(Clone, Copy)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    Any,
    All,
    /// The variance, or its root. The number is subtracted from the count: 1 is Bessel's correction.
    Var(f64),
    Std(f64),
    /// The vector norm of this order.
    Norm(f64),
    LogSumExp,
}

/// The dtype of a sum or product, unless the caller chooses one.
pub(super) fn total_dtype(dtype: DType) -> DType {
    if dtype.is_float() || dtype == DType::U64 { dtype } else { DType::I64 }
}

/// Reduces over `dims`, or over all dimensions if there are none. `dtype` casts the input first, and is the result's.
pub(crate) fn reduce(
    reduction: Reduction,
    input: &Tensor,
    dims: &[isize],
    keepdim: bool,
    dtype: Option<DType>,
) -> Result<Array> {
    let (rows, dtype) = reduction.check(input, dims, keepdim, dtype)?;
    reduction.compute(&rows)?.cast(dtype)
}

impl Reduction {
    /// The rows to reduce, and the dtype of the result.
    fn check(
        self,
        input: &Tensor,
        dims: &[isize],
        keepdim: bool,
        dtype: Option<DType>,
    ) -> Result<(ReductionRows, DType)> {
        let input = dense_as(input, dtype)?;
        let (own, rows) = (input.dtype(), ReductionRows::new(&input, dims, keepdim)?);
        Ok(match self {
            Self::Any | Self::All => (rows, DType::Bool),
            Self::Max | Self::Min => (rows.non_empty(&input)?, own),
            Self::Sum | Self::Prod => (rows, dtype.unwrap_or(total_dtype(own))),
            Self::LogSumExp => (rows, as_float(own)),
            Self::Mean | Self::Var(_) | Self::Std(_) | Self::Norm(_) => check_floats(own).map(|()| (rows, own))?,
        })
    }

    fn compute(self, rows: &ReductionRows) -> Result<Array> {
        let (dtype, count) = (rows.array.dtype(), rows.len as f64);
        let variance = |row: &[f64], correction: f64| moments(row).1 / (count - correction).max(0.0);
        match self {
            Self::Any => fold(rows, |row: &[BoolByte]| BoolByte::new(row.iter().any(|flag| flag.is_set()))),
            Self::All => fold(rows, |row: &[BoolByte]| BoolByte::new(row.iter().all(|flag| flag.is_set()))),
            Self::Max => with_compute_type!(dtype, T => fold::<T>(rows, greatest)),
            Self::Min => with_compute_type!(dtype, T => fold::<T>(rows, least)),
            Self::Prod => with_compute_type!(dtype, T => fold::<T>(rows, product)),
            Self::Sum if dtype.is_float() => with_real!(dtype, T => fold::<T>(rows, float_sum)),
            Self::Sum if dtype == DType::U64 => fold::<u64>(rows, integer_sum),
            Self::Sum => fold::<i64>(rows, integer_sum),
            Self::Mean => with_real!(dtype, T => rows.fold::<T>(&float_sum, &|total| T::of(total.as_f64() / count))),
            Self::Var(correction) => rows.each(|row| variance(row, correction)),
            Self::Std(correction) => rows.each(|row| variance(row, correction).sqrt()),
            Self::Norm(order) => with_real!(dtype, T => rows.each(|row| norm::<T>(row, order))),
            Self::LogSumExp => with_real!(dtype, T => rows.each(log_sum_exp::<T>)),
        }
    }
}

/// The elements of `input`, cast to `dtype` if there is one.
pub(super) fn dense_as(input: &Tensor, dtype: Option<DType>) -> Result<Array> {
    let input = dense(input)?;
    let dtype = dtype.unwrap_or(input.dtype());
    input.cast(dtype)
}

fn fold<T: Number>(rows: &ReductionRows, of_row: fn(&[T]) -> T) -> Result<Array> {
    rows.fold(&of_row, &|total| total)
}

fn float_sum<T: Real>(row: &[T]) -> T {
    T::of(sum_of(row, |x| x))
}

fn integer_sum<T: ComputeType>(row: &[T]) -> T {
    fold_slice(row, T::zero(), &|x| x, &T::plus)
}

/// It multiplies in order, since partial products could overflow and underflow where the whole does neither.
fn product<T: ComputeType>(row: &[T]) -> T {
    row.iter().fold(T::one(), |product, &x| product.times(x))
}

fn log_sum_exp<T: Real>(row: &[T]) -> T {
    let peak = fold_slice(row, T::neg_infinity(), &|x| x, &T::max_or_nan);
    let shift = if peak.is_finite() { peak } else { T::zero() };
    shift + T::of(sum_of(row, move |x| (x - shift).exponential()).ln())
}

/// The greatest element of a row that is not empty, or NaN if it holds any.
pub(crate) fn greatest<T: ComputeType>(row: &[T]) -> T {
    fold_slice(row, row[0], &|x| x, &T::max_or_nan)
}

pub(crate) fn least<T: ComputeType>(row: &[T]) -> T {
    fold_slice(row, row[0], &|x| x, &T::min_or_nan)
}

pub(super) fn norm<T: Real>(row: &[T], order: f64) -> T {
    match order {
        2.0 => T::of(sum_of(row, |x| x * x).sqrt()),
        1.0 => T::of(sum_of(row, T::abs)),
        0.0 => T::of(row.iter().filter(|x| !x.is_zero()).count() as f64),
        f64::INFINITY => fold_slice(row, T::zero(), &T::abs, &T::max_or_nan),
        f64::NEG_INFINITY => fold_slice(row, T::infinity(), &T::abs, &T::min_or_nan),
        _ => T::of(row.iter().fold(0.0, |sum, x| sum + x.as_f64().abs().powf(order)).powf(order.recip())),
    }
}
