//! An opened checkpoint: its files, its index, and how their bytes become values.

use alloc::sync::{Arc, Weak};
use core::fmt::Display;
use core::sync::atomic::AtomicBool;

use crate::error::{Remedy, Result, err};
use crate::formats::tree::Node;
use crate::formats::{self, Codec, Entry, Ignored, Index};
use crate::io::{Folder, PassedCrcs, Source};
use crate::parallel::ForkSafeLock;
use crate::prelude::*;
use crate::store::snapshot::LazyTensor;
use crate::tensor::quant::Quantized;
use crate::tensor::{Array, DType, Encoding, Geometry, Storage, Value};

/// The caller's choice of `zero_copy` and `verify`; `None` leaves the choice to us.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct ReadPolicy {
    pub zero_copy: Option<bool>,
    pub verify: Option<bool>,
    /// Whether views must outlast the overwriting of their file.
    pub protect: bool,
    /// Whether the caller asked for a slice, and so wants as little as possible to be read.
    pub is_slice: bool,
    /// Whether quantized tensors are about to be dequantized, and so are not worth the risk of a mapping.
    pub reads_quantized: bool,
}

impl ReadPolicy {
    /// Whether bytes that are read from their file are checked on the way.
    pub fn checks_reads(self) -> bool {
        self.verify != Some(false)
    }
}

/// One or more files with their checked index.
pub(crate) struct Checkpoint {
    /// The file, or the index of the shards.
    pub root: Arc<Source>,
    folder: Option<Arc<dyn Folder>>,
    pub index: Index,
    /// Whether the index was checked against its checksum.
    pub verified: bool,
    /// Whether the tree of a pickle was asked for.
    pub is_nested: bool,
    /// The bases that have matched their CRC, so that reading another part of one needs no pass over the whole.
    pub verified_bases: Arc<PassedCrcs>,
    /// Whether its files have matched the hashes that name them in Hugging Face's cache, or have none.
    #[cfg_attr(not(feature = "std"), expect(dead_code))]
    pub has_matched_names: AtomicBool,
    decodings: ForkSafeLock<HashMap<Decoding, Weak<LazyTensor>>>,
}

/// A base by its number, and how it is decoded and read.
type Decoding = (u32, Codec, ReadPolicy);

/// The dtype of an entry's bytes in the file.
pub(crate) fn stored_dtype(entry: &Entry) -> DType {
    match entry.encoding {
        Encoding::Dense(dtype, spelling) => spelling.stored(dtype),
        Encoding::Quantized(_) | Encoding::Unreadable(_) => DType::Quantized,
    }
}

impl Checkpoint {
    pub fn open(root: Arc<Source>, folder: Option<Arc<dyn Folder>>, verify: bool, nested: bool) -> Result<Self> {
        let read = if nested { formats::read_nested_index } else { formats::read_index };
        let index = read(&root, folder.as_deref(), verify)?;
        Ok(Self {
            root,
            folder,
            index,
            verified: verify,
            is_nested: nested,
            verified_bases: Arc::default(),
            has_matched_names: AtomicBool::new(false),
            decodings: ForkSafeLock::default(),
        })
    }

    /// The same files, with their index read anew.
    pub fn reopen(&self, verify: bool, nested: bool) -> Result<Self> {
        Self::open(self.root.clone(), self.folder.clone(), verify, nested)
    }

    /// The lazy tensor that all views of a decoded base share, so that a load decodes it once.
    pub(crate) fn decoding(&self, key: Decoding, make: impl FnOnce() -> Arc<LazyTensor>) -> Arc<LazyTensor> {
        self.decodings.with(|known| known.get(&key).and_then(Weak::upgrade)).unwrap_or_else(|| {
            let tensor = make();
            self.decodings.with(|known| known.insert(key, Arc::downgrade(&tensor)));
            tensor
        })
    }

    pub fn name(&self) -> impl Display + Copy + use<'_> {
        self.root.name()
    }

    /// The nesting that the checkpoint has, if any, checked against its tensors.
    pub fn tree(&self) -> Result<Option<Node>> {
        let checked = |root: Node| self.index.check_tree(&root).map(|()| root);
        self.index.root().and_then(|root| root.map(checked).transpose()).map_err(|error| error.about_file(self.name()))
    }

    /// All that a flat load leaves out.
    pub fn left_out(&self) -> Result<Vec<Ignored>> {
        self.index.left_out().map_err(|error| error.about_file(self.name()))
    }

    /// Whether the entry at `position` is to be used where it lies, as `dtype`.
    pub(crate) fn should_view(&self, position: u32, dtype: DType, policy: ReadPolicy) -> Result<bool> {
        let entry = self.index.entry(position);
        let (stored, source) = (stored_dtype(entry), self.index.source(entry));
        let aligned = entry.len() == 0 || source.is_aligned(entry.bytes.start, stored.size());
        match policy.zero_copy {
            Some(true) if !aligned || stored != dtype => {
                let name = self.index.name(entry);
                let error = match aligned {
                    true => {
                        err!(Value, "tensor {name:?} is stored as {stored} and wanted as {dtype}, which takes a copy")
                            .with_values(dtype.name(), stored.name())
                    }
                    false => err!(Value, "tensor {name:?} is not aligned for {stored}, which takes a copy"),
                };
                Err(error.with_tensor(name).about_file(source.name()).with_remedy(Remedy::AllowCopy))
            }
            None if policy.reads_quantized && stored == DType::Quantized => Ok(false),
            choice => Ok(aligned && stored == dtype && choice.unwrap_or(source.favours_views())),
        }
    }

    /// The value that `storage` holds of the entry at `position`: all of it, or the elements of a `view`.
    pub(crate) fn value(&self, position: u32, dtype: DType, storage: Storage, view: Option<Geometry>) -> Result<Value> {
        let entry = self.index.entry(position);
        let shape = self.index.shape(entry);
        if let Encoding::Quantized(format) = &entry.encoding {
            if let (Some(kind), Some(view)) = (format.ggml(), view) {
                let len = storage.len();
                let rows = Array::new(storage, DType::U8, &[len])?.view(view)?;
                return Quantized::of_ggml_rows(kind, &rows).map(Value::Quantized);
            }
            return Ok(Value::Quantized(Quantized::new(storage, format.clone(), shape)));
        }
        let count = storage.len() / dtype.size();
        let mut array = match view {
            Some(view) => Array::new(storage, dtype, &[count])?.view(view)?,
            None => Array::new(storage, dtype, shape)?,
        };
        if let Encoding::Dense(own, spelling) = entry.encoding
            && own == dtype
        {
            array.spelling = spelling;
        }
        Ok(Value::Dense(array))
    }
}
