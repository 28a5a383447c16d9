//! Torch's first format: a tar archive, in which the pickle refers to tensors and storages by numbers.
//!
//! ```text
//! storages:  | pickle of the count | for each: pickle of (id, device, class), count: i64, elements |
//!            | pickle of the views: [(id, id of the root, offset, count)] |
//! tensors:   | pickle of the count | for each: pickle of (id, id of the storage, class), rank: i32, 4 bytes,
//!              sizes: i64, strides: i64, offset: i64 |
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::build::{Location, Nesting, build};
use super::heap::{Budget, Heap, Item};
use super::input::{self, PickleError, read_pickles};
use super::pickle::Unpickler;
use super::storage::{PickledStorage, StorageKey};
use super::tensor::{PickledTensor, check_rank, check_shape};
use crate::error::{Error, Remedy, Result, err};
use crate::formats::{Ignored, Index};
use crate::io::{Source, tar_members};
use crate::limits::MAX_PICKLE_BYTES;
use crate::prelude::*;
use crate::tensor::Shape;

const MEMBERS: [&str; 4] = ["sys_info", "pickle", "tensors", "storages"];
/// The pickle before a storage usually fits in this.
const USUAL_RECORD: u64 = 256;
/// What a tensor or a storage costs in the tables, with room for their growth.
const RECORD_COST: usize = 3 * size_of::<(usize, PickledTensor<'_>)>();

/// An archive starts with the name of its first member, or of the pax header that Python puts before that.
pub(super) fn recognizes(start: &[u8]) -> bool {
    start.starts_with(b"././@PaxHeader\0")
        || MEMBERS.iter().any(|name| start.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0; 8])))
}

pub(super) fn read(source: &Arc<Source>, nesting: Nesting) -> Result<Index> {
    let members = tar_members(source)?;
    let find = |name: &str| {
        let mut found = members.iter().filter(|(own, _)| own == name);
        match (found.next(), found.next()) {
            (Some((_, bytes)), None) => Ok(bytes.clone()),
            (Some(_), Some(_)) => Err(err!(Format, "the tar archive has two members named {name:?}")),
            (None, _) if members.iter().any(|(own, _)| MEMBERS.contains(&own.as_str())) => {
                Err(err!(Format, "the tar archive lacks its member {name:?}").with_remedy(Remedy::FetchAgain))
            }
            (None, _) => Err(err!(Format, "this is a tar archive, but not one that torch.save wrote")
                .with_remedy(Remedy::advice("unpack it first"))),
        }
    };
    let (pickle_range, tensors, storages) = (find("pickle")?, find("tensors")?, find("storages")?);
    input::check_len(pickle_range.end - pickle_range.start, input::MAX_LEN)?;
    input::check_len(tensors.end - tensors.start, MAX_PICKLE_BYTES as u64)?;
    let pickle = source.read(pickle_range.clone())?;
    let mut unpickler = Unpickler::new(&pickle);
    let root = unpickler.read().map_err(PickleError::in_whole)?;

    let mut tables =
        Tables { budget: &unpickler.heap.budget, storages: HashMap::default(), locations: HashMap::default() };
    tables.read_storages(source, storages).map_err(|error| error.about(format_args!("member \"storages\"")))?;
    let external = tables.read_tensors(&source.read(tensors)?);
    let locations = tables.locations;
    unpickler.heap.external = Some(external.map_err(|error| error.about(format_args!("member \"tensors\"")))?);
    let locate = |key| Ok(locations.get(&key).cloned());
    let mut index = build(source, &unpickler.heap, root, Location::plain(pickle_range), false, &locate, nesting)?;
    let others = members.into_iter().filter(|(name, _)| !MEMBERS.contains(&name.as_str()));
    index.ignored.extend(others.map(|(name, _)| Ignored::unread(name, "a file in the archive")));
    Ok(index)
}

fn damaged() -> Error {
    err!(Format, "it is not as torch writes it; the file is damaged").with_remedy(Remedy::FetchAgain)
}

fn size(heap: &Heap<'_>, item: Item) -> Result<usize> {
    heap.size(item).ok_or_else(damaged)
}

