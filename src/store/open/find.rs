//! Which file a path or a URL stands for: itself, one with an extension added, an index of shards, or one in a folder.

use alloc::sync::Arc;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::Checkpoint;
use super::location::not_a_folder;
use crate::error::{Error, Remedy, Result, err};
use crate::formats::shards::names::INDEX_SUFFIX;
use crate::formats::shards::{choose_checkpoint, choose_variant, has_weights, subfolders_to_search, warn_of_rival};
use crate::io::{Bucket, Folder, LocalFolder, RemoteFolder, Source, system_error};
use crate::store::options::Options;

/// The most attempts to open a checkpoint that saves keep replacing.
const ATTEMPTS: usize = 32;

/// `path` with `extension` added, if it has none.
pub(crate) fn with_default_extension(path: &Path, extension: &str) -> Option<PathBuf> {
    let names_a_file = path.file_name().is_some() && !path.to_string_lossy().ends_with(std::path::is_separator);
    (names_a_file && path.extension().is_none()).then(|| path.with_extension(extension))
}

/// The index of the shards that are saved as `path`.
pub(crate) fn index_of(path: &Path) -> PathBuf {
    let mut index = path.as_os_str().to_owned();
    index.push(INDEX_SUFFIX);
    index.into()
}

/// The prefix of `key`, with its slash, and the name after that.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_at(key.rfind('/').map_or(0, |slash| slash + 1))
}

/// A file, and the folder that it is in.
type Found = (Source, Arc<dyn Folder>);

/// Opens what `find` gives, and tries again if a save replaced it meanwhile, since that removes the old shards.
pub(super) fn open_with_retries(find: impl Fn() -> Result<Found>, verify: bool, nested: bool) -> Result<Checkpoint> {
    let (mut found, mut attempts) = (find()?, 1);
    loop {
        let root = Arc::new(found.0);
        let error = match Checkpoint::open(root.clone(), Some(found.1), verify, nested) {
            Err(error)
                if matches!(error.plain(), Error::Io { .. } | Error::Format(_))
                    && attempts < ATTEMPTS
                    && root.can_be_reopened() =>
            {
                error
            }
            outcome => return outcome,
        };
        match find() {
            Ok(again) if !again.0.is_same_version(&root) => (found, attempts) = (again, attempts + 1),
            _ => return Err(error),
        }
    }
}

/// Opens a checkpoint on a disk. On Windows a save may leave its name vacant for a moment, so a failure is not yet final.
pub(super) fn open_file(path: &Path, options: &Options, verify: bool) -> Result<Checkpoint> {
    const PAUSES_MS: &[u64] = if cfg!(windows) { &[1, 4, 20, 75] } else { &[] };
    let find = || {
        for &pause in PAUSES_MS {
            match find_file(path, options) {
                Ok(found) => return Ok(found),
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(pause)),
            }
        }
        find_file(path, options)
    };
    open_with_retries(find, verify, options.nested)
}

/// A checkpoint may turn from one file into shards or back, so the file is tried once more after its index.
fn file_or_index(open: impl Fn(&str) -> Result<Source>) -> Result<Source> {
    match open("") {
        Err(error) if error.is_not_found() => {
            open(INDEX_SUFFIX).or_else(|error| if error.is_not_found() { open("") } else { Err(error) })
        }
        Err(error) if error.is_forbidden() => open(INDEX_SUFFIX).or(Err(error)),
        outcome => outcome,
    }
}

fn no_checkpoint(folder: &Path) -> Error {
    let hint = Some(crate::Format::no_checkpoint_hint());
    Error::Io { path: folder.into(), source: system_error(ErrorKind::IsADirectory), hint }
}

fn list(folder: &dyn Folder, options: &Options) -> Result<Vec<String>> {
    options.variant.as_deref().map_or_else(|| folder.list(), |variant| folder.list_with_variant(variant))
}

fn find_in(folder: Arc<dyn Folder>, path: &Path, options: &Options) -> Result<Found> {
    let files = list(&*folder, options)?;
    let chosen = match &options.variant {
        Some(variant) if has_weights(&files) => choose_variant(&files, variant, &*folder),
        Some(_) | None => choose_checkpoint(&files, &*folder),
    };
    let about_folder = |error: Error| error.about_file(path.display());
    let chosen = chosen.map_err(about_folder)?.ok_or_else(|| no_checkpoint(path))?;
    if options.variant.is_none() {
        let warn = options.warn.map(|warn| move |message: &str| warn(&format!("{}: {message}", path.display())));
        warn_of_rival(&files, chosen, warn).map_err(about_folder)?;
    }
    let whole = chosen.strip_suffix(INDEX_SUFFIX).unwrap_or(chosen);
    Ok((file_or_index(|suffix| folder.open(&[whole, suffix].concat()))?, folder))
}

/// Whether `path` is a folder that someone may mean as a checkpoint, even if it does not open as one.
pub(crate) fn holds_checkpoint(path: &Path) -> bool {
    /// A model's folder in Hugging Face's cache has its files in `snapshots/<commit>`.
    const DEPTH: usize = 2;
    fn search(folder: LocalFolder, depth: usize) -> bool {
        folder.list().is_ok_and(|files| has_weights(&files))
            || (depth > 0
                && subfolders_to_search(&folder).any(|name| search(LocalFolder(folder.0.join(name)), depth - 1)))
    }
    path.is_dir() && (current_snapshot(path).is_some() || search(LocalFolder(path.into()), DEPTH))
}

