//! Whether a folder stands for torch's distributed checkpoint in it, or for a file beside that.
//!
//! The first release did not read such checkpoints, and opened the file beside one. Programs may rely on that.

use super::candidate::{Candidate, Form, Role, checkpoints};
use crate::error::{Error, Remedy, Result, err};
use crate::formats::distributed::names::{is_shard, metadata_among};

/// The file to open if `files` hold a distributed checkpoint and no model under a conventional name.
///
/// `others` are those of `all` candidates that are no side files.
pub(super) fn choose<'f>(
    files: &'f [String],
    all: &[Candidate<'f>],
    others: &[&Candidate<'f>],
) -> Result<Option<&'f str>> {
    let Some(metadata) = metadata_among(files) else { return Ok(None) };
    let rival = first_release_choice(all).filter(|found| found.can_stand_for_folder());
    if !files.iter().any(|file| is_shard(file)) {
        // Other programs use that name too. But a server that cannot list its files shows no shards either.
        let has_export = files.iter().any(|file| Candidate::parse_export(file).is_some());
        return Ok((others.is_empty() && rival.is_none() && !has_export).then_some(metadata));
    }
    // Trainers pickle their own state beside the shards, under all sorts of names. The written formats hold weights.
    match (rival, others.iter().find(|found| !found.is_read_only())) {
        (Some(rival), _) => Ok(Some(rival.file)),
        (None, Some(weights)) => Err(ambiguous(metadata, weights.file)),
        (None, None) => Ok(Some(metadata)),
    }
}

/// Calls `warn` if the file `chosen` among `files` leaves a doubt whether their distributed checkpoint was meant.
///
/// Without `warn`, a choice that differs from the first release's is an error, so that it never changes in silence.
pub(crate) fn warn_of_rival(files: &[String], chosen: &str, warn: Option<impl Fn(&str) -> Result<()>>) -> Result<()> {
    let Some(metadata) = metadata_among(files) else { return Ok(()) };
    let all = checkpoints(files);
    let Some(&Candidate { file, role, .. }) = first_release_choice(&all) else { return Ok(()) };
    let is_in_doubt = !matches!(role, Role::Model | Role::Variant) && files.iter().any(|file| is_shard(file));
    match warn {
        Some(warn) if chosen == metadata => warn(&format!(
            "the folder's distributed checkpoint is opened, and not the side file {file:?}; to choose one, name \
             {metadata:?} or that file"
        )),
        None if chosen == metadata => Err(ambiguous(metadata, file)),
        Some(warn) if chosen == file && is_in_doubt => warn(&format!(
            "{file:?} is opened, and not the distributed checkpoint beside it; to choose one, name that file or \
             {metadata:?}"
        )),
        Some(_) | None => Ok(()),
    }
}

/// The one of `all` candidates that the first release opened, if the folder has no model under a conventional name.
///
/// PyTorch's and NumPy's files counted only where there was no other, and an adapter went before any other name.
fn first_release_choice<'c, 'f>(all: &'c [Candidate<'f>]) -> Option<&'c Candidate<'f>> {
    let is_read_only = all.iter().all(Candidate::is_read_only);
    let counted = all.iter().filter(|found| found.is_read_only() == is_read_only && !found.has_general_extension());
    let (shards, wholes): (Vec<_>, Vec<_>) = counted.partition(|found| found.form == Form::Shard);
    let adapters: Vec<_> = wholes.iter().copied().filter(|found| found.name == "adapter_model").collect();
    match (&adapters[..], &wholes[..]) {
        ([only], _) => Some(only),
        (_, [only]) if shards.iter().all(|shard| shard.file.starts_with(&only.name)) => Some(only),
        _ => None,
    }
}

fn ambiguous(metadata: &str, file: &str) -> Error {
    err!(Value, "the folder holds a distributed checkpoint ({metadata:?}), but also {file:?}")
        .with_remedy(Remedy::advice("name one of them"))
}
