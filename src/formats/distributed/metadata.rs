//! What the pickled metadata says: the tensors and values, and where their bytes lie.

use std::ops::Range;

use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::common::head::check_count;
use crate::formats::pytorch::heap::{Budget, Heap, Item, Object};
use crate::formats::pytorch::input::{PickleError, check_len};
use crate::formats::pytorch::pickle::Unpickler;
use crate::formats::pytorch::tensor::{check_shape, dtype_named};
use crate::formats::shards::is_inside;
use crate::io::Source;
use crate::limits::{MAX_NESTING, MAX_PICKLE_BYTES, MAX_SHARDS};
use crate::prelude::*;
use crate::tensor::{Encoding, Shape};

/// The bytes of the budget that a record here takes, beside its texts.
const RECORD: usize = 256;

/// One step from a container to what it holds.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Step {
    Key(String),
    Position(usize),
}

/// An entry of the flattened state dict.
pub(super) struct Leaf {
    pub name: String,
    /// Where it was in the nested state dict.
    pub path: Vec<Step>,
    /// The type and shape of the whole, if it is a tensor.
    pub tensor: Option<(Encoding, Shape)>,
    /// Positions in [`Metadata::chunks`].
    pub chunks: Vec<usize>,
}

/// A box of a tensor that is not empty, or all of another value, which has no dimensions.
pub(super) struct Chunk {
    /// A position in [`Metadata::leaves`].
    pub leaf: usize,
    pub offsets: Shape,
    pub shape: Shape,
    /// A position in [`Metadata::files`].
    pub file: usize,
    pub bytes: Range<u64>,
}

/// The metadata of a whole checkpoint, or that of its ranks together.
#[derive(Default)]
pub(super) struct Metadata {
    pub leaves: Vec<Leaf>,
    pub chunks: Vec<Chunk>,
    /// Paths inside the folder.
    pub files: Vec<String>,
    leaf_positions: HashMap<String, usize>,
    file_positions: HashMap<String, usize>,
}

/// The `_StorageInfo` of each name and offset, until a chunk takes it.
type Locations<'a> = HashMap<(&'a str, Option<Shape>), Option<Item>>;

fn malformed(what: &str) -> Error {
    err!(Format, "the metadata does not give {what} as torch does")
}

/// An attribute of one of torch's dataclasses, unless it is `None`.
fn attribute(heap: &Heap<'_>, object: Item, name: &str) -> Option<Item> {
    /// Any number of objects may share their attributes, so a search must be short.
    const MAX_ATTRIBUTES: usize = 32;
    let mut attributes = heap.pairs(heap.instance_state(object)?.state).take(MAX_ATTRIBUTES);
    let found = attributes.find(|&(key, _)| heap.text(key) == Some(name.as_bytes()));
    found.map(|(_, value)| value).filter(|&value| value != Item::None)
}

fn text<'a>(heap: &Heap<'a>, item: Option<Item>, what: &str) -> Result<&'a str> {
    let bytes = item.and_then(|item| heap.text(item)).ok_or_else(|| malformed(what))?;
    heap.budget.spend(2 * bytes.len())?;
    str::from_utf8(bytes).map_err(|_| malformed(what))
}

fn sizes(heap: &Heap<'_>, object: Item, name: &str) -> Result<Shape> {
    let sizes = heap.sizes(attribute(heap, object, name).ok_or_else(|| malformed(&format!("its {name}")))?)?;
    heap.budget.spend(size_of_val(&sizes[..])).map(|()| sizes)
}

fn path(heap: &Heap<'_>, steps: Item) -> Result<Vec<Step>> {
    let steps = heap.sequence(steps).filter(|steps| !steps.is_empty()).ok_or_else(|| malformed("its path"))?;
    check_count(steps.len(), MAX_NESTING, "containers around it")?;
    heap.budget.spend(steps.len() * RECORD / 2)?;
    let step = |&step: &Item| match heap.size(step) {
        Some(position) => Ok(Step::Position(position)),
        None => text(heap, Some(step), "its path").map(|key| Step::Key(key.into())),
    };
    steps.iter().map(step).collect()
}

/// The type and shape in a `TensorStorageMetadata`.
fn tensor(heap: &Heap<'_>, described: Item) -> Result<(Encoding, Shape)> {
    let shape = sizes(heap, described, "size")?;
    check_shape(&shape)?;
    // Some versions of torch pickle the properties as a tuple, and others by name.
    let dtype = attribute(heap, described, "properties").and_then(|properties| {
        heap.state_tuple(properties).and_then(|all| all.first().copied()).or(attribute(heap, properties, "dtype"))
    });
    let Some((dtype, (b"torch", name))) = dtype.and_then(|dtype| Some((dtype, heap.global(dtype)?))) else {
        return Err(malformed("its dtype"));
    };
    heap.budget.spend(name.len())?;
    let unsupported = || Encoding::Unreadable(format!("its dtype {:?} is not supported", heap.type_name(dtype)).into());
    Ok((dtype_named(name).map_or_else(unsupported, Encoding::plain), shape))
}

impl Metadata {
    /// Adds what the pickle in `source` describes, and returns what is left of the `budget`.
    pub fn add(&mut self, source: &Source, budget: Budget) -> Result<Budget> {
        check_len(source.len(), MAX_PICKLE_BYTES as u64)?;
        let pickle = source.read(0..source.len())?;
        let mut unpickler = Unpickler::new(&pickle);
        unpickler.heap.budget = budget;
        let root = unpickler.read().map_err(PickleError::in_whole)?;
        self.add_objects(&unpickler.heap, root)?;
        Ok(unpickler.heap.budget)
    }