/// The error for a `path` that exists both as it is and `extended`.
fn ambiguous_extension(path: &Path, extended: &Path) -> Error {
    let error = err!(Value, "both {} and {} exist", path.display(), extended.display());
    error.with_file(path.display()).with_remedy(Remedy::GiveExtension)
}

fn ambiguous(first: &Path, second: &Path) -> Error {
    let error = err!(Value, "both {} and {} exist", first.display(), second.display());
    error.with_file(first.display()).with_remedy(Remedy::advice("name one of them in full"))
}

/// The subfolder that `options` ask for, which must lie inside its folder.
fn subfolder(options: &Options) -> Result<Option<&str>> {
    let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    match options.subfolder.as_deref() {
        Some(name) if !is_inside(name) => Err(err!(Value, "the subfolder {name:?} leads out of its folder")
            .with_remedy(Remedy::ChangeOption("subfolder"))),
        name => Ok(name),
    }
}

fn find_in_local_folder(path: &Path, options: &Options) -> Result<Found> {
    let root = current_snapshot(path).unwrap_or_else(|| path.into());
    let folder = subfolder(options)?.map_or_else(|| root.clone(), |name| root.join(name));
    find_in(Arc::new(LocalFolder(folder.clone())), &folder, options)
}

pub(super) fn find_file(path: &Path, options: &Options) -> Result<Found> {
    match options.folder_option() {
        Some(option) if path.is_file() => return Err(not_a_folder(option).about_file(path.display())),
        Some(_) => return find_in_local_folder(path, options),
        None => {}
    }
    let extensions = options.extensions();
    let extended = extensions.iter().filter_map(|extension| with_default_extension(path, extension));
    let path = match &extended.filter(|extended| extended.exists() || index_of(extended).exists()).collect::<Vec<_>>()[..]
    {
        [] => path.into(),
        [first, second, ..] => return Err(ambiguous(first, second)),
        [extended] if path.is_file() || holds_checkpoint(path) => return Err(ambiguous_extension(path, extended)),
        [extended] => extended.clone(),
    };
    let source =
        match file_or_index(|suffix| Source::open(&if suffix.is_empty() { path.clone() } else { index_of(&path) })) {
            Err(_) if path.is_dir() => return find_in_local_folder(&path, options),
            source => source?,
        };
    Ok((source, Arc::new(LocalFolder(path.parent().unwrap_or(&path).into()))))
}

/// The files of the main branch, if `folder` is a model's in Hugging Face's cache.
fn current_snapshot(folder: &Path) -> Option<PathBuf> {
    let commit = std::fs::read_to_string(folder.join("refs/main")).ok()?;
    let snapshot = folder.join("snapshots").join(commit.trim());
    (commit.trim().bytes().all(|digit| digit.is_ascii_hexdigit()) && snapshot.is_dir()).then_some(snapshot)
}

/// Finds the subfolder or variant that `option` names, in the folder at `key`.
fn find_in_remote_folder(bucket: &Arc<dyn Bucket>, key: &str, option: &str, options: &Options) -> Result<Found> {
    let parts = [key.trim_end_matches('/'), subfolder(options)?.unwrap_or_default()];
    let prefix: String = parts.into_iter().filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
    let folder = Arc::new(RemoteFolder(bucket.clone(), prefix.clone()));
    find_in(folder.clone(), &bucket.url(&prefix), options).map_err(|error| match list(&*folder, options) {
        Ok(files) if !files.is_empty() => error,
        _ if !split_key(key).1.is_empty() && bucket.open(key).is_ok() => {
            not_a_folder(option).about_file(bucket.url(key).display())
        }
        Ok(_) => Error::Io { path: bucket.url(&prefix), source: system_error(ErrorKind::NotFound), hint: None },
        Err(_) => error,
    })
}

pub(super) fn find_object(bucket: &Arc<dyn Bucket>, key: &str, options: &Options) -> Result<Found> {
    if let Some(option) = options.folder_option() {
        return find_in_remote_folder(bucket, key, option, options);
    }
    let folder = |prefix: String| Arc::new(RemoteFolder(bucket.clone(), prefix));
    let (prefix, name) = split_key(key);
    if name.is_empty() {
        return find_in(folder(prefix.into()), &bucket.url(key), options);
    }
    let inside = folder(format!("{key}/"));
    let mut found = file_or_index(|suffix| bucket.open(&[key, suffix].concat()));
    if !name.contains('.') && found.as_ref().is_err_and(Error::may_be_missing) {
        for extension in options.extensions() {
            match (&found, file_or_index(|suffix| bucket.open(&[key, ".", extension, suffix].concat()))) {
                (_, Err(error)) if error.is_not_found() => {}
                (Err(first), Err(error)) if first.is_forbidden() && error.is_forbidden() => {}
                (Ok(first), Ok(second)) => return Err(ambiguous(first.path(), second.path())),
                (Ok(_), Err(_)) => {}
                (_, outcome) => found = Ok(outcome?),
            }
        }
        if let Ok(extended) = &found
            && inside.list().is_ok_and(|files| has_weights(&files))
        {
            return Err(ambiguous_extension(&bucket.url(key), extended.path()));
        }
    }
    match found {
        Err(error) if error.may_be_missing() && inside.list().is_ok_and(|files| !files.is_empty()) => {
            find_in(inside, &bucket.url(key), options)
        }
        found => Ok((found?, folder(prefix.into()))),
    }
}
