//! The steps of a load: match, check, read and commit. It is refused before anything changes.

use alloc::sync::Arc;

use super::AssignMode;
use super::commit::{Assignment, commit};
use super::groups::{SlotGroup, match_names};
use super::in_place::{fill_targets, stage_on_devices};
use crate::error::{ApplyResult, Error, Mismatch, MismatchKind, Refusal, Remedy, Result, Route};
use crate::parallel::progress::Reporter;
use crate::prelude::*;
use crate::store::adapters::{Adapter, adapt_for_load, is_counter};
use crate::store::module::{ModuleTree, Moved, destinations};
use crate::store::read::{self, Usage, losses};
use crate::store::{PathFilter, TensorSnapshot};
use crate::tensor::{DType, DeviceMap, UploadTarget, Value, as_a_load};
use crate::{Layout, LayoutMap, parallel};

/// How to load.
#[derive(Default)]
pub(crate) struct ApplyOptions {
    /// What errors call the source.
    pub subject: Option<String>,
    pub filter: Option<PathFilter>,
    pub adapter: Option<Arc<dyn Adapter>>,
    /// The layout that the caller states.
    pub layout: LayoutMap,
    /// The layout that the source gives for the whole.
    pub recorded: Option<Layout>,
    pub dtype: Option<DType>,
    /// Where slots are to go, whether or not they are loaded. The others stay where they are.
    pub devices: DeviceMap,
    pub allow_missing: bool,
    pub refuse_unused: bool,
    pub allow_mismatches: bool,
    pub commit: AssignMode,
    pub progress: Option<Reporter>,
    pub route: Route,
}

pub(crate) fn apply(tree: &ModuleTree, snapshots: Vec<TensorSnapshot>, options: &ApplyOptions) -> Result<ApplyResult> {
    stage(tree, snapshots, options).map(|(result, _)| result)
}

/// [`apply`], which also gives the snapshots that [`AssignMode::Stage`] has checked and left unread.
pub(crate) fn stage(
    tree: &ModuleTree,
    snapshots: Vec<TensorSnapshot>,
    options: &ApplyOptions,
) -> Result<(ApplyResult, Vec<TensorSnapshot>)> {
    as_a_load(|| match_and_commit(tree, snapshots, options))
}

