//! The table of binary operations and comparisons, and their kernels.

use std::sync::atomic::{AtomicBool, Ordering};

use super::rules::BinaryRule;
use super::special;
use super::unary::{Unary, unary};
use crate::error::{Result, bail};
use crate::ops::kernel::{ComputeType, Operand, Real, dense, map, with_compute_type, with_real, zip};
use crate::ops::{complex, named};
use crate::tensor::{Array, BoolByte, DType, Number, Tensor};

/// Calls `$callback!` with every binary operation. A row is a line of doc, then
/// `name(argument), in_place_name: Variant, rule, formula;`.
///
/// The rule is a [`BinaryRule`], and the formula is a function of two `T`. A row gives the variant of [`Binary`], its
/// kernel and a method of `Tensor`. Under `bound`, it also gives Python a function and a method, and a method that
/// works in place if the row names one. A list after the formula names Python's operator, and its reflected and
/// augmented forms.
macro_rules! binary_table {
    ($callback:ident) => {
        $callback! {
            bound {
                /// `input * other`.
                mul(other), mul_: Mul, Wrapping, T::times, [__mul__, __rmul__, __imul__];
                /// `input // other`.
                floor_divide(other), floor_divide_: FloorDiv, Division, |a, b| a.div_mod_floor(b).0,
                    [__floordiv__, __rfloordiv__, __ifloordiv__];
                /// `input % other`, with the sign of `other`.
                remainder(other), remainder_: Remainder, Division, |a, b| a.div_mod_floor(b).1,
                    [__mod__, __rmod__, __imod__];
                /// The remainder of `input / other`, with the sign of `input`.
                fmod(other), fmod_: Fmod, Division, T::trunc_rem;
                /// `input ** exponent`.
                pow(exponent), pow_: Pow, Power, T::power;
                /// The angle of the point whose y is `input` and whose x is `other`.
                atan2(other), atan2_: Atan2, FloatCall, T::atan2;
                /// `sqrt(input ** 2 + other ** 2)`, without overflow.
                hypot(other), hypot_: Hypot, FloatCall, T::hypot;
                /// The magnitude of `input`, with the sign of `other`.
                copysign(other), copysign_: Copysign, FloatCall, T::copysign;
                /// `input * log(other)`, or zero where `input` is zero.
                xlogy(other), xlogy_: Xlogy, FloatCall, special::xlogy;
                /// `log(exp(input) + exp(other))`, without overflow.
                logaddexp(other): LogAddExp, FloatCall, special::logaddexp;
                /// The greater of each pair, or NaN if either is.
                maximum(other): Maximum, Exact, T::max_or_nan;
                /// The lesser of each pair, or NaN if either is.
                minimum(other): Minimum, Exact, T::min_or_nan;
                /// `input == other`.
                eq(other), eq_: Eq, Comparison, |a, b| a == b;
                /// `input != other`.
                ne(other), ne_: Ne, Comparison, |a, b| a != b;
                /// `input < other`.
                lt(other), lt_: Lt, Comparison, is_less;
                /// `input <= other`.
                le(other), le_: Le, Comparison, is_at_most;
                /// `input > other`.
                gt(other), gt_: Gt, SwappedComparison, is_less;
                /// `input >= other`.
                ge(other), ge_: Ge, SwappedComparison, is_at_most;
                /// `input & other`, for integers or bools.
                bitwise_and(other), bitwise_and_: And, Bitwise, |a, b| a & b, [__and__, __rand__, __iand__];
                /// `input | other`, for integers or bools.
                bitwise_or(other), bitwise_or_: Or, Bitwise, |a, b| a | b, [__or__, __ror__, __ior__];
                /// `input ^ other`, for integers or bools.
                bitwise_xor(other), bitwise_xor_: Xor, Bitwise, |a, b| a ^ b, [__xor__, __rxor__, __ixor__];
                /// `input << other`. A count that is negative or too large shifts every bit out.
                bitwise_left_shift(other), bitwise_left_shift_: LeftShift, Shift,
                    |a, b| if (0..64).contains(&b) { a << b } else { 0 }, [__lshift__, __rlshift__, __ilshift__];
                /// `input >> other`, which keeps the sign. A count that is negative or too large shifts every bit out.
                bitwise_right_shift(other), bitwise_right_shift_: RightShift, Shift,
                    |a, b| a >> (b as u64).min(63), [__rshift__, __rrshift__, __irshift__];
            }
            unbound {
                /// `input + other`.
                add(other): Add, Wrapping, T::plus, [__add__, __radd__, __iadd__];
                /// `input - other`.
                sub(other): Sub, WrappingNotBool, T::minus, [__sub__, __rsub__, __isub__];
                /// `input / other`, which is a float even for integers.
                div(other): Div, Float, |a, b| a / b, [__truediv__, __rtruediv__, __itruediv__];
                /// `input / other`, rounded towards zero.
                trunc_divide(other): TruncDiv, Division, T::trunc_div;
            }
        }
    };
}
#[cfg(feature = "python")]
pub(crate) use binary_table;

