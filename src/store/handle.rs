//! The store: one place that tensors are loaded from and saved to.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
#[cfg(feature = "std")]
use std::path::{Path, PathBuf};

use super::open::{Checkpoint, Listing, Location};
use super::options::{Options, float_dtype};
use super::read::ReadAhead;
use super::{TensorSnapshot, Verification};
use crate::error::{Result, bail};
use crate::formats::{Format, LayoutMap};
use crate::parallel::ForkSafeLock;
use crate::prelude::*;
use crate::tensor::{Device, Scalar, Storage};

/// A [`Store`], by the name that Burn's users know.
pub type BurnpackStore = Store;

/// A file or some bytes, with the options for loading from it and saving to it.
///
/// It opens on first use, and reads its index again after it saves. Tensors outlive it.
///
/// ```
/// use fatwood::{BurnpackStore, DType, Tensor, TensorSnapshot};
///
/// let mut store = BurnpackStore::in_memory().metadata("epoch", "3");
/// store.save_snapshots(vec![TensorSnapshot::from_tensor("bias", &Tensor::ones(&[4], DType::F32)?)])?;
///
/// let state = BurnpackStore::from_bytes(store.get_bytes()?.to_vec()).load()?;
/// assert_eq!(state.metadata["epoch"], "3");
/// assert_eq!(state.get("bias").unwrap().shape(), [4]);
/// # Ok::<(), fatwood::Error>(())
/// ```
pub struct Store {
    pub(crate) location: Location,
    pub(crate) options: Options,
    opened: ForkSafeLock<Opened>,
    /// A clone has its own, since its options may change.
    read_ahead: ForkSafeLock<Option<Arc<ReadAhead>>>,
}

#[derive(Clone, Default)]
struct Opened {
    checkpoint: Option<Arc<Checkpoint>>,
    listing: Option<Arc<Listing>>,
}

impl Clone for Store {
    fn clone(&self) -> Self {
        Self {
            location: self.location.clone(),
            options: self.options.clone(),
            opened: ForkSafeLock::new(self.opened.get()),
            read_ahead: ForkSafeLock::default(),
        }
    }
}

impl Store {
    pub(super) fn at(location: Location) -> Self {
        Self {
            location,
            options: Options::default(),
            opened: ForkSafeLock::default(),
            read_ahead: ForkSafeLock::default(),
        }
    }

    /// A store for the file at `path`, which need not exist yet. To read, it may be an index of shards or a folder.
    #[cfg(feature = "std")]
    pub fn from_file(path: impl AsRef<Path>) -> Self {
        Self::at(Location::File(path.as_ref().into()))
    }

    /// A store that reads the file called `member` in a zip archive. A stored member is mapped in place.
    #[cfg(feature = "std")]
    pub fn from_zip(archive: impl AsRef<Path>, member: &str) -> Self {
        Self::at(Location::Zip(archive.as_ref().into(), member.into()))
    }

