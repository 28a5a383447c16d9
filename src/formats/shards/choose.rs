//! Which file of a folder is its checkpoint. The rule goes by names alone, so disks and servers share it.

use super::candidate::{Candidate, Form, Role, checkpoints};
use super::{distributed, unsupported};
use crate::error::{Error, Remedy, Result, err};
use crate::formats::distributed::names::metadata_among;
use crate::io::Folder;
use crate::prelude::*;

/// Whether any of a folder's `files` is named as weights, even those that are not read.
pub(crate) fn has_weights(files: &[String]) -> bool {
    metadata_among(files).is_some()
        || files.iter().any(|file| {
            Candidate::parse(file).or(Candidate::parse_export(file)).is_some() || unsupported::kind_of(file).is_some()
        })
}

/// The file among the `files` of `folder` that is its checkpoint, or the index of that.
///
/// The first of these that the folder has must be a single checkpoint, though it may be there in several formats:
/// a model under a conventional name, a variant of one, a distributed checkpoint, or anything else that is no side file.
pub(crate) fn choose_checkpoint<'f>(files: &'f [String], folder: &dyn Folder) -> Result<Option<&'f str>> {
    let all = checkpoints(files);
    let with_roles = |roles: &[Role]| all.iter().filter(|found| roles.contains(&found.role)).collect::<Vec<_>>();
    let (models, variants) = (with_roles(&[Role::Model]), with_roles(&[Role::Variant]));
    if !models.is_empty() {
        return best_copy(&models, |_| "").map(Some);
    }
    let mut others = with_roles(&[Role::Other, Role::Rank]);
    // A trainer keeps the averaged weights beside its checkpoint.
    let is_contested = |variant: &&Candidate<'_>| variant.variant() == "ema" && !others.is_empty();
    if variants.iter().any(is_contested) {
        return Err(refusal(&[variants, others].concat()));
    } else if !variants.is_empty() {
        return best_copy(&variants, Candidate::variant).map(Some);
    }

    if let Some(file) = distributed::choose(files, &all, &others)? {
        return Ok(Some(file));
    }
    let names: HashSet<_> = others.iter().map(|found| found.name.as_str()).collect();
    others.retain(|found| found.without_precision().is_none_or(|plain| !names.contains(plain)));
    // `net.onnx` beside `net.pt` is an export of it. Beside `voices.pt`, it is the model.
    let is_export = |file: &str| {
        let rest = others.first().and_then(|found| file.strip_prefix(&found.name));
        rest.is_some_and(|rest| rest.starts_with(['.', '-', '_']) && file != unsupported::PIPELINE)
    };
    let mut exports = exports(files.iter().filter(|file| !is_export(file)));
    if exports.iter().any(|found| found.role == Role::Model) {
        exports.retain(|found| found.role == Role::Model);
    }
    let unread = files.iter().filter_map(|file| Some((file, unsupported::kind_of(file)?)));
    if let Some((file, kind)) = unread.filter(|(file, _)| !is_export(file)).min() {
        return Err(unsupported::error(file, kind, &examples(all.iter().chain(&exports)), || folder.subfolders()));
    }
    if let Some(export) = exports.first().filter(|_| !others.is_empty()) {
        let (family, file, beside) = (export.format.family(), export.file, examples(others));
        return Err(err!(Value, "the folder holds the {family} model {file:?}, but also {beside:?}")
            .with_remedy(Remedy::advice("name one of them")));
    }
    let others: Vec<_> = others.into_iter().chain(&exports).collect();
    match &all[..] {
        _ if !others.is_empty() => match (best_copy(&others, |found| &found.name)?, model_below(folder)) {
            (file, Some(model)) => Err(err!(Value, "the folder holds {file:?}, but also the model {model:?}")
                .with_remedy(Remedy::advice("name one of them"))),
            (file, None) => Ok(Some(file)),
        },
        [] => Ok(None),
        [only] if only.can_stand_for_folder() => best_copy(&[only], |_| "").map(Some),
        _ => Err(err!(Value, "the folder holds no model, only side files such as {:?}", examples(&all))
            .with_remedy(Remedy::advice("to open one of them, name it"))),
    }
}

