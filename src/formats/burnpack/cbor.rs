//! The few shapes of CBOR that an index is made of, read without allocating.

use std::convert::Infallible;

use minicbor::data::Type;
use minicbor::{Decoder, Encoder, decode, encode};

use crate::{Error, Result};

pub(super) type Writer = Encoder<Vec<u8>>;
/// Writing to a vector cannot fail.
pub(super) type Written = Result<(), encode::Error<Infallible>>;

impl From<decode::Error> for Error {
    #[cold]
    fn from(error: decode::Error) -> Self {
        Self::Format(format!("the index is malformed: {error}"))
    }
}

pub(super) trait Reader<'a> {
    /// Calls `entry` with each key of a map, to read that key's value.
    fn entries(&mut self, entry: impl FnMut(&mut Self, &'a str) -> Result<()>) -> Result<()>;

    /// [`Reader::entries`] for keys that are only compared, and so need no check of their encoding.
    fn fields(&mut self, field: impl FnMut(&mut Self, &'a [u8]) -> Result<()>) -> Result<()>;

    /// Calls `item` to read each item of an array.
    fn items(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()>;

    /// A string, as bytes.
    fn word(&mut self) -> Result<&'a [u8]>;

    /// `None` for null, and otherwise what `value` reads.
    fn nullable<T>(&mut self, value: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>>;

    /// An enum as serde writes it: a name, or a map from a name to a payload, which is left to read.
    fn variant(&mut self) -> Result<(&'a [u8], bool)>;

    fn size(&mut self) -> Result<usize>;
}

#[inline]
fn repeat<'a>(
    decoder: &mut Decoder<'a>,
    count: Option<u64>,
    mut each: impl FnMut(&mut Decoder<'a>) -> Result<()>,
) -> Result<()> {
    let mut left = count.unwrap_or(u64::MAX);
    while left > 0 {
        if count.is_none() && decoder.datatype()? == Type::Break {
            decoder.set_position(decoder.position() + 1);
            break;
        }
        each(decoder)?;
        left -= 1;
    }
    Ok(())
}

impl<'a> Reader<'a> for Decoder<'a> {
    #[inline]
    fn entries(&mut self, mut entry: impl FnMut(&mut Self, &'a str) -> Result<()>) -> Result<()> {
        let count = self.map()?;
        repeat(self, count, |decoder| {
            let key = decoder.str()?;
            entry(decoder, key)
        })
    }

    #[inline]
    fn fields(&mut self, mut field: impl FnMut(&mut Self, &'a [u8]) -> Result<()>) -> Result<()> {
        let count = self.map()?;
        repeat(self, count, |decoder| {
            let key = decoder.word()?;
            field(decoder, key)
        })
    }

    #[inline]
    fn items(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let count = self.array()?;
        repeat(self, count, item)
    }

    #[inline]
    fn word(&mut self) -> Result<&'a [u8]> {
        if let Some([short @ 0x60..=0x77, rest @ ..]) = self.input().get(self.position()..)
            && let Some(word) = rest.get(..usize::from(short - 0x60))
        {
            self.set_position(self.position() + 1 + word.len());
            return Ok(word);
        }
        Ok(self.str()?.as_bytes())
    }

    #[inline]
    fn nullable<T>(&mut self, value: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.datatype()? == Type::Null {
            self.null()?;
            return Ok(None);
        }
        value(self).map(Some)
    }

    #[inline]
    fn variant(&mut self) -> Result<(&'a [u8], bool)> {
        let has_payload = self.datatype()? == Type::Map;
        if has_payload && self.map()? != Some(1) {
            return Err(decode::Error::message("expected a map of one entry").at(self.position()).into());
        }
        Ok((self.word()?, has_payload))
    }

    #[inline]
    fn size(&mut self) -> Result<usize> {
        Ok(self.u64()?.try_into().unwrap_or(usize::MAX))
    }
}
