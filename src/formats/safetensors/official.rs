//! The index and the order of data that the official library writes, for `fatwood.safetensors`.

use std::collections::BTreeMap;

use super::write::{self, DATA_ALIGNMENT};
use super::{DTYPES, HEADER, METADATA, WRITER, padding, record};
use crate::error::Result;
use crate::formats::common::table::FormatWriter;
use crate::formats::common::write_plan::{Head, Placements};
use crate::formats::{Labels, TensorToWrite, WritePlan};

/// Plans a file whose JSON and data are the official library's. Without `checksums`, so is every byte.
pub(crate) fn plan(
    tensors: &[TensorToWrite<'_>],
    metadata: Option<BTreeMap<String, String>>,
    checksums: bool,
) -> Result<WritePlan> {
    let writer = match (checksums, metadata.is_some()) {
        (true, true) => &const { writer::<true, true>() },
        (true, false) => &const { writer::<true, false>() },
        (false, true) => &const { writer::<false, true>() },
        (false, false) => &const { writer::<false, false>() },
    };
    let mut metadata = metadata.unwrap_or_default();
    metadata.retain(|key, _| !record::is_reserved(key));
    WritePlan::with_writer(writer, tensors, &Labels { metadata, ..Labels::default() })
}

const fn writer<const CHECKSUMS: bool, const HAS_METADATA: bool>() -> FormatWriter {
    let base = FormatWriter { reorder, write_head: write_head::<CHECKSUMS, HAS_METADATA>, ..WRITER };
    match CHECKSUMS {
        true => FormatWriter {
            set_checksums: padding::set_checksums,
            set_index_checksum: padding::set_index_checksum,
            ..base
        },
        false => FormatWriter { set_checksums: |_, _, _| {}, set_index_checksum: |_| 0, ..base },
    }
}

/// By dtype, the widest first, and then by name.
fn reorder(order: &mut [usize], tensors: &[TensorToWrite<'_>], _: &[usize]) {
    order.sort_by_cached_key(|&position| {
        let TensorToWrite { name, encoding, .. } = &tensors[position];
        let dtype = encoding.dtype().ok();
        (DTYPES.iter().position(|&(_, known)| Some(known) == dtype), *name)
    });
}

fn write_head<const CHECKSUMS: bool, const HAS_METADATA: bool>(
    tensors: &[TensorToWrite<'_>],
    placements: &Placements,
    labels: &Labels,
) -> Result<Head> {
    let mut bytes = vec![0; HEADER];
    bytes.push(b'{');
    if HAS_METADATA {
        write::add_member(&mut bytes, METADATA, &labels.metadata)?;
    }
    for &position in &placements.order {
        write::add_tensor(&mut bytes, &tensors[position], placements.each[position])?;
    }
    bytes.push(b'}');
    let checksums_at = bytes.len();
    if CHECKSUMS {
        padding::write(&mut bytes, placements.chunks);
    }
    Ok(write::finish_head(bytes, if CHECKSUMS { DATA_ALIGNMENT } else { HEADER }, checksums_at))
}