/// The file among the `files` of `folder` that is this `variant` of its checkpoint, or the index of that.
pub(crate) fn choose_variant<'f>(files: &'f [String], variant: &str, folder: &dyn Folder) -> Result<Option<&'f str>> {
    let mut all = checkpoints(files);
    all.retain(|found| !matches!(found.role, Role::Side | Role::Rank));
    if all.is_empty() {
        all = exports(files.iter());
    }
    let suffix = format!(".{variant}");
    let (models, others): (Vec<_>, Vec<_>) = all.iter().partition(|found| found.has_model_name());
    let (found, mut known): (Vec<_>, Vec<_>) = match models.is_empty() {
        false => (
            models.iter().copied().filter(|found| found.variant() == variant).collect(),
            models.iter().map(|found| found.variant()).collect(),
        ),
        // In any other name, a dot may as well belong to a version.
        true => (
            others.iter().copied().filter(|found| found.name.ends_with(&suffix)).collect(),
            others
                .iter()
                .map(|found| found.without_precision().map_or("", |plain| &found.name[plain.len() + 1..]))
                .collect(),
        ),
    };
    if !found.is_empty() {
        return best_copy(&found, |found| if models.is_empty() { &found.name } else { "" }).map(Some);
    } else if all.is_empty() {
        // The usual rule explains what the folder holds instead, such as a pipeline.
        choose_checkpoint(files, folder)?;
    }
    known.retain(|name| !name.is_empty());
    known.sort_unstable();
    known.dedup();
    Err(match known.is_empty() {
        true => {
            err!(Value, "the folder has no variant {variant:?}").with_remedy(Remedy::advice("leave the variant out"))
        }
        false => err!(Value, "the folder has no variant {variant:?}, only {known:?}")
            .with_remedy(Remedy::ChangeOption("variant")),
    })
}

/// The GGUF and ONNX models among `files`, a split one by its first part unless it is also there whole.
fn exports<'f>(files: impl Iterator<Item = &'f String>) -> Vec<Candidate<'f>> {
    let mut exports: Vec<_> = files.filter_map(|file| Candidate::parse_export(file)).collect();
    exports
        .sort_by_cached_key(|found| (found.name.clone(), found.format.name(), found.form == Form::Shard, found.file));
    exports.dedup_by(|next, first| (&next.name, next.format) == (&first.name, first.format));
    exports.iter_mut().for_each(|found| found.form = Form::Whole);
    exports
}

/// The first subfolders of `folder` that are not hidden.
pub(crate) fn subfolders_to_search(folder: &dyn Folder) -> impl Iterator<Item = String> + use<> {
    /// A data set's folder may have very many.
    const MAX_SUBFOLDERS: usize = 64;
    let mut names = folder.subfolders();
    names.sort_unstable();
    names.into_iter().filter(|name| !name.starts_with('.')).take(MAX_SUBFOLDERS)
}

/// A file in a subfolder that is named as a model, or as one rank's part of it.
fn model_below(folder: &dyn Folder) -> Option<String> {
    subfolders_to_search(folder).find_map(|name| {
        let files = folder.list_in(&name);
        let found = files.iter().filter_map(|file| Candidate::parse(file));
        let models = found.filter(|found| matches!(found.role, Role::Model | Role::Variant | Role::Rank));
        models.map(|found| format!("{name}/{}", found.file)).min()
    })
}

/// The file to open, if all of `found` have the same `identity`, and so are copies of one checkpoint.
fn best_copy<'f, 'c>(found: &[&'c Candidate<'f>], identity: impl Fn(&'c Candidate<'f>) -> &'c str) -> Result<&'f str> {
    if found.windows(2).any(|pair| identity(pair[0]) != identity(pair[1])) {
        return Err(refusal(found));
    }
    let lowest = found.iter().map(|found| found.preference()).min();
    let best: Vec<_> = found.iter().copied().filter(|found| Some(found.preference()) == lowest).collect();
    match best[..] {
        [only] if only.form != Form::Shard && only.role != Role::Rank => Ok(only.file),
        _ => Err(refusal(&best)),
    }
}

/// Why none of `found` can be opened as the folder's checkpoint.
fn refusal(found: &[&Candidate<'_>]) -> Error {
    let files = examples(found.iter().copied());
    let error = match found.iter().find(|found| found.form == Form::Shard) {
        // After an unfinished download, these may be the model, and a whole file something else.
        Some(shard) => return err!(Format, "the folder holds shards, such as {:?}, but not their index", shard.file),
        None if found.iter().all(|found| found.role == Role::Rank) => {
            err!(Value, "the folder holds the parts that single ranks saved, such as {files:?}, and no whole model")
        }
        None => err!(Value, "the folder holds several checkpoints, such as {files:?}"),
    };
    error.with_remedy(Remedy::advice("name one of them"))
}

fn examples<'a>(found: impl IntoIterator<Item = &'a Candidate<'a>>) -> Vec<&'a str> {
    const LISTED: usize = 12;
    found.into_iter().map(|found| found.file).take(LISTED).collect()
}
