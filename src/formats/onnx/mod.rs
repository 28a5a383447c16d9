//! The initializers and the metadata of an ONNX model, which is one protobuf message. Its nodes are not read.
//!
//! ```text
//! model > graph > initializer > raw data, a typed field, or the place of external data
//!               > node > attribute > tensor, or another graph
//! ```

mod build;
mod external;
mod graph;
mod metadata;
mod tensor;
mod unpack;
mod wire;

pub(super) use unpack::Unpacking;

use super::common::table::FormatReader;

pub(super) const READER: FormatReader =
    FormatReader::InFolder { recognizes, read: |source, folder, _| build::read_index(source, folder) };

/// The format has no magic number. Writers start with the field `ir_version`, and another of a model's fields follows.
fn recognizes(start: &[u8]) -> bool {
    matches!(start, [0x08, 1..0x80, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A | 0x42 | 0x72, ..])
}
