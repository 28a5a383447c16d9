//! From a pickle's objects to an index: a base for each storage and each array, and an entry for each tensor.

use hashbrown::hash_map;
use std::ops::Range;
use std::sync::Arc;

use super::flatten::flatten;
use super::heap::{Heap, Item};
use super::ndarray::PickledArray;
use super::nest::nest;
use super::storage::{PickledStorage, StorageKey};
use super::tensor::PickledTensor;
use crate::error::{Result, bail, err};
use crate::formats::common::index::Embedded;
use crate::formats::tree::{Tree, UniqueNames};
use crate::formats::{Codec, Derivation, Entry, Format, Ignored, Index, Layout};
use crate::io::{Deflated, Source};
use crate::prelude::*;
use crate::tensor::{DType, Encoding, Geometry, Shape};

/// Where the bytes of a storage or of the pickle lie.
#[derive(Clone)]
pub(in crate::formats) struct Location {
    pub bytes: Range<u64>,
    pub crc: Option<u32>,
    pub deflated: Option<Deflated>,
}

impl Location {
    pub fn plain(bytes: Range<u64>) -> Self {
        Self { bytes, crc: None, deflated: None }
    }
}

/// Finds a storage by its key.
pub(in crate::formats) type Locate<'a, 'b> = &'b dyn Fn(StorageKey<'a>) -> Result<Option<Location>>;

/// What an index says of the objects around the tensors.
#[derive(Clone, Copy)]
pub(in crate::formats) enum Nesting {
    /// It lists them as ignored.
    Flat,
    /// It has their tree, and so gives a name of its own to each tensor whose path reads like another's.
    Kept,
}

/// The index of the object `root`, which was read from `pickle`. `is_big_endian` is the order of the storages.
pub(super) fn build<'a>(
    source: &Arc<Source>,
    heap: &Heap<'a>,
    root: Item,
    pickle: Location,
    is_big_endian: bool,
    locate: Locate<'a, '_>,
    nesting: Nesting,
) -> Result<Index> {
    let mut builder = Builder::new(Index::new(Format::PyTorch, source), heap, pickle, is_big_endian, locate);
    let first_object = builder.add_all(root, None, nesting)?;
    let mut index = builder.index;
    if let (Nesting::Flat, true, Some((name, class))) = (nesting, index.entries.is_empty(), first_object) {
        bail!(Format, "the file holds no tensors, but only other objects, such as {class:?} at {name:?}");
    }
    index.labels.layout = Layout::PyTorch.into();
    // Arrays without a tensor beside them are the weights themselves.
    if index.entries.iter().all(is_incidental) {
        for entry in &mut index.entries {
            if let Some(Derivation::Decoded(_, Codec { embedded: Some(embedded), .. }, _)) =
                entry.derivation.as_deref_mut()
            {
                embedded.is_incidental = false;
            }
        }
    }
    merge_duplicate_names(&mut index);
    index.sort_by_name()?;
    index.keep_order();
    Ok(index)
}

/// The tree of `root`, which lies `at` a name. `names` has the path and the name that the index gives each of `tensors`.
fn tree_of(
    heap: &Heap<'_>,
    root: Item,
    at: Option<&str>,
    tensors: &[Item],
    names: &[(String, String)],
) -> Result<Tree> {
    let mut known = HashMap::default();
    for (&item, (path, name)) in tensors.iter().zip(names) {
        // A tree has another path than the index for a few, such as a tensor in a set. Any name of it then serves.
        for path in [Some(path.as_str()), None] {
            known.entry((item, path)).or_insert(name);
        }
    }
    let name_of = |item, path: &str| Some((*known.get(&(item, Some(path))).or(known.get(&(item, None)))?).clone());
    nest(heap, root, at, &name_of).map(Tree::Decoded)
}

/// The base of a storage.
#[derive(Clone, Copy)]
struct StorageBase {
    number: u32,
    /// Its bytes, once inflated.
    len: u64,
    deflated: Option<Deflated>,
    /// Its dtype, if its elements can be used as they are stored.
    plain: Option<DType>,
}

