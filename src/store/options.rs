//! A store's options, and the builder methods that set them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::adapters::Adapter;
use super::open::ReadPolicy;
use super::{KeyRemapper, PathFilter, Store};
use crate::error::{Remedy, Result, err};
use crate::parallel::progress::Reporter;
use crate::prelude::*;
use crate::{BoolStore, DType, DeviceMap, Format, LayoutMap, Scalar};

#[derive(Clone)]
pub(crate) struct Options {
    pub default_metadata: bool,
    pub metadata: BTreeMap<String, String>,
    pub scalars: BTreeMap<String, Scalar>,
    pub allow_partial: bool,
    pub validate: bool,
    pub overwrite: bool,
    pub durable: bool,
    pub auto_extension: bool,
    pub policy: ReadPolicy,
    pub dtype: Option<DType>,
    pub devices: DeviceMap,
    pub layout: LayoutMap,
    pub bool_store: Option<BoolStore>,
    pub format: Option<Format>,
    pub max_shard_size: Option<u64>,
    pub key: Option<String>,
    pub subfolder: Option<String>,
    pub variant: Option<String>,
    /// Whether the index of a pickle is to have its tree.
    pub nested: bool,
    pub progress: Option<Reporter>,
    /// Takes the warnings of a folder's choice of file, and those of a save's plan in place of its result. An error
    /// stops the opening, or the save before it writes.
    pub warn: Option<fn(&str) -> Result<()>>,
    /// Takes what goes wrong once a save's checkpoint is in place, in place of its result.
    #[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only a save to a file or a server logs"))]
    pub log: Option<fn(&str)>,
    pub filter: Option<PathFilter>,
    pub remapper: Option<KeyRemapper>,
    pub from_adapter: Option<Arc<dyn Adapter>>,
    pub to_adapter: Option<Arc<dyn Adapter>>,
}

impl Options {
    /// Whether a load gives every tensor as it is stored, under whatever name.
    pub fn changes_no_tensor(&self) -> bool {
        let is_changed = self.dtype.is_some() || self.from_adapter.is_some() || self.layout != LayoutMap::default();
        !is_changed && self.filter.is_none() && self.devices.is_empty()
    }

    /// The name of an option that is set, and that only a folder can satisfy.
    pub fn folder_option(&self) -> Option<&'static str> {
        self.subfolder.as_ref().map(|_| "subfolder").or(self.variant.as_ref().map(|_| "variant"))
    }

    /// The extensions that a path without one may stand for. A save gives it the first.
    #[cfg(feature = "std")]
    pub fn extensions(&self) -> Vec<&'static str> {
        let formats = Format::written().filter(|format| self.format.is_none_or(|wanted| wanted == *format));
        formats.filter(|_| self.auto_extension).map(Format::extension).collect()
    }
}

/// `dtype`, if floating-point tensors can be cast to it.
pub(crate) fn float_dtype(dtype: Option<DType>) -> Result<Option<DType>> {
    match dtype {
        Some(dtype) if !dtype.is_float() => {
            Err(err!(Type, "a load casts floating-point tensors, so their new dtype cannot be {dtype}")
                .with_remedy(Remedy::ChangeOption("dtype")))
        }
        dtype => Ok(dtype),
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            default_metadata: true,
            metadata: BTreeMap::new(),
            scalars: BTreeMap::new(),
            allow_partial: false,
            validate: true,
            overwrite: false,
            durable: true,
            auto_extension: true,
            policy: ReadPolicy::default(),
            dtype: None,
            devices: DeviceMap::default(),
            layout: LayoutMap::default(),
            bool_store: None,
            format: None,
            max_shard_size: None,
            key: None,
            subfolder: None,
            variant: None,
            nested: false,
            progress: None,
            warn: None,
            log: None,
            filter: None,
            remapper: None,
            from_adapter: None,
            to_adapter: None,
        }
    }
}

