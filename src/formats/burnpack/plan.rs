//! The offsets and the index of a file, worked out before any data is made.

use minicbor::Encoder;

use super::cbor::{Writer, Written};
use super::{ALIGNMENT, HEADER, MAGIC, VERSION, dtype, record};
use crate::error::{Error, Result, bail};
use crate::formats::Labels;
use crate::io::CHUNK;
use crate::limits::{MAX_INDEX_BYTES, MAX_TENSORS};
use crate::tensor::quant::Packing;
use crate::tensor::{Encoding, ParamId, Scalar};

/// One tensor to be written.
pub(crate) struct Planned<'a> {
    pub name: &'a str,
    pub encoding: Encoding,
    pub shape: &'a [usize],
    pub id: Option<ParamId>,
    /// The position of the first tensor that this one is tied with; its own if there is none before it.
    pub leader: usize,
}

/// Where a tensor's bytes go.
#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    len: usize,
    first_sum: usize,
}

/// A file's header and index, complete but for the checksums.
pub(crate) struct Plan {
    head: Vec<u8>,
    sums_at: usize,
    places: Vec<Place>,
    data_len: u64,
}

impl Plan {
    /// Lays the data out in the order of `tensors`.
    pub fn new(tensors: &[Planned<'_>], labels: &Labels) -> Result<Self> {
        if tensors.len() > MAX_TENSORS {
            bail!(Limit, "{} tensors are more than the limit of {MAX_TENSORS} in one file", tensors.len());
        }
        let mut places: Vec<Place> = Vec::with_capacity(tensors.len());
        let mut data_len = 0u64;
        for (position, tensor) in tensors.iter().enumerate() {
            if tensor.leader != position {
                places.push(places[tensor.leader]);
                continue;
            }
            let len = tensor.encoding.stored_len(tensor.shape).map_err(|error| error.about_tensor(tensor.name))?;
            let offset = data_len.next_multiple_of(ALIGNMENT);
            data_len = offset + len as u64;
            if data_len / CHUNK as u64 > (MAX_INDEX_BYTES / 8) as u64 {
                bail!(
                    Limit,
                    "the checksums of {data_len} bytes would take the index past its limit of {MAX_INDEX_BYTES} bytes"
                );
            }
            places.push(Place { offset, len, first_sum: 0 });
        }

        let mut by_name: Vec<(&str, usize)> = tensors.iter().map(|tensor| tensor.name).zip(0..).collect();
        by_name.sort_by_key(|&(name, _)| name);
        if let Some(pair) = by_name.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            bail!(Value, "two tensors are named {:?}", pair[0].0);
        }
        let mut chunks = 0;
        for &(_, position) in by_name.iter().filter(|&&(_, position)| tensors[position].leader == position) {
            places[position].first_sum = chunks;
            chunks += places[position].len.div_ceil(CHUNK);
        }

        let mut plan = Self { head: Vec::new(), sums_at: 0, places, data_len };
        let mut writer = Encoder::new(vec![0; HEADER]);
        writer.writer_mut().reserve(128 * tensors.len());
        plan.write_index(&mut writer, tensors, &by_name, labels)
            .and_then(|()| {
                record::write(
                    &mut writer,
                    &labels.layout,
                    &ties(tensors),
                    &packed_flat(tensors),
                    chunks,
                    &mut plan.sums_at,
                )
            })
            .map_err(|error| Error::Value(format!("the index cannot be written: {error}")))?;
        plan.head = writer.into_writer();
        let index_len = plan.head.len() - HEADER;
        if index_len > MAX_INDEX_BYTES {
            bail!(Limit, "the index would take {index_len} bytes, more than the limit of {MAX_INDEX_BYTES}");
        }
        plan.head[..HEADER]
            .copy_from_slice(&[MAGIC.as_slice(), &VERSION.to_le_bytes(), &(index_len as u32).to_le_bytes()].concat());
        Ok(plan)
    }

