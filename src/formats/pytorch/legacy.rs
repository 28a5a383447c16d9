//! The format that torch wrote before 1.6: five pickles, and then the storages. A stream may hold several such saves.

use std::sync::Arc;

use super::build::{Location, Nesting, build};
use super::heap::{Heap, Item, Object};
use super::input::{PickleResult, read_pickles};
use super::pickle::Unpickler;
use super::storage::{PickledStorage, StorageKey};
use crate::error::{Remedy, Result, bail, err};
use crate::formats::{Ignored, Index};
use crate::io::Source;
use crate::prelude::*;

/// The number that a legacy file starts with, as a pickle spells it.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const VERSION: usize = 1001;
/// The bytes of the count before each storage's elements.
const COUNT_LEN: u64 = size_of::<u64>() as u64;
/// Enough to recognize the format.
const START_LEN: u64 = 32;

pub(in crate::formats) fn recognizes(head: &[u8]) -> bool {
    match head {
        [0x80, 4 | 5, 0x95, framed @ ..] => framed.get(8..).is_some_and(|rest| rest.starts_with(MAGIC)),
        [0x80, 2..=5, rest @ ..] => rest.starts_with(MAGIC),
        _ => head.starts_with(b"L119547037146038801333356L"),
    }
}

pub(super) fn read(source: &Arc<Source>, nesting: Nesting) -> Result<Index> {
    read_pickles(source, 0..source.len(), 128 << 10, |mut unpickler| {
        let (root, storages) = read_head(&mut unpickler)?;
        let head_len = unpickler.position as u64;
        let (locations, end) = locate(source, &storages, head_len)?;
        let locate = |key| Ok(locations.get(&key).cloned());
        // Torch writes the storages in little-endian order, whatever the machine's is.
        let mut index = build(source, &unpickler.heap, root, Location::plain(0..head_len), false, &locate, nesting)?;
        if end < source.len() {
            let what = match recognizes(&source.read(end..end + START_LEN)?) {
                true => "more saves, which successive loads from one file object give",
                false => "other data",
            };
            index.ignored.push(Ignored::unread(
                format!("<from byte {end} on>"),
                format!("{} bytes of {what}", source.len() - end),
            ));
        }
        Ok(index)
    })
}

/// The length of the save that begins with `head`, or `None` if that is too short to tell.
#[cfg(feature = "python")]
pub(in crate::formats) fn saved_len(head: &[u8]) -> Result<Option<u64>> {
    use super::input::{MAX_LEN, PickleError, check_len};

    let mut unpickler = Unpickler::new(&head[..head.len().min(MAX_LEN as usize)]);
    match read_head(&mut unpickler) {
        Ok((_, storages)) => {
            let lens = storages.iter().map(|storage| COUNT_LEN + storage.len as u64);
            Ok(Some(lens.fold(unpickler.position as u64, u64::saturating_add)))
        }
        Err(PickleError::Truncated) => check_len(head.len() as u64, MAX_LEN).map(|()| None),
        Err(PickleError::Failed(error)) => Err(error),
    }
}

/// The saved object, and the storages in the order in which they follow the pickles.
fn read_head<'a>(unpickler: &mut Unpickler<'a>) -> PickleResult<(Item, Vec<PickledStorage<'a>>)> {
    let (_magic, version) = (unpickler.read()?, unpickler.read()?);
    if unpickler.heap.size(version) != Some(VERSION) {
        return Err(err!(Format, "this version of torch's legacy format is unknown").into());
    }
    let (_system, root, keys) = (unpickler.read()?, unpickler.read()?, unpickler.read()?);
    Ok((root, storages_of(&unpickler.heap, keys)?))
}

fn storages_of<'a>(heap: &Heap<'a>, keys: Item) -> Result<Vec<PickledStorage<'a>>> {
    let mut storages = HashMap::default();
    for object in &heap.objects {
        if let &Object::Persistent(id) = object
            && let Some(storage) = heap.storage_by_id(id)?
        {
            storages.entry(storage.key).or_insert(storage);
        }
    }
    let storage = |&key: &Item| match heap.storage_key(key).and_then(|key| storages.remove(&key)) {
        Some(storage) => Ok(storage),
        None => bail!(Format, "the file lists a storage that no tensor has"),
    };
    heap.sequence(keys).unwrap_or_default().iter().map(storage).collect()
}

/// Where each of `storages` lies, if they follow one another from `position` on, and where the last one ends.
fn locate<'a>(
    source: &Source,
    storages: &[PickledStorage<'a>],
    mut position: u64,
) -> Result<(HashMap<StorageKey<'a>, Location>, u64)> {
    let mut locations = HashMap::default();
    for storage in storages {
        let bytes = position + COUNT_LEN..(position + COUNT_LEN).saturating_add(storage.len as u64);
        if bytes.end > source.len() {
            return Err(err!(Format, "the file is truncated: at least {} bytes are missing", bytes.end - source.len())
                .with_values(bytes.end, source.len())
                .with_remedy(Remedy::FetchAgain));
        }
        let mut count = [0; COUNT_LEN as usize];
        source.read_at(&mut count, position)?;
        let (expected, found) = ((storage.len / storage.dtype.size()) as u64, u64::from_le_bytes(count));
        if found != expected {
            return Err(err!(
                Format,
                "the storage at byte {position} has another size than the pickle says; the file is damaged"
            )
            .with_values(expected, found));
        }
        position = bytes.end;
        locations.insert(storage.key, Location::plain(bytes));
    }
    Ok((locations, position))
}
