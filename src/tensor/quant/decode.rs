//! Reading any run of a quantized tensor as floats, so that a kernel never needs all of them at once.

use multiversion::multiversion;

use super::arrangement::{Arrangement, blocks_are_runs};
use super::data::block_runs;
use super::{GgmlType, QuantValue, codes};
use crate::prelude::*;
use crate::tensor::{STACK_BUFFER_BYTES, Storage, prefetch};

/// The codes that are unpacked at a time.
const BATCH: usize = STACK_BUFFER_BYTES / 2;

pub(crate) enum Decoder {
    Burn(Box<BurnDecoder>),
    Ggml(GgmlType, Storage),
}

pub(crate) struct BurnDecoder {
    storage: Storage,
    arrangement: Arrangement,
    numbers: CodeValues,
    global: f32,
    #[cfg_attr(not(feature = "std"), allow(dead_code))]
    quantizes_input: bool,
}

/// The usual scheme, which kernels read in place: rows of signed integers, with a float32 scale for each block.
#[cfg(feature = "std")]
#[derive(Clone, Copy)]
pub(crate) struct PackedRows<'a> {
    /// 8, or 4 with the first of two values in the low half of a byte.
    pub bits: usize,
    pub codes: &'a [[u8; 4]],
    /// The words of a row.
    pub words: usize,
    /// The values of a row that share a scale: a multiple of 32.
    pub block: usize,
    pub scales: &'a [[u8; 4]],
    /// The scales of a row, or zero if all rows share one.
    pub scale_pitch: usize,
    pub global: f32,
    /// Whether a product may quantize its other operand too.
    pub quantizes_input: bool,
}

/// How a code becomes a number.
enum CodeValues {
    /// It is a signed integer, below this many unused bits.
    Integer(u32),
    Table(Box<[f32; 256]>),
}

impl Decoder {
    /// Fills `floats` with the numbers from the `first`th on.
    pub fn read(&self, first: usize, floats: &mut [f32]) {
        match self {
            Self::Burn(decoder) => decoder.read(first, floats),
            Self::Ggml(kind, storage) => kind.read(storage.bytes(), first, floats),
        }
    }

    /// The stored data as rows of `depth` values, if it has the usual scheme.
    #[cfg(feature = "std")]
    pub fn packed_rows(&self, depth: usize) -> Option<PackedRows<'_>> {
        match self {
            Self::Burn(decoder) => decoder.packed_rows(depth),
            Self::Ggml(..) => None,
        }
    }

    /// The addresses of the scales, if those lie apart, and of the values.
    #[cfg(feature = "std")]
    pub fn addresses(&self) -> [core::ops::Range<usize>; 2] {
        match self {
            Self::Burn(decoder) => {
                let Arrangement { scales, words, .. } = &decoder.arrangement;
                [scales.clone(), 0..words.byte_len()].map(|part| decoder.storage.addresses(part))
            }
            Self::Ggml(_, storage) => [0..0, storage.addresses(0..storage.len())],
        }
    }
}

impl BurnDecoder {
    pub(super) fn new(
        storage: Storage,
        mut arrangement: Arrangement,
        value: QuantValue,
        global: f32,
        quantizes_input: bool,
    ) -> Self {
        let numbers = match value {
            QuantValue::E5M2 | QuantValue::E4M3 | QuantValue::E2M1 => CodeValues::Table(codes::table(value)),
            QuantValue::Q8F
            | QuantValue::Q8S
            | QuantValue::Q4F
            | QuantValue::Q4S
            | QuantValue::Q2F
            | QuantValue::Q2S => CodeValues::Integer(8 - value.bits() as u32),
        };
        // Finding a block is cheapest in one dimension.
        let Arrangement { tiled, block, .. } = &mut arrangement;
        if !tiled.contains(&0) && blocks_are_runs(tiled, block) {
            *tiled = [tiled.iter().product()].into_iter().collect();
            *block = [block.iter().product()].into_iter().collect();
        }
        Self { storage, arrangement, numbers, global, quantizes_input }
    }

