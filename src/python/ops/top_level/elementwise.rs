//! Operations on each element, or each pair.

use pyo3::prelude::*;

use crate::error::bail;
use crate::ops::internal::{self as ops, Binary, Operand, Unary};
use crate::python::ops::arguments::{Either, Parts};
use crate::python::ops::{functions, in_place_operations, operations};
use crate::python::tensor::{PyTensor, This};
use crate::tensor::Array;
use crate::{DType, Result, Scalar, Tensor};

macro_rules! bind_unary {
    (bound {$(
        #[doc = $doc:tt]
        $name:ident $(, $in_place:ident)?: $Variant:ident, $Rule:ident, $formula:expr;
    )*} unbound $unbound:tt) => {
        operations! {
            register_unary;
            $(#[doc = $doc] fn $name(input: Tensor) [] -> Array { ops::unary(Unary::$Variant, &input) })*
        }

        #[pymethods]
        impl PyTensor {$($(
            /// The operation in place. It returns the tensor.
            fn $in_place(this: This<'_>) -> PyResult<This<'_>> {
                this.get().unary_in_place(this.py(), stringify!($in_place), Unary::$Variant).map(|()| this)
            }
        )?)*}
    };
}
ops::unary_table!(bind_unary);

macro_rules! bind_binary {
    (bound {$(
        #[doc = $doc:tt]
        $name:ident($other:ident) $(, $in_place:ident)?: $Variant:ident, $Rule:ident, $formula:expr $(, $operators:tt)?;
    )*} unbound $unbound:tt) => {
        operations! {
            register_binary;
            $(#[doc = $doc] fn $name(input: Operand, $other: Operand) [$other] -> Array {
                ops::binary(Binary::$Variant, &input, &$other)
            })*
        }

        #[pymethods]
        impl PyTensor {$($(
            /// The operation in place. It returns the tensor.
            fn $in_place(this: This<'_>, $other: Operand) -> PyResult<This<'_>> {
                this.get().binary_in_place(this.py(), stringify!($in_place), Binary::$Variant, &$other).map(|()| this)
            }
        )?)*}
    };
}
ops::binary_table!(bind_binary);

operations! {
    register_with_options;

    /// `input + alpha * other`.
    fn add(input: Operand, other: Operand, alpha: Scalar) [other, *, alpha=Scalar::Int(1)] -> Array {
        ops::with_alpha(&input, &other, alpha, false)
    }

    /// `input - alpha * other`.
    fn sub(input: Operand, other: Operand, alpha: Scalar) [other, *, alpha=Scalar::Int(1)] -> Array {
        ops::with_alpha(&input, &other, alpha, true)
    }

    /// `input / other`. `rounding_mode` is "floor" or "trunc" for a whole quotient.
    fn div(input: Operand, other: Operand, rounding_mode: Option<String>) [other, *, rounding_mode=None] -> Array {
        ops::binary(division(rounding_mode.as_deref())?, &input, &other)
    }
}

#[pymethods]
impl PyTensor {
    /// The operation in place. It returns the tensor.
    #[pyo3(signature = (other, *, alpha=Scalar::Int(1)))]
    fn add_(this: This<'_>, other: Operand, alpha: Scalar) -> PyResult<This<'_>> {
        let add = |own: &Tensor, other: &Operand| ops::with_alpha(&own.into(), other, alpha, false);
        this.get().update(this.py(), "add_", &other, &add).map(|()| this)
    }

    /// The operation in place. It returns the tensor.
    #[pyo3(signature = (other, *, alpha=Scalar::Int(1)))]
    fn sub_(this: This<'_>, other: Operand, alpha: Scalar) -> PyResult<This<'_>> {
        let sub = |own: &Tensor, other: &Operand| ops::with_alpha(&own.into(), other, alpha, true);
        this.get().update(this.py(), "sub_", &other, &sub).map(|()| this)
    }

    /// The operation in place. It returns the tensor.
    #[pyo3(signature = (other, *, rounding_mode=None))]
    fn div_(this: This<'_>, other: Operand, rounding_mode: Option<String>) -> PyResult<This<'_>> {
        let div = |own: &Tensor, other: &Operand| ops::binary(division(rounding_mode.as_deref())?, &own.into(), other);
        this.get().update(this.py(), "div_", &other, &div).map(|()| this)
    }
}

in_place_operations! {
    register_in_place;

    /// `input + value * tensor1 * tensor2`.
    fn addcmul, addcmul_(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar)
    [tensor1, tensor2, *, value=Scalar::Int(1)] {
        ops::add_product([&input.into(), &tensor1.into(), &tensor2.into()], value)
    }

    /// `input + value * tensor1 / tensor2`.
    fn addcdiv, addcdiv_(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: f64) [tensor1, tensor2, *, value=1.0] {
        ops::add_quotient([&input.into(), &tensor1.into(), &tensor2.into()], value)
    }

    /// `input + weight * (end - input)`.
    fn lerp, lerp_(input: Tensor, end: Tensor, weight: Operand) [end, weight] {
        ops::lerp([&input.into(), &end.into(), &weight])
    }

    /// Each element rounded to `decimals` places, ties to even.
    fn round, round_(input: Tensor, decimals: i64) [*, decimals=0] {
        ops::round(&input, decimals)
    }

    /// The inverse of `sigmoid`. With `eps`, each element is first clamped to within that of zero and one.
    fn logit, logit_(input: Tensor, eps: Option<f64>) [eps=None] {
        ops::logit(&input, eps)
    }

    /// Replaces NaN and the infinities: by default with zero, and the dtype's greatest and least finite numbers.
    fn nan_to_num, nan_to_num_(input: Tensor, nan: Option<f64>, posinf: Option<f64>, neginf: Option<f64>)
    [nan=None, posinf=None, neginf=None] {
        ops::nan_to_num(&input, nan.unwrap_or(0.0), posinf, neginf)
    }

    /// Whether both of each pair are other than zero.
    fn logical_and, logical_and_(input: Tensor, other: Tensor) [other] {
        ops::logical(Binary::And, &input, &other)
    }

    /// Whether either of each pair is other than zero.
    fn logical_or, logical_or_(input: Tensor, other: Tensor) [other] {
        ops::logical(Binary::Or, &input, &other)
    }

    /// Whether exactly one of each pair is other than zero.
    fn logical_xor, logical_xor_(input: Tensor, other: Tensor) [other] {
        ops::logical(Binary::Xor, &input, &other)
    }

    /// Each element, raised to `min` and then lowered to `max`.
    fn clamp, clamp_(input: Tensor, min: Option<Operand>, max: Option<Operand>) [min=None, max=None] {
        ops::clamp(&input, min.as_ref(), max.as_ref())
    }

    /// Each element, raised to `min`.
    fn clamp_min, clamp_min_(input: Tensor, min: Operand) [min] {
        ops::clamp(&input, Some(&min), None)
    }

    /// Each element, lowered to `max`.
    fn clamp_max, clamp_max_(input: Tensor, max: Operand) [max] {
        ops::clamp(&input, None, Some(&max))
    }

    /// A copy with `value` wherever `mask` is set.
    fn masked_fill, masked_fill_(input: Tensor, mask: Tensor, value: Scalar) [mask, value] {
        ops::masked_fill(&input, &mask, value)
    }
}

operations! {
    register;

    /// Whether each pair is equal, or finite and at most `atol + rtol * abs(other)` apart.
    fn isclose(input: Tensor, other: Tensor, rtol: f64, atol: f64, equal_nan: bool)
    [other, rtol=1e-5, atol=1e-8, equal_nan=false] -> Array {
        ops::isclose(&input, &other, [rtol, atol], equal_nan)
    }

    /// Whether `isclose` holds for every pair.
    fn allclose(input: Tensor, other: Tensor, rtol: f64, atol: f64, equal_nan: bool)
    [other, rtol=1e-5, atol=1e-8, equal_nan=false] -> bool {
        holds_everywhere(ops::isclose(&input, &other, [rtol, atol], equal_nan)?)
    }

    /// Whether both have the same shape and equal elements.
    fn equal(input: Tensor, other: Tensor) [other] -> bool {
        Ok(input.shape() == other.shape() && holds_everywhere(ops::binary(Binary::Eq, &input.into(), &other.into())?)?)
    }
}

functions! {
    register_plain;

    /// `input` where `condition` is set, and `other` elsewhere. Without those, it is `nonzero(as_tuple=True)`.
    fn r#where(condition: Tensor, input: Option<Operand>, other: Option<Operand>)
    [input=None, other=None] -> Either<Array, Parts> {
        match (input, other) {
            (Some(input), Some(other)) => ops::where_cond(&condition, &input, &other).map(Either::Left),
            (None, None) => ops::nonzero_columns(&condition).map(Parts).map(Either::Right),
            _ => bail!(Type, "it takes both input and other, or neither"),
        }
    }

    /// The narrowest dtype that holds the values of both, or for an integer and a float, the float.
    fn promote_types(type1: DType, type2: DType) [type2] -> DType {
        if let Some(other) = [type1, type2].into_iter().find(|dtype| dtype.is_for_storage()) {
            return Err(other.refusal("this"));
        }
        ops::promote(type1.plain()?, type2.plain()?)
    }
}

#[pymethods]
impl PyTensor {
    /// This tensor where `condition` is set, and `other` elsewhere.
    fn r#where(&self, py: Python<'_>, condition: Tensor, other: Operand) -> PyResult<Either<Array, Parts>> {
        r#where(py, condition, Some((&self.0).into()), Some(other))
    }
}

fn holds_everywhere(flags: Array) -> Result<bool> {
    Ok(Tensor::from(flags).all(&[], false)?.item()? == Scalar::Bool(true))
}

fn division(rounding_mode: Option<&str>) -> Result<Binary> {
    match rounding_mode {
        None => Ok(Binary::Div),
        Some("floor") => Ok(Binary::FloorDiv),
        Some("trunc") => Ok(Binary::TruncDiv),
        Some(other) => bail!(Value, "rounding_mode is None, \"floor\" or \"trunc\", not {other:?}"),
    }
}
