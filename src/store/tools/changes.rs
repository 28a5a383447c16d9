//! The account of a conversion: all that differs between the source and the target.

use crate::formats::{Format, Ignored, Labels};
use crate::prelude::*;
use crate::store::open::Listing;
use crate::store::read::losses::Losses;
use crate::store::snapshot::{LazyTensor, Origin, Step, leaders};
use crate::store::{Store, TensorSnapshot};
use crate::tensor::quant::Distortion;
use crate::tensor::{Encoding, Spelling};
use crate::{BoolStore, DType, Layout};

/// What happened to some stored tensors, or to something else that the source holds.
#[derive(Default)]
pub(crate) struct Change {
    pub sources: Vec<String>,
    /// The tensor that they became, if any.
    pub name: Option<String>,
    pub steps: Vec<String>,
    pub quantized: Option<QuantReport>,
}

impl Change {
    fn add_once(&mut self, step: String) {
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
    }
}

#[derive(Default)]
pub(crate) struct QuantReport {
    pub block: Option<Vec<usize>>,
    pub distortion: Distortion,
}

/// One of the source's tensors.
struct Source {
    /// Its name in the file.
    name: String,
    /// It differs from the tensor's if the source is a store that casts.
    stored_dtype: Option<DType>,
    /// The position of the first that it is tied to.
    leader: usize,
}

pub(super) struct Ledger<'a> {
    listing: &'a Listing,
    /// The source's tensors. Holding them keeps their addresses from being used again.
    _originals: Vec<TensorSnapshot>,
    /// By the address of each of those.
    origins: HashMap<*const LazyTensor, Source>,
    /// One for each of the target's tensors, in order, and then the others.
    changes: Vec<Change>,
    /// For each of the target's tensors: the position of the first that it is tied to.
    leaders: Vec<usize>,
}

impl<'a> Ledger<'a> {
    pub fn new(listing: &'a Listing, originals: Vec<TensorSnapshot>) -> Self {
        let index = &listing.checkpoint.index;
        let origin = |(one, leader): (&TensorSnapshot, usize)| {
            let entry = listing.find(one.full_path()).map(|position| index.entry(position));
            let name = entry.map_or(one.full_path(), |entry| index.name(entry)).to_owned();
            let stored_dtype = entry.and_then(|entry| entry.encoding.dtype().ok());
            (core::ptr::from_ref(one.lazy()), Source { name, stored_dtype, leader })
        };
        let origins = originals.iter().zip(leaders(originals.iter().map(TensorSnapshot::lazy))).map(origin).collect();
        Self { listing, _originals: originals, origins, changes: Vec::new(), leaders: Vec::new() }
    }

    /// Adds the target's next tensor, with the steps that it has been through so far.
    pub fn add(&mut self, snapshot: &TensorSnapshot) -> &mut Change {
        let mut change = Change { name: Some(snapshot.full_path().into()), ..Change::default() };
        self.trace(snapshot.lazy(), &mut change);
        if change.sources != [snapshot.full_path()] {
            change.steps.insert(0, "renamed".into());
        }
        let position = self.changes.len();
        self.changes.push(change);
        &mut self.changes[position]
    }

    /// Notes the steps from the stored tensors to `lazy`.
    fn trace(&self, lazy: &LazyTensor, change: &mut Change) {
        match (self.origins.get(&core::ptr::from_ref(lazy)), &lazy.origin) {
            (Some(Source { name, stored_dtype, .. }), _) => {
                change.sources.push(name.clone());
                if let Some((old, new)) = stored_dtype.zip(lazy.dtype()).filter(|(old, new)| old != new) {
                    change.add_once(format!("cast from {old} to {new}"));
                }
            }
            (None, Origin::Derived(step, inputs)) => {
                inputs.iter().for_each(|input| self.trace(input, change));
                let step = match step {
                    Step::Transpose(..) => "transposed",
                    Step::Cut(_) => "split",
                    Step::Concat(_) => "joined",
                    Step::Make(_) => "stored in its own dtype, and no longer as a view",
                    Step::Cast | Step::Reshape | Step::View(_) | Step::Decode(_) | Step::Quantize => "dequantized",
                };
                change.add_once(step.into());
            }
            (None, Origin::Stored(_) | Origin::Held(..) | Origin::Deferred(_)) => {}
        }
    }

