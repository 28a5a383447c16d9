//! A store's loads: into a state dict, or into a module.

use alloc::sync::Arc;

use super::adapters::adapt_for_load;
use super::apply::{ApplyOptions, apply};
use super::module::{ModuleTree, tied_devices_differ};
use super::names::select;
use super::open::{Listing, stored_dtype};
use super::options::float_dtype;
use super::save::{Contents, layout_of};
use super::snapshot::leaders;
use super::{KeyRemapper, Module, StateDict, Store, TensorSnapshot, read};
use crate::error::{ApplyResult, MAX_RULES, Remedy, Result, Route, err};
use crate::formats::{Labels, LayoutMap};
use crate::prelude::*;
use crate::tensor::{Role, Tensor};

impl Store {
    /// [`Self::listing`] for a load, which cannot go on unless the file or the caller says what the layout is.
    pub(super) fn listing_with_layout(&self) -> Result<Arc<Listing>> {
        let (listing, options) = (self.listing()?, &self.options);
        let of_adapter = options.from_adapter.as_ref().and_then(|adapter| adapter.layout());
        if listing.checkpoint.index.labels.layout.whole.or(options.layout.whole).or(of_adapter).is_none() {
            let error = err!(Value, "Burn wrote this file and did not say in whose layout");
            return Err(error.about_file(listing.checkpoint.name()).with_remedy(Remedy::SpecifyLayout));
        }
        #[cfg(feature = "std")]
        if options.policy.verify == Some(true) {
            listing.checkpoint.check_names()?;
        }
        Ok(listing)
    }

    /// The tensors that the filter chooses, adapted and cast, with the file's labels.
    pub(crate) fn contents(&self) -> Result<Contents> {
        let (listing, options) = (self.listing_with_layout()?, &self.options);
        options.layout.check_paths(listing.names())?;
        let mut labels = listing.checkpoint.index.labels.clone();
        let mut whole = options.layout.whole.or(labels.layout.whole).unwrap_or_default();
        let mut snapshots = select(listing.snapshots(options.policy, &options.layout), options.filter.as_ref())?;
        self.prepare_casts(&listing, &mut snapshots);
        if let Some(adapter) = options.from_adapter.as_deref() {
            snapshots = adapt_for_load(snapshots, Some(adapter), None, &LayoutMap::default(), Some(whole))?;
            whole = adapter.layout().unwrap_or(whole);
        }
        float_dtype(self.options.dtype)?;
        match options.from_adapter {
            Some(_) => options.devices.check(snapshots.iter().map(TensorSnapshot::full_path))?,
            None => options.devices.check(listing.names())?,
        }
        if options.dtype.is_some() || !options.devices.is_empty() {
            snapshots = snapshots.into_iter().map(|snapshot| self.as_wanted(snapshot)).collect::<Result<_>>()?;
        }
        labels.layout = layout_of(&snapshots, whole);
        Ok(Contents { snapshots, tree: None, labels, progress: options.progress.clone() })
    }

    /// [`Self::contents`] without a `format` key of the user's, which other readers would take for a framework's name.
    #[cfg(feature = "python")]
    pub(crate) fn contents_to_save(&self) -> Result<Contents> {
        let mut contents = self.contents()?;
        if !self.get_format()?.is_written() && contents.labels.metadata.get("format").is_some_and(|own| own != "pt") {
            contents.labels.set_format_aside();
        }
        Ok(contents)
    }

    /// Loads the tensors that the filter chooses, in the layout that they are stored in.
    pub fn load(&self) -> Result<StateDict> {
        let listing = self.listing_with_layout()?;
        if self.loads_as_stored(&listing) {
            return self.load_as_stored(&listing);
        }
        let Contents { snapshots, labels, .. } = self.contents()?;
        let may_tie = self.options.from_adapter.is_some() || listing.checkpoint.index.may_have_ties();
        let leaders: Vec<_> =
            if may_tie { leaders(snapshots.iter().map(TensorSnapshot::lazy)) } else { (0..snapshots.len()).collect() };
        let mut names = snapshots.iter().zip(&leaders).map(|(snapshot, &leader)| (snapshot, &snapshots[leader]));
        let device = |snapshot: &TensorSnapshot| snapshot.device.unwrap_or_default();
        if let Some((own, other)) = names.find(|(own, other)| device(own) != device(other)) {
            return Err(tied_devices_differ((other.full_path(), device(other)), (own.full_path(), device(own))));
        }
        StateDict::load(&snapshots, &leaders, labels, self.options.progress.as_ref())
    }

