//! From a model to an index of its tensors.

use std::ops::Range;
use std::sync::Arc;

use super::external::{FileNumbers, open_files};
use super::graph::{Found, Scope};
use super::metadata;
use super::tensor::{Data, ElementType, TensorProto};
use super::unpack::{Unpacking, fixed_type, wrong_count};
use super::wire::Message;
use crate::error::{Error, Result, bail, err};
use crate::formats::common::cursor::{Cursor, truncated};
use crate::formats::common::head::check_count;
use crate::formats::{Codec, Derivation, Entry, Format, Ignored, Index, Layout};
use crate::io::{Folder, Source};
use crate::limits::MAX_TENSORS;
use crate::tensor::{DType, Encoding, Geometry, byte_len};

pub(super) fn read_index(source: &Arc<Source>, folder: Option<&dyn Folder>) -> Result<Index> {
    let mut index = Index::new(Format::Onnx, source);
    index.labels.layout = Layout::PyTorch.into();
    let tensors = read_model(source, &mut index)?;
    check_count(tensors.len(), MAX_TENSORS, "tensors")?;
    let files = open_files(&tensors, folder, &mut index)?;
    for tensor in &tensors {
        if tensor.holds_strings() {
            index.ignored.push(Ignored::unread(&tensor.name, "a tensor of strings"));
            continue;
        }
        let entry = make_entry(tensor, &files, &mut index).map_err(|error| error.about_tensor(&tensor.name))?;
        index.entries.push(entry);
    }
    index.sort_by_name()?;
    index.sort_by_offset()?;
    index.keep_order();
    Ok(index)
}

/// Adds the labels and what is ignored to `index`, and returns the tensors.
fn read_model(source: &Source, index: &mut Index) -> Result<Vec<TensorProto>> {
    let (cursor, mut model) = (&mut Cursor::new(source), Message(0..source.len()));
    let (mut found, mut has_graph, mut has_training) = (Found::default(), false, false);
    while let Some(field) = model.next(cursor)? {
        match field.number {
            7 => {
                found.add_graph(cursor, field.message()?, &Scope::default())?;
                has_graph = true;
            }
            20 => has_training = true,
            25 => found.add_function(cursor, field.message()?)?,
            _ => metadata::add(cursor, &field, index)?,
        }
    }
    if !has_graph {
        bail!(Format, "this protobuf has no graph, so it is not an ONNX model, or only the start of one");
    }
    index.ignored.extend(has_training.then(|| Ignored::unread("<training_info>", "the graphs for training")));
    found.finish(cursor, &mut index.ignored)
}

fn make_entry(tensor: &TensorProto, files: &FileNumbers<'_>, index: &mut Index) -> Result<Entry> {
    let (name, mut shape) = (&*tensor.name, tensor.shape.clone());
    // Any tensor may be cast to the widest dtype.
    if byte_len(&shape, DType::C128.size()).is_err() {
        bail!(Format, "its shape {shape:?} is too large to address");
    }
    let unreadable =
        |index: &mut Index, reason: &str| Ok(index.new_entry(name, &tensor.shape, Encoding::Unreadable(reason.into())));
    let Some(ElementType { dtype, field, narrow }) = tensor.element_type() else {
        return unreadable(index, &format!("the ONNX data type {} is unknown", tensor.data_type));
    };
    if let Some(row) = shape.last_mut().filter(|_| dtype == DType::F4E2M1x2) {
        *row /= 2;
    }
    let (count, mut unpacking) = (shape.iter().product(), Unpacking { field: None, narrow });
    let len = unpacking.stored_len(dtype, count) as u64;
    let exactly = |bytes: &Range<u64>| match bytes.end - bytes.start {
        found if found == len => Ok(bytes.clone()),
        found => Err(wrong_len(tensor, len, found)),
    };
    let (file, bytes) = match &tensor.data {
        Data::Unreadable(reason) => return unreadable(index, reason),
        Data::Missing if count == 0 => (0, 0..0),
        Data::Missing => return unreadable(index, "the model holds no data for it"),
        Data::Raw(bytes) => (0, exactly(bytes)?),
        Data::Typed { number, .. } if *number != field => bail!(Format, "its data is in a field for another type"),
        // Packed floats are the same bytes as raw ones.
        Data::Typed { packed: Some(bytes), .. } if fixed_type(field).is_some() => (0, exactly(bytes)?),
        Data::Typed { span, .. } => {
            unpacking.field = Some(field);
            // No value takes less than a byte, which bounds the memory that unpacking takes.
            if (unpacking.stored_len(DType::U8, count) as u64) > span.end - span.start {
                return Err(wrong_count());
            }
            (0, span.clone())
        }
        Data::External(external) => {
            let Some(&file) = files.get(&*external.location) else {
                index.absent.push(name.into());
                let location = &external.location;
                return unreadable(
                    index,
                    &format!("its data is in the file {location:?}, so the model must be opened by its path"),
                );
            };
            let (source, end) = (&index.files[file as usize].source, external.offset.saturating_add(len));
            if ![0, len].contains(&external.len) {
                return Err(wrong_len(tensor, len, external.len));
            } else if end > source.len() {
                return Err(truncated(end, source.len()).about_file(source.name()));
            }
            (file, external.offset..end)
        }
    };

    let entry = index.new_entry(name, &shape, Encoding::plain(dtype));
    if unpacking.field.is_none() && narrow.is_none() {
        return Ok(Entry { file, bytes, ..entry });
    }
    let base = index.add_base(name, DType::U8, bytes, None);
    index.bases[base as usize].file = file;
    let codec = Codec { unpacking: Some(unpacking), ..Codec::plain(dtype, count) };
    Ok(Entry {
        file,
        derivation: Some(Box::new(Derivation::Decoded(base, codec, Geometry::contiguous(&shape)))),
        ..entry
    })
}

fn wrong_len(tensor: &TensorProto, expected: u64, found: u64) -> Error {
    err!(Format, "shape {:?} takes {expected} bytes, but its data has {found}", tensor.shape)
        .with_values(expected, found)
}