    fn add_objects(&mut self, heap: &Heap<'_>, root: Item) -> Result<()> {
        let dict =
            |name| attribute(heap, root, name).filter(|&dict| matches!(heap.object(dict), Some(Object::Dict(_))));
        let leaves = dict("state_dict_metadata").ok_or_else(|| malformed("the list of tensors"))?;
        let mut locations = Locations::default();
        for (key, location) in heap.pairs(dict("storage_data").ok_or_else(|| malformed("the places of the data"))?) {
            heap.budget.spend(RECORD)?;
            let offsets = attribute(heap, key, "offset").map(|_| sizes(heap, key, "offset")).transpose()?;
            locations
                .insert((text(heap, attribute(heap, key, "fqn"), "the places of the data")?, offsets), Some(location));
        }
        // A planner that does not flatten has no paths, and another kind may keep anything here.
        let mut paths = HashMap::default();
        for (key, steps) in heap.pairs(dict("planner_data").unwrap_or_default()) {
            if heap.text(key).is_some() && heap.sequence(steps).is_some() {
                paths.insert(text(heap, Some(key), "the names")?, steps);
            }
        }
        for (key, described) in heap.pairs(leaves) {
            let name = text(heap, Some(key), "the names")?;
            let added = self.add_leaf(heap, name, paths.get(name).copied(), described, &mut locations);
            added.map_err(|error| error.about_tensor(name))?;
        }
        Ok(())
    }

    fn add_leaf<'a>(
        &mut self,
        heap: &Heap<'a>,
        name: &'a str,
        steps: Option<Item>,
        described: Item,
        locations: &mut Locations<'a>,
    ) -> Result<()> {
        heap.budget.spend(RECORD)?;
        let tensor = match heap.call(described) {
            Some((_, b"TensorStorageMetadata", _)) => Some(tensor(heap, described)?),
            Some((_, b"BytesStorageMetadata", _)) => None,
            _ => bail!(Format, "it is described by {:?}, which is unknown", heap.type_name(described)),
        };
        let path = steps.map_or_else(|| Ok(vec![Step::Key(name.into())]), |steps| path(heap, steps))?;
        let leaf = *self.leaf_positions.entry_ref(name).or_insert(self.leaves.len());
        match self.leaves.get(leaf) {
            None => self.leaves.push(Leaf { name: name.into(), path, tensor: tensor.clone(), chunks: Vec::new() }),
            Some(known) if known.tensor == tensor => {}
            Some(_) => bail!(Format, "an earlier rank saved it with another type or shape"),
        }
        let mut add_chunk = |offsets: Option<Shape>, shape| {
            // Its name is hashed here, and kept for the errors about its bytes.
            heap.budget.spend(RECORD + name.len())?;
            let at = || offsets.as_ref().map_or(String::new(), |offsets| format!(" at {offsets:?}"));
            let location = match locations.get_mut(&(name, offsets.clone())).map(Option::take) {
                Some(Some(location)) => location,
                Some(None) => bail!(Format, "the metadata lists its data{} twice, so its parts overlap", at()),
                None => bail!(Format, "the metadata names no file for its data{}", at()),
            };
            let (file, bytes) = self.locate(heap, location)?;
            self.leaves[leaf].chunks.push(self.chunks.len());
            self.chunks.push(Chunk { leaf, offsets: offsets.unwrap_or_default(), shape, file, bytes });
            Ok(())
        };
        let Some((_, whole)) = tensor else { return add_chunk(None, Shape::new()) };
        let chunks = attribute(heap, described, "chunks").and_then(|chunks| heap.sequence(chunks));
        for &chunk in chunks.ok_or_else(|| malformed("its chunks"))? {
            let (offsets, shape) = (sizes(heap, chunk, "offsets")?, sizes(heap, chunk, "sizes")?);
            match shape.contains(&0) {
                // A rank that got nothing of an uneven split may give any offsets.
                true => {}
                false if [offsets.len(), shape.len()] == [whole.len(); 2] => add_chunk(Some(offsets), shape)?,
                false => bail!(Format, "its part of shape {shape:?} at {offsets:?} does not fit its shape {whole:?}"),
            }
        }
        Ok(())
    }

    /// The file and the bytes that a `_StorageInfo` names.
    fn locate(&mut self, heap: &Heap<'_>, location: Item) -> Result<(usize, Range<u64>)> {
        let transforms = attribute(heap, location, "transform_descriptors").and_then(|all| heap.sequence(all));
        if let Some(&[first, ..]) = transforms {
            let transform = text(heap, Some(first), "its transforms")?;
            return Err(err!(Format, "it was saved through the extension {transform:?}, which fatwood cannot undo")
                .with_remedy(Remedy::advice("load it in torch, and save it without `_extensions`")));
        }
        let number = |name| attribute(heap, location, name).and_then(|number| heap.size(number));
        let (Some(offset), Some(len)) = (number("offset"), number("length")) else {
            return Err(malformed("the place of its data"));
        };
        let path = text(heap, attribute(heap, location, "relative_path"), "its file")?;
        if !is_inside(path) {
            bail!(Format, "the metadata names the shard {path:?}, which is no plain path inside its folder");
        }
        let file = *self.file_positions.entry_ref(path).or_insert(self.files.len());
        if file == self.files.len() {
            check_count(file + 1, MAX_SHARDS, "shards")?;
            self.files.push(path.into());
        }
        // Each is below 2^63.
        Ok((file, offset as u64..offset as u64 + len as u64))
    }
}
