//! The dtype rules that the rows of the elementwise tables name. They check the operands before any kernel runs.

use crate::error::{Remedy, Result, bail, err};
use crate::ops::kernel::{Operand, as_float, common_dtype};
use crate::tensor::{Array, DType};

/// Which dtypes a unary operation takes and gives, and what type its formula sees.
#[derive(Clone, Copy)]
pub(super) enum UnaryRule {
    /// It keeps the dtype. The formula sees any [`ComputeType`](crate::ops::kernel::ComputeType).
    Any,
    /// As `Any`, but it refuses bools.
    NotBool,
    /// As `Any`, but bools give int64.
    BoolToInt,
    /// It keeps the dtype, and copies integers and bools. The formula sees floats.
    Rounding,
    /// Integers and bools give float32. The formula sees floats, and is inlined into a SIMD loop of its own.
    Float,
    /// As `Float`, for a formula that calls the system's maths library. All of these share one scalar loop.
    FloatCall,
    /// It gives bools. The formula sees floats.
    Predicate,
    /// It gives bools. The formula sees whether each element is other than zero.
    Logical,
    /// It keeps the dtype, and refuses floats. The formula sees i64 or bool.
    Bitwise,
}

impl UnaryRule {
    /// The dtype of the result.
    pub fn check(self, dtype: DType) -> Result<DType> {
        match self {
            Self::NotBool if dtype == DType::Bool => {
                Err(err!(Type, "it does not take bools").with_remedy(Remedy::advice("logical_not() inverts them")))
            }
            Self::BoolToInt if dtype == DType::Bool => Ok(DType::I64),
            Self::Any | Self::NotBool | Self::BoolToInt | Self::Rounding => Ok(dtype),
            Self::Float | Self::FloatCall => Ok(as_float(dtype)),
            Self::Predicate | Self::Logical => Ok(DType::Bool),
            Self::Bitwise => not_float(dtype),
        }
    }
}

/// Which dtypes a binary operation takes and gives. Unless noted, it gives the promoted dtype, and its formula sees any
/// [`ComputeType`](crate::ops::kernel::ComputeType).
#[derive(Clone, Copy)]
pub(super) enum BinaryRule {
    /// A number that an integer dtype cannot hold wraps around.
    Wrapping,
    /// As `Wrapping`, but it refuses two bools.
    WrappingNotBool,
    /// A number that an integer dtype cannot hold is an error.
    Exact,
    /// As `Exact`, but it refuses two bools, and an integer divisor of zero.
    Division,
    /// As `Exact`, but it refuses two bools, and a negative integer exponent.
    Power,
    /// Integers and bools give float32. The formula sees floats.
    Float,
    /// As `Float`, for a formula that calls the system's maths library. All of these share one scalar loop.
    FloatCall,
    /// As `Wrapping`, but it refuses floats. The formula sees i64.
    Bitwise,
    /// As `Bitwise`, but it also refuses bools, and uint64, whose top bit the formula would take for a sign.
    Shift,
    /// It gives bools.
    Comparison,
    /// As `Comparison`, but the formula sees the operands swapped, so that `>` shares the loop of `<`.
    SwappedComparison,
}

impl BinaryRule {
    /// The dtype that [`Self::check`] gives under [`Self::Power`].
    pub fn power_dtype(left: &Operand, right: &Operand) -> Result<DType> {
        not_bool(common_dtype(&[left, right])?)
    }

    /// The operands as the formula takes them, and the dtype that they are promoted to.
    pub fn check(self, left: &Operand, right: &Operand) -> Result<([Array; 2], DType)> {
        let dtype = common_dtype(&[left, right])?;
        let (dtype, wraps) = match self {
            Self::Wrapping => (dtype, true),
            Self::WrappingNotBool => (not_bool(dtype)?, true),
            Self::Exact => (dtype, false),
            Self::Division | Self::Power => (not_bool(dtype)?, false),
            Self::Float | Self::FloatCall => (as_float(dtype), true),
            Self::Bitwise => (not_float(dtype)?, true),
            Self::Shift if dtype.is_float() || matches!(dtype, DType::Bool | DType::U64) => {
                bail!(Type, "it takes integers other than uint64, not {dtype}")
            }
            Self::Shift => (dtype, true),
            Self::Comparison => return comparable(left, right, dtype),
            Self::SwappedComparison => {
                return comparable(left, right, dtype).map(|([left, right], dtype)| ([right, left], dtype));
            }
        };
        let prepare = |operand: &Operand| {
            if wraps || dtype.is_float() { operand.as_arithmetic_input(dtype) } else { operand.as_dtype(dtype) }
        };
        Ok(([prepare(left)?, prepare(right)?], dtype))
    }
}

fn comparable(left: &Operand, right: &Operand, dtype: DType) -> Result<([Array; 2], DType)> {
    // A number past the dtype's range is greater or less than every element, where torch would wrap it around.
    if let (Operand::Number(number), Some((low, high))) = (right, dtype.integer_range())
        && let Some(outside) = number.truncated().filter(|number| !(low..=high).contains(number))
    {
        return BinaryRule::Comparison.check(left, &(outside.signum() as f64 * f64::INFINITY).into());
    }
    Ok(([left.as_dtype(dtype)?, right.as_dtype(dtype)?], dtype))
}

fn not_float(dtype: DType) -> Result<DType> {
    if dtype.is_float() {
        bail!(Type, "it takes integers or bools, not {dtype}");
    }
    Ok(dtype)
}

fn not_bool(dtype: DType) -> Result<DType> {
    if dtype == DType::Bool {
        let remedy = Remedy::advice("use logical_not(), logical_and() or ne(), or cast them");
        return Err(err!(Type, "it does not take two bools").with_remedy(remedy));
    }
    Ok(dtype)
}
