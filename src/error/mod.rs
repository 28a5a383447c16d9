//! The one error type, and the data that can come with it.

mod apply;
mod diagnostic;
mod remedy;
mod renaming;

pub use apply::{ApplyResult, Mismatch, MismatchKind};
pub use diagnostic::{Diagnostic, Fact, diagnose};
pub use remedy::Remedy;

pub(crate) use apply::Refusal;
#[cfg(feature = "python")]
pub(crate) use diagnostic::always_diagnose;
#[cfg(feature = "std")]
pub(crate) use diagnostic::{is_diagnosing, with_diagnosing};
pub(crate) use renaming::{MAX_RULES, Route};

use core::fmt;
#[cfg(feature = "std")]
use std::{io, path::Path, path::PathBuf};

use crate::prelude::*;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// An error from the caller's own code: a closure, a predicate or an adapter.
pub type BoxError = Box<dyn core::error::Error + Send + Sync>;

/// What went wrong. Each message names the cause, and the remedy where there is one.
///
/// [`diagnose`] gives the file, the tensor, the expected and found values and the remedy as data.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument has a value that cannot be used.
    #[error("{0}")]
    Value(String),
    /// An argument has the wrong type or dtype.
    #[error("{0}")]
    Type(String),
    /// An index or a dimension is out of range.
    #[error("{0}")]
    Index(String),
    /// The bytes are not a file that can be read.
    #[error("{0}")]
    Format(String),
    /// The bytes differ from those that were saved.
    #[error("{0}")]
    Checksum(String),
    /// A file passes one of the stated [`limits`](crate::limits).
    #[error("{0}")]
    Limit(String),
    /// The tensors do not fit the module, which is unchanged.
    #[error("{0}")]
    Apply(Box<ApplyResult>),
    /// The operating system refused.
    #[cfg(feature = "std")]
    #[error("{}: {source}{}", path.display(), hint.map(|hint| format!("; {hint}")).unwrap_or_default())]
    Io {
        /// The file concerned.
        path: PathBuf,
        /// The system's error, with its code.
        source: io::Error,
        /// The remedy, where one is known.
        hint: Option<&'static str>,
    },
    /// An allocation of this many bytes failed.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// There is no CUDA driver or no such device, or the driver has failed.
    #[error("{0}")]
    Cuda(String),
    /// The CUDA driver has no more device memory or pinned memory to give.
    #[error("{0}")]
    CudaOutOfMemory(String),
    /// The closure behind a snapshot failed.
    #[error("tensor {tensor:?}: {kind} error while making its data: {source}")]
    Snapshot {
        /// The snapshot's path.
        tensor: String,
        /// The sort of failure.
        kind: SnapshotFailure,
        /// What the closure returned or panicked with.
        source: BoxError,
    },
    /// The caller's predicate, adapter or interrupt stopped the work.
    #[error(transparent)]
    Aborted(BoxError),
    /// One of the other variants, with its data. It occurs only inside [`diagnose`].
    #[error(transparent)]
    Diagnosed(Box<Diagnostic>),
}

/// How the closure behind a snapshot failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotFailure {
    /// It returned an I/O error.
    Io,
    /// It returned another error, or a tensor other than the one it promised.
    Data,
    /// It panicked.
    Panic,
}

impl fmt::Display for SnapshotFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Io => "I/O",
            Self::Data => "data",
            Self::Panic => "panic",
        })
    }
}

impl Error {
    /// The error without its [`Diagnostic`]. Code in this crate matches on this, never on the error itself.
    pub(crate) fn plain(&self) -> &Self {
        if let Self::Diagnosed(diagnostic) = self { &diagnostic.error } else { self }
    }

    /// [`Self::plain`], to change.
    pub(crate) fn plain_mut(&mut self) -> &mut Self {
        if let Self::Diagnosed(diagnostic) = self { &mut diagnostic.error } else { self }
    }

    /// The text of a variant that holds nothing else, and that is about an argument or a file.
    fn message_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Value(message)
            | Self::Type(message)
            | Self::Index(message)
            | Self::Format(message)
            | Self::Checksum(message)
            | Self::Limit(message) => Some(message),
            Self::Diagnosed(diagnostic) => diagnostic.error.message_mut(),
            #[cfg(feature = "std")]
            Self::Io { .. } => None,
            Self::Apply(_)
            | Self::OutOfMemory(_)
            | Self::Cuda(_)
            | Self::CudaOutOfMemory(_)
            | Self::Snapshot { .. }
            | Self::Aborted(_) => None,
        }
    }

    /// Puts `subject`, such as an operation's name, before the message.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        if let Some(message) = self.message_mut() {
            *message = format!("{subject}: {message}");
        }
        self
    }
}

#[cfg(feature = "std")]
impl Error {
    pub(crate) fn io(path: &Path, source: impl Into<io::Error>) -> Self {
        Self::Io { path: path.to_owned(), source: source.into(), hint: None }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self.plain(), Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }

    /// Whether a server refused access. S3 answers so for a missing object too, unless the caller may list the bucket.
    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self.plain(), Self::Io { source, .. }
            if source.kind() == io::ErrorKind::PermissionDenied && source.raw_os_error().is_none())
    }

    /// Whether the file is missing, or may be: see [`Self::is_forbidden`].
    pub(crate) fn may_be_missing(&self) -> bool {
        self.is_not_found() || self.is_forbidden()
    }

    /// Changes the path of an [`Error::Io`], and leaves any other error as it is.
    pub(crate) fn map_path(mut self, change: impl FnOnce(&Path) -> PathBuf) -> Self {
        if let Self::Io { path, .. } = self.plain_mut() {
            *path = change(path);
        }
        self
    }

    /// Sets the hint of an [`Error::Io`], and leaves any other error as it is.
    pub(crate) fn with_hint(mut self, text: &'static str) -> Self {
        if let Self::Io { hint, .. } = self.plain_mut() {
            *hint = Some(text);
        }
        self
    }
}

/// The given variant of [`Error`] with a formatted message, for adding data to.
macro_rules! err {
    ($variant:ident, $($message:tt)+) => {
        $crate::Error::$variant(::alloc::format!($($message)+))
    };
}
pub(crate) use err;

/// Returns early with [`err!`].
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::err!($($error)+))
    };
}
pub(crate) use bail;
