//! An open safetensors file, which gives its tensors by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Remedy, Result, err};
use crate::formats::{Format, safetensors};
use crate::io::Source;
use crate::parallel::ForkSafeLock;
use crate::store::open::{Checkpoint, Location, ReadPolicy, stored_dtype};
use crate::store::read::{self, Usage};
use crate::store::{Store, TensorSnapshot};
use crate::tensor::{Array, DType, Device, Role, Shape, Storage, Subscript, Tensor, Value};

/// Where the tensors that a file gives have their memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// In one private mapping of the file, where that can be had. They are checked late.
    ///
    /// One that is not aligned comes as its bytes, since torch can use those in place and we cannot.
    View,
    /// In memory of their own. Slices are copied from a mapping, so that each chunk is checked only once.
    Copy,
    /// In memory of their own, and nothing is mapped.
    Read,
    /// On a GPU.
    Upload(Device),
}

/// A tensor of up to this many bytes is read whole, even for a slice.
const SMALL: usize = 32 << 10;

pub(crate) struct SafetensorsFile {
    store: Store,
    checkpoint: Arc<Checkpoint>,
    access: Access,
    /// By position in the index: the bytes of the entry, in a private mapping.
    mapped: ForkSafeLock<Option<Arc<[Storage]>>>,
}

fn tensor_of(value: Value) -> Tensor {
    Tensor::assemble(value, Role::Plain, None, false)
}

fn copy_of(tensor: &Tensor) -> Result<Tensor> {
    tensor.content().make()?.copy().map(tensor_of)
}

impl SafetensorsFile {
    pub fn open(source: Source, access: Access) -> Result<Self> {
        let store = Store::at(Location::Open(Arc::new(source)));
        let store = match access {
            Access::View | Access::Copy | Access::Read => store.zero_copy(false),
            Access::Upload(device) => store.device(device),
        };
        let checkpoint = store.listing()?.checkpoint.clone();
        let format = checkpoint.index.format;
        if format != Format::Safetensors {
            return Err(err!(Format, "this file's format is {format}, not safetensors")
                .with_values(Format::Safetensors.name(), format.name())
                .about_file(checkpoint.name())
                .with_remedy(Remedy::advice("fatwood.load reads it")));
        }
        Ok(Self { store, checkpoint, access, mapped: ForkSafeLock::default() })
    }

    /// The metadata, or `None` if the file has none. Our own keys do not count.
    pub fn metadata(&self) -> Option<&BTreeMap<String, String>> {
        let index = &self.checkpoint.index;
        Some(&index.labels.metadata).filter(|metadata| !metadata.is_empty() || index.has_empty_metadata)
    }

    /// The positions of the tensors that the JSON lists, in the order of their names. Tied names are only in our record.
    pub fn by_name(&self) -> impl Iterator<Item = u32> + Clone {
        let index = &self.checkpoint.index;
        (0..index.order().len() as u32).filter(|&position| index.leader(position) == position)
    }

    /// The same in the order of their data.
    pub fn by_offset(&self) -> Vec<u32> {
        let index = &self.checkpoint.index;
        let mut order = index.order().to_vec();
        order.retain(|&position| index.leader(position) == position);
        order.sort_by_key(|&position| (index.entry(position).bytes.start, index.entry(position).bytes.end));
        order
    }

    pub fn find(&self, name: &str) -> Result<u32> {
        let index = &self.checkpoint.index;
        let found = index.find(name).filter(|&position| index.leader(position) == position);
        found.ok_or_else(|| err!(Value, "File does not contain tensor {name}").with_tensor(name))
    }

    pub fn name(&self, position: u32) -> &str {
        self.checkpoint.index.name(self.checkpoint.index.entry(position))
    }

    pub fn shape(&self, position: u32) -> &[usize] {
        self.checkpoint.index.shape(self.checkpoint.index.entry(position))
    }

    pub fn dtype(&self, position: u32) -> Result<DType> {
        let dtype = self.checkpoint.index.entry(position).encoding.dtype();
        dtype.map_err(|error| error.about_tensor(self.name(position)).about_file(self.checkpoint.name()))
    }

    /// The dtype and the shape as the file spells them.
    pub fn describe(&self, position: u32) -> Result<(&'static str, Shape)> {
        safetensors::spell(self.dtype(position)?, self.shape(position))
    }

    pub fn data_len(&self, position: u32) -> usize {
        self.checkpoint.index.entry(position).len()
    }

    /// About how many bytes it may have to wait for to give the tensor at `position`.
    pub fn cost(&self, position: u32) -> usize {
        match self.access {
            Access::View | Access::Copy | Access::Read => self.data_len(position),
            // It reads ahead.
            Access::Upload(_) => usize::MAX,
        }
    }

    /// Whether the tensor at `position` [comes as its bytes](Access::View).
    pub fn gives_bytes(&self, position: u32) -> Result<bool> {
        Ok(self.access == Access::View && !self.is_aligned(position) && self.mapped()?.is_some())
    }

    pub fn tensor(&self, position: u32) -> Result<Tensor> {
        if let Some(value) = self.copy_if_small(position) {
            return Ok(tensor_of(value));
        }
        match self.access {
            Access::View | Access::Copy | Access::Read => Ok(self.tensors(&[position], false)?.swap_remove(0)),
            Access::Upload(_) => self.snapshot(position)?.to_tensor(),
        }
    }