    /// Whether each listed tensor is a plain run of bytes, untied, that the options leave as it is.
    fn loads_as_stored(&self, listing: &Listing) -> bool {
        let index = &listing.checkpoint.index;
        let is_plain = |&position: &u32| {
            let entry = index.entry(position);
            let keeps_dtype = entry.encoding.dtype().is_ok_and(|dtype| dtype == stored_dtype(entry));
            entry.derivation.is_none() && entry.leader == position && keeps_dtype
        };
        self.options.changes_no_tensor() && index.labels.layout.paths.is_empty() && listing.order().iter().all(is_plain)
    }

    fn load_as_stored(&self, listing: &Listing) -> Result<StateDict> {
        let (index, order, options) = (&listing.checkpoint.index, listing.order(), &self.options);
        let mut tensors = Vec::with_capacity(order.len());
        read::entries(&listing.checkpoint, order, options.policy, options.progress.as_ref(), |value| {
            let position = order[tensors.len()];
            let tensor = Tensor::assemble(value, Role::Plain, index.entry(position).id, false);
            tensors.push((listing.name(position).into(), tensor));
        })?;
        let Labels { metadata, scalars, layout, .. } = index.labels.clone();
        Ok(StateDict { tensors, metadata, scalars, layout })
    }

    /// Loads into `module`, all or nothing.
    pub fn apply_to(&self, module: &(impl Module + ?Sized)) -> Result<ApplyResult> {
        self.apply_by(&ModuleTree::of(module), self.route())
    }

    pub(crate) fn apply_by(&self, tree: &ModuleTree, route: Route) -> Result<ApplyResult> {
        let listing = self.listing_for(tree)?;
        apply(tree, self.snapshots_to_apply(&listing), &self.apply_options(&listing, route)?)
    }

    /// The load before a copy into another library's tensors. It also gives the snapshots that are still to be read.
    #[cfg(feature = "python")]
    pub(crate) fn stage(&self, tree: &ModuleTree) -> Result<(ApplyResult, Vec<TensorSnapshot>)> {
        let listing = self.listing_for(tree)?;
        let options = ApplyOptions { commit: super::AssignMode::Stage, ..self.apply_options(&listing, self.route())? };
        super::apply::stage(tree, self.snapshots_to_apply(&listing), &options)
    }

    /// The tensors that a load would match to the slots of `tree`: renamed, adapted and in its layout, but not filtered.
    #[cfg(feature = "python")]
    pub(crate) fn snapshots_for(&self, tree: &ModuleTree) -> Result<Vec<TensorSnapshot>> {
        let (listing, options) = (self.listing_for(tree)?, &self.options);
        let (snapshots, recorded) = (self.snapshots_to_apply(&listing), listing.checkpoint.index.labels.layout.whole);
        adapt_for_load(snapshots, options.from_adapter.as_deref(), Some(tree), &options.layout, recorded)
    }

    /// The outcome of a load that another library finished, or the error that this store's options make of it.
    #[cfg(feature = "python")]
    pub(crate) fn judge(&self, mut result: ApplyResult) -> Result<ApplyResult> {
        let has_match = !result.applied.is_empty() || !result.errors.is_empty();
        result.route = self.route();
        super::apply::refuse_if_needed(&mut result, &self.apply_options(&*self.listing()?, self.route())?, has_match)?;
        Ok(result)
    }

    /// What a hint must know of this store's options.
    pub(crate) fn route(&self) -> Route {
        let remapper = self.options.remapper.as_ref();
        let rules = remapper.map_or(Some(Vec::new()), |remapper| remapper.as_patterns(MAX_RULES));
        let (has_key, has_other_rules) = (self.options.key.is_some(), rules.is_none());
        Route { has_key, rules: rules.unwrap_or_default(), has_other_rules, ..Route::default() }
    }

    fn listing_for(&self, tree: &ModuleTree) -> Result<Arc<Listing>> {
        let listing = self.listing_with_layout()?;
        if self.options.remapper.as_ref().is_some_and(KeyRemapper::needs_target) {
            return Ok(Arc::new(Listing::new(listing.checkpoint.clone(), &self.options, Some(tree))?));
        }
        Ok(listing)
    }

    fn snapshots_to_apply(&self, listing: &Listing) -> Vec<TensorSnapshot> {
        let mut snapshots = listing.snapshots(self.options.policy, &LayoutMap::default());
        self.prepare_casts(listing, &mut snapshots);
        snapshots
    }

    fn apply_options(&self, listing: &Listing, route: Route) -> Result<ApplyOptions> {
        let options = &self.options;
        Ok(ApplyOptions {
            subject: Some(listing.checkpoint.name().to_string()),
            filter: options.filter.clone(),
            adapter: options.from_adapter.clone(),
            layout: options.layout.clone(),
            recorded: listing.checkpoint.index.labels.layout.whole,
            dtype: float_dtype(options.dtype)?,
            devices: options.devices.clone(),
            allow_missing: options.allow_partial,
            allow_mismatches: !options.validate,
            progress: options.progress.clone(),
            route,
            ..ApplyOptions::default()
        })
    }
}