    /// A store over `bytes`, which its tensors borrow and keep alive.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::from_storage(Storage::from_owner(bytes))
    }

    /// A store over bytes in the program itself. [`include_weights!`](crate::include_weights) aligns them.
    pub fn from_static(bytes: &'static [u8]) -> Self {
        Self::from_storage(Storage::from_static(bytes))
    }

    /// A store that reads a `range` of an open `file`.
    #[cfg(all(unix, feature = "python"))]
    pub(crate) fn from_open_file(name: PathBuf, file: std::fs::File, range: core::ops::Range<u64>) -> Result<Self> {
        Ok(Self::at(Location::Open(Arc::new(crate::io::Source::in_file(name, file, range)?))))
    }

    #[cfg(feature = "python")]
    pub(crate) fn on_server(bucket: impl crate::io::Bucket + 'static, key: String) -> Self {
        Self::at(Location::Remote(Arc::new(bucket), key))
    }

    pub(crate) fn from_storage(bytes: Storage) -> Self {
        Self::at(Location::in_memory(bytes))
    }

    /// An empty store to save into; [`Store::get_bytes`] then gives the file.
    pub fn in_memory() -> Self {
        Self::at(Location::Memory(None))
    }

    pub(crate) fn forget_file(&mut self) {
        self.opened = ForkSafeLock::default();
        self.forget_read_ahead();
    }

    pub(crate) fn forget_read_ahead(&mut self) {
        self.read_ahead = ForkSafeLock::default();
    }

    pub(crate) fn forget_names(&mut self) {
        self.opened.with(|opened| opened.listing.take());
    }

    fn open(&self, verify: bool) -> Result<Arc<Listing>> {
        let known = self.opened.get();
        let nested = self.options.nested;
        let lacks_tree = |own: &Checkpoint| {
            nested && !own.is_nested && matches!(own.index.format, Format::PyTorch | Format::TorchDistributed)
        };
        let checkpoint = match known.checkpoint {
            Some(own) if verify && !own.verified || lacks_tree(&own) => Arc::new(own.reopen(verify, nested)?),
            Some(checkpoint) => match known.listing {
                Some(listing) => return Ok(listing),
                None => checkpoint,
            },
            None => Arc::new(self.location.open(&self.options, verify)?),
        };
        let listing = Arc::new(Listing::new(checkpoint.clone(), &self.options, None)?);
        self.opened.replace(Opened { checkpoint: Some(checkpoint), listing: Some(listing.clone()) });
        Ok(listing)
    }

    pub(crate) fn listing(&self) -> Result<Arc<Listing>> {
        self.open(self.options.policy.checks_reads())
    }

    /// The number of tensors.
    pub fn count(&self) -> Result<usize> {
        Ok(self.listing()?.names().len())
    }

    /// The names of the tensors, remapped and not filtered, in the order of the file.
    pub fn keys(&self) -> Result<Vec<String>> {
        Ok(self.listing()?.names().map(String::from).collect())
    }

    /// The snapshot of the tensor called `name`.
    pub fn get_snapshot(&self, name: &str) -> Result<Option<TensorSnapshot>> {
        let listing = self.listing()?;
        listing.check_devices(&self.options.devices)?;
        listing.find(name).map(|position| self.ticketed_snapshot(&listing, position)).transpose()
    }

    pub(super) fn ticketed_snapshot(&self, listing: &Arc<Listing>, position: u32) -> Result<TensorSnapshot> {
        Ok(self.with_ticket(listing, position, self.snapshot_at(listing, position)?))
    }

    fn snapshot_at(&self, listing: &Listing, position: u32) -> Result<TensorSnapshot> {
        let mut snapshot = listing.snapshot(position, self.options.policy, &self.options.layout);
        self.prepare_casts(listing, core::slice::from_mut(&mut snapshot));
        self.as_wanted(snapshot)
    }

    /// `snapshot`, tied to the store's read-ahead if it is for a GPU.
    fn with_ticket(&self, listing: &Arc<Listing>, position: u32, mut snapshot: TensorSnapshot) -> TensorSnapshot {
        if snapshot.device.is_some_and(|device| device != Device::Cpu) {
            let ahead = self.read_ahead.get().unwrap_or_else(|| {
                let (store, own) = (self.clone(), listing.clone());
                let at = move |place| store.snapshot_at(&own, *own.order().get(place)?).ok();
                let ahead = Arc::new(ReadAhead::new(listing.order(), at));
                self.read_ahead.with(|known| known.get_or_insert_with(|| ahead.clone()).clone())
            });
            snapshot.ticket = Some(Arc::new(ahead.ticket(position, &snapshot)));
        }
        snapshot
    }

    /// A snapshot for each of [`Store::keys`].
    pub fn get_all_snapshots(&self) -> Result<Vec<TensorSnapshot>> {
        let listing = self.listing()?;
        listing.check_devices(&self.options.devices)?;
        let mut snapshots = listing.snapshots(self.options.policy, &self.options.layout);
        self.prepare_casts(&listing, &mut snapshots);
        float_dtype(self.options.dtype)?;
        let wanted = |(snapshot, &position)| Ok(self.with_ticket(&listing, position, self.as_wanted(snapshot)?));
        snapshots.into_iter().zip(listing.order()).map(wanted).collect()
    }

    /// Marks what a cast must spare, if the options may cast anything.
    pub(super) fn prepare_casts(&self, listing: &Listing, snapshots: &mut [TensorSnapshot]) {
        if self.options.dtype.is_some() || self.options.from_adapter.is_some() {
            listing.mark_quant_parts(snapshots);
        }
    }

    /// `snapshot` with the dtype and the device that the options ask for.
    pub(super) fn as_wanted(&self, mut snapshot: TensorSnapshot) -> Result<TensorSnapshot> {
        snapshot.device = self.options.devices.get(snapshot.full_path());
        snapshot.cast_float(float_dtype(self.options.dtype)?)
    }

    /// The text that the file holds beside its tensors.
    pub fn get_metadata(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.listing()?.checkpoint.index.labels.metadata.clone())
    }

    /// The numbers that the file holds beside its tensors.
    pub fn get_scalars(&self) -> Result<BTreeMap<String, Scalar>> {
        Ok(self.listing()?.checkpoint.index.labels.scalars.clone())
    }

    /// The layout that the file records or its format implies. It has none for a safetensors file that Burn wrote.
    pub fn get_layout(&self) -> Result<LayoutMap> {
        Ok(self.listing()?.checkpoint.index.labels.layout.clone())
    }

    /// The format that the content has.
    pub fn get_format(&self) -> Result<Format> {
        Ok(self.listing()?.checkpoint.index.format)
    }

    /// The files that hold the tensors: one, or the shards.
    #[cfg(feature = "std")]
    pub fn get_files(&self) -> Result<Vec<PathBuf>> {
        Ok(self.listing()?.checkpoint.index.files.iter().map(|file| file.source.path().into()).collect())
    }

    /// The name and the type of all that the file holds beside its tensors, metadata and scalars.
    pub fn get_ignored(&self) -> Result<Vec<(String, String)>> {
        Ok(self.listing()?.checkpoint.left_out()?.into_iter().map(|one| (one.name, one.kind)).collect())
    }

    /// The file that a store in memory holds.
    pub fn get_bytes(&self) -> Result<&[u8]> {
        match &self.location {
            Location::Memory(Some(source)) => Ok(source.memory().map_or(&[], Storage::bytes)),
            Location::Memory(None) => bail!(Value, "the store is empty; save into it first"),
            #[cfg(feature = "std")]
            Location::File(_) | Location::Remote(..) | Location::Zip(..) | Location::Open(_) => {
                bail!(Value, "only a store in memory has bytes to give; this one has a file")
            }
        }
    }

    /// Checks every checksum, whatever the options say. That includes the hash that names a file in Hugging Face's cache.
    pub fn verify_all(&self) -> Result<Verification> {
        let listing = self.open(true);
        #[cfg(feature = "std")]
        let listing = listing.map_err(|error| self.damage_behind(error));
        listing?.checkpoint.verify(self.options.progress.as_ref())
    }
}
