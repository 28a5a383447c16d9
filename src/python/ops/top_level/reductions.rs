//! Operations along dimensions. Without a `dim`, a reduction takes all elements.

use pyo3::prelude::*;

use crate::error::{Result, bail, err};
use crate::ops::internal::{self as ops, Binary, Extreme, Operand, Reduction};
use crate::python::ops::arguments::{Either, Integers, NameOr, Ranked, count, dim_or_axis, dims};
use crate::python::ops::{functions, in_place_operations, operations};
use crate::tensor::Array;
use crate::{DType, Scalar, Tensor};

operations! {
    register;

    /// The sum. That of integers or bools is int64, unless `dtype` says otherwise.
    fn sum(
        input: Tensor, dim: Option<Integers>, keepdim: bool, dtype: Option<DType>, axis: Option<Integers>,
        keepdims: bool
    ) [dim=None, keepdim=false, *, dtype=None, axis=None, keepdims=false] -> Array {
        ops::reduce(Reduction::Sum, &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, dtype)
    }

    /// The mean.
    fn mean(
        input: Tensor, dim: Option<Integers>, keepdim: bool, dtype: Option<DType>, axis: Option<Integers>,
        keepdims: bool
    ) [dim=None, keepdim=false, *, dtype=None, axis=None, keepdims=false] -> Array {
        ops::reduce(Reduction::Mean, &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, dtype)
    }

    /// The product. That of integers or bools is int64, unless `dtype` says otherwise.
    fn prod(
        input: Tensor, dim: Option<Integers>, keepdim: bool, dtype: Option<DType>, axis: Option<Integers>,
        keepdims: bool
    ) [dim=None, keepdim=false, *, dtype=None, axis=None, keepdims=false] -> Array {
        ops::reduce(Reduction::Prod, &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, dtype)
    }

    /// The greatest elements, over any dimensions.
    fn amax(input: Tensor, dim: Option<Integers>, keepdim: bool, axis: Option<Integers>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        ops::reduce(Reduction::Max, &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, None)
    }

    /// The least elements, over any dimensions.
    fn amin(input: Tensor, dim: Option<Integers>, keepdim: bool, axis: Option<Integers>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        ops::reduce(Reduction::Min, &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, None)
    }

    /// Whether any element is other than zero.
    fn any(input: Tensor, dim: Option<Integers>, keepdim: bool, axis: Option<Integers>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        any_or_all(Reduction::Any, &input, &dim_or_axis(dim, axis)?, keepdim || keepdims)
    }

    /// Whether all elements are other than zero.
    fn all(input: Tensor, dim: Option<Integers>, keepdim: bool, axis: Option<Integers>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        any_or_all(Reduction::All, &input, &dim_or_axis(dim, axis)?, keepdim || keepdims)
    }

    /// The logarithm of the sum of exponentials, without overflow.
    fn logsumexp(input: Tensor, dim: Option<Integers>, keepdim: bool, axis: Option<Integers>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        ops::reduce(Reduction::LogSumExp, &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, None)
    }

    /// The variance. `correction` is taken from the count; by default 1, or 0 with `unbiased=False`.
    fn var(
        input: Tensor, dim: Option<Integers>, unbiased: Option<bool>, keepdim: bool, correction: Option<f64>,
        axis: Option<Integers>, keepdims: bool
    ) [dim=None, unbiased=None, keepdim=false, *, correction=None, axis=None, keepdims=false] -> Array {
        let correction = correction_of(unbiased, correction)?;
        ops::reduce(Reduction::Var(correction), &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, None)
    }

    /// The standard deviation. `correction` is taken from the count; by default 1, or 0 with `unbiased=False`.
    #[pyo3(name = "std")]
    fn _std(
        input: Tensor, dim: Option<Integers>, unbiased: Option<bool>, keepdim: bool, correction: Option<f64>,
        axis: Option<Integers>, keepdims: bool
    ) [dim=None, unbiased=None, keepdim=false, *, correction=None, axis=None, keepdims=false] -> Array {
        let correction = correction_of(unbiased, correction)?;
        ops::reduce(Reduction::Std(correction), &input, dims(&dim_or_axis(dim, axis)?), keepdim || keepdims, None)
    }

    /// The greatest element; along `dim`, a tuple of `values` and `indices`; with a tensor, the greatest of each pair.
    fn max(
        input: Tensor, dim: Option<Operand>, keepdim: bool, axis: Option<Operand>, keepdims: bool,
        other: Option<Operand>
    ) [dim=None, keepdim=false, *, axis=None, keepdims=false, other=None] -> Either<Array, Ranked> {
        extreme(Extreme::Greatest, input, dim_or_axis(dim, axis)?.or(other), keepdim || keepdims)
    }

    /// The position of the first greatest element along `dim`, or in the flattened tensor.
    fn argmax(input: Tensor, dim: Option<isize>, keepdim: bool, axis: Option<isize>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        ops::arg_extreme(Extreme::Greatest, &input, dim_or_axis(dim, axis)?, keepdim || keepdims)
    }

    /// The least element; along `dim`, a tuple of `values` and `indices`; with a tensor, the least of each pair.
    fn min(
        input: Tensor, dim: Option<Operand>, keepdim: bool, axis: Option<Operand>, keepdims: bool,
        other: Option<Operand>
    ) [dim=None, keepdim=false, *, axis=None, keepdims=false, other=None] -> Either<Array, Ranked> {
        extreme(Extreme::Least, input, dim_or_axis(dim, axis)?.or(other), keepdim || keepdims)
    }

    /// The position of the first least element along `dim`, or in the flattened tensor.
    fn argmin(input: Tensor, dim: Option<isize>, keepdim: bool, axis: Option<isize>, keepdims: bool)
    [dim=None, keepdim=false, *, axis=None, keepdims=false] -> Array {
        ops::arg_extreme(Extreme::Least, &input, dim_or_axis(dim, axis)?, keepdim || keepdims)
    }

    /// The vector norm of order `p`.
    fn norm(input: Tensor, p: Option<NameOr<f64>>, dim: Option<Integers>, keepdim: bool, dtype: Option<DType>)
    [p=None, dim=None, keepdim=false, *, dtype=None] -> Array {
        let order = match p {
            Some(NameOr::Value(order)) => order,
            Some(NameOr::Name(name)) if name != "fro" => bail!(Value, "p is a number or \"fro\", not {name:?}"),
            Some(NameOr::Name(_)) | None => 2.0,
        };
        ops::reduce(Reduction::Norm(order), &input, dims(&dim), keepdim, dtype)
    }

    /// The greatest `values` so far along `dim`, and their `indices`.
    fn cummax(input: Tensor, dim: isize) [dim] -> Ranked {
        ops::running_extreme(Extreme::Greatest, &input, dim).map(Ranked)
    }

    /// The least `values` so far along `dim`, and their `indices`.
    fn cummin(input: Tensor, dim: isize) [dim] -> Ranked {
        ops::running_extreme(Extreme::Least, &input, dim).map(Ranked)
    }

    /// The middle element, or the lesser of two; along `dim`, a tuple of `values` and `indices`.
    fn median(input: Tensor, dim: Option<isize>, keepdim: bool) [dim=None, keepdim=false] -> Either<Array, Ranked> {
        match dim {
            Some(dim) => ops::median(&input, dim, keepdim).map(Ranked).map(Either::Right),
            None => ops::median(&input.flatten(0, -1)?, 0, false).map(|[value, _]| Either::Left(value)),
        }
    }

    /// The number of elements that are not zero.
    fn count_nonzero(input: Tensor, dim: Option<Integers>) [dim=None] -> Array {
        ops::reduce(Reduction::Sum, &input.to_dtype(DType::Bool)?, dims(&dim), false, None)
    }

    /// The exponentials, scaled to add up to one along `dim`. `dtype` casts the input first.
    fn softmax(input: Tensor, dim: Option<isize>, dtype: Option<DType>, axis: Option<isize>)
    [dim=None, dtype=None, *, axis=None] -> Array {
        ops::softmax(&input.to_dtype(dtype.unwrap_or(input.dtype()))?, required(dim, axis)?, false)
    }

    /// The logarithm of `softmax`, without its underflow.
    fn log_softmax(input: Tensor, dim: Option<isize>, dtype: Option<DType>, axis: Option<isize>)
    [dim=None, dtype=None, *, axis=None] -> Array {
        ops::softmax(&input.to_dtype(dtype.unwrap_or(input.dtype()))?, required(dim, axis)?, true)
    }

    /// The `values` and `indices` of the `k` greatest elements along `dim`, or the least. They are always sorted.
    fn topk(input: Tensor, k: isize, dim: isize, largest: bool, sorted: bool)
    [k, dim=-1, largest=true, sorted=true] -> Ranked {
        ops::topk(Extreme::new(largest), &input, Some(count("k", k)?), dim).map(Ranked)
    }

    /// The sorted `values` along `dim`, and their `indices`. It is always stable.
    fn sort(input: Tensor, dim: isize, descending: bool, stable: bool, axis: Option<isize>)
    [dim=-1, descending=false, *, stable=false, axis=None] -> Ranked {
        ops::topk(Extreme::new(descending), &input, None, axis.unwrap_or(dim)).map(Ranked)
    }

    /// The `indices` of `sort`.
    fn argsort(input: Tensor, dim: isize, descending: bool, stable: bool, axis: Option<isize>)
    [dim=-1, descending=false, *, stable=false, axis=None] -> Array {
        ops::topk(Extreme::new(descending), &input, None, axis.unwrap_or(dim)).map(|[_, indices]| indices)
    }
}

