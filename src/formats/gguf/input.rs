//! The numbers and strings that a GGUF index is made of, in either byte order.

use crate::error::{Result, bail, err};
use crate::formats::common::cursor::Cursor;
use crate::io::Source;

pub(super) struct Input<'a> {
    pub cursor: Cursor<'a>,
    pub is_big_endian: bool,
}

impl<'a> Input<'a> {
    /// Reads the magic number and the version, which also shows the byte order.
    pub fn open(source: &'a Source) -> Result<Self> {
        let mut cursor = Cursor::new(source);
        if cursor.take(super::MAGIC.len())? != super::MAGIC {
            bail!(Format, "this is not a GGUF file");
        }
        let bytes = cursor.array()?;
        let is_big_endian = bytes.starts_with(&[0, 0]);
        match if is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) } {
            2 | 3 => Ok(Self { cursor, is_big_endian }),
            version => Err(err!(Format, "this is version {version} of GGUF, but only 2 and 3 can be read")
                .with_values(3u64, u64::from(version))),
        }
    }

    /// The bytes of a number, with the least significant first.
    pub fn number<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = self.cursor.array()?;
        if self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.number().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.number().map(u64::from_le_bytes)
    }

    /// The same, or the largest `usize` if it has no room for it.
    pub fn usize(&mut self) -> Result<usize> {
        self.u64().map(|number| number.try_into().unwrap_or(usize::MAX))
    }

    /// A string, which need not be UTF-8.
    pub fn bytes(&mut self) -> Result<&[u8]> {
        let len = self.u64()?;
        self.cursor.take_declared(len)
    }

    /// A key, or the name of a tensor.
    pub fn name(&mut self) -> Result<String> {
        /// The longest key that the format allows.
        const MAX_LEN: usize = 65_535;
        match self.bytes()? {
            long if long.len() > MAX_LEN => {
                Err(err!(Limit, "a name takes {} bytes, more than the limit of {MAX_LEN}", long.len())
                    .with_values(MAX_LEN, long.len()))
            }
            bytes => match str::from_utf8(bytes) {
                Ok(name) => Ok(name.into()),
                Err(_) => bail!(Format, "the name \"{}\" is not UTF-8", bytes.escape_ascii()),
            },
        }
    }
}
