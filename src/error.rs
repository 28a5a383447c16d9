//! The one error type.

use std::{fmt, io, path::Path, path::PathBuf};

use crate::store::ApplyResult;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from the caller's own code: a closure, a predicate or an adapter.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong. Each message names the cause, and the way out where there is one.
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
    #[error("{}: {source}{}", path.display(), hint.map(|hint| format!("; {hint}")).unwrap_or_default())]
    Io {
        /// The file concerned.
        path: PathBuf,
        /// The system's error, with its code.
        source: io::Error,
        /// The way out, where one is known.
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
    pub(crate) fn io(path: &Path, source: impl Into<io::Error>) -> Self {
        Self::Io { path: path.to_owned(), source: source.into(), hint: None }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }

    /// Puts the name of the file or tensor concerned before the message.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        if let Self::Value(message)
        | Self::Type(message)
        | Self::Index(message)
        | Self::Format(message)
        | Self::Checksum(message)
        | Self::Limit(message) = &mut self
        {
            *message = format!("{subject}: {message}");
        }
        self
    }

    pub(crate) fn about_tensor(self, name: &str) -> Self {
        self.about(format_args!("tensor {name:?}"))
    }
}

/// Returns early with the given variant of [`Error`] and a formatted message.
macro_rules! bail {
    ($variant:ident, $($message:tt)+) => {
        return Err($crate::Error::$variant(format!($($message)+)))
    };
}
pub(crate) use bail;
