//! Elements that ONNX does not store as a dtype's bytes: those in its typed fields, and those of fewer than 8 bits.

use super::wire::{Message, WireType};
use crate::error::{Error, Result, err};
use crate::formats::common::cursor::Cursor;
use crate::tensor::{Allocation, DType, small_float};

// The numbers of the typed fields of a `TensorProto`.
pub(super) const FLOAT_DATA: u64 = 4;
pub(super) const INT32_DATA: u64 = 5;
pub(super) const INT64_DATA: u64 = 7;
pub(super) const DOUBLE_DATA: u64 = 10;
pub(super) const UINT64_DATA: u64 = 11;

/// A number of fewer than 8 bits. It is widened to a byte, or to float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Narrow {
    Signed(u8),
    Unsigned(u8),
    Float { exponent: u8, mantissa: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unpacking {
    /// The typed field that holds the elements, if the bytes are fields of a message.
    pub(super) field: Option<u64>,
    pub(super) narrow: Option<Narrow>,
}

impl Narrow {
    fn bits(self) -> usize {
        usize::from(match self {
            Self::Signed(bits) | Self::Unsigned(bits) => bits,
            Self::Float { exponent, mantissa } => 1 + exponent + mantissa,
        })
    }
}

impl Unpacking {
    /// The bits from one narrow number to the next. In a typed field, 6-bit ones have a byte each.
    fn pitch(self, narrow: Narrow) -> usize {
        if self.field.is_some() { narrow.bits().next_power_of_two() } else { narrow.bits() }
    }

    /// The bytes that `count` elements of `dtype` take, once they are out of their typed field.
    pub(super) fn stored_len(self, dtype: DType, count: usize) -> usize {
        self.narrow.map_or(count * dtype.size(), |narrow| (count * self.pitch(narrow)).div_ceil(8))
    }

    /// Fills `target` with elements of `dtype`.
    pub(in crate::formats) fn unpack(self, bytes: &[u8], dtype: DType, target: &mut [u8]) -> Result<()> {
        match (self.field, self.narrow) {
            (None, None) => target.copy_from_slice(bytes),
            (Some(field), None) => gather(bytes, field, dtype, target)?,
            (None, Some(narrow)) => widen(bytes, narrow, self.pitch(narrow), target),
            (Some(field), Some(narrow)) => {
                let mut packed = Allocation::zeroed(self.stored_len(dtype, target.len() / dtype.size()))?;
                gather(bytes, field, DType::U8, &mut packed)?;
                widen(&packed, narrow, self.pitch(narrow), target);
            }
        }
        Ok(())
    }
}

/// The wire type of one value of a typed field, unless that is a varint.
pub(super) fn fixed_type(field: u64) -> Option<WireType> {
    match field {
        FLOAT_DATA => Some(WireType::Fixed32),
        DOUBLE_DATA => Some(WireType::Fixed64),
        _ => None,
    }
}

pub(super) fn wrong_count() -> Error {
    err!(Format, "it holds more or fewer elements than its shape has")
}

/// Fills `target` with the values of all the fields in `bytes` that have this `number`.
fn gather(bytes: &[u8], number: u64, dtype: DType, mut target: &mut [u8]) -> Result<()> {
    let (mut cursor, mut message) = (Cursor::over(bytes), Message(0..bytes.len() as u64));
    let mut append = |value: &[u8]| {
        target.split_off_mut(..value.len()).map(|room| room.copy_from_slice(value)).ok_or_else(wrong_count)
    };
    while let Some(field) = message.next(&mut cursor)? {
        match fixed_type(number) {
            _ if field.number != number => {}
            Some(single) => {
                field.expect(WireType::Delimited).or_else(|_| field.expect(single))?;
                append(&bytes[field.payload.start as usize..field.payload.end as usize])?;
            }
            None => field.each_integer(&mut cursor, |value| {
                let value = if dtype == DType::Bool { i64::from(value != 0) } else { value };
                append(&value.to_le_bytes()[..dtype.size()])
            })?,
        }
    }
    if target.is_empty() { Ok(()) } else { Err(wrong_count()) }
}

/// The numbers in `packed` follow one another from the lowest bit of its first byte, `pitch` bits apart.
fn widen(packed: &[u8], narrow: Narrow, pitch: usize, target: &mut [u8]) {
    let unused = 8 - narrow.bits();
    // A number's code, in the highest bits of a byte.
    let code = |position: usize| {
        let (at, shift) = (position * pitch / 8, position * pitch % 8);
        let pair = u16::from_le_bytes([packed[at], packed.get(at + 1).copied().unwrap_or(0)]);
        ((pair >> shift) as u8) << unused
    };
    match narrow {
        Narrow::Signed(_) => (0..).zip(target).for_each(|(at, byte)| *byte = (code(at) as i8 >> unused) as u8),
        Narrow::Unsigned(_) => (0..).zip(target).for_each(|(at, byte)| *byte = code(at) >> unused),
        Narrow::Float { exponent, mantissa } => {
            for (at, float) in target.as_chunks_mut().0.iter_mut().enumerate() {
                *float = small_float(code(at) >> unused, exponent.into(), mantissa.into()).to_le_bytes();
            }
        }
    }
}