    /// Notes the ties and the spellings of dtypes that the finished `snapshots` lose, in themselves or in `format`.
    pub fn note_storage(&mut self, snapshots: &[TensorSnapshot], format: Format, layout: Option<Layout>) {
        self.leaders = match format.duplicates_ties(layout) {
            true => (0..snapshots.len()).collect(),
            false => leaders(snapshots.iter().map(TensorSnapshot::lazy)),
        };
        let groups: HashMap<_, _> = self.origins.values().map(|source| (source.name.as_str(), source.leader)).collect();
        // For each group that the source ties: the first tensor that is made of it, and of which of its names.
        let mut firsts = HashMap::<usize, (usize, String)>::default();
        for (position, (change, &leader)) in self.changes.iter_mut().zip(&self.leaders).enumerate() {
            if let [source] = &change.sources[..] {
                let (first, its_source) =
                    firsts.entry(groups[source.as_str()]).or_insert_with(|| (position, source.clone()));
                if its_source != source && leader == position {
                    change.steps.push(format!("no longer tied to {}", snapshots[*first].full_path()));
                }
            }
            if leader != position && !format.lists_tied_names() {
                let leader = snapshots[leader].full_path();
                change.steps.push(format!("tied to {leader}, the only name that other readers of {format} see"));
            }
            let spelling = match snapshots[position].lazy().encoding {
                Encoding::Dense(_, Spelling::Flex32) => Some("Flex32"),
                Encoding::Dense(_, Spelling::Bool(BoolStore::U8)) => Some("bool in U8"),
                Encoding::Dense(_, Spelling::Bool(BoolStore::U32)) => Some("bool in U32"),
                Encoding::Dense(_, Spelling::Usual | Spelling::Bool(BoolStore::Native))
                | Encoding::Quantized(_)
                | Encoding::Unreadable(_) => None,
            };
            let lost = spelling.filter(|_| !format.keeps_burn_spellings());
            change.steps.extend(lost.map(|spelling| format!("no longer marked as Burn's {spelling}")));
        }
    }

    /// Notes the stored tensors that nothing is made of, and the `others` that the target will lack.
    pub fn note_left_out(&mut self, others: &[Ignored]) {
        let index = &self.listing.checkpoint.index;
        let used: HashSet<_> = self.changes.iter().flat_map(|change| change.sources.clone()).collect();
        for name in index.order().iter().map(|&position| index.name(index.entry(position))) {
            if !used.contains(name) {
                self.note(name, "left out".into());
            }
        }
        for Ignored { name, kind, .. } in others {
            self.note(name, format!("left out, being {kind}"));
        }
    }

    /// Readies `labels` for `target`, and notes the metadata that will not arrive as it is.
    pub fn carry_labels(&mut self, labels: &mut Labels, target: &Store, format: Format) {
        let is_users = !self.listing.checkpoint.index.format.is_written();
        let is_in_the_way = |label: &String| format.is_misleading_label(label) || is_users && label != format.label();
        if labels.metadata.get("format").is_some_and(is_in_the_way)
            && let Some(key) = labels.set_format_aside()
        {
            self.note("format", format!("metadata moved to {key}"));
        }
        let written = target.labelled(labels.clone(), format).metadata;
        for (key, text) in &labels.metadata {
            if format.reserves_key(key) {
                self.note(key, format!("metadata left out, since its key is reserved in {format}"));
            } else if written.get(key) != Some(text) && !(key == "format" && format.is_stale_label(text)) {
                self.note(key, "metadata replaced".into());
            }
        }
    }

    fn note(&mut self, source: &str, step: String) {
        self.changes.push(Change { sources: vec![source.into()], steps: vec![step], ..Change::default() });
    }

    /// The changes, with the `losses` of the save. That has made each tied tensor once, under its first name.
    pub fn finish(mut self, losses: &Losses) -> Vec<Change> {
        for (position, &leader) in self.leaders.iter().enumerate() {
            let name = self.changes[leader].name.clone().unwrap_or_default();
            let change = &mut self.changes[position];
            change.steps.extend(losses.overflows.get(&name).map(|_| "overflowed to infinity".into()));
            if let Some((report, distortion)) = change.quantized.as_mut().zip(losses.distortions.get(&name)) {
                report.distortion = *distortion;
            }
        }
        self.changes.retain(|change| !change.steps.is_empty());
        self.changes
    }
}
