//! Element types, by name and as Rust types.

pub(super) mod float8;
mod number;
mod scalar;
mod spelling;
mod table;

pub use number::Element;
pub use scalar::Scalar;
pub use spelling::BoolStore;
pub use table::DType;

pub(crate) use number::{BoolByte, Number};
pub(crate) use spelling::Spelling;
pub(crate) use table::with_number;

use core::{fmt, str::FromStr};

use crate::error::{Error, Remedy, Result, err};
use table::Class;

impl DType {
    /// Whether this is one of the four plain floating-point types.
    #[inline]
    pub fn is_float(self) -> bool {
        self.mantissa_digits().is_some()
    }

    /// Whether tensors of this type are only loaded, viewed, copied, saved and handed on, and take no arithmetic.
    ///
    /// Of these, the 8-bit floats can be cast to the plain types. Nothing is cast to any of them.
    #[inline]
    pub fn is_for_storage(self) -> bool {
        match self.class() {
            Class::Float(_) | Class::Half(_) | Class::Signed | Class::Unsigned | Class::Bool | Class::Quantized => {
                false
            }
            Class::Float8(_) | Class::Packed(_) | Class::Complex => true,
        }
    }

    /// The significant binary digits of a plain floating-point type.
    #[inline]
    pub(crate) fn mantissa_digits(self) -> Option<u32> {
        if let Class::Float(digits) | Class::Half(digits) = self.class() { Some(digits) } else { None }
    }

    /// The function from the bits of an 8-bit float to its value, which an f32 holds exactly.
    #[inline]
    pub(crate) fn float8_decoder(self) -> Option<fn(u8) -> f32> {
        if let Class::Float8(decode) = self.class() { Some(decode) } else { None }
    }

    pub(crate) fn is_float8(self) -> bool {
        self.float8_decoder().is_some()
    }

    /// The dtype of the real numbers that an element consists of, unless those cannot be read.
    #[cfg(feature = "std")]
    pub(crate) fn real_part(self) -> Option<Self> {
        match self.is_complex() {
            true => Self::ALL.into_iter().find(|real| real.is_float() && 2 * real.size() == self.size()),
            false => self.is_scalar().then_some(self),
        }
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self.class(), Class::Complex)
    }

    /// The bits of each number, for a type whose elements are bytes with several numbers in them.
    pub(crate) fn packed_bits(self) -> Option<usize> {
        if let Class::Packed(bits) = self.class() { Some(bits) } else { None }
    }

    /// Whether each element is one real number, which a [`Scalar`] holds.
    pub(crate) fn is_scalar(self) -> bool {
        !self.is_for_storage() || self.is_float8()
    }

    /// The smallest and largest value of an integer type.
    pub(crate) fn integer_range(self) -> Option<(i128, i128)> {
        let bits = self.size() * 8;
        match self.class() {
            Class::Signed => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Class::Unsigned => Some((0, (1 << bits) - 1)),
            Class::Float(_) | Class::Half(_) | Class::Bool | Class::Quantized => None,
            Class::Float8(_) | Class::Packed(_) | Class::Complex => None,
        }
    }

    /// Refuses a cast to `target` that there is no kernel for.
    pub(crate) fn check_cast(self, target: Self) -> Result<()> {
        if self == target {
            Ok(())
        } else if target.is_for_storage() {
            Err(target.refusal(&format!("a cast from {self}")))
        } else if !self.is_scalar() {
            Err(self.refusal(&format!("a cast to {target}")))
        } else {
            Ok(())
        }
    }

    /// The error for an `operation` that this type, being for storage only, does not have.
    pub(crate) fn refusal(self, operation: &str) -> Error {
        let remedy = if self.is_float8() {
            Remedy::DecodeFloat8
        } else if self.is_complex() {
            Remedy::ExportToLibrary
        } else {
            Remedy::ViewBytes
        };
        err!(Type, "{self} is for storage only, so {operation} is not possible").with_remedy(remedy)
    }

    /// This dtype, if a tensor can be made of it or cast to it.
    pub(crate) fn plain(self) -> Result<Self> {
        if self == Self::Quantized {
            let error = err!(Type, "a quantized tensor needs scales");
            return Err(error.with_remedy(Remedy::advice("make one with quantize()")));
        }
        Ok(self)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let short = [("f64", Self::F64), ("f32", Self::F32), ("f16", Self::F16), ("bf16", Self::BF16)];
        let by_short_name = || short.into_iter().find(|(short, _)| *short == name).map(|(_, dtype)| dtype);
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).or_else(by_short_name).ok_or_else(|| {
            err!(Type, "dtype {name} is not supported").with_remedy(Remedy::advice(Self::CHOICES.trim_end_matches(',')))
        })
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;
    use crate::prelude::*;

    #[test]
    fn each_name_parses_to_its_dtype_and_an_unknown_one_lists_them() {
        assert!(DType::ALL.iter().all(|&dtype| dtype.name().parse::<DType>().unwrap() == dtype));
        let names: Vec<_> = DType::ALL.iter().filter(|dtype| dtype.plain().is_ok()).map(|dtype| dtype.name()).collect();
        let message = "f7".parse::<DType>().unwrap_err().to_string();
        assert_eq!(message, format!("dtype f7 is not supported; use one of {}", names.join(", ")));
    }

    #[test]
    fn the_table_agrees_with_the_rust_types() {
        let digits = [f64::MANTISSA_DIGITS, f32::MANTISSA_DIGITS, f16::MANTISSA_DIGITS, bf16::MANTISSA_DIGITS];
        assert_eq!([f64::DTYPE, f32::DTYPE, f16::DTYPE, bf16::DTYPE].map(DType::mantissa_digits), digits.map(Some));
        assert_eq!(i8::DTYPE.integer_range(), Some((i8::MIN.into(), i8::MAX.into())));
        assert_eq!(u64::DTYPE.integer_range(), Some((0, u64::MAX.into())));
        assert_eq!(
            (u64::MAX.to_scalar(), u32::MAX.to_scalar()),
            (Scalar::UInt(u64::MAX), Scalar::Int(u32::MAX.into()))
        );
    }
}
