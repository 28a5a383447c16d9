//! The table of dtypes. Everything else that the core knows about a dtype follows from its row.

use super::float8;
use super::number::impl_number;

/// What sort of thing an element is.
#[derive(Clone, Copy)]
pub(super) enum Class {
    /// `f32` or `f64`, with its significant binary digits.
    Float(u32),
    /// A float of the `half` crate, likewise.
    Half(u32),
    Signed,
    Unsigned,
    Bool,
    Quantized,
    /// An 8-bit float, with the function that decodes one.
    Float8(fn(u8) -> f32),
    /// A byte of several numbers, with the bits of each.
    Packed(usize),
    Complex,
}

/// Defines [`DType`] and [`with_number!`]. The leading `$` lets this macro define another.
macro_rules! dtypes {
    (
        $d:tt
        numbers { $($number:ident: $name:literal, $size:literal, $class:ident $(($digits:literal))?, $type:ty;)* }
        quantized { $(#[$quantized_doc:meta])* $quantized:ident: $quantized_name:literal; }
        storage_only { $(
            $(#[$doc:meta])*
            $stored:ident: $stored_name:literal, $stored_size:literal, $stored_class:ident $(($detail:expr))?;
        )* }
    ) => {
        /// The type of a tensor's elements.
        ///
        /// Those after `Quantized` are [for storage only](Self::is_for_storage).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum DType {
            $($number,)*
            $(#[$quantized_doc])* $quantized,
            $($(#[$doc])* $stored,)*
        }

        impl DType {
            pub(crate) const ALL: [Self; [$($name,)* $quantized_name, $($stored_name,)*].len()] =
                [$(Self::$number,)* Self::$quantized, $(Self::$stored,)*];

            /// The advice for an unknown name, with a comma too many.
            pub(super) const CHOICES: &str = concat!("use one of", $(" ", $name, ",",)* $(" ", $stored_name, ",",)*);

            /// The name that NumPy and torch use, such as `"float32"`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$number => $name,)*
                    Self::$quantized => $quantized_name,
                    $(Self::$stored => $stored_name,)*
                }
            }

            /// The bytes of one element. Quantized data counts as plain bytes.
            #[inline]
            pub fn size(self) -> usize {
                match self {
                    $(Self::$number => $size,)*
                    Self::$quantized => 1,
                    $(Self::$stored => $stored_size,)*
                }
            }

            #[inline(always)]
            pub(super) fn class(self) -> Class {
                match self {
                    $(Self::$number => Class::$class $(($digits))?,)*
                    Self::$quantized => Class::Quantized,
                    $(Self::$stored => Class::$stored_class $(($detail))?,)*
                }
            }
        }

        $(
            const _: () = assert!(size_of::<$type>() == $size);
            impl_number!($class, $type, $number);
        )*

        /// Evaluates `$body` with `$T` as the [`Number`](super::Number) type of `$dtype`, which must have one.
        macro_rules! with_number {
            ($d dtype:expr, $d T:ident => $d body:expr) => {
                match $d dtype {
                    $($crate::DType::$number => {
                        type $d T = $type;
                        $d body
                    })*
                    $crate::DType::$quantized $(| $crate::DType::$stored)* => {
                        unreachable!("the dtype was checked to be a number")
                    }
                }
            };
        }
        pub(crate) use with_number;
    };
}

// A row is `variant: name, bytes, class`, and for a number its Rust type. Programs can see a variant's position by
// casting it to an integer, so add a row at the end of `storage_only` where that will do.
dtypes! {
    $
    numbers {
        F64: "float64", 8, Float(53), f64;
        F32: "float32", 4, Float(24), f32;
        F16: "float16", 2, Half(11), half::f16;
        BF16: "bfloat16", 2, Half(8), half::bf16;
        I64: "int64", 8, Signed, i64;
        I32: "int32", 4, Signed, i32;
        I16: "int16", 2, Signed, i16;
        I8: "int8", 1, Signed, i8;
        U64: "uint64", 8, Unsigned, u64;
        U32: "uint32", 4, Unsigned, u32;
        U16: "uint16", 2, Unsigned, u16;
        U8: "uint8", 1, Unsigned, u8;
        Bool: "bool", 1, Bool, crate::tensor::BoolByte;
    }
    quantized {
        /// Packed values and their scales, which [`Tensor::scheme`](crate::Tensor::scheme) or
        /// [`Tensor::gguf_type`](crate::Tensor::gguf_type) describes.
        Quantized: "quantized";
    }
    storage_only {
        F8E4M3: "float8_e4m3fn", 1, Float8(float8::e4m3);
        F8E4M3Fnuz: "float8_e4m3fnuz", 1, Float8(float8::e4m3_fnuz);
        F8E5M2: "float8_e5m2", 1, Float8(float8::e5m2);
        F8E5M2Fnuz: "float8_e5m2fnuz", 1, Float8(float8::e5m2_fnuz);
        F8E8M0: "float8_e8m0fnu", 1, Float8(float8::e8m0);
        /// A byte of two 4-bit floats.
        F4E2M1x2: "float4_e2m1fn_x2", 1, Packed(4);
        /// A byte of a row of 6-bit floats.
        F6E2M3Packed: "float6_e2m3fn_packed", 1, Packed(6);
        /// A byte of a row of 6-bit floats.
        F6E3M2Packed: "float6_e3m2fn_packed", 1, Packed(6);
        C64: "complex64", 8, Complex;
        C128: "complex128", 16, Complex;
    }
}
