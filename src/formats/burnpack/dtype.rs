//! Dtypes as an index spells them.

use std::sync::Arc;

use minicbor::Decoder;

use super::cbor::{Reader, Writer, Written};
use super::scheme;
use crate::Result;
use crate::tensor::quant::QuantFormat;
use crate::tensor::{BoolStore, DType, Encoding, Spelling};

const PLAIN: [(&str, DType); 12] = [
    ("F32", DType::F32),
    ("BF16", DType::BF16),
    ("F16", DType::F16),
    ("F64", DType::F64),
    ("I64", DType::I64),
    ("I32", DType::I32),
    ("I16", DType::I16),
    ("I8", DType::I8),
    ("U64", DType::U64),
    ("U32", DType::U32),
    ("U16", DType::U16),
    ("U8", DType::U8),
];
const BOOLS: [(&str, BoolStore); 3] = [("Native", BoolStore::Native), ("U8", BoolStore::U8), ("U32", BoolStore::U32)];
/// An unknown dtype is quoted in the error if it takes no more bytes than this.
const MAX_QUOTED: usize = 200;

/// Reads a dtype. One that is unknown fails only its own tensor. A quantized one still lacks its length.
pub(super) fn read(decoder: &mut Decoder<'_>) -> Result<Encoding> {
    let start = decoder.position();
    if let Some(encoding) = read_known(decoder) {
        return Ok(encoding);
    }
    decoder.set_position(start);
    decoder.skip()?;
    let spelling = match &decoder.input()[start..decoder.position()] {
        short if short.len() <= MAX_QUOTED => minicbor::display(short).to_string().replace(char::is_control, "?"),
        long => format!("of {} bytes", long.len()),
    };
    Ok(Encoding::Unreadable(format!("the dtype {spelling} is unknown").into()))
}

fn read_known(decoder: &mut Decoder<'_>) -> Option<Encoding> {
    fn find<T: Copy>(table: &[(&str, T)], word: &[u8]) -> Option<T> {
        table.iter().find(|(name, _)| name.as_bytes() == word).map(|&(_, value)| value)
    }
    Some(match decoder.variant().ok()? {
        (b"Flex32", false) => Encoding::Dense(DType::F32, Spelling::Flex32),
        (b"Bool", false) => Encoding::plain(DType::Bool),
        (b"Bool", true) => match find(&BOOLS, decoder.word().ok()?)? {
            BoolStore::Native => Encoding::plain(DType::Bool),
            store => Encoding::Dense(DType::Bool, Spelling::Bool(store)),
        },
        (b"QFloat", true) => {
            Encoding::Quantized(Arc::new(QuantFormat { scheme: scheme::read(decoder).ok()?, len: 0, packing: None }))
        }
        (name, false) => Encoding::plain(find(&PLAIN, name)?),
        _ => return None,
    })
}

/// Writes a dtype as Burn 0.21 and 0.22 read it. `encoding` is a readable one.
pub(super) fn write(writer: &mut Writer, encoding: &Encoding) -> Written {
    fn name<T: PartialEq>(table: &[(&'static str, T)], wanted: T) -> &'static str {
        table.iter().find(|(_, value)| *value == wanted).map_or("", |(name, _)| name)
    }
    match *encoding {
        Encoding::Quantized(ref format) => return scheme::write(writer.map(1)?.str("QFloat")?, &format.scheme),
        Encoding::Dense(_, Spelling::Flex32) => writer.str("Flex32")?,
        Encoding::Dense(_, Spelling::Bool(store)) => writer.map(1)?.str("Bool")?.str(name(&BOOLS, store))?,
        Encoding::Dense(DType::Bool, _) => writer.map(1)?.str("Bool")?.str("Native")?,
        Encoding::Dense(dtype, _) => writer.str(name(&PLAIN, dtype))?,
        Encoding::Unreadable(_) => return Err(minicbor::encode::Error::message("the dtype is unknown")),
    };
    Ok(())
}
