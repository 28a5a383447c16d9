//! The four types that kernels compute in. Half floats widen to f32, and bools and narrow integers to i64.

use num_traits::{Float, NumAssign, One, Zero};

use super::math;
use crate::tensor::{DType, Number, Scalar};

/// Compiles a function for each SIMD width, and picks one at run time. Closures are inlined into it.
///
/// Nothing here fuses a multiplication with an addition, so every width gives the same bits.
macro_rules! vectorized {
    ($($function:item)*) => {$(
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
        $function
    )*};
}

/// Evaluates `$body` with `$T` as the [`ComputeType`] of `$dtype`.
#[rustfmt::skip]
macro_rules! with_compute_type {
    ($dtype:expr, $T:ident => $body:expr) => {{
        let compute_dtype = $crate::ops::kernel::compute_dtype($dtype);
        if compute_dtype.is_float() { $crate::ops::kernel::with_real!(compute_dtype, $T => $body) }
        else if compute_dtype == $crate::DType::U64 { type $T = u64; $body }
        else { type $T = i64; $body }
    }};
}

/// Evaluates `$body` with `$T` as the [`Real`] of `$dtype`: f64 for float64, and f32 for any other.
#[rustfmt::skip]
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype == $crate::DType::F64 { type $T = f64; $body } else { type $T = f32; $body }
    };
}
pub(crate) use {vectorized, with_compute_type, with_real};

/// The dtype in which kernels compute on elements of `dtype`.
pub(crate) fn compute_dtype(dtype: DType) -> DType {
    let (widest, usual) = if dtype.is_float() { (DType::F64, DType::F32) } else { (DType::U64, DType::I64) };
    if dtype == widest { widest } else { usual }
}

/// Arithmetic that never panics: integers wrap around. A divisor is checked before it gets here.
pub(crate) trait ComputeType: Number + PartialOrd + Zero + One {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn trunc_div(self, divisor: Self) -> Self;
    /// The remainder that goes with [`Self::trunc_div`].
    fn trunc_rem(self, divisor: Self) -> Self;
    /// The quotient rounded down, and the remainder that goes with it, as Python's `divmod` gives them.
    fn div_mod_floor(self, divisor: Self) -> (Self, Self);
    fn power(self, exponent: Self) -> Self;
    fn magnitude(self) -> Self;

    #[inline(always)]
    fn is_nan_value(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The greater of the two, or NaN if either is.
    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        if (self > other) | self.is_nan_value() { self } else { other }
    }

    /// The lesser of the two, or NaN if either is.
    #[inline(always)]
    fn min_or_nan(self, other: Self) -> Self {
        if (self < other) | self.is_nan_value() { self } else { other }
    }
}

macro_rules! integer_types {
    ($($type:ty),*) => {$(
        impl ComputeType for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn trunc_div(self, divisor: Self) -> Self {
                if divisor == 0 { 0 } else { self.wrapping_div(divisor) }
            }

            fn trunc_rem(self, divisor: Self) -> Self {
                if divisor == 0 { 0 } else { self.wrapping_rem(divisor) }
            }

            fn div_mod_floor(self, divisor: Self) -> (Self, Self) {
                let quotient = self.trunc_div(divisor);
                let rest = self.minus(quotient.times(divisor));
                let was_rounded_up = rest != 0 && (rest > 0) != (divisor > 0);
                if was_rounded_up { (quotient.minus(1), rest.plus(divisor)) } else { (quotient, rest) }
            }

            fn power(self, exponent: Self) -> Self {
                let bits = (0..Self::BITS - exponent.leading_zeros()).rev();
                bits.fold(1, |power: Self, bit| {
                    power.times(power).times(if exponent >> bit & 1 == 1 { self } else { 1 })
                })
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                if self > 0 { self } else { self.wrapping_neg() }
            }
        }
    )*};
}
integer_types!(i64, u64);

macro_rules! float_types {
    ($($type:ty),*) => {$(
        impl ComputeType for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self - other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            fn trunc_div(self, divisor: Self) -> Self {
                (self / divisor).trunc()
            }

            fn trunc_rem(self, divisor: Self) -> Self {
                self % divisor
            }

            fn div_mod_floor(self, divisor: Self) -> (Self, Self) {
                // The remainder is exact, where the floor of a rounded quotient may be one too high.
                let rest = self % divisor;
                let quotient = ((self - rest) / divisor).round();
                match rest != 0.0 && (rest < 0.0) != (divisor < 0.0) {
                    _ if divisor == 0.0 => (self / divisor, rest),
                    true => (quotient - 1.0, rest + divisor),
                    false => (quotient, rest),
                }
            }

            fn power(self, exponent: Self) -> Self {
                self.powf(exponent)
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }
        }
    )*};
}
float_types!(f32, f64);

/// A floating-point [`ComputeType`]. The functions here vectorise for f32.
pub(crate) trait Real: ComputeType + Float + NumAssign {
    fn exponential(self) -> Self;
    fn hyperbolic_tangent(self) -> Self;
    fn erf(self) -> Self;
    /// One minus [`Real::erf`], for a number that is not negative.
    fn erfc(self) -> Self;
    fn nearest_even(self) -> Self;

    /// `value`, rounded to this type.
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::from_scalar(Scalar::Float(value))
    }

    #[inline(always)]
    fn as_f64(self) -> f64 {
        f64::from_scalar(self.to_scalar())
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        (Self::one() + (-self).exponential()).recip()
    }
}

macro_rules! reals {
    ($($type:ty: $($method:ident = $function:path),*;)*) => {$(
        impl Real for $type {$(
            #[inline(always)]
            fn $method(self) -> Self {
                $function(self)
            }
        )*}
    )*};
}
reals! {
    f32: exponential = math::exp, hyperbolic_tangent = math::tanh, erf = math::erf, erfc = math::erfc,
        nearest_even = f32::round_ties_even;
    f64: exponential = f64::exp, hyperbolic_tangent = f64::tanh, erf = libm::erf, erfc = libm::erfc,
        nearest_even = f64::round_ties_even;
}
