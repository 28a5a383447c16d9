//! From the head of a file to a checked index.

use alloc::sync::Arc;

use super::record::{self, CborRecord};
use super::{HEADER, VERSION, dtype, placement};
use crate::error::{Result, bail, err};
use crate::formats::common::cbor::CborReader;
use crate::formats::common::head::{self, RECORD, RECORD_PREFIX, TREE_RECORD, damaged, index_end};
use crate::formats::{Entry, Format, Index, Layout};
use crate::io::Source;
use crate::limits::{MAX_LABELS, MAX_RANK, MAX_TENSORS};
use crate::tensor::quant::Packing;
use crate::tensor::{ParamId, Scalar};

/// No tensor's name and description take fewer bytes, which bounds what a count can reserve.
const MIN_ENTRY_BYTES: usize = 32;

/// Reads the index of a file that starts with `start`. With `verify`, our checksum of it is checked first.
pub(super) fn read_index(source: &Arc<Source>, start: &[u8], verify: bool) -> Result<Index> {
    let head = source.read(0..head_len(start, source.len())?)?;
    let lacks_checksum = verify && !record::check_index_checksum(&head)?;

    let mut index = Index::new(Format::Burnpack, source);
    let record = read_top_level(&head[HEADER..], &mut index)?;
    if record.is_some() && lacks_checksum {
        return Err(damaged());
    }
    index.sort_by_name()?;
    let release = record.is_none().then(|| placement::burn_release(&index.labels.metadata)).flatten();
    let packs_flat =
        release.is_some_and(|release| ["0.19.", "0.20.", "0.21."].iter().any(|old| release.starts_with(old)));
    index.check_sizes(packs_flat.then_some(Packing::Flat))?;
    match record {
        Some(record) => record.apply(&mut index, head.last_chunk().copied().map_or(0, u64::from_le_bytes))?,
        None => index.labels.layout = Layout::Burn.into(),
    }
    index.move_data(placement::locate_data(source, head.len() as u64, &index)?);
    index.sort_by_offset()?;
    Ok(index)
}

/// The bytes of the header and the index together.
fn head_len(start: &[u8], file_len: u64) -> Result<u64> {
    let Some(&[_, _, _, _, v0, v1, l0, l1, l2, l3]) = start.first_chunk::<HEADER>() else {
        return Err(err!(
            Format,
            "the file is truncated: {} bytes of its header are missing, and all that follows",
            HEADER - start.len()
        )
        .with_values(HEADER, start.len()));
    };
    let (version, len) = (u16::from_le_bytes([v0, v1]), u32::from_le_bytes([l0, l1, l2, l3]));
    if version != VERSION {
        return Err(err!(Format, "the file is of Burnpack version {version}, but only version {VERSION} can be read")
            .with_values(u64::from(VERSION), u64::from(version)));
    }
    index_end(HEADER, len.into(), file_len)
}

fn read_top_level<'a>(bytes: &'a [u8], index: &mut Index) -> Result<Option<CborRecord<'a>>> {
    let mut reader = CborReader::new(bytes);
    let (mut record, mut has_tensors) = (None, false);
    reader.entries(|reader, key| {
        match key {
            "tensors" if has_tensors => bail!(Format, "the index lists its tensors twice"),
            "tensors" => {
                has_tensors = true;
                read_tensors(reader, index)?;
            }
            "metadata" => drop(reader.nullable(|reader| {
                reader.entries(|reader, key| {
                    index.labels.metadata.insert(key.into(), reader.str()?.into());
                    head::check_count(index.labels.metadata.len(), MAX_LABELS, "entries of metadata")
                })
            })?),
            "scalars" => reader.entries(|reader, key| {
                index.labels.scalars.insert(key.into(), read_scalar(reader, key)?);
                head::check_count(index.labels.scalars.len(), MAX_LABELS, "scalars")
            })?,
            RECORD | TREE_RECORD => record = Some(CborRecord::read(reader, key)?),
            _ if key.starts_with(RECORD_PREFIX) => bail!(Format, "the record {key:?} needs a newer fatwood"),
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    if !has_tensors {
        bail!(Format, "the index has no \"tensors\"");
    }
    if !reader.rest().is_empty() {
        return Err(err!(Format, "the index ends {} bytes before its declared length", reader.rest().len())
            .with_values(bytes.len(), bytes.len() - reader.rest().len()));
    }
    Ok(record)
}

fn read_scalar(reader: &mut CborReader<'_>, name: &str) -> Result<Scalar> {
    Ok(match reader.variant()? {
        (b"Int", true) => Scalar::Int(reader.i64()?),
        (b"UInt", true) => Scalar::UInt(reader.u64()?),
        (b"Float", true) => Scalar::Float(reader.f64()?),
        (b"Bool", true) => Scalar::Bool(reader.bool()?),
        (kind, _) => bail!(Format, "scalar {name:?} is of the unknown type \"{}\"", kind.escape_ascii()),
    })
}

fn read_tensors(reader: &mut CborReader<'_>, index: &mut Index) -> Result<()> {
    let check_count = |count: usize| match count > MAX_TENSORS {
        true => Err(err!(Limit, "the index lists {count} tensors, more than the limit of {MAX_TENSORS}")
            .with_values(MAX_TENSORS, count)),
        false => Ok(count),
    };
    // If the map has no length, a search counts its entries far more cheaply than parsing would.
    let count = || memchr::memmem::find_iter(reader.input(), b"\x6cdata_offsets").count();
    let declared =
        check_count(reader.clone().map_len()?.unwrap_or_else(count))?.min(reader.input().len() / MIN_ENTRY_BYTES);
    index.entries.reserve(declared);
    index.extents.reserve(2 * declared);
    index.names.reserve(MIN_ENTRY_BYTES * declared);
    reader.entries(|reader, name| {
        check_count(index.entries.len() + 1)?;
        let entry = read_entry(reader, name, index).map_err(|error| error.about_tensor(name))?;
        index.entries.push(entry);
        Ok(())
    })
}

fn read_entry(reader: &mut CborReader<'_>, name: &str, index: &mut Index) -> Result<Entry> {
    let (mut encoding, mut shape, mut offsets, mut id) = (None, None, None, None);
    reader.fields(|reader, key| {
        match key {
            b"dtype" => encoding = Some(dtype::read(reader)?),
            b"shape" if shape.is_none() => {
                let first = index.extents.len();
                reader.items(|reader| {
                    if index.extents.len() - first == MAX_RANK {
                        return Err(err!(Limit, "it has more dimensions than the limit of {MAX_RANK}")
                            .with_values(MAX_RANK, MAX_RANK + 1));
                    }
                    index.extents.push(reader.usize()?);
                    Ok(())
                })?;
                shape = Some(first as u32..index.extents.len() as u32);
            }
            b"shape" => bail!(Format, "it has two shapes"),
            b"data_offsets" => offsets = Some(reader.u64_array()?),
            b"param_id" => id = reader.nullable(|reader| Ok(ParamId(reader.u64()?)))?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    let (encoding, shape, offsets) = match (encoding, shape, offsets) {
        (Some(encoding), Some(shape), Some(offsets)) => (encoding, shape, offsets),
        (None, ..) => bail!(Format, "it has no \"dtype\""),
        (_, None, _) => bail!(Format, "it has no \"shape\""),
        (.., None) => bail!(Format, "it has no \"data_offsets\""),
    };
    Ok(Entry { id, ..Entry::new(index, name, shape, encoding, offsets)? })
}
