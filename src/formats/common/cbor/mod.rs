//! The subset of CBOR that an index is made of, on `ciborium-ll`.
//!
//! Each item starts with a header: its type in the top three bits, and a number, which is its value or its length. A
//! number below 24 takes the other five bits; 24 to 27 there say that it follows in 1, 2, 4 or 8 bytes.
//!
//! `ciborium-ll` encodes and decodes headers in general. The few kinds that recur for every tensor have a fast path
//! here, because the library's copies of variable length would double the time that a large index takes.

mod error;
mod notation;
mod reader;
mod writer;

pub(in crate::formats) use notation::diagnostic_notation;
pub(in crate::formats) use reader::CborReader;
pub(in crate::formats) use writer::CborWriter;

// The top three bits of a header's first byte.
const UNSIGNED: u8 = 0x00;
const TEXT: u8 = 0x60;
const ARRAY: u8 = 0x80;
const MAP: u8 = 0xa0;

/// The largest number that fits into a header's first byte.
const MAX_SHORT: u8 = 23;

// Whole first bytes. `ciborium-ll` tells neither the width of a float, nor `null` from the invalid `simple(22)`.
const FALSE: u8 = 0xf4;
const TRUE: u8 = 0xf5;
const NULL: u8 = 0xf6;
const UNDEFINED: u8 = 0xf7;
const FLOAT64: u8 = 0xfb;
const BREAK: u8 = 0xff;
