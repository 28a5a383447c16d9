//! Streaming tensors into a file of known size.
//!
//! Each thread copies tensors into a small buffer, hashes them there and writes the buffer out.
//! So the checksums cover the very bytes that were written, whatever happens to the tensors meanwhile.

#[cfg(feature = "std")]
mod atomic;
#[cfg(feature = "std")]
mod commit_lock;
#[cfg(feature = "std")]
mod names;
#[cfg(feature = "std")]
mod owner;
mod sink;
#[cfg(feature = "std")]
mod spool;
#[cfg(feature = "std")]
mod temporary;

#[cfg(feature = "python")]
pub(crate) use names::replace as replace_file;
pub(crate) use sink::{MemorySink, Sink};
#[cfg(feature = "std")]
pub(crate) use {
    atomic::{AtomicFile, exists, folder_of, follow_links, links},
    commit_lock::CommitLock,
    names::{remove_file, sync_folder},
    spool::Spool,
};

use core::ops::Range;

use super::{CHUNK, checksum};
use crate::Result;
use crate::parallel;
use crate::parallel::progress::{Counter, Flow};
use crate::prelude::*;
use crate::tensor::{self, Allocation, Array, DType, Device, Download, HUGE_PAGE};

/// Writes end on multiples of this, which leaves the file in huge pages in the page cache.
const WINDOW: usize = HUGE_PAGE;
/// The most bytes that one thread takes at a time.
const BATCH: usize = 16 << 20;
/// A strided tensor is copied in runs of this, so that a transposed one gets many rows at once.
const STRIDED_RUN: usize = 8 * CHUNK;
/// What direct writes are aligned to, in the file and in memory.
const DIRECT_ALIGNMENT: usize = 4096;

/// Some `elements` of an array to write as `dtype` at `start`, and the place for their chunks' checksums.
pub(crate) struct WriteJob<'a> {
    pub array: &'a Array,
    pub elements: Range<usize>,
    pub dtype: DType,
    pub start: u64,
    pub checksums: &'a mut [[u8; 8]],
}

impl WriteJob<'_> {
    fn len(&self) -> usize {
        self.elements.len() * self.dtype.size()
    }
}

/// Writes `jobs`, which come in the order of the file, with only padding between them.
pub(crate) fn write<'a>(sink: &dyn Sink, jobs: impl Iterator<Item = WriteJob<'a>>) -> Result<()> {
    let mut runs = Vec::with_capacity(jobs.size_hint().1.unwrap_or(0));
    for job in jobs {
        let (len, size) = (job.len(), job.dtype.size());
        let run = if len <= CHUNK || job.array.geometry().is_contiguous() { CHUNK } else { STRIDED_RUN };
        for (offset, checksums) in (0..len).step_by(run).zip(job.checksums.chunks_mut(run / CHUNK)) {
            let first = job.elements.start + offset / size;
            let elements = first..job.elements.end.min(first + run / size);
            runs.push(WriteJob {
                start: job.start + offset as u64,
                checksums,
                elements,
                array: job.array,
                dtype: job.dtype,
            });
        }
    }
    tensor::wait_for_devices(runs.iter().map(|job| job.array))?;
    let share = (runs.iter().map(WriteJob::len).sum::<usize>() / sink.writers()).clamp(2 * WINDOW, BATCH);
    let (mut batches, mut rest) = (Vec::new(), runs.as_mut_slice());
    while let Some(end) = rest.first().map(|first| first.start + share as u64) {
        batches.extend(rest.split_off_mut(..rest.partition_point(|job| job.start < end)));
    }
    let counter = Counter::of(Flow::Written);
    parallel::for_each(batches.into_iter(), sink.writers(), |scratch, batch| {
        let len = batch.iter().map(WriteJob::len).sum();
        write_batch(sink, batch, scratch).map(|()| counter.add(len))
    })
}

#[derive(Default)]
struct WriteBuffers {
    staging: Allocation,
    cast: Allocation,
}

fn write_batch(sink: &dyn Sink, batch: &mut [WriteJob<'_>], scratch: &mut WriteBuffers) -> Result<()> {
    let (Some(first), Some(last)) = (batch.first(), batch.last()) else { return Ok(()) };
    // The buffer stands for the file from `base` on, so that both are aligned alike.
    let mut base = first.start / DIRECT_ALIGNMENT as u64 * DIRECT_ALIGNMENT as u64;
    let mut pending = (first.start - base) as usize..(first.start - base) as usize;
    let span = (last.start - base) as usize + last.len();
    let staging = scratch.staging.scratch(span.min(WINDOW + STRIDED_RUN + DIRECT_ALIGNMENT))?;
    let on_devices = batch.iter().filter(|job| job.array.device() != Device::Cpu);
    let to_download = on_devices.map(|job| (job.array, job.elements.clone()));
    let mut download = Download::new(to_download)?;
    for job in batch {
        let at = (job.start - base) as usize;
        staging[pending.end..at].fill(0);
        pending.end = at + job.len();
        let run = &mut staging[at..pending.end];
        match job.array.device() {
            Device::Cpu => job.array.read_run(job.elements.start, job.dtype, run, &mut scratch.cast)?,
            Device::Cuda(_) => download.read(job.dtype, run, &mut scratch.cast)?,
        }
        for (sum, chunk) in job.checksums.iter_mut().zip(run.chunks(CHUNK)) {
            *sum = checksum(chunk).to_le_bytes();
        }
        let boundary = (base + pending.end as u64) / WINDOW as u64 * WINDOW as u64;
        if boundary > base {
            let cut = (boundary - base) as usize;
            sink.write_at(&staging[pending.start..cut], base + pending.start as u64)?;
            staging.copy_within(cut..pending.end, 0);
            (base, pending) = (boundary, 0..pending.end - cut);
        }
    }
    sink.write_at(&staging[pending.clone()], base + pending.start as u64)
}