    /// With `checks_views`, even those that are not copied are checked now.
    pub fn tensors(&self, positions: &[u32], checks_views: bool) -> Result<Vec<Tensor>> {
        positions.iter().try_for_each(|&position| self.dtype(position).map(drop))?;
        let values: Vec<_> = match self.access {
            Access::View => match self.mapped()? {
                Some(mapped) => {
                    positions.iter().map(|&position| self.view(&mapped, position)).collect::<Result<_>>()?
                }
                None => self.read(positions)?,
            },
            Access::Copy | Access::Read => self.read(positions)?,
            Access::Upload(_) => {
                let snapshots = positions.iter().map(|&position| self.snapshot(position));
                read::values(&snapshots.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), Usage::Keep, None)?
            }
        };
        if checks_views {
            values.iter().try_for_each(Value::check)?;
        }
        Ok(values.into_iter().map(tensor_of).collect())
    }

    /// A part of the tensor at `position`. Only the chunks that hold it are read.
    pub fn slice(&self, position: u32, subscripts: &[Subscript]) -> Result<Tensor> {
        if let Some(value) = self.copy_if_small(position) {
            let part = tensor_of(value).slice(subscripts)?;
            // A view keeps the whole alive, so a small part is copied too.
            let can_stay = part.is_contiguous() && 2 * part.nbytes() >= self.data_len(position);
            return if can_stay { Ok(part) } else { copy_of(&part) };
        }
        self.dtype(position)?;
        let Some(mapped) = self.mapped()?.filter(|_| self.is_aligned(position)) else {
            return self.snapshot(position)?.slice(subscripts)?.to_tensor();
        };
        let part = tensor_of(self.view(&mapped, position)?).slice(subscripts)?;
        if self.access == Access::View {
            return Ok(part);
        }
        let copy = copy_of(&part);
        self.checkpoint.root.check_unchanged().and(copy)
    }

    /// Reads the tensor at each position into the array beside it, which has its dtype and shape.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write the arrays' elements during the call.
    pub unsafe fn fill(&self, targets: Vec<(u32, Array)>) -> Result<()> {
        let pair = |(position, target)| Ok((self.snapshot(position)?, target));
        let pairs = targets.into_iter().map(pair).collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller guarantees that nothing else uses the arrays.
        unsafe { read::fill(&pairs) }
    }

    /// The tensor at `position`, if it is to be copied on the host, and the short way serves.
    pub fn copy_if_small(&self, position: u32) -> Option<Value> {
        if !matches!(self.access, Access::Copy | Access::Read) || self.data_len(position) > SMALL {
            return None;
        }
        let dtype = self.dtype(position).ok()?;
        self.checkpoint.value(position, dtype, read::read_small(&self.checkpoint, position)?, None).ok()
    }

    fn snapshot(&self, position: u32) -> Result<TensorSnapshot> {
        self.store.ticketed_snapshot(&self.store.listing()?, position)
    }

    fn read(&self, positions: &[u32]) -> Result<Vec<Value>> {
        let policy = ReadPolicy { zero_copy: Some(false), ..ReadPolicy::default() };
        let mut values = Vec::with_capacity(positions.len());
        read::entries(&self.checkpoint, positions, policy, None, |value| values.push(value)).map(|()| values)
    }

    fn is_aligned(&self, position: u32) -> bool {
        let entry = self.checkpoint.index.entry(position);
        entry.len() == 0 || self.checkpoint.root.is_aligned(entry.bytes.start, stored_dtype(entry).size())
    }

    /// The tensor at `position` where it lies, or its bytes if they are not aligned.
    fn view(&self, mapped: &[Storage], position: u32) -> Result<Value> {
        let bytes = mapped[position as usize].clone();
        match self.is_aligned(position) {
            true => self.checkpoint.value(position, self.dtype(position)?, bytes, None),
            false => Array::new(bytes, DType::U8, &[self.data_len(position)]).map(Value::Dense),
        }
    }

    /// The bytes of each entry of a file that is still as it was opened, or `None` if it is to be read instead.
    ///
    /// All are viewed at once, which is far cheaper than one by one.
    fn mapped(&self) -> Result<Option<Arc<[Storage]>>> {
        let source = &self.checkpoint.root;
        // The views of a pipe's bytes would be read-only.
        if !matches!(self.access, Access::View | Access::Copy) || source.memory().is_some() || !source.favours_views() {
            return Ok(None);
        }
        if let Some(known) = self.mapped.get() {
            return source.check_unchanged().map(|()| Some(known));
        }
        // A tied name would take a mapping of its own.
        let (index, leaders) = (&self.checkpoint.index, self.by_name().collect::<Vec<_>>());
        let views = read::view_bytes(&self.checkpoint, &leaders, ReadPolicy::default())?;
        if views.is_empty() {
            return Ok(None);
        }
        let mut all = vec![Storage::empty(); index.order().len()];
        leaders.into_iter().zip(views).for_each(|(position, view)| all[position as usize] = view);
        Ok(Some(self.mapped.with(|known| known.get_or_insert(all.into()).clone())))
    }
}
