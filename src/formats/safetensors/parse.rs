//! From the head of a file to a checked index.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

use super::{DTYPES, HEADER, METADATA, padding, record};
use crate::error::{Error, Remedy, Result, err};
use crate::formats::common::head::index_end;
use crate::formats::common::json::{JsonObject, JsonStr, parse_error};
use crate::formats::{Entry, Format, Index, Layout};
use crate::io::Source;
use crate::limits::{MAX_LABELS, MAX_RANK, MAX_TENSORS};
use crate::tensor::{DType, Encoding, Shape};

pub(super) fn read_index(source: &Arc<Source>, start: &[u8], verify: bool) -> Result<Index> {
    read_index_at(source, 0, start, verify)
}

/// The index of a file that fills `source` from `offset` on, and begins with `start`.
pub(in crate::formats) fn read_index_at(
    source: &Arc<Source>,
    offset: u64,
    start: &[u8],
    verify: bool,
) -> Result<Index> {
    let len = start.first_chunk().copied().map_or(0, u64::from_le_bytes);
    let data_start = offset + index_end(HEADER, len, source.len() - offset)?;
    let text = source.read(offset + HEADER as u64..data_start)?;

    // No description is shorter than this. A search counts them far more cheaply than parsing would.
    const MIN_ENTRY_BYTES: usize = 48;
    if text.len() / MIN_ENTRY_BYTES > MAX_TENSORS
        && let count = memchr::memmem::find_iter(&text, b"\"data_offsets\"").count()
        && count > MAX_TENSORS + 2
    {
        return Err(too_many_tensors(count));
    }
    let index_checksum = record::read_index_checksum(&text, verify)?;
    let padding = padding::read(&text, verify)?;
    let text = &text[..padding.as_ref().map_or(text.len(), |padding| padding.json_len)];

    // One check of the whole is quicker than the parser's of each string.
    let invalid = |why: String| Error::Format(format!("the index is not valid: {why}"));
    let mut parser =
        serde_json::Deserializer::from_str(str::from_utf8(text).map_err(|error| invalid(error.to_string()))?);
    let mut visitor = IndexVisitor { index: Index::new(Format::Safetensors, source), failure: None };
    // A description usually takes about 100 bytes, and growing these would copy them again and again.
    let (index, expected) = (&mut visitor.index, (text.len() / 64).min(1 << 16));
    index.entries.reserve(expected);
    index.extents.reserve(2 * expected);
    index.names.reserve(24 * expected);
    if let Err(error) = parser.deserialize_map(&mut visitor).and_then(|()| parser.end()) {
        return Err(visitor.failure.unwrap_or_else(|| parse_error(error, invalid)));
    }
    let mut index = visitor.index;
    index.sort_by_name()?;
    index.check_sizes(None)?;
    index.sort_by_offset()?;
    check_coverage(&index, data_start, source.len() - data_start)?;
    index.move_data(data_start);
    // Burn saves in either layout, and does not say which.
    if index.labels.metadata.get("producer").is_none_or(|producer| producer != "burn") {
        index.labels.layout = Layout::PyTorch.into();
    }
    record::apply(&mut index, index_checksum)?;
    if let Some(padding) = padding {
        index.set_checksums(padding::CHUNK_LEN, padding.checksums, padding.index_checksum)?;
    }
    Ok(index)
}

fn too_many_tensors(count: usize) -> Error {
    err!(Limit, "the index lists more tensors than the limit of {MAX_TENSORS}").with_values(MAX_TENSORS, count)
}

