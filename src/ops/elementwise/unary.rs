//! The table of unary operations, and their kernels.

use std::ops::Not;

use super::rules::UnaryRule;
use super::special;
use crate::error::Result;
use crate::ops::kernel::{ComputeType, Real, dense, map, with_compute_type, with_real};
use crate::ops::{complex, named};
use crate::tensor::{Array, BoolByte, DType, Tensor};

/// Calls `$callback!` with every unary operation. A row is a line of doc, then
/// `name, in_place_name: Variant, rule, formula;`.
///
/// The rule is a [`UnaryRule`], and the formula is a function of one `T`. A row gives the variant of [`Unary`], its
/// kernel and a method of `Tensor`. Under `bound`, it also gives Python a function and a method, and a method that
/// works in place if the row names one.
macro_rules! unary_table {
    ($callback:ident) => {
        $callback! {
            bound {
                /// The negative of each element.
                neg, neg_: Neg, NotBool, negate;
                /// The magnitude of each element.
                abs, abs_: Abs, Any, T::magnitude;
                /// The sign of each element: -1, 0 or 1.
                sign, sign_: Sign, Any, sign;
                /// The square of each element.
                square, square_: Square, BoolToInt, |x| x.times(x);
                /// Each element, or zero where that is greater.
                relu, relu_: Relu, NotBool, |x| if x < T::zero() { T::zero() } else { x };
                /// Each element rounded down.
                floor, floor_: Floor, Rounding, T::floor;
                /// Each element rounded up.
                ceil, ceil_: Ceil, Rounding, T::ceil;
                /// Each element rounded towards zero.
                trunc, trunc_: Trunc, Rounding, T::trunc;
                /// The fraction of each element, with its sign.
                frac, frac_: Frac, FloatCall, T::fract;
                /// One over each element.
                reciprocal, reciprocal_: Reciprocal, Float, T::recip;
                /// The square root of each element.
                sqrt, sqrt_: Sqrt, Float, T::sqrt;
                /// One over the square root of each element.
                rsqrt, rsqrt_: Rsqrt, Float, |x| x.sqrt().recip();
                /// The exponential of each element.
                exp, exp_: Exp, Float, T::exponential;
                /// Two to the power of each element.
                exp2, exp2_: Exp2, FloatCall, T::exp2;
                /// `exp(x) - 1`, accurate near zero.
                expm1, expm1_: Expm1, FloatCall, T::exp_m1;
                /// The natural logarithm of each element.
                log, log_: Log, FloatCall, T::ln;
                /// `log(1 + x)`, accurate near zero.
                log1p, log1p_: Log1p, FloatCall, T::ln_1p;
                /// The logarithm of each element to base 2.
                log2, log2_: Log2, FloatCall, T::log2;
                /// The logarithm of each element to base 10.
                log10, log10_: Log10, FloatCall, T::log10;
                /// The sine of each element.
                sin, sin_: Sin, FloatCall, T::sin;
                /// The cosine of each element.
                cos, cos_: Cos, FloatCall, T::cos;
                /// The tangent of each element.
                tan, tan_: Tan, FloatCall, T::tan;
                /// The inverse sine of each element.
                asin, asin_: Asin, FloatCall, T::asin;
                /// The inverse cosine of each element.
                acos, acos_: Acos, FloatCall, T::acos;
                /// The inverse tangent of each element.
                atan, atan_: Atan, FloatCall, T::atan;
                /// `sin(pi * x) / (pi * x)`, or one at zero.
                sinc, sinc_: Sinc, FloatCall, |x| T::of(special::sinc(x.as_f64()));
                /// The hyperbolic sine of each element.
                sinh, sinh_: Sinh, FloatCall, T::sinh;
                /// The hyperbolic cosine of each element.
                cosh, cosh_: Cosh, FloatCall, T::cosh;
                /// The inverse hyperbolic sine of each element.
                asinh, asinh_: Asinh, FloatCall, |x| T::of(libm::asinh(x.as_f64()));
                /// The inverse hyperbolic cosine of each element.
                acosh, acosh_: Acosh, FloatCall, |x| T::of(special::acosh(x.as_f64()));
                /// The inverse hyperbolic tangent of each element.
                atanh, atanh_: Atanh, FloatCall, |x| T::of(libm::atanh(x.as_f64()));
                /// The hyperbolic tangent of each element.
                tanh, tanh_: Tanh, Float, T::hyperbolic_tangent;
                /// The error function of each element.
                erf, erf_: Erf, Float, T::erf;
                /// `1 - erf(x)`, accurate for large `x`.
                erfc, erfc_: Erfc, FloatCall, |x| T::of(libm::erfc(x.as_f64()));
                /// The inverse of the error function.
                erfinv, erfinv_: Erfinv, FloatCall, |x| T::of(special::erfinv(x.as_f64()));
                /// The logarithm of the magnitude of the gamma function.
                lgamma, lgamma_: Lgamma, FloatCall, |x| T::of(libm::lgamma(x.as_f64()));
                /// `1 / (1 + exp(-x))`.
                sigmoid, sigmoid_: Sigmoid, Float, T::sigmoid;
                /// Whether each element is NaN.
                isnan: IsNan, Predicate, T::is_nan;
                /// Whether each element is infinite.
                isinf: IsInf, Predicate, T::is_infinite;
                /// Whether each element is neither infinite nor NaN.
                isfinite: IsFinite, Predicate, T::is_finite;
                /// Whether each element is positive infinity.
                isposinf: IsPosInf, Predicate, |x| x == T::infinity();
                /// Whether each element is negative infinity.
                isneginf: IsNegInf, Predicate, |x| x == T::neg_infinity();
                /// Whether each element has its sign bit set.
                signbit: SignBit, Predicate, T::is_sign_negative;
                /// Whether each element is zero.
                logical_not, logical_not_: LogicalNot, Logical, Not::not;
                /// Each integer or bool with its bits inverted.
                bitwise_not, bitwise_not_: BitwiseNot, Bitwise, Not::not;
            }
            unbound {
                /// Each element rounded to the nearest whole number, ties to even.
                round: Round, Rounding, T::nearest_even;
            }
        }
    };
}
#[cfg(feature = "python")]
pub(crate) use unary_table;

