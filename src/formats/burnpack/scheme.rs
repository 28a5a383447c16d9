//! Quantization schemes as an index spells them, in both of Burn's dialects.

use crate::formats::common::cbor::{CborReader, CborWriter};
use crate::tensor::Shape;
use crate::tensor::quant::{Dialect, QuantScheme, QuantStore, QuantValue, ScaleType};
use crate::{Error, Result};

/// The length of the array that holds a block's extents.
const BLOCK_SLOTS: usize = 5;

/// The caller quotes the whole scheme instead, so no detail is needed.
fn unknown() -> Error {
    Error::Format("the quantization scheme is unknown".into())
}

/// Reads a scheme. A key that we do not know might change what the bytes mean, so it is an error.
pub(super) fn read(reader: &mut CborReader<'_>) -> Result<QuantScheme> {
    let (mut value, mut store, mut lookup) = (None, None, None);
    let (mut param, mut level, mut tensor, mut block) = (None, None, None, None);
    reader.fields(|reader, key| {
        match key {
            b"value" => value = QuantValue::from_name(reader.str()?),
            b"store" => store = Some(read_store(reader)?),
            b"mode" => {
                lookup = Some(reader.identifier()?)
                    .and_then(|mode| [b"Symmetric".as_slice(), b"Lookup"].iter().position(|known| *known == mode))
            }
            b"param" => param = Some(read_scale(reader)?),
            b"level" => level = Some(read_level(reader)?),
            b"tensor" => tensor = Some(reader.nullable(read_scale)?),
            b"block" => block = Some(reader.nullable(|reader| read_block_and_scale(reader, b"size", b"dtype"))?),
            _ => return Err(unknown()),
        }
        Ok(())
    })?;
    let (dialect, scale, block, global) = match (param, level, tensor, block) {
        (Some(scale), Some((block, global)), None, None) => (Dialect::Burn21, scale, block, global),
        (None, None, Some(global), Some(Some((block, scale)))) => (Dialect::Burn22, scale, Some(block), global),
        (None, None, Some(scale), Some(None)) => (Dialect::Burn22, scale.unwrap_or(ScaleType::F32), None, None),
        _ => return Err(unknown()),
    };
    let ((value, store), lookup) = value.zip(store).zip(lookup).ok_or_else(unknown)?;
    Ok(QuantScheme { dialect, value, store, scale, block, global, lookup: lookup == 1 })
}

fn read_scale(reader: &mut CborReader<'_>) -> Result<ScaleType> {
    ScaleType::from_name(reader.str()?).ok_or_else(unknown)
}

fn read_store(reader: &mut CborReader<'_>) -> Result<QuantStore> {
    match reader.variant()? {
        (b"Native", false) => Ok(QuantStore::Native),
        // The only packing that Burn 0.19 had.
        (b"U32", false) => Ok(QuantStore::PackedU32(0)),
        (b"PackedU32", true) => Ok(QuantStore::PackedU32(reader.usize()?)),
        (b"PackedNative", true) => Ok(QuantStore::PackedNative(reader.usize()?)),
        _ => Err(unknown()),
    }
}

/// The block, and the type of a scale above the blocks.
fn read_level(reader: &mut CborReader<'_>) -> Result<(Option<Shape>, Option<ScaleType>)> {
    match reader.variant()? {
        (b"Tensor", false) => Ok((None, None)),
        (b"Block", true) => Ok((Some(read_block(reader)?), None)),
        (b"BlockTensor", true) => {
            read_block_and_scale(reader, b"block", b"global").map(|(block, global)| (Some(block), Some(global)))
        }
        _ => Err(unknown()),
    }
}

fn read_block_and_scale(reader: &mut CborReader<'_>, block_key: &[u8], scale_key: &[u8]) -> Result<(Shape, ScaleType)> {
    let (mut block, mut scale) = (None, None);
    reader.fields(|reader, key| {
        match key {
            _ if key == block_key => block = Some(read_block(reader)?),
            _ if key == scale_key => scale = Some(read_scale(reader)?),
            _ => return Err(unknown()),
        }
        Ok(())
    })?;
    block.zip(scale).ok_or_else(unknown)
}

fn read_block(reader: &mut CborReader<'_>) -> Result<Shape> {
    let (mut slots, mut len) = (None, None);
    reader.fields(|reader, key| {
        match key {
            b"storage" => match reader.u64_array::<BLOCK_SLOTS>()? {
                extents if extents.iter().all(|&extent| extent <= u8::MAX.into()) => slots = Some(extents),
                _ => return Err(unknown()),
            },
            b"len" => len = Some(reader.usize()?),
            _ => return Err(unknown()),
        }
        Ok(())
    })?;
    let (slots, len) = slots.zip(len).ok_or_else(unknown)?;
    let extents = slots.get(..len).filter(|extents| !extents.contains(&0)).ok_or_else(unknown)?;
    Ok(extents.iter().map(|&extent| extent as usize).collect())
}

/// Writes a scheme with its keys in Burn's order.
pub(super) fn write(writer: &mut CborWriter, scheme: &QuantScheme) {
    let mode = if scheme.lookup { "Lookup" } else { "Symmetric" };
    writer.map(5).str("value").str(scheme.value.name());
    if scheme.dialect == Dialect::Burn21 {
        write_store(writer.str("param").str(scheme.scale.name()), scheme.store);
        writer.str("level");
        match (&scheme.block, scheme.global) {
            (None, _) => _ = writer.str("Tensor"),
            (Some(block), None) => write_block(writer.map(1).str("Block"), block),
            (Some(block), Some(global)) => {
                write_block(writer.map(1).str("BlockTensor").map(2).str("block"), block);
                writer.str("global").str(global.name());
            }
        }
        writer.str("mode").str(mode);
        return;
    }
    write_store(writer, scheme.store);
    writer.str("mode").str(mode).str("tensor");
    match &scheme.block {
        None => writer.str(scheme.scale.name()).str("block").null(),
        Some(block) => {
            match scheme.global {
                Some(global) => writer.str(global.name()),
                None => writer.null(),
            };
            write_block(writer.str("block").map(2).str("size"), block);
            writer.str("dtype").str(scheme.scale.name())
        }
    };
}

fn write_store(writer: &mut CborWriter, store: QuantStore) {
    writer.str("store");
    match store {
        QuantStore::Native => writer.str("Native"),
        QuantStore::PackedNative(dim) => writer.map(1).str("PackedNative").u64(dim as u64),
        QuantStore::PackedU32(dim) => writer.map(1).str("PackedU32").u64(dim as u64),
    };
}

fn write_block(writer: &mut CborWriter, block: &[usize]) {
    let slots: [usize; BLOCK_SLOTS] = core::array::from_fn(|slot| block.get(slot).copied().unwrap_or(1));
    writer.map(2).str("storage").usize_array(&slots).str("len").u64(block.len() as u64);
}
