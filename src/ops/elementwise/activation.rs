//! The table of activations, and their kernels. They take floats, and keep the dtype.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::error::{Result, bail, err};
use crate::ops::kernel::{Real, compute_dtype, dense_floats, dense_or_quantized, map, volume, with_real, zip};
use crate::ops::named;
use crate::tensor::{Array, Shape, Tensor};

pub(super) const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
pub(super) const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

/// Calls `$callback!` with every activation. A row is a line of doc, then
/// `name(argument = default, ...): Variant, formula;`, with a check of the arguments after the formula if it needs one.
///
/// The formula is a function of one `T`, and sees the arguments as `T` too. A row gives the variant of [`Activation`],
/// its kernel and a method of `Tensor`. In the first two sections it also gives `nn.functional` a function, with the
/// defaults. A negative default goes in parentheses.
macro_rules! activation_table {
    ($callback:ident) => {
        $callback! {
            bound_with_inplace {
                /// Each element, clamped to the range from 0 to 6.
                relu6(): Relu6, clamp_to(T::zero(), T::of(6.0));
                /// Each element, clamped to the range from `min_val` to `max_val`.
                hardtanh(min_val = (-1.0), max_val = 1.0): Hardtanh, clamp_to(min_val, max_val),
                    check_range(min_val, max_val);
                /// Each element, times `negative_slope` where it is negative.
                leaky_relu(negative_slope = 0.01): LeakyRelu,
                    move |x| if x > T::zero() { x } else { x * negative_slope };
                /// Each element, or `alpha * (exp(x) - 1)` where it is negative.
                elu(alpha = 1.0): Elu, move |x| if x > T::zero() { x } else { alpha * x.exp_m1() };
                /// Each element, or `alpha * (exp(x / alpha) - 1)` where it is negative.
                celu(alpha = 1.0): Celu, move |x| if x > T::zero() { x } else { alpha * (x / alpha).exp_m1() },
                    check_divisor("alpha", alpha);
                /// The ELU whose constants keep a mean of 0 and a variance of 1.
                selu(): Selu, |x| T::of(SELU_SCALE) * if x > T::zero() { x } else { T::of(SELU_ALPHA) * x.exp_m1() };
                /// `x * sigmoid(x)`.
                silu(): Silu, silu;
                /// `x * tanh(softplus(x))`.
                mish(): Mish, |x| x * x.exp().ln_1p().tanh();
                /// `relu6(x + 3) / 6`.
                hardsigmoid(): Hardsigmoid, |x| hard_gate(x) / T::of(6.0);
                /// `x * hardsigmoid(x)`.
                hardswish(): Hardswish, |x| x * hard_gate(x) / T::of(6.0);
            }
            bound {
                /// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` passes `threshold`.
                softplus(beta = 1.0, threshold = 20.0): Softplus,
                    move |x| if x * beta > threshold { x } else { (x * beta).exp().ln_1p() / beta };
                /// `log(sigmoid(x))`.
                logsigmoid(): LogSigmoid, |x| x.min_or_nan(T::zero()) - (-x.abs()).exponential().ln_1p();
                /// `x / (1 + abs(x))`.
                softsign(): Softsign, |x| x / (T::one() + x.abs());
                /// `x - tanh(x)`.
                tanhshrink(): Tanhshrink, |x| x - x.hyperbolic_tangent();
                /// Each element, or zero where that is within `lambd` of it.
                hardshrink(lambd = 0.5): Hardshrink, move |x| if x.abs() <= lambd { T::zero() } else { x };
                /// Each element, moved towards zero by up to `lambd`.
                softshrink(lambd = 0.5): Softshrink, move |x| x - clamp_to(-lambd, lambd)(x), check_shrinkage(lambd);
            }
            unbound {
                /// `x` times the standard normal distribution function at `x`.
                gelu(): Gelu, gelu;
                /// The approximation of [`gelu`](Self::gelu) by `tanh`.
                gelu_tanh(): GeluTanh, gelu_tanh;
                /// Each element, or `value` where it is not greater than `threshold`.
                threshold(threshold = 0.0, value = 0.0): Threshold, move |x| if x <= threshold { value } else { x };
            }
        }
    };
}
#[cfg(feature = "python")]
pub(crate) use activation_table;