in_place_operations! {
    register_in_place;

    /// The running sums along `dim`.
    fn cumsum, cumsum_(input: Tensor, dim: Option<isize>, dtype: Option<DType>, axis: Option<isize>)
    [dim=None, *, dtype=None, axis=None] {
        ops::cumsum(&input, required(dim, axis)?, dtype)
    }

    /// The running products along `dim`.
    fn cumprod, cumprod_(input: Tensor, dim: Option<isize>, dtype: Option<DType>, axis: Option<isize>)
    [dim=None, *, dtype=None, axis=None] {
        ops::cumprod(&input, required(dim, axis)?, dtype)
    }
}

functions! {
    register_plain;

    /// `var` and `mean`.
    fn var_mean(input: Tensor, dim: Option<Integers>, unbiased: Option<bool>, keepdim: bool, correction: Option<f64>)
    [dim=None, unbiased=None, keepdim=false, *, correction=None] -> (Array, Array) {
        with_mean(Reduction::Var(correction_of(unbiased, correction)?), &input, dims(&dim), keepdim)
    }

    /// `std` and `mean`.
    fn std_mean(input: Tensor, dim: Option<Integers>, unbiased: Option<bool>, keepdim: bool, correction: Option<f64>)
    [dim=None, unbiased=None, keepdim=false, *, correction=None] -> (Array, Array) {
        with_mean(Reduction::Std(correction_of(unbiased, correction)?), &input, dims(&dim), keepdim)
    }
}

