//! The files that hold a model's external data. The model names them, so none may lie outside its folder.

use std::sync::Arc;

use super::tensor::{Data, TensorProto};
use crate::error::{Result, err};
use crate::formats::Index;
use crate::formats::common::head::check_count;
use crate::formats::shards::is_inside;
use crate::io::Folder;
use crate::limits::MAX_SHARDS;
use crate::parallel;
use crate::prelude::*;

/// By each `location` that a tensor gives, the number of that file in the index.
pub(super) type FileNumbers<'a> = HashMap<&'a str, u32>;

/// Adds the files that `tensors` name to `index`. Without a `folder`, it only checks their names.
pub(super) fn open_files<'a>(
    tensors: &'a [TensorProto],
    folder: Option<&dyn Folder>,
    index: &mut Index,
) -> Result<FileNumbers<'a>> {
    let (mut numbers, mut files) = (FileNumbers::default(), Vec::new());
    for tensor in tensors {
        let Data::External(external) = &tensor.data else { continue };
        let (location, name) = (&*external.location, external.location.trim_start_matches("./"));
        if !is_inside(location) || matches!(name.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z', b':', ..]) {
            let error = err!(Format, "its data is in {location:?}, which is no plain path inside the model's folder");
            return Err(error.about_tensor(&tensor.name));
        }
        let number = *numbers.entry(name).or_insert_with(|| {
            files.push((name, None));
            files.len() as u32
        });
        numbers.insert(location, number);
    }
    check_count(files.len(), MAX_SHARDS, "files of external data")?;
    let Some(folder) = folder else { return Ok(FileNumbers::default()) };
    parallel::for_each(files.iter_mut(), folder.openers(), |(): &mut (), (name, source)| {
        *source = Some(folder.open_inside(name).map_err(|error| match error.is_not_found() {
            true => error.with_hint("the model keeps its external data in this file"),
            false => error,
        })?);
        Ok(())
    })?;
    files.into_iter().filter_map(|(_, source)| source).for_each(|source| index.add_file(Arc::new(source)));
    Ok(numbers)
}