/// Adds a pickle's tensors to an index of the file that holds them.
pub(in crate::formats) struct Builder<'a, 'b> {
    pub index: Index,
    heap: &'b Heap<'a>,
    pickle: Location,
    is_big_endian: bool,
    locate: Locate<'a, 'b>,
    storages: HashMap<StorageKey<'a>, StorageBase>,
    /// The number of each array's base.
    arrays: HashMap<Item, u32>,
    /// Where in the pickle the bytes of those arrays start.
    array_starts: HashSet<u32>,
    /// The base that all arrays share if the pickle is compressed.
    inflated_pickle: Option<u32>,
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(
        index: Index,
        heap: &'b Heap<'a>,
        pickle: Location,
        is_big_endian: bool,
        locate: Locate<'a, 'b>,
    ) -> Self {
        let (storages, arrays, array_starts) = Default::default();
        Self { index, heap, pickle, is_big_endian, locate, storages, arrays, array_starts, inflated_pickle: None }
    }

    /// Gives the index the tensors and labels of `root`, and all else in it as `nesting` says.
    ///
    /// `root` lies `at` a name if it was pickled apart from its state dict. The result is the name and the type of the
    /// first object of an unknown class that holds no tensor.
    pub fn add_all(&mut self, root: Item, at: Option<&str>, nesting: Nesting) -> Result<Option<(String, String)>> {
        let (heap, mut unique, mut names) = (self.heap, UniqueNames::default(), Vec::new());
        let others = flatten(heap, root, at, &mut |path, tensor| {
            let added = match nesting {
                Nesting::Flat => self.add(path, tensor),
                Nesting::Kept => {
                    let name = unique.claim(path);
                    self.add(&name, tensor).map(|()| names.push((path.to_owned(), name)))
                }
            };
            added.map_err(|error| error.about_tensor(path))
        })?;
        self.index.labels = others.labels;
        match nesting {
            Nesting::Flat => self.index.ignored = others.left_out.finish(heap),
            Nesting::Kept => self.index.tree = Some(tree_of(heap, root, at, &others.tensors, &names)?),
        }
        Ok(others.first_object)
    }

    pub fn add(&mut self, name: &str, tensor: PickledTensor<'a>) -> Result<()> {
        let entry = self.entry(name, tensor, None)?;
        self.index.entries.push(entry);
        Ok(())
    }

    fn entry(&mut self, name: &str, tensor: PickledTensor<'a>, cast: Option<DType>) -> Result<Entry> {
        let shape = Shape::from_slice(tensor.shape());
        let (dtype, derivation) = match tensor {
            PickledTensor::Dense(storage, dtype, view) => {
                (dtype, self.dense(name, storage, dtype, view, cast.is_some())?)
            }
            PickledTensor::Array(array) => (array.dtype, self.array(name, array)?),
            PickledTensor::Cast(inner, dtype) => return self.entry(name, *inner, Some(dtype)),
            PickledTensor::Unreadable(_, reason) => {
                return Ok(self.index.new_entry(name, &shape, Encoding::Unreadable(reason.into())));
            }
        };
        let entry = self.index.new_entry(name, &shape, Encoding::plain(cast.unwrap_or(dtype)));
        Ok(Entry { derivation: Some(Box::new(derivation)), ..entry })
    }

