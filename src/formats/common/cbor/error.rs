//! The errors for an index that is not the CBOR that it should be. Positions count from the start of the index.

use core::fmt;

use crate::error::{Error, err};

#[cold]
fn malformed(why: fmt::Arguments<'_>) -> Error {
    err!(Format, "the index is malformed: {why}")
}

#[cold]
pub(super) fn end_of_input() -> Error {
    malformed(format_args!("end of input bytes"))
}

#[cold]
pub(super) fn invalid_utf8(position: usize) -> Error {
    malformed(format_args!("invalid utf-8 at position {position}"))
}

#[cold]
pub(super) fn overflow(position: usize, value: u64, target: &str) -> Error {
    malformed(format_args!("{value} overflows target type at position {position}: when converting u64 to {target}"))
}

/// An array or a map at `position` has the wrong number of items.
#[cold]
pub(super) fn wrong_length(position: usize, why: fmt::Arguments<'_>) -> Error {
    malformed(format_args!("decode error at position {position}: {why}"))
}

/// The item at `position` of `input` is missing, or is not of the `expected` type.
#[cold]
pub(super) fn unexpected(input: &[u8], position: usize, expected: &str) -> Error {
    let Some((&first, rest)) = input[position..].split_first() else { return end_of_input() };
    let unassigned = format!("{first:#x}");
    let found = type_name(first, rest.first().copied().unwrap_or(0)).unwrap_or(&unassigned);
    let why = if expected.is_empty() { "unknown type" } else { "expected " };
    let error = malformed(format_args!("unexpected type {found} at position {position}: {why}{expected}"));
    if expected.is_empty() { error } else { error.with_values(expected, found) }
}

/// The type of an item that starts with these two bytes, if CBOR assigns one.
fn type_name(first: u8, second: u8) -> Option<&'static str> {
    Some(match first {
        0x00..=0x18 => "u8",
        0x19 => "u16",
        0x1a => "u32",
        0x1b => "u64",
        0x20..=0x37 => "i8",
        // A magnitude with its top bit set needs the next wider signed type.
        0x38..=0x3b => ["i8", "i16", "i32", "i64", "int"][usize::from(first - 0x38 + (second >> 7))],
        0x40..=0x5b => "bytes",
        0x5f => "indefinite bytes",
        0x60..=0x7b => "string",
        0x7f => "indefinite string",
        0x80..=0x9b => "array",
        0x9f => "indefinite array",
        0xa0..=0xbb => "map",
        0xbf => "indefinite map",
        0xc0..=0xdb => "tag",
        0xe0..=0xf3 | 0xf8 => "simple",
        0xf4 | 0xf5 => "bool",
        0xf6 => "null",
        0xf7 => "undefined",
        0xf9 => "f16",
        0xfa => "f32",
        0xfb => "f64",
        0xff => "break",
        _ => return None,
    })
}