/// Applies `$formula` to `$input` as the rule says, giving `$dtype`.
macro_rules! unary_kernel {
    (Any, $($rest:tt)*) => { unary_kernel!(with_compute_type, ComputeType, map::<T, T>, $($rest)*) };
    (NotBool, $($rest:tt)*) => { unary_kernel!(Any, $($rest)*) };
    (BoolToInt, $($rest:tt)*) => { unary_kernel!(Any, $($rest)*) };
    (Float, $($rest:tt)*) => { unary_kernel!(with_real, Real, map::<T, T>, $($rest)*) };
    (FloatCall, $($rest:tt)*) => { unary_kernel!(with_real, Real, map_by_call::<T>, $($rest)*) };
    (Predicate, $($rest:tt)*) => { unary_kernel!(with_real, Real, map_to_bools::<T>, $($rest)*) };
    (Rounding, $input:ident, $dtype:ident, $formula:expr) => {
        if $dtype.is_float() { unary_kernel!(Float, $input, $dtype, $formula) } else { $input.copy_as($dtype) }
    };
    (Logical, $input:ident, $dtype:ident, $formula:expr) => { map_bools($input, $formula) };
    (Bitwise, $input:ident, $dtype:ident, $formula:expr) => {
        if $dtype == DType::Bool { map_bools($input, $formula) } else { map::<i64, i64>($input, $dtype, $formula) }
    };
    ($with_type:ident, $Bound:ident, $map:expr, $input:ident, $dtype:ident, $formula:expr) => {{
        fn kernel<T: $Bound>(input: &Array, dtype: DType) -> Result<Array> {
            $map(input, dtype, $formula)
        }
        $with_type!($input.dtype(), T => kernel::<T>($input, $dtype))
    }};
}

macro_rules! define_unary {
    ($($section:ident {$(
        #[doc = $doc:tt]
        $name:ident $(, $in_place:ident)?: $Variant:ident, $Rule:ident, $formula:expr;
    )*})*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Unary {$($($Variant,)*)*}

        impl Unary {
            fn rule(self) -> UnaryRule {
                match self {$($(Self::$Variant => UnaryRule::$Rule,)*)*}
            }

            fn compute(self, input: &Array, dtype: DType) -> Result<Array> {
                match self {$($(Self::$Variant => unary_kernel!($Rule, input, dtype, $formula),)*)*}
            }
        }

        /// Unary operations. See [`ops`](crate::ops).
        impl Tensor {$($(
            #[doc = $doc]
            pub fn $name(&self) -> Result<Self> {
                named(stringify!($name), unary(Unary::$Variant, self))
            }
        )*)*}
    };
}
unary_table!(define_unary);

pub(crate) fn unary(operation: Unary, input: &Tensor) -> Result<Array> {
    if matches!(operation, Unary::Abs) && input.dtype().is_complex() {
        return complex::abs(input);
    }
    let input = dense(input)?;
    operation.compute(&input, operation.rule().check(input.dtype())?)
}

fn map_by_call<T: Real>(input: &Array, dtype: DType, formula: fn(T) -> T) -> Result<Array> {
    map(input, dtype, formula)
}

fn map_to_bools<T: Real>(input: &Array, dtype: DType, formula: impl Fn(T) -> bool + Sync) -> Result<Array> {
    map(input, dtype, move |x: T| BoolByte::new(formula(x)))
}

fn map_bools(input: &Array, formula: impl Fn(bool) -> bool + Sync) -> Result<Array> {
    map(input, DType::Bool, move |x: BoolByte| BoolByte::new(formula(x.is_set())))
}

/// Multiplying, unlike subtracting from zero, flips the sign of a zero too.
#[inline(always)]
fn negate<T: ComputeType>(x: T) -> T {
    x.times(T::zero().minus(T::one()))
}

#[inline(always)]
fn sign<T: ComputeType>(x: T) -> T {
    let step = |is_on: bool| if is_on { T::one() } else { T::zero() };
    step(x > T::zero()).minus(step(x < T::zero()))
}