    fn dense(
        &mut self,
        name: &str,
        storage: PickledStorage<'a>,
        dtype: DType,
        view: Geometry,
        is_cast: bool,
    ) -> Result<Derivation> {
        let is_big_endian = self.is_big_endian && dtype.size() > 1;
        let StorageBase { number, len, deflated, plain } = match self.storages.entry(storage.key) {
            hash_map::Entry::Occupied(known) => *known.get(),
            hash_map::Entry::Vacant(new) => {
                let Some(Location { bytes, crc, deflated }) = (self.locate)(storage.key)? else {
                    bail!(Format, "its storage is missing from the file")
                };
                let len = deflated.map_or(bytes.end - bytes.start, |deflated| deflated.len);
                let plain = Some(dtype)
                    .filter(|_| deflated.is_none() && !is_big_endian && len.is_multiple_of(dtype.size() as u64));
                let crc = crc.filter(|_| deflated.is_none());
                let number = self.index.add_base(name, plain.unwrap_or(DType::U8), bytes, crc);
                *new.insert(StorageBase { number, len, deflated, plain })
            }
        };
        if len != storage.len as u64 {
            return Err(err!(
                Format,
                "its storage should take {} bytes, but takes {len}; the file is damaged",
                storage.len
            )
            .with_values(storage.len, len));
        }
        if plain == Some(dtype) && !is_cast {
            return Ok(Derivation::View(number, Some(view)));
        }
        let count = storage.len / dtype.size();
        Ok(Derivation::Decoded(number, Codec { deflated, is_big_endian, ..Codec::plain(dtype, count) }, view))
    }

    fn array(&mut self, name: &str, array: PickledArray) -> Result<Derivation> {
        let PickledArray { item, data, dtype, is_big_endian, view, is_tensor } = array;
        let Location { bytes: pickle, crc, deflated } = self.pickle.clone();
        let number = match self.arrays.entry(item) {
            hash_map::Entry::Occupied(known) => *known.get(),
            hash_map::Entry::Vacant(new) => {
                // Each array gets memory of its own, so bytes that several share expand the pickle.
                if !data.range.is_empty() && !self.array_starts.insert(data.range.start) {
                    self.heap.budget.spend(data.range.len())?;
                }
                *new.insert(if deflated.is_some() {
                    *self.inflated_pickle.get_or_insert_with(|| self.index.add_base(name, DType::U8, pickle, None))
                } else {
                    // The pickle's checksum is checked on opening. Their own tells if they are the same when read.
                    let crc = crc.map(|_| crc32fast::hash(self.heap.bytes(&data.range)));
                    let bytes = pickle.start + u64::from(data.range.start)..pickle.start + u64::from(data.range.end);
                    self.index.add_base(name, DType::U8, bytes, crc)
                })
            }
        };
        let skip = deflated.map_or(0, |_| data.range.start as usize);
        let embedded = Some(Embedded { text_len: data.is_text.then(|| data.range.len()), is_incidental: !is_tensor });
        let codec = Codec { deflated, skip, is_big_endian, embedded, ..Codec::plain(dtype, view.numel()) };
        Ok(Derivation::Decoded(number, codec, view))
    }
}

fn is_incidental(entry: &Entry) -> bool {
    matches!(
        entry.derivation.as_deref(),
        Some(Derivation::Decoded(_, Codec { embedded: Some(Embedded { is_incidental: true, .. }), .. }, _))
    )
}

/// Keys such as `"a.b"` and `"a"` with `"b"` inside flatten to one name. That tensor becomes unreadable, and the rest
/// of the file still loads. An array that only accompanies the tensors is left out instead.
pub(in crate::formats) fn merge_duplicate_names(index: &mut Index) {
    let (mut entries, mut ignored) = (std::mem::take(&mut index.entries), Vec::new());
    entries.sort_by(|a, b| index.name(a).cmp(index.name(b)).then_with(|| is_incidental(a).cmp(&is_incidental(b))));
    entries.dedup_by(|later, kept| {
        let is_duplicate = index.name(later) == index.name(kept);
        if is_duplicate && is_incidental(later) {
            ignored.push(Ignored::unread(index.name(later), "numpy.ndarray, whose name another tensor has"));
        } else if is_duplicate {
            (kept.encoding, kept.derivation) =
                (Encoding::Unreadable("several tensors flatten to this name".into()), None);
        }
        is_duplicate
    });
    index.entries = entries;
    index.ignored.append(&mut ignored);
}
