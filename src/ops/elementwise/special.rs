//! Functions of real numbers that the standard library lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use crate::ops::kernel::Real;

pub(super) fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

/// The `libm` crate answers some negative numbers with a number.
pub(super) fn acosh(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

pub(super) fn erfinv(x: f64) -> f64 {
    /// The constant of Winitzki's approximation, which is good to about 0.2%.
    const SHAPE: f64 = 0.147;
    let target = x.abs();
    if target >= 1.0 {
        return if target == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let log = (-target).ln_1p() + target.ln_1p();
    let middle = 2.0 / (PI * SHAPE) + log / 2.0;
    let estimate = ((middle * middle - log / SHAPE).sqrt() - middle).max(0.0).sqrt();
    // Newton's method. Near one, only `erfc` still has the digits that tell two roots apart.
    let improve = |root: f64, _| {
        let excess = if target < 0.5 { libm::erf(root) - target } else { (1.0 - target) - libm::erfc(root) };
        root - excess / (FRAC_2_SQRT_PI * (-root * root).exp())
    };
    (0..4).fold(estimate, improve).copysign(x)
}

pub(super) fn xlogy<T: Real>(x: T, y: T) -> T {
    if x.is_zero() && !y.is_nan() { T::zero() } else { x * y.ln() }
}

pub(super) fn logaddexp<T: Real>(a: T, b: T) -> T {
    if a == b && a.is_infinite() { a } else { a.max_or_nan(b) + (-(a - b).abs()).exp().ln_1p() }
}