impl Store {
    fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self.forget_read_ahead();
        self
    }

    /// The metadata that a save writes unless it is cleared: `format`, `producer` and `version`.
    pub fn default_metadata() -> BTreeMap<String, String> {
        let defaults = [("format", "burnpack"), ("producer", "fatwood"), ("version", env!("CARGO_PKG_VERSION"))];
        defaults.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Saves this text beside the tensors.
    pub fn metadata(self, key: &str, value: &str) -> Self {
        self.set(|options| drop(options.metadata.insert(key.into(), value.into())))
    }

    /// Drops the default metadata, and any that was set so far.
    pub fn clear_metadata(self) -> Self {
        self.set(|options| (options.default_metadata, options.metadata) = (false, BTreeMap::new()))
    }

    #[cfg(feature = "python")]
    pub(crate) fn with_default_metadata(self, enable: bool) -> Self {
        self.set(|options| options.default_metadata = enable)
    }

    /// Saves this number beside the tensors. Burn reads these from 0.22 on.
    pub fn scalar(self, key: &str, value: impl Into<Scalar>) -> Self {
        self.set(|options| options.scalars.extend([(key.into(), value.into())]))
    }

    /// Whether a load may leave slots that the file has no tensor for. Off by default.
    pub fn allow_partial(self, allow: bool) -> Self {
        self.set(|options| options.allow_partial = allow)
    }

    /// Whether a tensor that does not fit its slot fails the load, or is only listed in the result. On by default.
    pub fn validate(self, validate: bool) -> Self {
        self.set(|options| options.validate = validate)
    }

    /// Whether a save may replace a file. Off by default.
    pub fn overwrite(self, overwrite: bool) -> Self {
        self.set(|options| options.overwrite = overwrite)
    }

    /// Whether a save waits until the file is on the disk. On by default.
    pub fn durable(self, durable: bool) -> Self {
        self.set(|options| options.durable = durable)
    }

    /// Whether a path without an extension gets `.bpk`, or that of the [format](Self::format). On by default.
    pub fn auto_extension(mut self, enable: bool) -> Self {
        if enable != self.options.auto_extension {
            self.forget_file();
        }
        self.set(|options| options.auto_extension = enable)
    }

    /// `true` loads without a copy or fails, and `false` reads into owned memory. By default, it copies only where it must.
    pub fn zero_copy(self, zero_copy: bool) -> Self {
        self.set(|options| options.policy.zero_copy = Some(zero_copy))
    }

    /// Whether loaded tensors stay whole when their file is overwritten in place. Off by default.
    ///
    /// On Linux they are mapped under a lease, and moved to memory before a writer may open the file. Where there is no
    /// such lease to be had, they are read into owned memory.
    pub fn protect(self, protect: bool) -> Self {
        self.set(|options| options.policy.protect = protect)
    }

    /// `true` checks all checksums during the load, and `false` none. By default, bytes are checked when they are first read.
    pub fn verify(self, verify: bool) -> Self {
        self.set(|options| options.policy.verify = Some(verify))
    }

    /// Casts floating-point tensors while loading. The scales of other libraries' quantized weights are never narrowed.
    pub fn dtype(self, dtype: DType) -> Self {
        self.set(|options| options.dtype = Some(dtype))
    }

    /// Where to load to. By default a module's slots stay where they are, and other tensors go to the CPU.
    pub fn device(mut self, devices: impl Into<DeviceMap>) -> Self {
        self.forget_names();
        self.set(|options| options.devices = devices.into())
    }

    /// The layout to save in; on a load, the one that the file has, whatever it records.
    pub fn layout(self, layout: impl Into<LayoutMap>) -> Self {
        self.set(|options| options.layout = layout.into())
    }

    /// How to save bool tensors. By default each keeps the spelling that it was loaded with.
    pub fn bool_store(self, store: BoolStore) -> Self {
        self.set(|options| options.bool_store = Some(store))
    }

    /// The format to save in. By default the path's extension picks it, and any but `.safetensors` means Burnpack.
    pub fn format(self, format: Format) -> Self {
        self.set(|options| options.format = Some(format))
    }

    /// Saves shards with up to this many bytes of tensors each, and their index as the path with `.index.json` added.
    pub fn max_shard_size(self, bytes: u64) -> Self {
        self.set(|options| options.max_shard_size = Some(bytes))
    }

    /// Reads only the tensors under this dotted path, such as `"state_dict"`, and takes it off their names.
    pub fn key(mut self, key: &str) -> Self {
        self.forget_names();
        self.set(|options| options.key = (!key.is_empty()).then(|| key.into()))
    }

    /// Reads the checkpoint in this folder inside the store's own, such as the `"unet"` of a pipeline.
    #[cfg(feature = "std")]
    pub fn subfolder(mut self, subfolder: &str) -> Self {
        self.forget_file();
        let parts: Vec<_> = subfolder.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        self.set(|options| options.subfolder = (!parts.is_empty()).then(|| parts.join("/")))
    }

    /// Reads this variant of a folder's checkpoint: `"fp16"` picks `model.fp16.safetensors`, or its shards.
    #[cfg(feature = "std")]
    pub fn variant(mut self, variant: &str) -> Self {
        self.forget_file();
        self.set(|options| options.variant = (!variant.is_empty()).then(|| variant.into()))
    }

    /// Calls `report(done_bytes, total_bytes)` now and then, on the caller's thread.
    ///
    /// An error from it stops the load or the save, and changes nothing.
    pub fn progress(self, report: impl Fn(u64, u64) -> Result<()> + Send + Sync + 'static) -> Self {
        self.set(|options| options.progress = Some(Arc::new(report)))
    }

    /// Loads and saves only what `filter` chooses. It replaces an earlier filter; [`PathFilter::or`] combines two.
    pub fn filter(self, filter: PathFilter) -> Self {
        self.set(|options| options.filter = Some(filter))
    }

    /// Renames the file's tensors as they are read.
    pub fn remap(mut self, remapper: KeyRemapper) -> Self {
        self.forget_names();
        self.set(|options| options.remapper = Some(remapper))
    }

    /// Adapts tensors on their way from the file. It replaces an earlier adapter; [`Adapter::chain`] combines two.
    pub fn with_from_adapter(self, adapter: impl Adapter + 'static) -> Self {
        self.set(|options| options.from_adapter = Some(Arc::new(adapter)))
    }

    /// Adapts tensors on their way to the file.
    pub fn with_to_adapter(self, adapter: impl Adapter + 'static) -> Self {
        self.set(|options| options.to_adapter = Some(Arc::new(adapter)))
    }
}
