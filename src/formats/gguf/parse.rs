//! The index of one GGUF file.

use std::sync::Arc;

use super::input::Input;
use super::metadata;
use crate::error::{Result, bail, err};
use crate::formats::common::cursor::truncated;
use crate::formats::common::head::check_count;
use crate::formats::{Codec, Derivation, Entry, Format, Index, Layout};
use crate::io::Source;
use crate::limits::{MAX_LABELS, MAX_RANK, MAX_TENSORS};
use crate::tensor::quant::{GgmlType, QuantFormat};
use crate::tensor::{DType, Encoding, Geometry, Scalar, Shape, byte_len};

const ALIGNMENT: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

const PLAIN: [(u32, DType); 8] = [
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
];

/// A file whose index has been read. Its tensors' offsets still count from the start of the data.
pub(super) struct Parsed {
    pub index: Index,
    /// The one that the file declares.
    pub alignment: Option<u64>,
    index_end: u64,
    is_big_endian: bool,
}

pub(super) fn parse(source: &Arc<Source>) -> Result<Parsed> {
    let (mut input, mut index) = (Input::open(source)?, Index::new(Format::Gguf, source));
    let (tensors, keys) = (input.usize()?, input.usize()?);
    check_count(tensors, MAX_TENSORS, "tensors")?;
    check_count(keys, MAX_LABELS, "entries of metadata")?;
    index.labels.layout = Layout::PyTorch.into();
    metadata::read(&mut input, keys, &mut index.labels)?;
    let alignment = match index.labels.scalars.get(ALIGNMENT) {
        Some(&Scalar::UInt(alignment)) if alignment.is_power_of_two() && alignment <= u32::MAX.into() => {
            Some(alignment)
        }
        None if !index.labels.metadata.contains_key(ALIGNMENT) => None,
        Some(_) | None => bail!(Format, "its {ALIGNMENT:?} is not a uint32 and a power of two"),
    };
    for _ in 0..tensors {
        let name = input.name()?;
        let entry = read_entry(&mut input, &mut index, &name).map_err(|error| error.about_tensor(&name))?;
        index.entries.push(entry);
    }
    Ok(Parsed { index, alignment, index_end: input.cursor.position, is_big_endian: input.is_big_endian })
}

fn read_entry(input: &mut Input<'_>, index: &mut Index, name: &str) -> Result<Entry> {
    let rank = input.u32()? as usize;
    check_count(rank, MAX_RANK, "dimensions")?;
    input.cursor.charge((rank * size_of::<u64>()) as u64)?;
    // The file lists the innermost dimension first.
    let mut shape = (0..rank).map(|_| input.usize()).collect::<Result<Shape>>()?;
    shape.reverse();
    // Any tensor may be cast to the widest dtype.
    if byte_len(&shape, size_of::<f64>()).is_err() {
        bail!(Format, "its shape {shape:?} is too large to address");
    }
    let (id, offset) = (input.u32()?, input.u64()?);
    let plain = PLAIN.iter().find(|(known, _)| *known == id).map(|&(_, dtype)| dtype);
    let encoding = match (plain, GgmlType::from_id(id)) {
        (None, None) => Encoding::Unreadable(format!("the GGUF type {id} is unknown").into()),
        // Writers get these as bytes, and do not all swap them.
        (None | Some(DType::BF16), _) if input.is_big_endian => {
            Encoding::Unreadable("bfloat16 and quantized tensors cannot be read from a big-endian file".into())
        }
        (Some(dtype), _) => Encoding::plain(dtype),
        (None, Some(kind)) if kind.shape_of_bytes(&shape).is_some() => {
            Encoding::Quantized(QuantFormat::Ggml(kind).into())
        }
        (None, Some(kind)) => {
            bail!(Format, "the rows of shape {shape:?} are not whole {} blocks of {}", kind.name(), kind.block_len())
        }
    };
    let len = encoding.stored_len(&shape).unwrap_or(0) as u64;
    match offset.checked_add(len).filter(|&end| end <= isize::MAX as u64) {
        Some(end) => Ok(Entry { bytes: offset..end, ..index.new_entry(name, &shape, encoding) }),
        None => bail!(Format, "its offset {offset} lies outside any file"),
    }
}

impl Parsed {
    /// Finds the data, and checks that all of it is there.
    ///
    /// Of a split model, only the first part declares an alignment. Some writers pad the others to it too, and others
    /// do not, so this file's length decides whether that `inherited` one holds.
    pub fn finish(self, inherited: Option<u64>) -> Result<Index> {
        let Self { mut index, alignment, index_end, is_big_endian } = self;
        let file_len = index.files[0].source.len();
        let data_len = index.entries.iter().map(|entry| entry.bytes.end).max().unwrap_or(0);
        let explains_len =
            |&alignment: &u64| index_end.next_multiple_of(alignment) + data_len.next_multiple_of(alignment) == file_len;
        let unexplained = inherited.filter(|alignment| !explains_len(alignment) && !explains_len(&DEFAULT_ALIGNMENT));
        if let Some(other) = unexplained.filter(|&other| alignment.is_none() && other != DEFAULT_ALIGNMENT) {
            bail!(Format, "its length fits neither the first part's alignment, {other}, nor {DEFAULT_ALIGNMENT}");
        }
        let alignment = alignment.or(inherited.filter(explains_len)).unwrap_or(DEFAULT_ALIGNMENT);
        if let Some(entry) = index.entries.iter().find(|entry| !entry.bytes.start.is_multiple_of(alignment)) {
            let error = err!(Format, "its offset {} is no multiple of the alignment, {alignment}", entry.bytes.start);
            return Err(error.about_tensor(index.name(entry)));
        }
        let start = index_end.next_multiple_of(alignment);
        if data_len > 0 && start + data_len > file_len {
            return Err(truncated(start + data_len, file_len));
        }
        index.move_data(start.min(file_len));
        index.sort_by_name()?;
        index.sort_by_offset()?;
        index.keep_order();
        if is_big_endian {
            swap_bytes(&mut index);
        }
        Ok(index)
    }
}

/// Has each plain tensor decoded from big-endian bytes.
fn swap_bytes(index: &mut Index) {
    for position in 0..index.entries.len() {
        let entry = index.entries[position].clone();
        let Encoding::Dense(dtype, _) = entry.encoding else { continue };
        let (name, view) = (index.name(&entry).to_owned(), Geometry::contiguous(index.shape(&entry)));
        let base = index.add_base(&name, DType::U8, entry.bytes.clone(), None);
        let codec = Codec { is_big_endian: true, ..Codec::plain(dtype, view.numel()) };
        let derivation = Some(Box::new(Derivation::Decoded(base, codec, view)));
        index.entries[position] = Entry { bytes: 0..0, derivation, ..entry };
    }
}
