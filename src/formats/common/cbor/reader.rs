//! Reading CBOR from a slice. Strings are borrowed from it, so nothing is allocated.

use ciborium_ll::{Decoder, Header};

use super::error::{end_of_input, invalid_utf8, overflow, unexpected, wrong_length};
use super::{ARRAY, BREAK, FALSE, MAP, MAX_SHORT, NULL, TEXT, TRUE, UNSIGNED};
use crate::error::{Error, Result};
use crate::prelude::*;

/// A position in some CBOR.
///
/// Arrays and maps may have an indefinite length, and numbers need not be in their shortest form. Tags and strings of
/// indefinite length are accepted only in values that are skipped.
#[derive(Clone)]
pub(crate) struct CborReader<'a> {
    input: &'a [u8],
    rest: &'a [u8],
}

/// A slice for the decoder. The library's own impl for slices changes with a feature that any other crate may enable.
struct SliceInput<'a>(&'a [u8]);

impl ciborium_io::Read for SliceInput<'_> {
    type Error = ();

    #[inline(always)]
    fn read_exact(&mut self, target: &mut [u8]) -> Result<(), ()> {
        target.copy_from_slice(self.0.split_off(..target.len()).ok_or(())?);
        Ok(())
    }
}

impl<'a> CborReader<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, rest: input }
    }

    /// All the bytes, read or not.
    pub fn input(&self) -> &'a [u8] {
        self.input
    }

    /// The bytes that are yet to be read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn position(&self) -> usize {
        self.input.len() - self.rest.len()
    }

    /// Takes the next header, and gives what `accept` makes of it. `expected` names the accepted type in errors.
    #[inline(never)]
    pub fn header<T>(&mut self, expected: &str, accept: impl FnOnce(Header) -> Option<T>) -> Result<T> {
        let mut decoder = Decoder::from(SliceInput(self.rest));
        match decoder.pull().map(accept) {
            Ok(Some(value)) => {
                self.rest = &self.rest[decoder.offset()..];
                Ok(value)
            }
            Err(ciborium_ll::Error::Io(())) => Err(end_of_input()),
            Ok(None) | Err(ciborium_ll::Error::Syntax(_)) => Err(self.unexpected(expected)),
        }
    }

    #[cold]
    fn unexpected(&self, expected: &str) -> Error {
        unexpected(self.input, self.position(), expected)
    }

    /// Takes the next header if it is a single byte of the `major` type, and gives its number.
    #[inline(always)]
    fn short_header(&mut self, major: u8) -> Option<usize> {
        let (first, rest) = self.rest.split_first().filter(|(first, _)| first.wrapping_sub(major) <= MAX_SHORT)?;
        self.rest = rest;
        Some(usize::from(first - major))
    }

    /// Takes the next header if it is of the `major` type and holds a number, and gives that.
    ///
    /// For any other it takes nothing, and leaves it to [`Self::header`] to decode or refuse.
    #[inline(always)]
    fn plain_header(&mut self, major: u8) -> Option<u64> {
        #[inline(always)]
        fn number<const N: usize, T: Into<u64>>(bytes: &[u8], from: fn([u8; N]) -> T) -> Option<(u64, &[u8])> {
            bytes.split_first_chunk().map(|(number, rest)| (from(*number).into(), rest))
        }
        let (first, rest) = self.rest.split_first()?;
        let (value, rest) = match first.wrapping_sub(major) {
            short @ ..=MAX_SHORT => (short.into(), rest),
            24 => number(rest, u8::from_be_bytes)?,
            25 => number(rest, u16::from_be_bytes)?,
            26 => number(rest, u32::from_be_bytes)?,
            27 => number(rest, u64::from_be_bytes)?,
            _ => return None,
        };
        self.rest = rest;
        Some(value)
    }

    /// Takes the next byte if it is `byte`.
    #[inline(always)]
    pub(super) fn take_if(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    #[inline(always)]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(end_of_input)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        if let Some(value) = self.plain_header(UNSIGNED) {
            return Ok(value);
        }
        self.header("u64", |header| if let Header::Positive(value) = header { Some(value) } else { None })
    }

    /// A number too large for this machine becomes `usize::MAX`, which passes every limit.
    #[inline]
    pub fn usize(&mut self) -> Result<usize> {
        Ok(self.u64()?.try_into().unwrap_or(usize::MAX))
    }

    pub fn i64(&mut self) -> Result<i64> {
        let position = self.position();
        let (magnitude, is_negative) = self.header("i64", |header| {
            let (Header::Positive(magnitude) | Header::Negative(magnitude)) = header else { return None };
            Some((magnitude, header == Header::Negative(magnitude)))
        })?;
        let value = i64::try_from(magnitude).map_err(|_| overflow(position, magnitude, "i64"))?;
        Ok(if is_negative { -1 - value } else { value })
    }

    /// A float of any width.
    pub fn f64(&mut self) -> Result<f64> {
        self.header("f64", |header| if let Header::Float(value) = header { Some(value) } else { None })
    }

    pub fn bool(&mut self) -> Result<bool> {
        let value = self.take_if(TRUE);
        if value || self.take_if(FALSE) { Ok(value) } else { Err(self.unexpected("bool")) }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let definite = |header| if let Header::Bytes(len) = header { len } else { None };
        self.header("bytes (definite length)", definite).and_then(|len| self.take(len))
    }

    #[inline]
    pub fn str(&mut self) -> Result<&'a str> {
        let position = self.position();
        let definite = |header| if let Header::Text(len) = header { len } else { None };
        let len = match self.plain_header(TEXT) {
            Some(len) => len.try_into().unwrap_or(usize::MAX),
            None => self.header("text (definite length)", definite)?,
        };
        str::from_utf8(self.take(len)?).map_err(|_| invalid_utf8(position))
    }

    /// A string that is only compared with known names. A short one skips the check for UTF-8.
    #[inline(always)]
    pub fn identifier(&mut self) -> Result<&'a [u8]> {
        match self.short_header(TEXT) {
            Some(len) => self.take(len),
            None => self.str().map(str::as_bytes),
        }
    }

    /// The header of a map: its number of entries, unless that is indefinite.
    #[inline]
    pub fn map_len(&mut self) -> Result<Option<usize>> {
        if let Some(len) = self.short_header(MAP) {
            return Ok(Some(len));
        }
        self.header("map", |header| if let Header::Map(len) = header { Some(len) } else { None })
    }

    /// Calls `read` `count` times, or without a count until a break.
    #[inline(always)]
    pub(super) fn repeat(&mut self, count: Option<usize>, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        for _ in 0..count.unwrap_or(usize::MAX) {
            if count.is_none() {
                if self.rest.is_empty() {
                    return Err(end_of_input());
                } else if self.take_if(BREAK) {
                    break;
                }
            }
            read(self)?;
        }
        Ok(())
    }

    /// Calls `read_value` with each key of a map.
    #[inline]
    pub fn entries(&mut self, mut read_value: impl FnMut(&mut Self, &'a str) -> Result<()>) -> Result<()> {
        let count = self.map_len()?;
        self.repeat(count, |reader| reader.str().and_then(|key| read_value(reader, key)))
    }

    /// [`Self::entries`] for a map whose keys are [identifiers](Self::identifier).
    #[inline]
    pub fn fields(&mut self, mut read_value: impl FnMut(&mut Self, &'a [u8]) -> Result<()>) -> Result<()> {
        let count = self.map_len()?;
        self.repeat(count, |reader| reader.identifier().and_then(|key| read_value(reader, key)))
    }

    /// Calls `read_item` for each item of an array.
    #[inline]
    pub fn items(&mut self, read_item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let count = match self.short_header(ARRAY) {
            Some(len) => Some(len),
            None => self.header("array", |header| if let Header::Array(len) = header { Some(len) } else { None })?,
        };
        self.repeat(count, read_item)
    }

    /// An array of exactly `N` unsigned integers.
    #[inline]
    pub fn u64_array<const N: usize>(&mut self) -> Result<[u64; N]> {
        let (position, mut values, mut len) = (self.position(), [0; N], 0);
        let wrong = |how: &str| wrong_length(position, format_args!("array has {how} than {N} elements"));
        self.items(|reader| {
            let value = reader.u64()?;
            *values.get_mut(len).ok_or_else(|| wrong("more"))? = value;
            len += 1;
            Ok(())
        })?;
        if len == N { Ok(values) } else { Err(wrong("less").with_values(N, len)) }
    }

    /// `None` for null, and otherwise what `read` gives.
    #[inline]
    pub fn nullable<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.take_if(NULL) { Ok(None) } else { read(self).map(Some) }
    }

    /// An enum as serde writes it: a name, or a map from a name to a payload.
    ///
    /// It gives the name, and whether there is a payload, which is left to read.
    #[inline]
    pub fn variant(&mut self) -> Result<(&'a [u8], bool)> {
        // These are the maps of definite length.
        let has_payload = matches!(self.rest, [MAP..=0xbb, ..]);
        if has_payload && self.map_len()? != Some(1) {
            return Err(wrong_length(self.position(), format_args!("expected a map of one entry")));
        }
        Ok((self.identifier()?, has_payload))
    }

    /// Moves past one item of any type. It does not recurse, so no depth of nesting overflows the stack.
    pub fn skip(&mut self) -> Result<()> {
        // Nested containers of definite length need only one count of the items that they still lack, and those of
        // indefinite length one count of the breaks. Where the second kind starts within the first, both are saved.
        let (mut items, mut breaks, mut saved) = (1u64, 0usize, Vec::new());
        // Until an indefinite container opens inside a definite one, a break ends the innermost indefinite container
        // whatever the item count. A break that ends nothing counts as an item.
        let mut trusts_breaks = true;
        while items > 0 || breaks > 0 {
            let position = self.position();
            let nested = match self.header("", Some)? {
                Header::Tag(_) => continue,
                Header::Break if breaks > 0 && (items == 0 || trusts_breaks) => {
                    (items, breaks) = (items.saturating_sub(1), breaks - 1);
                    if breaks == 0
                        && let Some(outer) = saved.pop()
                    {
                        (items, breaks) = outer;
                    }
                    continue;
                }
                Header::Array(len) => len.map(|len| len as u64),
                Header::Map(len) => len.map(|len| (len as u64).saturating_mul(2)),
                Header::Bytes(Some(len)) => self.take(len).map(|_| Some(0))?,
                Header::Text(Some(len)) => {
                    str::from_utf8(self.take(len)?).map(|_| Some(0)).map_err(|_| invalid_utf8(position))?
                }
                Header::Bytes(None) => self.repeat(None, |reader| reader.bytes().map(drop)).map(|()| Some(0))?,
                Header::Text(None) => self.repeat(None, |reader| reader.str().map(drop)).map(|()| Some(0))?,
                Header::Positive(_) | Header::Negative(_) | Header::Float(_) | Header::Simple(_) | Header::Break => {
                    Some(0)
                }
            };
            match nested {
                Some(count) if trusts_breaks => items = items.saturating_add(count).saturating_sub(1),
                Some(count) => items = items.saturating_sub(1).saturating_add(count),
                None if items <= 1 => (items, breaks) = (0, breaks + 1),
                None => {
                    saved.push((items - 1, breaks));
                    (items, breaks, trusts_breaks) = (0, 1, false);
                }
            }
        }
        Ok(())
    }
}
