//! From one checkpoint to another without a module, and with an account of what changed.

use super::changes::{Change, Ledger};
use super::kinds::name_kinds;
use super::quantizing::{Quantization, distortion_warning};
use crate::error::{Result, bail, err};
use crate::prelude::*;
use crate::store::adapters::{Adapter, BurnToPyTorchAdapter, PyTorchToBurnAdapter};
use crate::store::options::float_dtype;
use crate::store::save::{Contents, collect};
use crate::store::snapshot::{QuantPart, same_kind};
use crate::store::tree::StoredViews;
use crate::store::{Saved, Store, TensorSnapshot};
use crate::{DType, Layout, LayoutMap};

const KINDS: [&str; 9] = [
    "Linear",
    "Embedding",
    "BatchNorm",
    "LayerNorm",
    "GroupNorm",
    "InstanceNorm",
    "RMSNorm",
    "PReLU",
    "MultiheadAttention",
];

/// What to change, beyond what the two stores' own options do.
#[derive(Default)]
pub(crate) struct ConvertOptions {
    pub dtype: Option<DType>,
    pub layout: Option<Layout>,
    /// Patterns of modules' paths, and the kind that each gives. The first that matches counts.
    pub kinds: Vec<(String, String)>,
    pub quantization: Option<Quantization>,
}

impl Store {
    /// Streams the tensors of `source` into this store.
    pub(crate) fn convert(&mut self, source: &Self, options: &ConvertOptions) -> Result<(Vec<Change>, Saved)> {
        float_dtype(options.dtype)?;
        let keeps_names = options.layout.is_none_or(|layout| layout == Layout::PyTorch);
        let kept = keeps_names.then(|| source.tree_to_convert()).transpose()?.flatten();
        let source = kept.as_ref().map_or(source, |kept| &kept.source);
        let (mut contents, listing) = (source.contents()?, source.listing()?);
        listing.mark_quant_parts(&mut contents.snapshots);
        let (mut views, format) = (StoredViews::find(source, &mut contents.snapshots)?, self.save_format()?);
        let mut ledger = Ledger::new(&listing, contents.snapshots.clone());
        // Only a tree records what a view stands for. A flat target gets the tensor itself, or refuses its dtype.
        views.restore(&mut contents.snapshots, |dtype| kept.is_none() || format.holds(dtype))?;

        let wanted = options.layout.filter(|wanted| Some(*wanted) != contents.labels.layout.whole);
        if options.layout.is_none() && !options.kinds.is_empty() {
            bail!(Value, "the kinds of layers matter only to a change of layout; say which layout is wanted");
        }
        if let Some((_, kind)) =
            options.kinds.iter().find(|(_, kind)| !KINDS.iter().any(|known| same_kind(known, kind)))
        {
            bail!(
                Value,
                "the kind {kind:?} is none of {KINDS:?}; \"Embedding\" serves for any that is the same in both layouts"
            );
        }
        if let Some(wanted) = wanted {
            name_kinds(&mut contents.snapshots, &options.kinds)?;
            let adapter: &dyn Adapter =
                if wanted == Layout::Burn { &PyTorchToBurnAdapter::new() } else { &BurnToPyTorchAdapter::new() };
            let (snapshots, labels) = collect(contents, None, Some(adapter), &LayoutMap::default())?;
            contents = Contents { snapshots, labels, ..Contents::default() };
        }

        let mut quantized = 0;
        for snapshot in &mut contents.snapshots {
            if snapshot.lazy().encoding.ggml_type().is_some() {
                *snapshot = snapshot.to_dtype(DType::F32)?;
            }
            let change = ledger.add(snapshot);
            match &options.quantization {
                Some(_) | None if views.contains(snapshot.full_path()) => {}
                Some(quantization) if quantization.chooses(snapshot)? => {
                    *snapshot = quantization.apply(snapshot, contents.labels.layout.whole, change)?;
                    quantized += 1;
                }
                Some(_) | None => options.dtype.map_or(Ok(()), |dtype| cast(snapshot, dtype, change))?,
            }
        }
        if let Some(quantization) = options.quantization.as_ref().filter(|_| quantized == 0) {
            return Err(quantization.nothing_chosen(&contents.snapshots));
        }
        if contents.snapshots.is_empty() && !listing.checkpoint.index.order().is_empty() {
            let error = err!(Value, "the filter chooses none of its {} tensors", listing.names().len());
            return Err(error.about_file(listing.checkpoint.name()));
        }

        if source.options.policy.checks_reads() {
            // The target's checksums would otherwise vouch for the damage.
            listing.checkpoint.check_names()?;
        }
        ledger.note_storage(&contents.snapshots, format, contents.labels.layout.whole);
        match &kept {
            Some(kept) => ledger.note_left_out(&kept.left_out),
            None => ledger.note_left_out(&source.left_out_of_flat()?),
        }
        contents.labels.tree = kept.as_ref().map(|kept| views.update(kept.root.clone()).encode().into());
        ledger.carry_labels(&mut contents.labels, self, format);
        let (snapshots, labels) = self.prepare(contents)?;
        let (mut saved, losses) = self.write_with_losses(&snapshots, labels)?;
        let changes = ledger.finish(&losses);
        saved.warnings.extend(distortion_warning(&changes));
        Ok((changes, saved))
    }
}

/// Casts a float, or dequantizes, unless it is a part of another library's quantized weight.
fn cast(snapshot: &mut TensorSnapshot, new: DType, change: &mut Change) -> Result<()> {
    let Some(old) = snapshot.dtype().filter(|old| *old != new && (old.is_float() || *old == DType::Quantized)) else {
        return Ok(());
    };
    change.steps.push(match snapshot.quant_part.filter(|_| snapshot.is_spared_by(new)) {
        Some(QuantPart::Scale) => format!("kept as {old}, being a scale of quantized values"),
        Some(QuantPart::Packed) => format!("kept as {old}, being packed quantized values"),
        None => {
            *snapshot = snapshot.to_dtype(new)?;
            format!("cast from {old} to {new}")
        }
    });
    Ok(())
}
