//! The block types of ggml, which GGUF files hold. Each block is a run of a row, with its scales among its own bytes.

// Only GGUF files hold these, and reading them needs `std`.
#![cfg_attr(not(feature = "std"), allow(dead_code))]

mod kernels;

use multiversion::multiversion;

use crate::error::{Remedy, Result, err};
use crate::tensor::Shape;

/// The most values that a block of any type has.
const LONGEST_BLOCK: usize = 256;

/// Defines [`GgmlType`]. A row is `name = id: values of a block, bytes of a block`, and its kernel if it has one.
macro_rules! ggml_types {
    ($($name:ident = $id:literal: $values:literal, $bytes:literal $(, $kernel:ident)?;)+) => {
        /// A type of blocks, under ggml's name and number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types)]
        pub(crate) enum GgmlType {
            $($name = $id,)+
        }

        impl GgmlType {
            pub fn from_id(id: u32) -> Option<Self> {
                [$(Self::$name),+].into_iter().find(|kind| *kind as u32 == id)
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)+ }
            }

            /// The values of one block.
            pub fn block_len(self) -> usize {
                match self { $(Self::$name => $values,)+ }
            }

            pub fn block_bytes(self) -> usize {
                match self { $(Self::$name => $bytes,)+ }
            }

            pub fn is_decodable(self) -> bool {
                match self { $(Self::$name => !stringify!($($kernel)?).is_empty(),)+ }
            }
        }

        /// Fills `floats`, which are whole blocks, from the start of `bytes`.
        #[multiversion(targets("x86_64+avx2"))]
        fn decode_blocks(kind: GgmlType, bytes: &[u8], floats: &mut [f32]) {
            match kind {
                $(GgmlType::$name => {$(
                    for (block, floats) in bytes.as_chunks::<$bytes>().0.iter().zip(floats.as_chunks_mut::<$values>().0) {
                        kernels::$kernel(block, floats);
                    }
                )?})+
            }
        }
    };
}

// The IQ types of 1 to 3 bits index large tables, which we do not carry. Q8_K is only for activations.
ggml_types! {
    Q4_0 = 2: 32, 18, q4_0;
    Q4_1 = 3: 32, 20, q4_1;
    Q5_0 = 6: 32, 22, q5_0;
    Q5_1 = 7: 32, 24, q5_1;
    Q8_0 = 8: 32, 34, q8_0;
    Q2_K = 10: 256, 84, q2_k;
    Q3_K = 11: 256, 110, q3_k;
    Q4_K = 12: 256, 144, q4_k;
    Q5_K = 13: 256, 176, q5_k;
    Q6_K = 14: 256, 210, q6_k;
    Q8_K = 15: 256, 292;
    IQ2_XXS = 16: 256, 66;
    IQ2_XS = 17: 256, 74;
    IQ3_XXS = 18: 256, 98;
    IQ1_S = 19: 256, 50;
    IQ4_NL = 20: 32, 18, iq4_nl;
    IQ3_S = 21: 256, 110;
    IQ2_S = 22: 256, 82;
    IQ4_XS = 23: 256, 136, iq4_xs;
    IQ1_M = 29: 256, 56;
    TQ1_0 = 34: 256, 54, tq1_0;
    TQ2_0 = 35: 256, 66, tq2_0;
    MXFP4 = 39: 32, 17, mxfp4;
    NVFP4 = 40: 64, 36, nvfp4;
    Q1_0 = 41: 128, 18, q1_0;
}

impl GgmlType {
    pub(super) fn check_decodable(self) -> Result<()> {
        if self.is_decodable() {
            return Ok(());
        }
        Err(err!(Format, "fatwood cannot dequantize GGUF's {} blocks", self.name())
            .with_remedy(Remedy::advice("leave such tensors out, or get the model in another type, such as Q4_K")))
    }

    /// The bytes of a tensor of `shape`, or of its transpose.
    pub fn byte_len(self, shape: &[usize]) -> usize {
        shape.iter().product::<usize>() / self.block_len() * self.block_bytes()
    }

    /// `shape` with its rows counted in bytes, if they are whole blocks.
    pub fn shape_of_bytes(self, shape: &[usize]) -> Option<Shape> {
        rescale_rows(shape, self.block_len(), self.block_bytes())
    }

    /// The inverse of [`Self::shape_of_bytes`].
    pub fn shape_of_values(self, bytes: &[usize]) -> Option<Shape> {
        rescale_rows(bytes, self.block_bytes(), self.block_len())
    }

    /// Fills `floats` with the numbers of `bytes`, from the `first`th on.
    pub(super) fn read(self, bytes: &[u8], mut first: usize, mut floats: &mut [f32]) {
        let len = self.block_len();
        // The test of the feature keeps the kernels out of a microcontroller's program.
        while cfg!(feature = "std") && !floats.is_empty() {
            let (blocks, skipped) = (&bytes[first / len * self.block_bytes()..], first % len);
            let is_partial = skipped > 0 || floats.len() < len;
            let count = if is_partial { floats.len().min(len - skipped) } else { floats.len() / len * len };
            let part = floats.split_off_mut(..count).unwrap_or_default();
            if is_partial {
                let mut block = [0.0; LONGEST_BLOCK];
                decode_blocks(self, blocks, &mut block[..len]);
                part.copy_from_slice(&block[skipped..][..count]);
            } else {
                decode_blocks(self, blocks, part);
            }
            first += count;
        }
    }
}

/// `shape` with each `old` elements of a row replaced by `new` ones, if that leaves none over.
fn rescale_rows(shape: &[usize], old: usize, new: usize) -> Option<Shape> {
    let (row, outer) = shape.split_last().filter(|(row, _)| row.is_multiple_of(old))?;
    Some(outer.iter().copied().chain([(row / old).checked_mul(new)?]).collect())
}