fn with_mean(spread: Reduction, input: &Tensor, dims: &[isize], keepdim: bool) -> Result<(Array, Array)> {
    Ok((ops::reduce(spread, input, dims, keepdim, None)?, ops::reduce(Reduction::Mean, input, dims, keepdim, None)?))
}

fn required(dim: Option<isize>, axis: Option<isize>) -> Result<isize> {
    dim_or_axis(dim, axis)?.ok_or_else(|| err!(Type, "it needs dim"))
}

/// To `any` and `all` alone, as in torch, an empty `dim` means no dimension rather than every one.
fn any_or_all(reduction: Reduction, input: &Tensor, dim: &Option<Integers>, keepdim: bool) -> Result<Array> {
    match dim {
        Some(dim) if dim.values.is_empty() => ops::reduce(reduction, &input.unsqueeze(0)?, &[0], false, None),
        _ => ops::reduce(reduction, input, dims(dim), keepdim, None),
    }
}

fn correction_of(unbiased: Option<bool>, correction: Option<f64>) -> Result<f64> {
    match (unbiased, correction) {
        (Some(_), Some(_)) => bail!(Type, "it takes unbiased or correction, not both"),
        _ => Ok(correction.unwrap_or(unbiased.unwrap_or(true).into())),
    }
}

fn extreme(which: Extreme, input: Tensor, dim: Option<Operand>, keepdim: bool) -> Result<Either<Array, Ranked>> {
    let (of_all, of_pairs) = match which {
        Extreme::Greatest => (Reduction::Max, Binary::Maximum),
        Extreme::Least => (Reduction::Min, Binary::Minimum),
    };
    Ok(match dim {
        None => Either::Left(ops::reduce(of_all, &input, &[], keepdim, None)?),
        Some(Operand::Number(Scalar::Int(dim))) => {
            Either::Right(Ranked(ops::extreme(which, &input, dim as isize, keepdim)?))
        }
        Some(Operand::Number(other)) => bail!(Type, "dim must be an integer, not {other}; clamp() takes a bound"),
        Some(other @ Operand::Tensor(_)) => Either::Left(ops::binary(of_pairs, &input.into(), &other)?),
    })
}
