//! Functions of an f32 without branches or calls, so that a loop over them vectorises.
//!
//! Each polynomial is a minimax fit of the relative error over the stated range, lowest power first. The tests
//! hold each function to a few units in the last place.

use crate::ops::simd::Simd;

/// Adding this leaves a whole number in the low bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;
/// ln 2 in two parts, of which the first has so few bits that its multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
/// exp(r), for |r| up to ln 2 / 2.
const EXP_NEAR_ZERO: [f32; 7] = [1.0, 1.0, 0.499_999_9, 0.166_664_2, 0.041_668_23, 0.008_374_848, 0.001_383_681_8];

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[..N - 1].iter().rfold(coefficients[N - 1], |sum, coefficient| sum * x + coefficient)
}

#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    let power_of_two = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) << 23) as u32);

    // Underflow is slow on some processors, and masked scores would cause it all the time.
    let vanishes = x < -104.0;
    let x = if vanishes { 0.0 } else { x };
    let x = if x > 89.0 { 89.0 } else { x };
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let (doublings, whole) = (shifted - ROUNDER, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32);
    let rest = x - doublings * LN_2[0] - doublings * LN_2[1];
    // Two steps reach the subnormals and infinity.
    let value = polynomial(rest, EXP_NEAR_ZERO) * power_of_two(whole >> 1) * power_of_two(whole - (whole >> 1));
    if vanishes { 0.0 } else { value }
}

/// [`exp`] of a vector that has no positive lane. What would be subnormal may be zero.
#[inline(always)]
pub(crate) fn exp_below_zero<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // At the floor, the power of two has the bits of zero.
    let (x, rounder) = (simd.at_least(x, simd.splat(-88.0)), simd.splat(ROUNDER + 127.0));
    let shifted = simd.mul_add(x, simd.splat(std::f32::consts::LOG2_E), rounder);
    let doublings = simd.sub(shifted, rounder);
    let rest = simd.mul_add(doublings, simd.splat(-LN_2[1]), simd.mul_add(doublings, simd.splat(-LN_2[0]), x));
    let mut value = simd.splat(EXP_NEAR_ZERO[6]);
    for &coefficient in EXP_NEAR_ZERO[..6].iter().rev() {
        value = simd.mul_add(value, rest, simd.splat(coefficient));
    }
    simd.mul(value, simd.shift_left(shifted, 23))
}

/// For `x` that is not negative.
#[inline(always)]
pub(crate) fn erfc(x: f32) -> f32 {
    /// erfc(x) exp(x²) / t in powers of t, for x up to 10.
    const TAIL: [f32; 9] = [
        0.211_613_48,
        0.210_649_68,
        0.205_313_18,
        0.121_506_244,
        0.273_721_5,
        -0.229_408_49,
        0.432_394_15,
        -0.287_327_83,
        0.061_538_085,
    ];
    let t = 1.0 / (1.0 + 0.375 * x);
    t * polynomial(t, TAIL) * exp(-x * x)
}

#[inline(always)]
pub(crate) fn erf(x: f32) -> f32 {
    /// erf(x) / x in powers of x², for |x| up to 1.
    const NEAR_ZERO: [f32; 7] = [
        std::f32::consts::FRAC_2_SQRT_PI,
        -0.376_126_26,
        0.112_835_854,
        -0.026_853_811,
        0.005_188_326_4,
        -0.000_801_018,
        7.853_811e-5,
    ];
    let (near, far) = (x * polynomial(x * x, NEAR_ZERO), (1.0 - erfc(x.abs())).copysign(x));
    if x.abs() < 1.0 { near } else { far }
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    /// tanh(x) / x in powers of x², for |x| up to 0.625.
    const NEAR_ZERO: [f32; 6] = [1.0, -0.333_332_6, 0.133_311_27, -0.053_721_055, 0.020_590_942, -0.005_659_937];
    let (near, far) = (x * polynomial(x * x, NEAR_ZERO), (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x));
    if x.abs() < 0.625 { near } else { far }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares over every 997th bit pattern, the infinities and zero, to within `units(x)` in the last place.
    fn assert_close(found: fn(f32) -> f32, exact: fn(f64) -> f64, units: fn(f64) -> f64) {
        let inputs = (0..=u32::MAX).step_by(997).map(f32::from_bits);
        for x in inputs.chain([f32::INFINITY, f32::NEG_INFINITY, -0.0]) {
            let (found, exact) = (found(x), exact(x.into()));
            let unit = exact.abs().max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON);
            let is_close = (f64::from(found) - exact).abs() <= units(x.into()) * unit;
            assert!(is_close || found == exact as f32 || found.is_nan() && exact.is_nan(), "{x}: {found} for {exact}");
        }
    }

    #[test]
    fn exp_is_accurate() {
        assert_close(exp, f64::exp, |_| 2.0);
    }

    #[test]
    fn erf_is_accurate() {
        assert_close(erf, libm::erf, |_| 2.0);
    }

    #[test]
    fn erfc_loses_only_what_rounding_the_square_does() {
        assert_close(|x| erfc(x.abs()), |x| libm::erfc(x.abs()), |x| 5.0 + (x * x).min(110.0) / 2.0);
    }

    #[test]
    fn tanh_is_accurate() {
        assert_close(tanh, f64::tanh, |_| 2.0);
    }
}
