//! Viewing stored tensors where they lie, with the checks that they are to get when they are first read.

use super::Usage;
use crate::Result;
use crate::io::{Source, TensorToView, ViewOptions, add_checked_views};
use crate::prelude::*;
use crate::store::open::{Checkpoint, ReadPolicy};
use crate::tensor::Storage;

/// An entry or a base to view whole.
#[derive(Clone, Copy)]
pub(super) struct Viewed<'a> {
    pub checkpoint: &'a Checkpoint,
    pub entry: u32,
    pub policy: ReadPolicy,
    pub usage: Usage,
}

impl<'a> Viewed<'a> {
    pub fn source(&self) -> &'a Source {
        self.checkpoint.index.source(self.checkpoint.index.entry(self.entry))
    }

    /// Whether its checksums are checked by the load, rather than later or never.
    pub fn is_checked_now(&self) -> bool {
        self.policy.verify.unwrap_or(self.usage == Usage::Copy)
    }

    fn tensor(&self) -> TensorToView<'a> {
        let (index, entry) = (&self.checkpoint.index, self.checkpoint.index.entry(self.entry));
        TensorToView {
            position: self.entry,
            name: index.name(entry),
            bytes: entry.bytes.clone(),
            checksums: index.checksums(entry),
        }
    }
}

/// Some tensors to view, as runs of neighbours that need the same of one source.
#[derive(Default)]
pub(super) struct Runs<'a>(Vec<Run<'a>>);

struct Run<'a> {
    checkpoint: &'a Checkpoint,
    source: &'a Source,
    count: usize,
    options: ViewOptions,
    /// Whether any of them has checksums, without which there is nothing to check late.
    has_checksums: bool,
}

impl<'a> Runs<'a> {
    pub fn add(&mut self, viewed: Viewed<'a>) {
        let (source, checkpoint, index) = (viewed.source(), viewed.checkpoint, &viewed.checkpoint.index);
        let checks_late = viewed.policy.checks_reads() && !viewed.is_checked_now();
        let options = ViewOptions { checks_late, protects: viewed.policy.protect };
        let has_checksums = || index.checksums(index.entry(viewed.entry)).is_some();
        match self.0.last_mut() {
            Some(run)
                if core::ptr::eq(run.checkpoint, checkpoint)
                    && core::ptr::eq(run.source, source)
                    && run.options == options =>
            {
                (run.count, run.has_checksums) = (run.count + 1, run.has_checksums || has_checksums());
            }
            Some(_) | None => {
                self.0.push(Run { checkpoint, source, count: 1, options, has_checksums: has_checksums() })
            }
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = &'a Source> {
        self.0.iter().map(|run| run.source)
    }

    /// A view of each of `tensors`, which are those that were added.
    pub fn view(&self, mut tensors: impl Iterator<Item = Viewed<'a>> + Clone) -> Result<Vec<Storage>> {
        let mut views = Vec::with_capacity(self.0.iter().map(|run| run.count).sum());
        let range = |viewed: Viewed<'_>| viewed.checkpoint.index.entry(viewed.entry).bytes.clone();
        for &Run { checkpoint, source, count, mut options, has_checksums } in &self.0 {
            options.checks_late &= has_checksums;
            // Mapping moves the access time, which may be all that tells a rewrite from a change of mode.
            source.check_unchanged()?;
            for (view, count) in source.views(tensors.clone().take(count).map(range), options)? {
                let run = tensors.by_ref().take(count);
                match options.checks_late {
                    true => {
                        let tensors = run.map(|viewed| viewed.tensor());
                        add_checked_views(source, view, checkpoint.verified_bases.clone(), tensors, &mut views);
                    }
                    false => {
                        views.extend(run.map(range).map(|at| view.bytes.slice(at.start as usize..at.end as usize)))
                    }
                }
            }
        }
        Ok(views)
    }
}

/// A view of the bytes of each entry at `positions`, however it is aligned; or none at all if a file cannot be mapped.
#[cfg(feature = "python")]
pub(crate) fn view_bytes(checkpoint: &Checkpoint, positions: &[u32], policy: ReadPolicy) -> Result<Vec<Storage>> {
    let tensors = positions.iter().map(|&entry| Viewed { checkpoint, entry, policy, usage: Usage::Keep });
    let mut runs = Runs::default();
    tensors.clone().for_each(|viewed| runs.add(viewed));
    let views = runs.view(tensors).unwrap_or_default();
    super::execute::check_unchanged(runs.sources()).map(|()| views)
}
