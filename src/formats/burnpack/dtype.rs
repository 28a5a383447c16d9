//! Dtypes as an index spells them.

use alloc::sync::Arc;

use super::scheme;
use crate::Result;
use crate::formats::common::cbor::{CborReader, CborWriter, diagnostic_notation};
use crate::tensor::quant::{BurnFormat, QuantFormat};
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
pub(super) fn read(reader: &mut CborReader<'_>) -> Result<Encoding> {
    let start = reader.clone();
    if let Some(encoding) = read_known(reader) {
        return Ok(encoding);
    }
    *reader = start;
    read_unknown(reader)
}

#[cold]
fn read_unknown(reader: &mut CborReader<'_>) -> Result<Encoding> {
    let rest = reader.rest();
    reader.skip()?;
    let spelling = match &rest[..rest.len() - reader.rest().len()] {
        short if short.len() <= MAX_QUOTED => diagnostic_notation(short).replace(char::is_control, "?"),
        long => format!("of {} bytes", long.len()),
    };
    Ok(Encoding::Unreadable(format!("the dtype {spelling} is unknown").into()))
}

fn read_known(reader: &mut CborReader<'_>) -> Option<Encoding> {
    fn find<T: Copy>(table: &[(&str, T)], wanted: &[u8]) -> Option<T> {
        table.iter().find(|(name, _)| name.as_bytes() == wanted).map(|&(_, value)| value)
    }
    Some(match reader.variant().ok()? {
        (b"Flex32", false) => Encoding::Dense(DType::F32, Spelling::Flex32),
        (b"Bool", false) => Encoding::plain(DType::Bool),
        (b"Bool", true) => match find(&BOOLS, reader.identifier().ok()?)? {
            BoolStore::Native => Encoding::plain(DType::Bool),
            store @ (BoolStore::U8 | BoolStore::U32) => Encoding::Dense(DType::Bool, Spelling::Bool(store)),
        },
        (b"QFloat", true) => {
            let format = BurnFormat { scheme: scheme::read(reader).ok()?, len: 0, packing: None };
            Encoding::Quantized(Arc::new(QuantFormat::Burn(format)))
        }
        (name, false) => Encoding::plain(find(&PLAIN, name)?),
        (_, true) => return None,
    })
}

/// Whether the format has a name for `dtype`.
pub(super) fn is_known(dtype: DType) -> bool {
    [DType::Bool, DType::Quantized].contains(&dtype) || PLAIN.iter().any(|(_, plain)| *plain == dtype)
}

/// Writes a dtype as Burn 0.21 and 0.22 read it.
pub(super) fn write(writer: &mut CborWriter, encoding: &Encoding) -> Result<()> {
    fn name<T: PartialEq>(table: &[(&'static str, T)], wanted: T) -> &'static str {
        table.iter().find(|(_, value)| *value == wanted).map_or("", |(name, _)| name)
    }
    match *encoding {
        Encoding::Quantized(ref format) => match &**format {
            QuantFormat::Burn(format) => scheme::write(writer.map(1).str("QFloat"), &format.scheme),
            QuantFormat::Ggml(_) => unreachable!("the plan of a file refuses GGUF's blocks"),
        },
        Encoding::Dense(_, Spelling::Flex32) => _ = writer.str("Flex32"),
        Encoding::Dense(_, Spelling::Bool(store)) => _ = writer.map(1).str("Bool").str(name(&BOOLS, store)),
        Encoding::Dense(DType::Bool, Spelling::Usual) => _ = writer.map(1).str("Bool").str("Native"),
        Encoding::Dense(dtype, Spelling::Usual) => _ = writer.str(name(&PLAIN, dtype)),
        Encoding::Unreadable(_) => return encoding.dtype().map(drop),
    }
    Ok(())
}