fn match_and_commit(
    tree: &ModuleTree,
    snapshots: Vec<TensorSnapshot>,
    options: &ApplyOptions,
) -> Result<(ApplyResult, Vec<TensorSnapshot>)> {
    let snapshots =
        adapt_for_load(snapshots, options.adapter.as_deref(), Some(tree), &options.layout, options.recorded)?;
    let destinations = destinations(tree, &options.devices)?;
    let mut result = ApplyResult { route: options.route.clone(), ..ApplyResult::default() };
    let (mut fitting, mut first_values) = (Vec::new(), None);
    for mut target in match_names(tree, snapshots, options.filter.as_ref(), &mut result)? {
        if target.sources.is_empty() {
            for slot in target.slots {
                // Burn's files and old ones of PyTorch have no batch counters, and torch loads them all the same.
                let is_optional = is_counter(&slot.path, slot.containers.last());
                if is_optional { &mut result.skipped } else { &mut result.missing }.push(slot.path.clone());
            }
            continue;
        }
        match target.check(options)? {
            Some((mismatch, values)) => {
                first_values = if result.errors.is_empty() { values } else { first_values };
                result.errors.push(mismatch);
            }
            None => fitting.push(target.placed(&destinations, options.commit)),
        }
    }
    let has_match = !fitting.is_empty() || !result.errors.is_empty();
    refuse_if_needed(&mut result, options, has_match).map_err(|error| match first_values {
        Some([expected, found]) if !options.allow_mismatches => error.with_values(expected, found),
        Some(_) | None => error,
    })?;

    let tensors = || tree.all_slots().map(|slot| &slot.tensor);
    let (mut fills, is_staged) = (Vec::new(), options.commit == AssignMode::Stage);
    let mut usage = if is_staged { Usage::Copy } else { Usage::Keep };
    if is_staged || options.commit == AssignMode::CopyInto {
        let lone = fitting.iter_mut().filter(|group| group.sources.len() == 1);
        stage_on_devices(lone.map(|group| (&group.slots[0].tensor, &mut group.sources[0])).collect(), !is_staged)?;
    }
    if options.commit == AssignMode::CopyInto {
        let slots: Vec<_> = fitting.iter().map(|group| (&group.slots[0].tensor, &group.sources[..])).collect();
        (fills, usage) = (fill_targets(&slots, tensors())?, Usage::Copy);
    }
    let is_filled = |position: usize| match &fitting[position].sources[..] {
        [source] if is_staged => source.device.is_none() && read::is_cheap_to_repeat(source),
        _ => fills.get(position).is_some_and(Option::is_some),
    };
    let sources_where = |filled: bool| {
        let groups = fitting.iter().enumerate().filter(|(position, _)| is_filled(*position) == filled);
        groups.flat_map(|(_, group)| &group.sources).collect::<Vec<_>>()
    };
    let (sources, to_check) = (sources_where(false), sources_where(true));
    let mut values = read::values_and_checks(&sources, &to_check, usage, options.progress.as_ref())?.into_iter();
    let mut assignments = Vec::new();
    for (position, SlotGroup { slots, sources, device }) in fitting.iter().enumerate() {
        if is_filled(position) {
            result.applied.extend(slots.iter().map(|slot| slot.path.clone()));
            continue;
        }
        let mut values: Vec<_> = values.by_ref().take(sources.len()).collect();
        if let Some(other) = first_difference(&values)? {
            let (first, other) = (sources[0].full_path(), sources[other].full_path());
            let verb = if options.commit.takes_options() { "filter" } else { "leave" };
            let message = format!("the module ties it to {other:?}, but the two differ; untie them, or {verb} one out");
            result.errors.push(Mismatch { path: first.into(), kind: MismatchKind::Tie, message });
            continue;
        }
        result.applied.extend(slots.iter().map(|slot| slot.path.clone()));
        let (value, source) = (values.swap_remove(0), &sources[0]);
        let value = if let Some(device) = device { value.on(*device)? } else { value };
        assignments.push(Assignment {
            slot: &slots[0].tensor,
            value,
            id: source.id,
            is_private: read::is_private(source),
        });
    }
    refuse_if_needed(&mut result, options, has_match)?;
    let watch = losses::watch().filter(|_| options.commit == AssignMode::CopyInto);
    let mut left = destinations.clone();
    assignments.iter().for_each(|assignment| _ = left.remove(&assignment.slot.identity()));
    let moved =
        Moved::new(tensors().filter(|slot| left.contains_key(&slot.identity())), &left, None, UploadTarget::Fresh)?;
    let fills = fitting.iter().zip(fills).filter_map(|(group, target)| Some((group.sources[0].clone(), target?)));
    // Ctrl-C may have come while the last copies were on their way.
    parallel::check_interrupt()?;
    commit(assignments, &fills.collect::<Vec<_>>(), options.commit, tensors())?;
    moved.commit();
    if watch.is_some_and(|watch| watch.has_seen_any()) {
        fitting.iter().try_for_each(|group| losses::note_copied_overflow(&group.sources[0], &group.slots[0].tensor))?;
    }
    Ok((result, to_check.into_iter().filter(|_| is_staged).cloned().collect()))
}

impl AssignMode {
    /// Whether advice may name a filter or an adapter. `load_state_dict`, which has the other modes, takes neither.
    pub(super) fn takes_options(self) -> bool {
        matches!(self, Self::Adopt | Self::Stage)
    }
}

/// The position of a value that differs from the first.
fn first_difference(values: &[Value]) -> Result<Option<usize>> {
    for (position, other) in values.iter().enumerate().skip(1) {
        let dtype = if other.dtype() == values[0].dtype() && other.dtype() != DType::Quantized {
            other.dtype()
        } else {
            DType::F64
        };
        if values[0].clone().cast(dtype)?.to_bytes()? != other.clone().cast(dtype)?.to_bytes()? {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

/// The advice in place of an option that would let the load through, and load nothing.
const NO_MATCH: Remedy = Remedy::advice("no name matches; check that these are this module's tensors, or rename them");

/// Turns `result` into an error, unless `options` allow what it lists. `has_match` says whether any slot has a tensor.
pub(crate) fn refuse_if_needed(result: &mut ApplyResult, options: &ApplyOptions, has_match: bool) -> Result<()> {
    let lacks = !result.missing.is_empty() && !options.allow_missing;
    let remedy = if !result.errors.is_empty() && !options.allow_mismatches {
        None
    } else if options.refuse_unused && (lacks || !result.unused.is_empty()) {
        Some(Remedy::AllowUnmatched)
    } else if lacks {
        Some(Remedy::AllowPartial)
    } else {
        return Ok(());
    };
    let remedy = remedy.map(|remedy| if has_match { remedy } else { NO_MATCH });
    let refusal = Some(Refusal { file: options.subject.clone(), remedy });
    let first = result.errors.first().filter(|_| !options.allow_mismatches).map(|mismatch| mismatch.path.clone());
    let error = Error::Apply(Box::new(ApplyResult { applied: Vec::new(), refusal, ..core::mem::take(result) }));
    Err(first.into_iter().fold(error, |error, path| error.with_tensor(&path)))
}