/// Applies `$formula` to `$pair` as the rule says. `$dtype` is what the operands are promoted to.
macro_rules! binary_kernel {
    (Wrapping, $($rest:tt)*) => { binary_kernel!(with_compute_type, ComputeType, zip::<T, T>, $($rest)*) };
    (WrappingNotBool, $($rest:tt)*) => { binary_kernel!(Wrapping, $($rest)*) };
    (Exact, $($rest:tt)*) => { binary_kernel!(Wrapping, $($rest)*) };
    (Division, $($rest:tt)*) => { binary_kernel!(with_compute_type, ComputeType, divide::<T>, $($rest)*) };
    (Power, $($rest:tt)*) => { binary_kernel!(with_compute_type, ComputeType, raise::<T>, $($rest)*) };
    (Float, $($rest:tt)*) => { binary_kernel!(with_real, Real, zip::<T, T>, $($rest)*) };
    (FloatCall, $($rest:tt)*) => { binary_kernel!(with_real, Real, zip_by_call::<T>, $($rest)*) };
    (Comparison, $($rest:tt)*) => { binary_kernel!(with_compute_type, ComputeType, compare::<T>, $($rest)*) };
    (SwappedComparison, $($rest:tt)*) => { binary_kernel!(Comparison, $($rest)*) };
    (Shift, $($rest:tt)*) => { binary_kernel!(Bitwise, $($rest)*) };
    (Bitwise, $pair:ident, $dtype:ident, $formula:expr) => { zip::<i64, i64>($pair, $dtype, $formula) };
    ($with_type:ident, $Bound:ident, $zip:expr, $pair:ident, $dtype:ident, $formula:expr) => {{
        fn kernel<T: $Bound>(pair: [&Array; 2], dtype: DType) -> Result<Array> {
            $zip(pair, dtype, $formula)
        }
        $with_type!($dtype, T => kernel::<T>($pair, $dtype))
    }};
}

macro_rules! define_binary {
    ($($section:ident {$(
        #[doc = $doc:tt]
        $name:ident($other:ident) $(, $in_place:ident)?: $Variant:ident, $Rule:ident, $formula:expr $(, $operators:tt)?;
    )*})*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Binary {$($($Variant,)*)*}

        impl Binary {
            pub(super) fn rule(self) -> BinaryRule {
                match self {$($(Self::$Variant => BinaryRule::$Rule,)*)*}
            }

            fn compute(self, pair: [&Array; 2], dtype: DType) -> Result<Array> {
                match self {$($(Self::$Variant => binary_kernel!($Rule, pair, dtype, $formula),)*)*}
            }
        }

        /// Binary operations, in which `input` is this tensor. The operands are broadcast. See [`ops`](crate::ops).
        impl Tensor {$($(
            #[doc = $doc]
            pub fn $name(&self, $other: impl Into<Operand>) -> Result<Self> {
                named(stringify!($name), binary(Binary::$Variant, &self.into(), &$other.into()))
            }
        )*)*}
    };
}
binary_table!(define_binary);

pub(crate) fn binary(operation: Binary, left: &Operand, right: &Operand) -> Result<Array> {
    let has_complex = || complex::is_complex(left) || complex::is_complex(right);
    if matches!(operation, Binary::Mul) && has_complex() {
        return complex::mul(left, right);
    }
    if matches!(operation, Binary::Add | Binary::Sub) && has_complex() {
        return complex::by_parts(operation, left, right);
    }
    // The common powers have SIMD kernels, and need no array for the exponent.
    if let (Binary::Pow, Operand::Tensor(base), Operand::Number(exponent)) = (operation, left, right)
        && base.dtype() == BinaryRule::power_dtype(left, right)?
    {
        match f64::from_scalar(*exponent) {
            2.0 => return unary(Unary::Square, base),
            3.0 if base.dtype().is_float() => {
                let base = dense(base)?;
                return with_real!(base.dtype(), T => map(&base, base.dtype(), |x: T| x * x * x));
            }
            0.5 => return unary(Unary::Sqrt, base),
            -0.5 => return unary(Unary::Rsqrt, base),
            _ => {}
        }
    }
    let (pair, dtype) = operation.rule().check(left, right)?;
    operation.compute(pair.each_ref(), dtype)
}

/// `operation` on whether each element is other than zero.
pub(crate) fn logical(operation: Binary, left: &Tensor, right: &Tensor) -> Result<Array> {
    binary(operation, &dense(left)?.cast(DType::Bool)?.into(), &dense(right)?.cast(DType::Bool)?.into())
}

fn zip_by_call<T: Real>(pair: [&Array; 2], dtype: DType, formula: fn(T, T) -> T) -> Result<Array> {
    zip(pair, dtype, formula)
}

fn compare<T: ComputeType>(pair: [&Array; 2], _: DType, formula: impl Fn(T, T) -> bool + Sync) -> Result<Array> {
    zip(pair, DType::Bool, move |a: T, b| BoolByte::new(formula(a, b)))
}

#[inline(always)]
fn is_less<T: ComputeType>(a: T, b: T) -> bool {
    a < b
}

#[inline(always)]
fn is_at_most<T: ComputeType>(a: T, b: T) -> bool {
    a <= b
}

fn divide<T: ComputeType>(pair: [&Array; 2], dtype: DType, formula: fn(T, T) -> T) -> Result<Array> {
    zip_checked(pair, dtype, formula, false)
}

fn raise<T: ComputeType>(pair: [&Array; 2], dtype: DType, formula: fn(T, T) -> T) -> Result<Array> {
    zip_checked(pair, dtype, formula, true)
}

/// The one scalar loop of divisions and powers, which also notes a right operand that integers cannot take.
fn zip_checked<T: ComputeType>(
    pair: [&Array; 2],
    dtype: DType,
    formula: fn(T, T) -> T,
    is_power: bool,
) -> Result<Array> {
    let has_failed = AtomicBool::new(false);
    let result = zip(pair, dtype, |a: T, b: T| {
        if !T::KIND.is_float() && if is_power { b < T::zero() } else { b.is_zero() } {
            has_failed.store(true, Ordering::Relaxed);
        }
        formula(a, b)
    });
    if has_failed.into_inner() {
        let problem = if is_power { "raised to a negative power" } else { "divided by zero" };
        bail!(Value, "an integer cannot be {problem}");
    }
    result
}
