//! Reading an index that declares no length of its own, or that lies between the tensors' data.

use std::borrow::Cow;

use crate::error::{Error, Remedy, Result, err};
use crate::io::Source;
use crate::limits::MAX_INDEX_BYTES;
use crate::parallel;

/// The least and the most bytes that are fetched ahead, from a disk and from a server.
const LOCAL_WINDOWS: [usize; 2] = [4 << 10, 256 << 10];
const REMOTE_WINDOWS: [usize; 2] = [64 << 10, 4 << 20];

/// A position in a file, with the bytes that follow it. It fetches more at a time for as long as it skips little.
pub(in crate::formats) struct Cursor<'a> {
    /// `None` if the window holds all the bytes.
    source: Option<&'a Source>,
    len: u64,
    window: Cow<'a, [u8]>,
    window_start: u64,
    pub position: u64,
    /// The memory that the parser has [charged](Self::charge).
    charged: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source: Some(source), len: source.len(), ..Self::over(&[]) }
    }

    pub fn over(bytes: &'a [u8]) -> Self {
        Self { source: None, len: bytes.len() as u64, window: bytes.into(), window_start: 0, position: 0, charged: 0 }
    }

    /// Fails unless `len` more bytes follow.
    pub fn require(&self, len: u64) -> Result<()> {
        let end = self.position.saturating_add(len);
        if end > self.len { Err(truncated(end, self.len)) } else { Ok(()) }
    }

    /// Counts `len` bytes of memory against the limit for an index. Call it before they are allocated.
    pub fn charge(&mut self, len: u64) -> Result<()> {
        self.charged = self.charged.saturating_add(len.try_into().unwrap_or(usize::MAX));
        if self.charged > MAX_INDEX_BYTES {
            let error = err!(Limit, "the index takes more than the limit of {MAX_INDEX_BYTES} bytes");
            return Err(error.with_values(MAX_INDEX_BYTES, self.charged));
        }
        Ok(())
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&[u8]> {
        let end = self.position.saturating_add(len as u64);
        if self.position < self.window_start || end > self.window_start + self.window.len() as u64 {
            self.fetch(len)?;
        }
        let start = (self.position - self.window_start) as usize;
        self.position = end;
        Ok(&self.window[start..start + len])
    }

    /// [`Self::take`] for a length that the file declares, which is [charged](Self::charge).
    pub fn take_declared(&mut self, len: u64) -> Result<&[u8]> {
        self.require(len)?;
        self.charge(len)?;
        self.take(len as usize)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| bytes.as_chunks().0[0])
    }

    #[cold]
    fn fetch(&mut self, len: usize) -> Result<()> {
        self.require(len as u64)?;
        let Some(source) = self.source else { return Ok(()) };
        parallel::poll_interrupt()?;
        let [least, most] = if source.is_remote() { REMOTE_WINDOWS } else { LOCAL_WINDOWS };
        let is_near = self.position.abs_diff(self.window_start) <= (self.window.len() + least) as u64;
        let ahead = if is_near { (2 * self.window.len()).clamp(least, most) } else { least };
        let window = self.window.to_mut();
        window.resize((self.len - self.position).min(ahead.max(len) as u64) as usize, 0);
        self.window_start = self.position;
        source.read_at(window, self.position)
    }
}

/// The error for a file of `len` bytes, something in which is declared to reach to `end`.
pub(in crate::formats) fn truncated(end: u64, len: u64) -> Error {
    err!(Format, "the file is truncated or damaged: it has {len} bytes, but needs at least {end}")
        .with_values(end, len)
        .with_remedy(Remedy::FetchAgain)
}
