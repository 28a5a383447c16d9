//! The header and the index of a file that we write.

use serde::Serialize;

use super::{DTYPES, HEADER, METADATA, record};
use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::common::write_plan::{Head, Placement, Placements, SAVE_AS_FLOAT64};
use crate::formats::{Labels, TensorToWrite};
use crate::tensor::{DType, Shape};

/// What the data starts at a multiple of. JAX shares only memory that is aligned so.
pub(super) const DATA_ALIGNMENT: usize = 64;
/// The longest index that the official library reads.
const OFFICIAL_LIMIT: usize = 100_000_000;

#[derive(Serialize)]
struct WrittenTensorInfo<'a> {
    dtype: &'a str,
    shape: &'a [usize],
    data_offsets: [u64; 2],
}

/// A dtype and a shape as a file spells them.
pub(crate) fn spell(dtype: DType, shape: &[usize]) -> Result<(&'static str, Shape)> {
    let mut shape = Shape::from_slice(shape);
    let Some((name, _)) = DTYPES.iter().find(|(_, known)| *known == dtype) else {
        return Err(match dtype == DType::Quantized {
            true => err!(Type, "safetensors has no quantized tensors").with_remedy(Remedy::DequantizeOrUseBurnpack),
            false => err!(Type, "safetensors has no {dtype}").with_remedy(SAVE_AS_FLOAT64),
        });
    };
    if let Some(bits) = dtype.packed_bits() {
        match shape.last_mut() {
            Some(row) if row.checked_mul(8).is_some_and(|row| row.is_multiple_of(bits)) => *row = *row * 8 / bits,
            _ => bail!(Value, "the rows of shape {shape:?} are no whole number of {bits}-bit numbers"),
        }
    }
    Ok((name, shape))
}

/// Refuses a tensor that the format cannot hold.
pub(super) fn check(tensor: &TensorToWrite<'_>) -> Result<()> {
    if tensor.name == METADATA {
        bail!(Value, "safetensors keeps this name for its metadata");
    }
    spell(tensor.encoding.dtype()?, tensor.shape).map(drop)
}

/// The format allows no padding. So where a tensor would be misaligned, those of odd lengths move to the end.
pub(super) fn reorder(order: &mut [usize], tensors: &[TensorToWrite<'_>], lens: &[usize]) {
    let mut offset = 0usize;
    let is_aligned = |&position: &usize| {
        let start = offset;
        offset = start.wrapping_add(lens[position]);
        start.is_multiple_of(tensors[position].encoding.dtype().map_or(1, DType::size))
    };
    if !order.iter().all(is_aligned) {
        order.sort_by_key(|&position| std::cmp::Reverse(lens[position].trailing_zeros().min(3)));
    }
}

pub(super) fn write_head(tensors: &[TensorToWrite<'_>], placements: &Placements, labels: &Labels) -> Result<Head> {
    let mut bytes = vec![0; HEADER];
    let checksums_at = record::write(&mut bytes, tensors, labels, placements.chunks).map_err(unwritable)?;
    for (key, text) in labels.metadata.iter().filter(|(key, _)| !record::is_reserved(key)) {
        add_member(&mut bytes, key, text)?;
    }
    bytes.push(b'}');
    for (position, tensor) in tensors.iter().enumerate().filter(|(position, tensor)| tensor.leader == *position) {
        add_tensor(&mut bytes, tensor, placements.each[position])?;
    }
    bytes.push(b'}');
    Ok(finish_head(bytes, DATA_ALIGNMENT, checksums_at))
}

/// Pads a header and its index to a multiple of `alignment`, and fills in the header.
pub(super) fn finish_head(mut bytes: Vec<u8>, alignment: usize, checksums_at: usize) -> Head {
    bytes.resize(bytes.len().next_multiple_of(alignment), b' ');
    let len = bytes.len() - HEADER;
    bytes[..HEADER].copy_from_slice(&(len as u64).to_le_bytes());
    Head { data_start: bytes.len() as u64, bytes, checksums_at }
}

/// A warning if the official library will not read the file.
pub(super) fn warnings(head: &Head, _: &Placements) -> Vec<String> {
    let len = head.bytes.len() - HEADER;
    let warning = (len > OFFICIAL_LIMIT).then(|| {
        format!(
            "the file has {len} bytes of index, and the safetensors library reads at most {OFFICIAL_LIMIT}; \
             shard it with max_shard_size"
        )
    });
    warning.into_iter().collect()
}

pub(super) fn add_tensor(json: &mut Vec<u8>, tensor: &TensorToWrite<'_>, placement: Placement) -> Result<()> {
    let ((dtype, shape), Placement { offset, len, .. }) = (spell(tensor.encoding.dtype()?, tensor.shape)?, placement);
    add_member(
        json,
        tensor.name,
        &WrittenTensorInfo { dtype, shape: &shape, data_offsets: [offset, offset + len as u64] },
    )
}

/// Adds to the JSON object that `json` ends in.
pub(super) fn add_member(json: &mut Vec<u8>, key: &str, value: &impl Serialize) -> Result<()> {
    if !json.ends_with(b"{") {
        json.push(b',');
    }
    serde_json::to_writer(&mut *json, key).map_err(unwritable)?;
    json.push(b':');
    serde_json::to_writer(json, value).map_err(unwritable)
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::Value(format!("the index cannot be written: {error}"))
}
