//! The folders that `torch.distributed.checkpoint` writes with its own `FileSystemWriter`.
//!
//! ```text
//! .metadata:    a pickle: each tensor's dtype, shape and chunks, and where each chunk and each other value lies
//! __R_N.distcp: | what torch.save makes of a value or a chunk | the same for the next | ...
//!           or: | the values, likewise | a safetensors file with all the chunks |
//! ```
//!
//! Ranks that save without collectives each write a `__R.metadata` that describes only their own files.

mod assemble;
mod metadata;
pub(super) mod names;
mod nesting;
mod stored;

use std::sync::Arc;

use self::metadata::Metadata;
use super::Index;
use super::common::table::FormatReader;
use super::pytorch::build::Nesting;
use super::pytorch::heap::Budget;
use crate::error::{Error, Remedy, Result, bail, err};
use crate::io::{Folder, Source};

pub(super) const READER: FormatReader =
    FormatReader::InFolder { recognizes, read: |source, folder, verify| read(source, folder, verify, Nesting::Flat) };

/// The pickle starts with the class of its root, which was in `torch.distributed._shard` before torch 2.0.
pub(super) fn recognizes(start: &[u8]) -> bool {
    let first = &start[..start.len().min(64)];
    let has = |text: &str| memchr::memmem::find(first, text.as_bytes()).is_some();
    matches!(first, [0x80, 2..=5, ..]) && has("torch.distributed.") && has(".checkpoint.metadata")
}

/// The `error` of reading `source` as one zip archive, or a clearer one if it is a shard, which holds many.
pub(super) fn explain_if_shard(source: &Source, error: Error) -> Error {
    match matches!(error.plain(), Error::Format(_)) && names::is_shard(&source.path().to_string_lossy()) {
        true => {
            err!(Format, "this is one shard of a distributed checkpoint").with_remedy(Remedy::advice("open its folder"))
        }
        false => error,
    }
}

/// Opens every shard now, so that a later replacement of the checkpoint cannot mix with what is read.
pub(super) fn read(source: &Arc<Source>, folder: Option<&dyn Folder>, verify: bool, nesting: Nesting) -> Result<Index> {
    let Some(folder) = folder else {
        bail!(Value, "this is the metadata of a distributed checkpoint, which can only be opened by its path")
    };
    let mut metadata = Metadata::default();
    match source.path().file_name().and_then(|name| names::rank_of_metadata(name.to_str()?)) {
        Some(_) => add_ranks(&mut metadata, folder)?,
        None => _ = metadata.add(source, Budget::new())?,
    }
    let files = stored::open_files(&metadata, folder)?;
    let stored = stored::read_all(&metadata, &files, verify, nesting)?;
    assemble::assemble(source, &files, &metadata, stored, nesting)
}

/// Adds the metadata of every rank. None says how many there were, so the folder's files must tell.
fn add_ranks(metadata: &mut Metadata, folder: &dyn Folder) -> Result<()> {
    let files = folder.list().or_else(|error| if error.is_forbidden() { Ok(Vec::new()) } else { Err(error) })?;
    let last = files.iter().filter_map(|file| names::rank_of(file)).max().unwrap_or(0);
    let mut budget = Budget::new();
    for rank in 0.. {
        let name = names::metadata_of_rank(rank);
        match folder.open(&name) {
            Ok(source) => budget = metadata.add(&source, budget).map_err(|error| error.about_file(source.name()))?,
            Err(error) if rank > last && error.may_be_missing() => break,
            Err(error) if error.is_not_found() => {
                return Err(err!(Format, "each rank saved its own metadata, but {name:?} is missing")
                    .with_remedy(Remedy::advice("check that the save finished, and gather all ranks' files")));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