macro_rules! define_activations {
    ($($section:ident {$(
        #[doc = $doc:tt]
        $name:ident($($argument:ident = $default:tt),*): $Variant:ident, $formula:expr $(, $check:expr)?;
    )*})*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Activation {$($($Variant { $($argument: f64),* },)*)*}

        impl Activation {
            #[allow(unused_variables)]
            fn check(self) -> Result<()> {
                match self {$($(Self::$Variant { $($argument),* } => { $($check?;)? })*)*}
                Ok(())
            }

            fn compute<T: Real>(self, input: &Array) -> Result<Array> {
                match self {$($(
                    Self::$Variant { $($argument),* } => {
                        $(let $argument = T::of($argument);)*
                        map::<T, T>(input, input.dtype(), $formula)
                    }
                )*)*}
            }
        }

        /// The activations of `torch.nn.functional`, which take floats. See [`ops`](crate::ops).
        impl Tensor {$($(
            #[doc = $doc]
            pub fn $name(&self $(, $argument: f64)*) -> Result<Self> {
                named(stringify!($name), activate(Activation::$Variant { $($argument),* }, self))
            }
        )*)*}
    };
}
activation_table!(define_activations);

pub(crate) fn activate(activation: Activation, input: &Tensor) -> Result<Array> {
    let input = dense_floats(input)?;
    activation.check()?;
    with_real!(input.dtype(), T => activation.compute::<T>(&input))
}

fn check_range(min: f64, max: f64) -> Result<()> {
    if min > max {
        bail!(Value, "min_val {min} is greater than max_val {max}");
    }
    Ok(())
}

fn check_divisor(name: &str, value: f64) -> Result<()> {
    if value == 0.0 {
        bail!(Value, "{name} cannot be zero");
    }
    Ok(())
}

fn check_shrinkage(lambd: f64) -> Result<()> {
    if lambd < 0.0 {
        bail!(Value, "lambd cannot be negative, as {lambd} is");
    }
    Ok(())
}

fn clamp_to<T: Real>(min: T, max: T) -> impl Fn(T) -> T {
    move |x| x.max_or_nan(min).min_or_nan(max)
}

#[inline(always)]
fn hard_gate<T: Real>(x: T) -> T {
    (x + T::of(3.0)).max_or_nan(T::zero()).min_or_nan(T::of(6.0))
}

#[inline(always)]
pub(crate) fn gelu<T: Real>(x: T) -> T {
    let tail = T::of(0.5) * (x.abs() * T::of(FRAC_1_SQRT_2)).erfc();
    x * if x < T::zero() { tail } else { T::one() - tail }
}

/// Half of one plus the tanh of a number is the sigmoid of twice that number.
#[inline(always)]
pub(crate) fn gelu_tanh<T: Real>(x: T) -> T {
    x * (T::of(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * (x + T::of(0.044715) * x * x * x)).sigmoid()
}

#[inline(always)]
pub(crate) fn silu<T: Real>(x: T) -> T {
    x / (T::one() + (-x).exponential())
}

/// The first half along `dim`, times the sigmoid of the second half.
#[cfg(feature = "python")]
pub(crate) fn glu(input: &Tensor, dim: isize) -> Result<Array> {
    let shape = input.shape();
    let len = shape[crate::ops::kernel::existing_axis(dim, &shape)?];
    if !len.is_multiple_of(2) {
        bail!(Value, "dimension {dim} of shape {shape:?} cannot be halved");
    }
    let half = |start: usize| dense_floats(&input.narrow(dim, start as isize, len / 2)?);
    let (values, gates) = (half(0)?, half(len / 2)?);
    with_real!(input.dtype(), T => zip([&values, &gates], values.dtype(), |x: T, gate| x * gate.sigmoid()))
}

/// A leaky ReLU with one slope for all channels, or one for each.
pub(crate) fn prelu(input: &Tensor, weight: &Tensor) -> Result<Array> {
    let input = dense_floats(input)?;
    let slopes = check_slopes(weight, &input)?;
    with_real!(input.dtype(), T => zip([&input, &slopes], input.dtype(), |x: T, a| if x > 0.0 { x } else { x * a }))
}

/// The slopes of [`prelu`], in a shape that broadcasts along the channels of `input`.
fn check_slopes(weight: &Tensor, input: &Array) -> Result<Array> {
    let (weight, shape) = (dense_or_quantized(weight)?, input.shape());
    let (found, count) = (weight.shape(), volume(weight.shape()));
    if found.len() > 1 || count != 1 && shape.get(1) != Some(&count) {
        let error = err!(Value, "a weight of shape {found:?} does not fit the channels of shape {shape:?}");
        return Err(error.with_values(shape.get(1..2).unwrap_or(&[1]), found));
    }
    let shape: Shape = (1..shape.len()).map(|dim| if dim == 1 { count } else { 1 }).collect();
    weight.cast(compute_dtype(input.dtype()))?.reshape(&shape)
}
