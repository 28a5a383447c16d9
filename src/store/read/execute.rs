//! Reading tensors' bytes from their files, with every check that a read needs.

use core::sync::atomic::AtomicU32;

use crate::io::{self, Checksums, Output, ReadBuffers, ReadJob, Reader, Source};
use crate::parallel::progress::{Counter, Flow};
use crate::prelude::*;
use crate::store::open::{Checkpoint, stored_dtype};
use crate::tensor::{
    self, Array, DType, Device, Geometry, Reservation, SlabPart, Staging, Upload, UploadTarget, byte_len,
};
use crate::{Error, Result};

/// The elements of one entry of a file, or some of them.
pub(super) struct FileRead<'a> {
    checkpoint: &'a Checkpoint,
    /// The position of an entry or a base in the index.
    entry: u32,
    /// The wanted elements, in the order in which they are stored. `None` for all of them.
    window: Option<Box<Geometry>>,
    /// The dtype to cast them to on the way.
    dtype: DType,
    verify: bool,
    /// The state of [`io::Check::Crc`].
    crc: AtomicU32,
}

impl<'a> FileRead<'a> {
    /// A `window` must not repeat any element.
    pub fn new(checkpoint: &'a Checkpoint, entry: u32, window: Option<Geometry>, dtype: DType, verify: bool) -> Self {
        let stored = checkpoint.index.entry(entry);
        let window = window.filter(|window| window.numel() * stored_dtype(stored).size() < stored.len());
        let window = window.map(|window| Box::new(window.coalesced()));
        Self { checkpoint, entry, window, dtype, verify, crc: AtomicU32::new(stored.crc.unwrap_or(0)) }
    }

    pub fn source(&self) -> &'a Source {
        self.checkpoint.index.source(self.checkpoint.index.entry(self.entry))
    }

    /// The bytes that the wanted elements take once they are cast.
    pub fn output_len(&self) -> Result<usize> {
        let entry = self.checkpoint.index.entry(self.entry);
        match &self.window {
            Some(window) => byte_len(&window.shape, self.dtype.size()),
            None => byte_len(&[entry.len() / stored_dtype(entry).size()], self.dtype.size()),
        }
    }

    fn job(&self) -> ReadJob<'_> {
        let index = &self.checkpoint.index;
        let entry = index.entry(self.entry);
        let check = match index.checksums(entry).filter(|_| self.verify) {
            Some(Checksums::Chunks(len, checksums)) => Some(io::Check::Chunks(len, checksums)),
            Some(Checksums::Crc(_)) if self.window.is_none() => Some(io::Check::Crc(&self.crc)),
            Some(Checksums::Crc(_)) | None => None,
        };
        ReadJob {
            source: self.source(),
            name: index.name(entry),
            start: entry.bytes.start,
            len: entry.len(),
            check,
            window: self.window.as_deref(),
            dtypes: (stored_dtype(entry), self.dtype),
        }
    }

    /// Whether it reads a part of an entry that has one CRC for the whole, and so needs a pass over all of it.
    fn needs_whole_check(&self) -> bool {
        self.verify && self.window.is_some() && self.checkpoint.index.entry(self.entry).crc.is_some()
    }
}

/// Where the elements of one read go.
pub(super) struct Destination<'a>(Memory<'a>);

enum Memory<'a> {
    Host(Output<'a>),
    Device(&'a Array),
}

impl<'a> From<Output<'a>> for Destination<'a> {
    fn from(output: Output<'a>) -> Self {
        Self(Memory::Host(output))
    }
}

impl<'a> Destination<'a> {
    /// The elements of `array`, in row-major order.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write these elements while the destination exists. On the host, they must be contiguous.
    pub unsafe fn array(array: &'a Array) -> Self {
        Self(match array.device() {
            // SAFETY: the span of a contiguous array holds only its own elements, which the caller has to itself.
            Device::Cpu => Memory::Host(Output::Into(unsafe { array.storage().bytes_mut(array.byte_span()) })),
            Device::Cuda(_) => Memory::Device(array),
        })
    }
}

/// What kind of memory the destinations of one read are.
#[derive(Clone, Copy)]
pub(super) enum Targets<'a> {
    /// Host memory of any kind, or none.
    Host,
    /// New host memory, from one call of [`Allocation::many`](tensor::Allocation::many).
    Arena,
    /// Memory on any device. That on GPUs may be placeholders of the reservation.
    Anywhere(UploadTarget, &'a Reservation),
}

