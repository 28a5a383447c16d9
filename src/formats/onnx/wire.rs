//! Protobuf's wire format. A library would copy each tensor out of the file, where this only notes its place.

use std::ops::Range;

use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::common::cursor::Cursor;

/// The part of a message that is still to be read.
#[derive(Clone)]
pub(super) struct Message(pub Range<u64>);

pub(super) struct Field {
    pub number: u64,
    /// Where its tag lies.
    pub start: u64,
    pub kind: WireType,
    /// The bytes of its value.
    pub payload: Range<u64>,
    value: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WireType {
    Varint,
    Fixed32,
    Fixed64,
    /// A string, a message, or packed numbers.
    Delimited,
}

fn damaged(at: u64) -> Error {
    err!(Format, "the protobuf is damaged at byte {at}").with_remedy(Remedy::FetchAgain)
}

#[inline]
fn varint(cursor: &mut Cursor<'_>) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let [byte] = cursor.array()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged(cursor.position))
}

impl Message {
    /// The next field. The cursor may be anywhere.
    pub fn next(&mut self, cursor: &mut Cursor<'_>) -> Result<Option<Field>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let start = self.0.start;
        cursor.position = start;
        let tag = varint(cursor)?;
        let (kind, len) = match tag & 7 {
            _ if tag >> 3 == 0 => return Err(damaged(start)),
            0 => (WireType::Varint, 0),
            1 => (WireType::Fixed64, 8),
            2 => (WireType::Delimited, varint(cursor)?),
            5 => (WireType::Fixed32, 4),
            _ => return Err(damaged(start)),
        };
        let first = cursor.position;
        let value = if kind == WireType::Varint { varint(cursor)? } else { 0 };
        cursor.require(len)?;
        self.0.start = cursor.position + len;
        if self.0.start > self.0.end {
            return Err(damaged(start));
        }
        Ok(Some(Field { number: tag >> 3, start, kind, payload: first..self.0.start, value }))
    }

    /// The bytes of the first string with this `number`, which are none if there is no such field.
    pub fn find(&self, cursor: &mut Cursor<'_>, number: u64) -> Result<Range<u64>> {
        let mut rest = self.clone();
        while let Some(field) = rest.next(cursor)? {
            if field.number == number {
                return field.bytes();
            }
        }
        Ok(0..0)
    }
}

impl Field {
    pub fn expect(&self, kind: WireType) -> Result<()> {
        if self.kind == kind { Ok(()) } else { Err(damaged(self.start)) }
    }

    pub fn integer(&self) -> Result<i64> {
        self.expect(WireType::Varint).map(|()| self.value as i64)
    }

    pub fn bytes(&self) -> Result<Range<u64>> {
        self.expect(WireType::Delimited).map(|()| self.payload.clone())
    }

    pub fn message(&self) -> Result<Message> {
        self.bytes().map(Message)
    }

    /// Calls `take` with each integer of a repeated field, which may be packed or hold one.
    pub fn each_integer(&self, cursor: &mut Cursor<'_>, mut take: impl FnMut(i64) -> Result<()>) -> Result<()> {
        if self.kind != WireType::Delimited {
            return take(self.integer()?);
        }
        cursor.position = self.payload.start;
        while cursor.position < self.payload.end {
            take(varint(cursor)? as i64)?;
        }
        if cursor.position == self.payload.end { Ok(()) } else { Err(damaged(self.start)) }
    }
}

/// The `bytes` of a string, which count against the limit for an index.
pub(super) fn read<'c>(cursor: &'c mut Cursor<'_>, bytes: Range<u64>) -> Result<&'c [u8]> {
    if bytes.is_empty() {
        return Ok(&[]);
    }
    cursor.position = bytes.start;
    cursor.take_declared(bytes.end - bytes.start)
}

/// The same as a name, which must be UTF-8.
pub(super) fn text(cursor: &mut Cursor<'_>, bytes: Range<u64>) -> Result<String> {
    let start = bytes.start;
    match str::from_utf8(read(cursor, bytes)?) {
        Ok(text) => Ok(text.into()),
        Err(_) => bail!(Format, "the name at byte {start} is not UTF-8"),
    }
}

/// The key of a `StringStringEntryProto`, and where its value lies.
pub(super) fn key_and_value(cursor: &mut Cursor<'_>, entry: &Message) -> Result<(String, Range<u64>)> {
    let (key, value) = (entry.find(cursor, 1)?, entry.find(cursor, 2)?);
    Ok((text(cursor, key)?, value))
}
