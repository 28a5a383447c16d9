//! Reading a file's tensors straight into memory that has its final shape already.

use super::archive::{Archive, Unit};
use super::lazy::{Lazy, Origin, Step, Stored};
use crate::Result;
use crate::tensor::{Array, DType};

/// A file's tensor, and the view of memory that takes its elements in the order in which they are stored.
pub(super) struct Stream<'a> {
    pub archive: &'a Archive,
    pub unit: Unit,
    pub target: Array,
}

impl<'a> Stream<'a> {
    /// `target` has the shape of `stored`, unless that is quantized. Elements that repeat cannot stream.
    pub fn new(stored: &'a Stored, dtype: DType, mut target: Array) -> Result<Option<Self>> {
        let mut window = stored.window.as_deref().cloned();
        if let Some(window) = &mut window {
            if window.may_repeat() {
                return Ok(None);
            }
            let dims = window.memory_order();
            (*window, target) = (window.permuted(&dims), target.permuted(&dims)?);
        }
        let unit = stored.archive.unit(stored.entry, window, dtype, stored.policy, true);
        Ok(Some(Self { archive: &stored.archive, unit, target }))
    }
}

/// Undoes the steps of `lazy` on `target`, down to files' tensors. It says whether all of them allow that.
pub(super) fn add_streams<'a>(lazy: &'a Lazy, target: Array, streams: &mut Vec<Stream<'a>>) -> Result<bool> {
    let mut view = target.geometry().clone();
    match &lazy.origin {
        _ if lazy.dtype() != Some(target.dtype()) => Ok(false),
        Origin::Stored(stored) => {
            Ok(Stream::new(stored, target.dtype(), target)?.map(|stream| streams.push(stream)).is_some())
        }
        Origin::Derived(Step::Transpose(first, second), inputs) => {
            view.swap(*first, *second);
            add_streams(&inputs[0], target.view(view)?, streams)
        }
        Origin::Derived(Step::Reshape, inputs) => view
            .reshaped(&inputs[0].shape)
            .map_or(Ok(false), |view| add_streams(&inputs[0], target.view(view)?, streams)),
        Origin::Derived(Step::Concat(dim), inputs) => {
            let mut start = 0;
            for input in inputs {
                let mut window = view.clone();
                window.stride_through(*dim, start, input.shape[*dim], 1);
                if !add_streams(input, target.view(window)?, streams)? {
                    return Ok(false);
                }
                start += input.shape[*dim];
            }
            Ok(true)
        }
        _ => Ok(false),
    }
}

/// Runs `read`, with the checks that the files of `streams` need before and after.
pub(super) fn around(streams: &[Stream<'_>], read: impl FnOnce() -> Result<()>) -> Result<()> {
    let files = || {
        let runs = streams.chunk_by(|one, next| std::ptr::eq(one.archive, next.archive));
        runs.map(|run| (run[0].archive, run.iter().map(|stream| &stream.unit)))
    };
    files().try_for_each(|(archive, units)| {
        archive.check_unchanged(units.clone()).and_then(|()| archive.check_wholes(units))
    })?;
    read()?;
    files().try_for_each(|(archive, units)| archive.check_unchanged(units))
}
