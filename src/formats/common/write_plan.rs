//! The offsets and the index of a file, worked out before any data is made.

use core::ops::Range;

use super::head::check_count;
use super::index::sorting;
use super::table::FormatWriter;
use crate::error::{Remedy, Result, err};
use crate::formats::{Format, Labels};
use crate::io::CHUNK;
use crate::limits::{MAX_INDEX_BYTES, MAX_LABELS, MAX_TENSORS};
use crate::prelude::*;
use crate::tensor::{Encoding, ParamId};

/// The remedy for complex128, which no written format has.
pub(in crate::formats) const SAVE_AS_FLOAT64: Remedy = Remedy::advice("save its view as float64");

/// One tensor to be written.
pub(crate) struct TensorToWrite<'a> {
    pub name: &'a str,
    pub encoding: Encoding,
    pub shape: &'a [usize],
    pub id: Option<ParamId>,
    /// The position of the first tensor that this one is tied with; its own if there is none before it.
    pub leader: usize,
}

/// Where a tensor's bytes go.
#[derive(Clone, Copy, Default)]
pub(in crate::formats) struct Placement {
    pub offset: u64,
    pub len: usize,
    first_checksum: usize,
}

/// Where all the tensors go.
pub(in crate::formats) struct Placements {
    pub each: Vec<Placement>,
    /// The positions of the tensors that have bytes of their own, in the order of those.
    pub order: Vec<usize>,
    /// The positions, in the order of the names.
    pub by_name: Vec<usize>,
    pub chunks: usize,
    pub data_len: u64,
}

/// A header and an index, with zeros where the checksums go.
pub(in crate::formats) struct Head {
    pub bytes: Vec<u8>,
    pub checksums_at: usize,
    pub data_start: u64,
}

/// A file's header and index, complete but for the checksums.
pub(crate) struct WritePlan {
    writer: &'static FormatWriter,
    head: Head,
    placements: Vec<Placement>,
    data_len: u64,
    /// The positions of the tensors that have bytes of their own, in the order of those.
    pub order: Vec<usize>,
    /// A line for each of the limits of the format's own library that the file passes.
    pub warnings: Vec<String>,
}

fn refuse_ggml(tensor: &TensorToWrite<'_>) -> Result<()> {
    let Some(kind) = tensor.encoding.ggml_type() else { return Ok(()) };
    Err(err!(Type, "only a GGUF file can hold {} blocks", kind.name()).with_remedy(Remedy::Dequantize))
}

impl WritePlan {
    pub fn new(format: Format, tensors: &[TensorToWrite<'_>], labels: &Labels) -> Result<Self> {
        Self::with_writer(format.try_writer()?, tensors, labels)
    }

    pub(in crate::formats) fn with_writer(
        writer: &'static FormatWriter,
        tensors: &[TensorToWrite<'_>],
        labels: &Labels,
    ) -> Result<Self> {
        if tensors.len() > MAX_TENSORS {
            return Err(err!(Limit, "{} tensors are more than the limit of {MAX_TENSORS} in one file", tensors.len())
                .with_values(MAX_TENSORS, tensors.len()));
        }
        check_count(labels.metadata.len(), MAX_LABELS, "entries of metadata")?;
        check_count(labels.scalars.len(), MAX_LABELS, "scalars")?;
        check_count(labels.layout.paths.len(), MAX_LABELS, "layouts")?;
        let len = |tensor: &TensorToWrite<'_>| {
            refuse_ggml(tensor)
                .and_then(|()| (writer.check)(tensor))
                .and_then(|()| tensor.encoding.stored_len(tensor.shape))
                .map_err(|error| error.about_tensor(tensor.name))
        };
        let lens = tensors.iter().map(len).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<_> = (0..tensors.len()).filter(|&position| tensors[position].leader == position).collect();
        (writer.reorder)(&mut order, tensors, &lens);
        let placements = Placements::new(tensors, &lens, order, writer.alignment)?;
        let head = (writer.write_head)(tensors, &placements, labels)?;
        if head.bytes.len() > MAX_INDEX_BYTES {
            return Err(err!(
                Limit,
                "the index would take {} bytes, more than the limit of {MAX_INDEX_BYTES}",
                head.bytes.len()
            )
            .with_values(MAX_INDEX_BYTES, head.bytes.len()));
        }
        let warnings = (writer.warnings)(&head, &placements);
        let Placements { each, order, data_len, .. } = placements;
        Ok(Self { writer, head, placements: each, data_len, order, warnings })
    }

    pub fn file_len(&self) -> u64 {
        self.head.data_start + self.data_len
    }

    /// Where in the file the tensor at `position` goes.
    pub fn extent(&self, position: usize) -> Range<u64> {
        let Placement { offset, len, .. } = self.placements[position];
        self.head.data_start + offset..self.head.data_start + offset + len as u64
    }

    /// Enters checksums of the tensor at `position`, from its `first`th chunk on.
    pub fn set_checksums(&mut self, position: usize, first: usize, checksums: &[[u8; 8]]) {
        let first = self.placements[position].first_checksum + first;
        (self.writer.set_checksums)(&mut self.head.bytes[self.head.checksums_at..], first, checksums);
    }

    /// The header and the index, once all checksums are in, and their own checksum.
    pub fn finish(mut self) -> (Vec<u8>, u64) {
        let index_checksum = (self.writer.set_index_checksum)(&mut self.head.bytes);
        (self.head.bytes, index_checksum)
    }
}

impl Placements {
    fn new(tensors: &[TensorToWrite<'_>], lens: &[usize], order: Vec<usize>, alignment: u64) -> Result<Self> {
        let (mut each, mut data_len) = (vec![Placement::default(); tensors.len()], 0u64);
        for &position in &order {
            let (offset, len) = (data_len.next_multiple_of(alignment), lens[position]);
            data_len = offset + len as u64;
            // A checksum takes at most 16 bytes, as hexadecimal digits.
            let table_len = data_len / CHUNK as u64 * 16;
            if table_len > MAX_INDEX_BYTES as u64 {
                return Err(err!(
                    Limit,
                    "the checksums of {data_len} bytes would take the index past its limit of {MAX_INDEX_BYTES} bytes"
                )
                .with_values(MAX_INDEX_BYTES, table_len));
            }
            each[position] = Placement { offset, len, first_checksum: 0 };
        }
        let by_name = sorting::by_name(tensors.len(), |position| tensors[position].name).map_err(|twice| {
            err!(Value, "two tensors are named {:?}", tensors[twice].name).with_tensor(tensors[twice].name)
        })?;
        let mut chunks = 0;
        for &position in by_name.iter().filter(|&&position| tensors[position].leader == position) {
            each[position].first_checksum = chunks;
            chunks += each[position].len.div_ceil(CHUNK);
        }
        tensors.iter().enumerate().for_each(|(position, tensor)| each[position] = each[tensor.leader]);
        Ok(Self { each, order, by_name, chunks, data_len })
    }
}