/// Takes a little-endian `i64` off the front of `bytes`.
fn take_size(bytes: &mut &[u8]) -> Result<usize> {
    let (first, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    *bytes = rest;
    i64::from_le_bytes(*first).try_into().map_err(|_| damaged())
}

/// What the members beside the pickle say of the storages.
struct Tables<'a, 'b> {
    budget: &'b Budget,
    /// With the views, by id.
    storages: HashMap<usize, PickledStorage<'a>>,
    locations: HashMap<StorageKey<'a>, Location>,
}

impl<'a> Tables<'a, '_> {
    fn add(&mut self, id: usize, storage: PickledStorage<'a>) -> Result<()> {
        self.budget.spend(RECORD_COST)?;
        if self.storages.insert(id, storage).is_some() { Err(damaged()) } else { Ok(()) }
    }

    fn read_storages(&mut self, source: &Source, Range { start, end }: Range<u64>) -> Result<()> {
        let (count, mut position) = read_pickles(source, start..end, USUAL_RECORD, |mut unpickler| {
            let count = unpickler.read()?;
            Ok((size(&unpickler.heap, count)?, start + unpickler.position as u64))
        })?;
        for _ in 0..count {
            let (id, storage, head_len) = read_pickles(source, position..end, USUAL_RECORD, |mut unpickler| {
                let (record, heap) = (unpickler.read()?, &unpickler.heap);
                let Some(&[id, _device, class]) = heap.sequence(record) else { return Err(damaged().into()) };
                let head = heap.pickle.get(..unpickler.position + size_of::<i64>()).ok_or(PickleError::Truncated)?;
                let (id, count) = (size(heap, id)?, take_size(&mut &head[unpickler.position..])?);
                let dtype = heap.class_dtype(class, "Storage")?;
                Ok((id, PickledStorage::new(StorageKey::Number(Some(id)), dtype, count)?, head.len() as u64))
            })?;
            let bytes = position + head_len..(position + head_len).saturating_add(storage.len as u64);
            if bytes.end > end {
                return Err(damaged());
            }
            position = bytes.end;
            self.add(id, storage)?;
            self.locations.insert(storage.key, Location::plain(bytes));
        }
        self.locations.insert(StorageKey::Number(None), Location::plain(0..0));

        let views = read_pickles(source, position..end, USUAL_RECORD, |mut unpickler| {
            let (views, heap) = (unpickler.read()?, &unpickler.heap);
            let view = |&view: &Item| match heap.sequence(view) {
                Some(&[id, root, first, count]) => {
                    self.budget.spend(2 * size_of::<[usize; 4]>())?;
                    Ok([size(heap, id)?, size(heap, root)?, size(heap, first)?, size(heap, count)?])
                }
                Some(_) | None => Err(damaged()),
            };
            Ok(heap.sequence(views).ok_or_else(damaged)?.iter().map(view).collect::<Result<Vec<_>>>()?)
        })?;
        views.into_iter().try_for_each(|[id, root, first, count]| {
            let view = self.storages.get(&root).ok_or_else(damaged)?.view(first, count)?;
            self.add(id, view)
        })
    }

    /// All that the pickle may refer to: the tensors that `bytes` describe, and each storage as a tensor.
    fn read_tensors(&self, bytes: &[u8]) -> Result<HashMap<usize, PickledTensor<'a>>> {
        let mut found: HashMap<_, _> = self.storages.iter().map(|(&id, storage)| (id, storage.bare())).collect();
        let mut rest = bytes;
        let (heap, count) = take_pickle(&mut rest)?;
        for _ in 0..size(&heap, count)? {
            let (heap, record) = take_pickle(&mut rest)?;
            let Some(&[id, storage, class]) = heap.sequence(record) else { return Err(damaged()) };
            // The rank has 32 bits, and was written with whatever followed it in memory.
            let (&[a, b, c, d, ..], after) = rest.split_first_chunk::<8>().ok_or_else(damaged)?;
            let rank = u32::from_le_bytes([a, b, c, d]) as usize;
            check_rank(rank)?;
            self.budget.spend(RECORD_COST + 16 * rank)?;
            rest = after;
            let mut sizes = || (0..rank).map(|_| take_size(&mut rest)).collect::<Result<Shape>>();
            let (shape, strides) = (sizes()?, sizes()?);
            let offset = take_size(&mut rest)?;
            check_shape(&shape)?;
            let storage = match storage {
                Item::None => PickledStorage::new(StorageKey::Number(None), heap.class_dtype(class, "Tensor")?, 0)?,
                Item::Bool(_) | Item::Int(_) | Item::Object(_) => {
                    *self.storages.get(&size(&heap, storage)?).ok_or_else(damaged)?
                }
            };
            // A tensor without dimensions was an empty one.
            let tensor = match rank == 0 && storage.is_empty() {
                true => storage.bare(),
                false => storage.tensor(storage.dtype, offset, &shape, &strides)?,
            };
            found.insert(size(&heap, id)?, tensor);
        }
        Ok(found)
    }
}

/// Takes a pickle off the front of `bytes`.
fn take_pickle<'a>(bytes: &mut &'a [u8]) -> Result<(Heap<'a>, Item)> {
    let mut unpickler = Unpickler::new(bytes);
    let value = unpickler.read().map_err(PickleError::in_whole)?;
    *bytes = &bytes[unpickler.position..];
    Ok((unpickler.heap, value))
}
