//! Writing CBOR to a vector, with definite lengths and with integers in their shortest form.

use core::convert::Infallible;

use ciborium_ll::{Encoder, Header};

use super::{ARRAY, FALSE, FLOAT64, MAP, MAX_SHORT, NULL, TEXT, TRUE, UNSIGNED};
use crate::prelude::*;

/// Appends items to its vector. The caller follows the header of a map with its keys and values.
pub(crate) struct CborWriter(pub Vec<u8>);

/// A vector for the encoder. The library's own impl for vectors changes with a feature that any other crate may enable.
struct VecOutput<'a>(&'a mut Vec<u8>);

impl ciborium_io::Write for VecOutput<'_> {
    type Error = Infallible;

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl CborWriter {
    pub fn header(&mut self, header: Header) -> &mut Self {
        let Ok(()) = Encoder::from(VecOutput(&mut self.0)).push(header);
        self
    }

    /// Writes the shortest header of the `major` type that holds `number`.
    #[inline(always)]
    fn numbered(&mut self, major: u8, number: u64) -> &mut Self {
        let [a, b, c, d, e, f, g, h] = number.to_be_bytes();
        match number {
            _ if number <= MAX_SHORT.into() => self.raw(&[major | h]),
            ..=0xff => self.raw(&[major | 24, h]),
            0x100..=0xffff => self.raw(&[major | 25, g, h]),
            0x1_0000..=0xffff_ffff => self.raw(&[major | 26, e, f, g, h]),
            _ => self.raw(&[major | 27, a, b, c, d, e, f, g, h]),
        }
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.numbered(UNSIGNED, value)
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.header(if value < 0 { Header::Negative(!value as u64) } else { Header::Positive(value as u64) })
    }

    /// Always eight bytes, as in every file of ours. The encoder would pick the shortest exact form.
    pub fn f64(&mut self, value: f64) -> &mut Self {
        self.raw(&[FLOAT64]).raw(&value.to_be_bytes())
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(&[if value { TRUE } else { FALSE }])
    }

    pub fn null(&mut self) -> &mut Self {
        self.raw(&[NULL])
    }

    #[inline]
    pub fn str(&mut self, text: &str) -> &mut Self {
        self.numbered(TEXT, text.len() as u64).raw(text.as_bytes())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.header(Header::Bytes(Some(bytes.len()))).raw(bytes)
    }

    /// A byte string of `len` zeros, to be filled in later.
    pub fn zeros(&mut self, len: usize) -> &mut Self {
        self.header(Header::Bytes(Some(len)));
        self.0.resize(self.0.len() + len, 0);
        self
    }

    /// The header of a map of `len` entries.
    #[inline]
    pub fn map(&mut self, len: usize) -> &mut Self {
        self.numbered(MAP, len as u64)
    }

    /// An array of `items`, each written by `write`.
    #[inline]
    pub fn array<T>(&mut self, items: &[T], write: impl for<'w> Fn(&'w mut Self, &T) -> &'w mut Self) -> &mut Self {
        items.iter().fold(self.numbered(ARRAY, items.len() as u64), write)
    }

    pub fn usize_array(&mut self, values: &[usize]) -> &mut Self {
        self.array(values, |writer, &value| writer.u64(value as u64))
    }

    pub fn str_array(&mut self, texts: &[&str]) -> &mut Self {
        self.array(texts, |writer, text| writer.str(text))
    }
}