/// Does each of `reads` into its destination, on several threads.
pub(super) fn execute<'a>(
    reads: &'a [FileRead<'a>],
    destinations: impl Iterator<Item = Destination<'a>>,
    targets: Targets<'_>,
) -> Result<()> {
    check_unchanged(reads.iter().map(FileRead::source))?;
    check_wholes(reads)?;
    let (mut to_host, mut to_devices) = (Vec::new(), Vec::new());
    for (read, Destination(memory)) in reads.iter().zip(destinations) {
        match (read.job(), memory) {
            (ReadJob { check: None, .. }, Memory::Host(Output::Discard)) => {}
            (job, Memory::Host(output)) => to_host.push((job, output)),
            (job, Memory::Device(array)) => to_devices.push((job, array)),
        }
    }
    if to_host.is_empty() && to_devices.is_empty() {
        return Ok(());
    }
    let outcome = io::read(to_host, matches!(targets, Targets::Arena)).and_then(|()| match targets {
        Targets::Anywhere(targets, reservation) => upload(to_devices, targets, reservation),
        Targets::Host | Targets::Arena => Ok(()),
    });
    // A file that is being overwritten also looks damaged, which would be the wrong thing to report.
    if outcome.as_ref().err().is_none_or(|error| matches!(error.plain(), Error::Checksum(_))) {
        check_unchanged(reads.iter().map(FileRead::source))?;
    }
    outcome
}

fn upload(mut jobs: Vec<(ReadJob<'_>, &Array)>, targets: UploadTarget, reservation: &Reservation) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    jobs.sort_by_key(|(job, _)| job.position());
    let (jobs, arrays): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
    let (reader, counter) = (Reader::new(&jobs, true), Counter::of(Flow::Read));
    let fill = |buffers: &mut ReadBuffers, staging: Staging<'_>| {
        let stored_len = |part: &SlabPart| {
            let (from, to) = jobs[part.array].dtypes;
            part.bytes.len() / to.size() * from.size()
        };
        counter.add(staging.parts.iter().map(stored_len).sum());
        reader.stage(&jobs, staging, buffers)
    };
    // SAFETY: the arrays come from `Destination::array`, whose caller has them to itself.
    unsafe {
        tensor::upload(
            Upload { arrays: &arrays, targets, reservation: Some(reservation), threads: reader.threads() },
            fill,
        )?
    };
    jobs.iter().try_for_each(ReadJob::check_crc)
}

/// The bytes of a small entry, read without a plan, which would cost several times as much.
///
/// It gives `None` unless all is well, and [`execute`] then finds out what is wrong.
#[cfg(feature = "python")]
pub(crate) fn read_small(checkpoint: &Checkpoint, position: u32) -> Option<tensor::Storage> {
    let (index, entry) = (&checkpoint.index, checkpoint.index.entry(position));
    let bytes = index.source(entry).read(entry.bytes.clone()).ok()?;
    let is_intact = match index.checksums(entry) {
        // Bytes that match the index are right, whatever has happened to the rest of the file.
        Some(Checksums::Chunks(len, checksums)) => bytes.chunks(len).map(io::checksum).eq(checksums.iter().copied()),
        Some(Checksums::Crc(_)) => false,
        None => index.source(entry).check_unchanged().is_ok(),
    };
    is_intact.then(|| bytes.share())
}

/// Checks all bytes of the entries or bases at `positions`, and keeps none.
pub(crate) fn verify(checkpoint: &Checkpoint, positions: impl Iterator<Item = u32>) -> Result<()> {
    let whole = |entry| {
        let dtype = stored_dtype(checkpoint.index.entry(entry));
        FileRead::new(checkpoint, entry, None, dtype, true)
    };
    let reads: Vec<_> = positions.map(whole).collect();
    execute(&reads, reads.iter().map(|_| Output::Discard.into()), Targets::Host)
}

/// Checks the entries that `reads` take only parts of, where one CRC covers the whole. Each is checked once for good.
fn check_wholes(reads: &[FileRead<'_>]) -> Result<()> {
    let mut parts: Vec<_> = reads.iter().filter(|read| read.needs_whole_check()).collect();
    parts.sort_by_key(|read| core::ptr::from_ref(read.checkpoint));
    for parts in parts.chunk_by(|one, next| core::ptr::eq(one.checkpoint, next.checkpoint)) {
        let (checkpoint, mut wholes) =
            (parts[0].checkpoint, parts.iter().map(|read| read.entry).collect::<HashSet<_>>());
        wholes.retain(|entry| !checkpoint.verified_bases.with(|verified| verified.contains(entry)));
        verify(checkpoint, wholes.iter().copied())?;
        checkpoint.verified_bases.with(|verified| verified.extend(wholes));
    }
    Ok(())
}

/// Fails if one of `sources` has been written to since it was opened. Each is asked once, however often it is listed.
pub(super) fn check_unchanged<'a>(mut sources: impl Iterator<Item = &'a Source>) -> Result<()> {
    let Some(first) = sources.next() else { return Ok(()) };
    first.check_unchanged()?;
    let mut others = HashSet::default();
    sources
        .filter(|&source| !core::ptr::eq(source, first) && others.insert(core::ptr::from_ref(source)))
        .try_for_each(Source::check_unchanged)
}
