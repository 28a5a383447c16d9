//! The most that a file may hold. A file past a limit is refused before memory is spent on it.

/// The bytes of a file's index.
pub const MAX_INDEX_BYTES: usize = 512 << 20;

/// The tensors in one file.
pub const MAX_TENSORS: usize = 4_000_000;

/// The entries of a file's metadata, and likewise its scalars and the paths with a layout of their own.
pub const MAX_LABELS: usize = 500_000;

/// The dimensions of one tensor.
pub const MAX_RANK: usize = 32;

/// The bytes of the pickle in a PyTorch file. Unless it is compressed, its arrays and long strings do not count, and may
/// bring it up to 4 GiB.
pub const MAX_PICKLE_BYTES: usize = 128 << 20;

/// The memory for a pickle's objects and the names that they flatten to. A tensor takes about 800 bytes.
pub const MAX_PICKLE_EXPANSION: usize = 512 << 20;

/// The containers around a value in a pickle or a tree, the arrays around one in a GGUF file, and ONNX's subgraphs.
pub const MAX_NESTING: usize = 128;

/// The values in a tree: its containers, and their keys and items.
pub const MAX_TREE_VALUES: usize = 16_000_000;

/// What one compressed byte of a zip archive may be declared to inflate to. Deflate cannot reach more.
pub const MAX_INFLATION: u64 = 1032;

/// The files of one checkpoint. Each is held open, so the system's own limit may come first.
pub const MAX_SHARDS: usize = 99_999;
