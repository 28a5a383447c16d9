//! Reading many tensors at once: which pieces go to which thread, and which are fetched together.

use super::pieces::{Extent, Output, Piece};
use super::{CHUNK, Source};
use crate::Result;
use crate::parallel::{self, progress::Counter, progress::Flow};
use crate::tensor::{Allocation, Storage};

/// The bytes that one thread takes at a time: long runs keep read-ahead and huge pages to one thread.
const BATCH: usize = 8 << 20;
/// A server gets shorter batches than that where there are few, so that several requests are under way.
const MIN_REQUEST: usize = 1 << 20;

/// Which neighbours one read fetches together.
struct Reach {
    /// Only pieces shorter than this.
    len: usize,
    /// Across no wider a gap than this.
    gap: u64,
    /// Up to this many bytes in all.
    span: u64,
}

/// For a file, a system call costs more than a second copy of a small piece. For a server, a request costs far more.
fn reach(source: &Source) -> Reach {
    match source.is_remote() {
        true => Reach { len: usize::MAX, gap: 64 << 10, span: 2 * BATCH as u64 },
        false => Reach { len: 16 << 10, gap: 16 << 10, span: CHUNK as u64 },
    }
}

/// The memory that one thread reads through.
#[derive(Default)]
pub(crate) struct Scratch {
    neighbours: Allocation,
    piece: [Allocation; 2],
}

/// Does all the jobs, or fails with the first damaged tensor that it meets.
///
/// With `may_map`, large casts read straight from a mapping.
pub(crate) fn read(mut jobs: Vec<(Extent<'_>, Output<'_>)>, may_map: bool) -> Result<()> {
    jobs.sort_by_key(|(extent, _)| (std::ptr::from_ref(extent.source), extent.start));
    let (extents, outputs): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
    let mut pieces = Vec::with_capacity(extents.len());
    extents.iter().zip(outputs).for_each(|(extent, output)| extent.cut(0, output, &mut pieces));

    let is_cast = |piece: &&Piece<'_>| piece.extent.dtypes.0 != piece.extent.dtypes.1;
    let (mut batches, mut threads) = (Vec::new(), 1);
    for mut file in pieces.chunk_by_mut(|one, next| std::ptr::eq(one.extent.source, next.extent.source)) {
        let source = file[0].extent.source;
        let wants_map = may_map && file.iter().filter(is_cast).map(|piece| piece.len).sum::<usize>() >= BATCH;
        let memory = source.memory().cloned().or_else(|| wants_map.then(|| source.peek()).flatten());
        let share = file.iter().map(|piece| piece.len).sum::<usize>() / source.readers();
        threads = threads.max(source.readers());
        while !file.is_empty() {
            let count = match source.is_remote() {
                true => neighbours(file, &Reach { span: share.clamp(MIN_REQUEST, BATCH) as u64, ..reach(source) }),
                false => {
                    let mut bytes = 0;
                    let last = file.iter().position(|piece| {
                        bytes += piece.len;
                        bytes >= BATCH
                    });
                    last.map_or(file.len(), |last| last + 1)
                }
            };
            batches.extend(file.split_off_mut(..count.max(1)).map(|batch| (batch, memory.clone())));
        }
    }
    let counter = Counter::of(Flow::Read);
    parallel::for_each(batches.into_iter(), threads, |scratch, (batch, memory)| {
        read_batch(batch, memory.as_ref().map(Storage::bytes), scratch)?;
        counter.add(batch.iter().map(|piece| piece.len).sum());
        Ok(())
    })?;
    extents.iter().try_for_each(Extent::check_crc)
}

/// Fills `target` on this thread with the wanted elements from the `first`th on.
pub(crate) fn read_part(extent: &Extent<'_>, first: usize, target: &mut [u8], scratch: &mut Scratch) -> Result<()> {
    let mut pieces = Vec::new();
    extent.cut(first, Output::Into(target), &mut pieces);
    read_batch(&mut pieces, extent.source.memory().map(Storage::bytes), scratch)
}

/// How many of `pieces`, from the first on, one read should fetch.
fn neighbours(pieces: &[Piece<'_>], reach: &Reach) -> usize {
    let start = pieces[0].start();
    let mut end = start;
    let is_near = |piece: &&Piece<'_>| {
        let is_close = (start..=end + reach.gap).contains(&piece.start());
        end = end.max(piece.start() + piece.len as u64);
        is_close && piece.len < reach.len && end - start <= reach.span && !matches!(piece.output, Output::Viewed(_))
    };
    pieces.iter().take_while(is_near).count()
}

/// Finishes pieces of one source, all of whose bytes may be in `memory`.
fn read_batch(mut batch: &mut [Piece<'_>], memory: Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
    while let Some(first) = batch.first() {
        let (source, start) = (first.extent.source, first.start());
        let count = if memory.is_some() { 0 } else { neighbours(batch, &reach(source)) };
        let group = batch.split_off_mut(..count.max(1)).unwrap_or_default();
        let fetched = match count > 1 {
            true => {
                let len = group.iter().map(|piece| (piece.start() - start) as usize + piece.len).max().unwrap_or(0);
                let bytes = &mut scratch.neighbours.scratch(len.max(CHUNK))?[..len];
                source.read_at(bytes, start)?;
                Some(&*bytes)
            }
            false => memory.map(|memory| &memory[start as usize..]),
        };
        for piece in group {
            let at_hand = fetched.map(|bytes| &bytes[(piece.start() - start) as usize..][..piece.len]);
            piece.finish(at_hand, &mut scratch.piece)?;
        }
    }
    Ok(())
}
