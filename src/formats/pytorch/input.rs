//! Getting pickles out of a file, where only reading one tells how long it is.

use std::ops::Range;

use super::pickle::Unpickler;
use crate::error::{Error, Remedy, Result, err};
use crate::io::Source;
use crate::limits::MAX_PICKLE_BYTES;

/// The bytes of a pickle with its arrays. Positions in it have 32 bits.
pub(super) const MAX_LEN: u64 = u32::MAX as u64;

/// Why the reading stopped early.
pub(in crate::formats) enum PickleError {
    /// The bytes ran out.
    Truncated,
    Failed(Error),
}

pub(in crate::formats) type PickleResult<T = ()> = Result<T, PickleError>;

impl From<Error> for PickleError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl PickleError {
    /// The error, when there are no more bytes to try with.
    pub fn in_whole(self) -> Error {
        match self {
            Self::Truncated => Error::Format("the pickle ends early; the file is damaged".into()),
            Self::Failed(error) => error,
        }
    }
}

pub(in crate::formats) fn check_len(len: u64, limit: u64) -> Result<()> {
    if len > limit {
        return Err(err!(Limit, "the pickle takes more than the limit of {limit} bytes").with_values(limit, len));
    }
    Ok(())
}

/// Gives `parse` the first `len` bytes of `range`, and then ever more of them until they suffice.
pub(super) fn read_pickles<T>(
    source: &Source,
    range: Range<u64>,
    mut len: u64,
    parse: impl Fn(Unpickler<'_>) -> PickleResult<T>,
) -> Result<T> {
    loop {
        let end = range.end.min(range.start + len);
        match parse(Unpickler::new(&source.read(range.start..end)?)) {
            Ok(parsed) => return Ok(parsed),
            Err(PickleError::Failed(error)) => return Err(error),
            Err(PickleError::Truncated) if end == range.end => {
                return Err(err!(Format, "the file is truncated within its pickle").with_remedy(Remedy::FetchAgain));
            }
            Err(PickleError::Truncated) => check_len(len + 1, MAX_LEN)?,
        }
        len = MAX_LEN.min(len * if len < MAX_PICKLE_BYTES as u64 { 4 } else { 2 });
    }
}
