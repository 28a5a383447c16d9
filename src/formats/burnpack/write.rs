//! The header and the index of a file that we write.

use super::{ALIGNMENT, HEADER, MAGIC, VERSION, dtype, record};
use crate::error::{Remedy, Result, err};
use crate::formats::common::cbor::CborWriter;
use crate::formats::common::write_plan::{Head, Placement, Placements, SAVE_AS_FLOAT64};
use crate::formats::{Labels, TensorToWrite};
use crate::prelude::*;
use crate::tensor::quant::Packing;
use crate::tensor::{DType, ParamId, Scalar};

/// Refuses a tensor that the format cannot hold.
pub(super) fn check(tensor: &TensorToWrite<'_>) -> Result<()> {
    let dtype = tensor.encoding.dtype()?;
    if dtype == DType::C128 {
        Err(err!(Type, "Burnpack has no complex128").with_remedy(SAVE_AS_FLOAT64))
    } else if !super::dtype::is_known(dtype) {
        Err(err!(Type, "Burnpack has no {dtype}").with_remedy(Remedy::advice("save to a .safetensors file")))
    } else {
        Ok(())
    }
}

pub(super) fn write_head(tensors: &[TensorToWrite<'_>], placements: &Placements, labels: &Labels) -> Result<Head> {
    let mut writer = CborWriter(vec![0; HEADER]);
    writer.0.reserve(128 * tensors.len());
    write_index(&mut writer, tensors, placements, labels)?;
    let (ties, packed_flat) = (ties(tensors), packed_flat(tensors));
    let checksums_at = record::write(&mut writer, labels, &ties, &packed_flat, placements.chunks);
    let CborWriter(mut bytes) = writer;
    // An index too long for this is past our limit too, which the caller checks.
    let index_len = (bytes.len() - HEADER) as u32;
    bytes[..HEADER].copy_from_slice(&[MAGIC.as_slice(), &VERSION.to_le_bytes(), &index_len.to_le_bytes()].concat());
    Ok(Head { data_start: (bytes.len() as u64).next_multiple_of(ALIGNMENT), bytes, checksums_at })
}

/// Writes all of the index but our record, which follows.
fn write_index(
    writer: &mut CborWriter,
    tensors: &[TensorToWrite<'_>],
    placements: &Placements,
    labels: &Labels,
) -> Result<()> {
    let Labels { metadata, scalars, .. } = labels;
    writer.map(2 + usize::from(!metadata.is_empty()) + usize::from(!scalars.is_empty()));
    writer.str("tensors").map(tensors.len());
    for &position in &placements.by_name {
        let (tensor, Placement { offset, len, .. }) = (&tensors[position], placements.each[position]);
        dtype::write(writer.str(tensor.name).map(3 + usize::from(tensor.id.is_some())).str("dtype"), &tensor.encoding)?;
        writer.str("shape").usize_array(tensor.shape);
        writer.str("data_offsets").array(&[offset, offset + len as u64], |writer, &offset| writer.u64(offset));
        if let Some(ParamId(id)) = tensor.id {
            writer.str("param_id").u64(id);
        }
    }
    if !metadata.is_empty() {
        writer.str("metadata").map(metadata.len());
    }
    for (key, text) in metadata {
        writer.str(key).str(text);
    }
    if !scalars.is_empty() {
        writer.str("scalars").map(scalars.len());
    }
    for (name, scalar) in scalars {
        writer.str(name).map(1);
        match *scalar {
            Scalar::Int(value) => writer.str("Int").i64(value),
            Scalar::UInt(value) => writer.str("UInt").u64(value),
            Scalar::Float(value) => writer.str("Float").f64(value),
            Scalar::Bool(value) => writer.str("Bool").bool(value),
        };
    }
    Ok(())
}

/// A line for each of Burn's limits that the file passes.
pub(super) fn warnings(head: &Head, placements: &Placements) -> Vec<String> {
    let largest = placements.each.iter().map(|placement| placement.len as u64).max().unwrap_or(0);
    let limits = [
        ("bytes of index", (head.bytes.len() - HEADER) as u64, 100 << 20),
        ("tensors", placements.each.len() as u64, 100_000),
        ("bytes in one tensor", largest, 10 << 30),
        ("bytes", head.data_start + placements.data_len, 100 << 30),
    ];
    let warning = |(what, found, limit)| {
        format!("the file has {found} {what}, and Burn reads at most {limit}; for Burn, shard it with max_shard_size")
    };
    limits.into_iter().filter(|(_, found, limit)| found > limit).map(warning).collect()
}

/// The quantized tensors that are packed flat. Only their source file told that, so the record must keep it.
fn packed_flat<'a>(tensors: &[TensorToWrite<'a>]) -> Vec<&'a str> {
    let is_flat = |tensor: &&TensorToWrite<'_>| {
        tensor.encoding.burn_format().is_some_and(|format| format.packing == Some(Packing::Flat))
    };
    tensors.iter().filter(is_flat).map(|tensor| tensor.name).collect()
}

/// The names in each group of tied tensors, with the leader first.
fn ties<'a>(tensors: &[TensorToWrite<'a>]) -> Vec<Vec<&'a str>> {
    let mut groups = alloc::collections::BTreeMap::new();
    for (_, tensor) in tensors.iter().enumerate().filter(|(position, tensor)| tensor.leader != *position) {
        groups.entry(tensor.leader).or_insert_with(|| vec![tensors[tensor.leader].name]).push(tensor.name);
    }
    groups.into_values().collect()
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::*;
    use crate::formats::{Format, WritePlan};
    use crate::tensor::Encoding;

    #[test]
    fn a_tensor_past_burns_limit_gets_a_warning_that_names_sharding() {
        let warnings = |shape: &[usize]| {
            let tensor = TensorToWrite { name: "w", encoding: Encoding::plain(DType::U8), shape, id: None, leader: 0 };
            WritePlan::new(Format::Burnpack, &[tensor], &Labels::default()).unwrap().warnings
        };
        assert!(warnings(&[10 << 30]).is_empty());
        assert!(warnings(&[(10 << 30) + 1])[0].contains("shard"));
        assert_eq!(warnings(&[101 << 30]).len(), 2);
    }
}