    /// Writes all of the index but our record, which follows.
    fn write_index(
        &self,
        writer: &mut Writer,
        tensors: &[Planned<'_>],
        by_name: &[(&str, usize)],
        labels: &Labels,
    ) -> Written {
        let Labels { metadata, scalars, .. } = labels;
        writer.map(2 + u64::from(!metadata.is_empty()) + u64::from(!scalars.is_empty()))?;
        writer.str("tensors")?.map(tensors.len() as u64)?;
        for &(name, position) in by_name {
            let (tensor, Place { offset, len, .. }) = (&tensors[position], self.places[position]);
            dtype::write(writer.str(name)?.map(3 + u64::from(tensor.id.is_some()))?.str("dtype")?, &tensor.encoding)?;
            writer.str("shape")?.encode(tensor.shape)?.str("data_offsets")?.encode([offset, offset + len as u64])?;
            if let Some(ParamId(id)) = tensor.id {
                writer.str("param_id")?.u64(id)?;
            }
        }
        if !metadata.is_empty() {
            writer.str("metadata")?.encode(metadata)?;
        }
        if !scalars.is_empty() {
            writer.str("scalars")?.map(scalars.len() as u64)?;
        }
        for (name, scalar) in scalars {
            writer.str(name)?.map(1)?;
            match *scalar {
                Scalar::Int(value) => writer.str("Int")?.i64(value)?,
                Scalar::UInt(value) => writer.str("UInt")?.u64(value)?,
                Scalar::Float(value) => writer.str("Float")?.f64(value)?,
                Scalar::Bool(value) => writer.str("Bool")?.bool(value)?,
            };
        }
        Ok(())
    }

    fn data_start(&self) -> u64 {
        (self.head.len() as u64).next_multiple_of(ALIGNMENT)
    }

    pub fn file_len(&self) -> u64 {
        self.data_start() + self.data_len
    }

    /// Where in the file the tensor at `position` goes, and its length.
    pub fn extent(&self, position: usize) -> (u64, usize) {
        (self.data_start() + self.places[position].offset, self.places[position].len)
    }

    /// Enters the checksums of the chunks of the tensor at `position`.
    pub fn set_sums(&mut self, position: usize, sums: &[[u8; 8]]) {
        let start = self.sums_at + self.places[position].first_sum * 8;
        self.head[start..start + sums.len() * 8].copy_from_slice(sums.as_flattened());
    }

    /// The header and the index, once all checksums are in.
    pub fn seal(mut self) -> Vec<u8> {
        record::seal(&mut self.head);
        self.head
    }

    /// A line for each of Burn's limits that the file passes.
    pub fn burn_warnings(&self) -> Vec<String> {
        let largest = self.places.iter().map(|place| place.len as u64).max().unwrap_or(0);
        let limits = [
            ("bytes of index", (self.head.len() - HEADER) as u64, 100 << 20),
            ("tensors", self.places.len() as u64, 100_000),
            ("bytes in one tensor", largest, 10 << 30),
            ("bytes", self.file_len(), 100 << 30),
        ];
        let warning = |(what, found, limit)| {
            format!(
                "the file has {found} {what}, and Burn reads at most {limit}; for Burn, shard the state over several files"
            )
        };
        limits.into_iter().filter(|(_, found, limit)| found > limit).map(warning).collect()
    }
}

/// The quantized tensors that are known to be packed flat only from the file that they came from.
fn packed_flat<'a>(tensors: &[Planned<'a>]) -> Vec<&'a str> {
    let is_flat = |tensor: &&Planned<'_>| matches!(&tensor.encoding, Encoding::Quantized(format) if format.packing == Some(Packing::Flat));
    tensors.iter().filter(is_flat).map(|tensor| tensor.name).collect()
}

/// The names in each group of tied tensors, with the leader first.
fn ties<'a>(tensors: &[Planned<'a>]) -> Vec<Vec<&'a str>> {
    let mut groups = std::collections::BTreeMap::new();
    for (_, tensor) in tensors.iter().enumerate().filter(|(position, tensor)| tensor.leader != *position) {
        groups.entry(tensor.leader).or_insert_with(|| vec![tensors[tensor.leader].name]).push(tensor.name);
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn a_tensor_past_burns_limit_gets_a_warning_that_names_sharding() {
        let warnings = |shape: &[usize]| {
            let tensor = Planned { name: "w", encoding: Encoding::plain(DType::U8), shape, id: None, leader: 0 };
            Plan::new(&[tensor], &Labels::default()).unwrap().burn_warnings()
        };
        assert!(warnings(&[10 << 30]).is_empty());
        assert!(warnings(&[(10 << 30) + 1])[0].contains("shard"));
        assert_eq!(warnings(&[101 << 30]).len(), 2);
    }
}