/// The tensors must fill the data exactly, as the format demands.
fn check_coverage(index: &Index, data_start: u64, len: u64) -> Result<()> {
    let mut end = 0;
    for entry in index.order().iter().map(|&position| index.entry(position)) {
        if entry.bytes.start != end {
            let (name, start) = (index.name(entry), entry.bytes.start);
            return Err(err!(Format, "tensor {name:?}: its data starts at {start}, but that before it ends at {end}")
                .with_tensor(name)
                .with_values(end, start));
        }
        end = entry.bytes.end;
    }
    match end.cmp(&len) {
        Ordering::Equal => Ok(()),
        Ordering::Less => Err(err!(Format, "{} bytes follow the last tensor; the file is damaged", len - end)
            .with_values(data_start + end, data_start + len)),
        Ordering::Greater => Err(err!(Format, "the file is truncated: {} bytes are missing", end - len)
            .with_values(data_start + end, data_start + len)
            .with_remedy(Remedy::FetchAgain)),
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a tensor's dtype, shape and data_offsets")]
struct ParsedTensorInfo<'a> {
    #[serde(borrow)]
    dtype: JsonStr<'a>,
    #[serde(deserialize_with = "read_shape")]
    shape: Shape,
    data_offsets: [u64; 2],
}

/// It keeps one extent more than the limit, and no more.
fn read_shape<'a, D: Deserializer<'a>>(parser: D) -> Result<Shape, D::Error> {
    struct Extents;
    impl<'a> Visitor<'a> for Extents {
        type Value = Shape;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of extents")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut extents: A) -> Result<Shape, A::Error> {
            let mut shape = Shape::new();
            while let Some(extent) = extents.next_element()? {
                shape.extend((shape.len() <= MAX_RANK).then_some(extent));
            }
            Ok(shape)
        }
    }
    parser.deserialize_seq(Extents)
}

/// The index so far, and why the reading stopped if that is no fault of the JSON.
struct IndexVisitor {
    index: Index,
    failure: Option<Error>,
}

impl<'a> Visitor<'a> for &mut IndexVisitor {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(JsonStr(name)) = entries.next_key()? {
            if name == METADATA {
                // Our own three keys come on top.
                let members: Option<JsonObject<'_, String, { MAX_LABELS + 3 }>> = entries.next_value()?;
                self.index.has_empty_metadata = members.as_ref().is_some_and(JsonObject::is_empty);
                let metadata = &mut self.index.labels.metadata;
                metadata
                    .extend(members.unwrap_or_default().0.into_iter().map(|(JsonStr(key), text)| (key.into(), text)));
                if metadata.len() > MAX_LABELS + 3 {
                    return Err(A::Error::custom("it has metadata more than once"));
                }
                continue;
            }
            let description = entries.next_value().map_err(|error: A::Error| Error::Format(error.to_string()));
            if let Err(failure) = description.and_then(|description| self.add(&name, description)) {
                self.failure = Some(failure.about_tensor(&name));
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

impl IndexVisitor {
    fn add(&mut self, name: &str, description: ParsedTensorInfo<'_>) -> Result<()> {
        let ParsedTensorInfo { dtype: JsonStr(dtype), mut shape, data_offsets } = description;
        if self.index.entries.len() == MAX_TENSORS {
            return Err(too_many_tensors(MAX_TENSORS + 1));
        }
        if shape.len() > MAX_RANK {
            return Err(
                err!(Limit, "it has more dimensions than the limit of {MAX_RANK}").with_values(MAX_RANK, shape.len())
            );
        }
        let encoding = match DTYPES.iter().find(|(spelling, _)| *spelling == dtype) {
            Some(&(_, dtype)) => encoding(dtype, &mut shape),
            None => Encoding::Unreadable(format!("its dtype {dtype:?} is not supported").into()),
        };
        let first = self.index.extents.len() as u32;
        self.index.extents.extend(shape);
        let shape = first..self.index.extents.len() as u32;
        let entry = Entry::new(&mut self.index, name, shape, encoding, data_offsets)?;
        self.index.entries.push(entry);
        Ok(())
    }
}

/// The file counts the numbers in a row of a packed dtype, and we count its bytes.
fn encoding(dtype: DType, shape: &mut [usize]) -> Encoding {
    let Some(bits) = dtype.packed_bits() else { return Encoding::plain(dtype) };
    match shape.last_mut().and_then(|row| Some((row.checked_mul(bits)?, row))) {
        Some((row_bits, row)) if row_bits.is_multiple_of(8) => {
            *row = row_bits / 8;
            Encoding::plain(dtype)
        }
        _ => Encoding::Unreadable(format!("its rows of {bits}-bit numbers do not fill whole bytes").into()),
    }
}