    fn read(&self, first: usize, floats: &mut [f32]) {
        let (words, bytes) = (&self.arrangement.words, self.storage.bytes());
        if words.is_flat() && words.bits == 8 {
            return apply_scales(self, first, &bytes[first..first + floats.len()], floats);
        }
        let mut codes = [0; BATCH];
        for (batch, floats) in floats.chunks_mut(BATCH).enumerate() {
            let (first, codes) = (first + batch * BATCH, &mut codes[..floats.len()]);
            words.unpack(bytes, first, codes);
            apply_scales(self, first, codes, floats);
        }
    }

    #[cfg(feature = "std")]
    fn packed_rows(&self, depth: usize) -> Option<PackedRows<'_>> {
        /// The sum of a longer block's products could overflow 32 bits.
        const LONGEST_BLOCK: usize = 1 << 15;
        let (Arrangement { words, block, scales, scale, .. }, bytes) = (&self.arrangement, self.storage.bytes());
        let (codes, scales) = (bytes[..words.byte_len()].as_chunks().0, bytes[scales.clone()].as_chunks().0);
        let (block, scale_pitch) = match block[..] {
            _ if scales.len() == 1 => (depth, 0),
            [block] if depth.is_multiple_of(block) => (block, depth / block),
            _ => return None,
        };
        let Self { global, quantizes_input, .. } = *self;
        let fills_fields = matches!(self.numbers, CodeValues::Integer(unused) if words.bits + unused as usize == 8);
        let is_usual = fills_fields && words.bits >= 4 && words.is_flat() && *scale == super::ScaleType::F32;
        let fits = (1..=LONGEST_BLOCK).contains(&block) && block.is_multiple_of(32);
        let (bits, words) = (words.bits, depth * words.bits / 32);
        (is_usual && fits).then_some(PackedRows {
            bits,
            codes,
            words,
            block,
            scales,
            scale_pitch,
            global,
            quantizes_input,
        })
    }

    #[inline(always)]
    fn scale(&self, block: usize) -> f32 {
        let Arrangement { scales, scale, .. } = &self.arrangement;
        self.global * codes::scale(&self.storage.bytes()[scales.clone()], block, *scale)
    }

    #[inline(always)]
    fn convert(&self, block: usize, codes: &[u8], floats: &mut [f32]) {
        let scale = self.scale(block);
        match &self.numbers {
            &CodeValues::Integer(unused) => {
                let number = |code: u8| scale * (i32::from(code) << (24 + unused) >> (24 + unused)) as f32;
                // Blocks are short, and the loop that the compiler would make for them is slow to start.
                let ((groups, rest), (code_groups, code_rest)) =
                    (floats.as_chunks_mut::<16>(), codes.as_chunks::<16>());
                for (group, codes) in groups.iter_mut().zip(code_groups) {
                    prefetch(codes.as_ptr().wrapping_add(BATCH));
                    *group = codes.map(number);
                }
                rest.iter_mut().zip(code_rest).for_each(|(float, &code)| *float = number(code));
            }
            CodeValues::Table(table) => {
                floats.iter_mut().zip(codes).for_each(|(float, &code)| *float = scale * table[usize::from(code)]);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn apply_scales(decoder: &BurnDecoder, first: usize, codes: &[u8], floats: &mut [f32]) {
    let Arrangement { tiled, block, .. } = &decoder.arrangement;
    if let [width] = block[..] {
        let (mut start, mut end, mut block) = (0, width - first % width, first / width);
        while start < codes.len() {
            let run = start..end.min(codes.len());
            decoder.convert(block, &codes[run.clone()], &mut floats[run]);
            (start, end, block) = (end, end.saturating_add(width), block + 1);
        }
        return;
    }
    for (run, block) in block_runs(tiled, block, first, codes.len()) {
        decoder.convert(block, &codes[run.clone()], &mut floats[run]);
    }
}
