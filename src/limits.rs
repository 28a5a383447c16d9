//! The most that a file may hold. A file past a limit is refused before memory is spent on it.

/// The bytes of a file's index.
pub const MAX_INDEX_BYTES: usize = 512 << 20;

/// The tensors in one file.
pub const MAX_TENSORS: usize = 4_000_000;

/// The dimensions of one tensor.
pub const MAX_RANK: usize = 32;
