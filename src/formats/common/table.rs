//! What a row of the table of formats holds, and the macro that makes [`Format`](crate::Format) of the rows.

use alloc::sync::Arc;

use super::write_plan::{Head, Placements};
use crate::error::Result;
use crate::formats::{Index, Labels, Layout, TensorToWrite};
use crate::io::Source;
#[cfg(feature = "std")]
use crate::io::{Folder, Zip};
use crate::prelude::*;

/// Defines `Format`, with a variant for each row. The columns are:
///
/// - `name`: what `Format::name` gives and `parse` takes.
/// - `family`: what a message calls it in a list of formats. Several rows may share one.
/// - `extensions`: those by which a folder's file is taken for a checkpoint. A save gives a path the first.
/// - `labels`: the values of `format` in metadata that mean it. A save writes the first, and drops other formats'.
/// - `readers`: a [`FormatReader`] for each form that its files take.
/// - `writer`: its [`FormatWriter`], if it can be written.
/// - `feature`: the Cargo feature that its readers and its writer need, if any.
///
/// Each column gets a function of its own, so that a program that only reads links no writer.
macro_rules! formats {
    ($(
        $(#[$attribute:meta])*
        $variant:ident {
            name: $name:literal,
            family: $family:literal,
            extensions: [$($extension:literal),*],
            labels: [$($label:literal),*],
            readers: [$($reader:expr),+],
            writer: $writer:expr,
            $(feature: $feature:literal,)?
        }
    )+) => {
        /// A format of checkpoints. All are read, and Burnpack and safetensors are written.
        ///
        /// Without the `std` feature, only Burnpack is read and written.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$attribute])* $variant,)+
        }

        impl Format {
            const ALL: &[Self] = &[$(Self::$variant),+];

            /// Its name in lower case, which [`str::parse`] accepts. It is one of:
            ///
            $(#[doc = concat!("- `\"", $name, "\"`")])+
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            fn family(self) -> &'static str {
                match self {
                    $(Self::$variant => $family,)+
                }
            }

            fn extensions(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($extension),*],)+
                }
            }

            fn labels(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($label),*],)+
                }
            }

            /// There are none if its feature is off.
            fn readers(self) -> &'static [common::table::FormatReader] {
                match self {$(
                    $(#[cfg(not(feature = $feature))] Self::$variant => &[], #[cfg(feature = $feature)])?
                    Self::$variant => &[$($reader),+],
                )+}
            }

            fn writer(self) -> Option<&'static common::table::FormatWriter> {
                match self {$(
                    $(#[cfg(not(feature = $feature))] Self::$variant => None, #[cfg(feature = $feature)])?
                    Self::$variant => $writer,
                )+}
            }
        }
    };
}
pub(in crate::formats) use formats;

#[cfg(feature = "std")]
type ReadInFolder = fn(source: &Arc<Source>, folder: Option<&dyn Folder>, verify: bool) -> Result<Index>;

/// Recognizes one form that a format's files take, and reads their index.
///
/// With `verify`, `read` first checks an index that has a checksum against it.
pub(in crate::formats) enum FormatReader {
    /// A file that its `start`, the first [`START_LEN`](super::detect::START_LEN) bytes or all if fewer, identifies.
    File {
        recognizes: fn(start: &[u8]) -> bool,
        read: fn(source: &Arc<Source>, start: &[u8], verify: bool) -> Result<Index>,
    },
    /// A file that its `start` identifies, and that may name others in its `folder`. Bytes in memory have no folder.
    #[cfg(feature = "std")]
    InFolder { recognizes: fn(start: &[u8]) -> bool, read: ReadInFolder },
    /// A zip archive that the names of its members identify.
    #[cfg(feature = "std")]
    Zip {
        /// What a message calls such an archive, with its article.
        description: &'static str,
        recognizes: fn(zip: &Zip<'_>) -> bool,
        read: fn(source: &Arc<Source>, zip: &Zip<'_>, verify: bool) -> Result<Index>,
    },
}

/// All that differs between the formats that are written.
pub(in crate::formats) struct FormatWriter {
    /// Whether it can record that Burn calls a dtype `Flex32`, or stores bools in wider integers.
    pub keeps_burn_spellings: bool,
    /// The layout whose readers know nothing of ties, so that each tied name needs bytes of its own.
    pub duplicates_ties_for: Option<Layout>,
    /// Whether an index of shards lists a tied name that has no bytes of its own.
    #[cfg_attr(not(feature = "std"), expect(dead_code, reason = "shards need `std`"))]
    pub lists_tied_names: bool,
    /// Whether a key of the metadata is one that the format keeps for our record, and so does not write.
    #[cfg_attr(not(feature = "python"), expect(dead_code, reason = "only a conversion asks"))]
    pub reserves_key: fn(key: &str) -> bool,
    /// What each tensor's offset within the data is a multiple of.
    pub alignment: u64,
    /// Refuses a tensor that the format cannot hold.
    pub check: fn(tensor: &TensorToWrite<'_>) -> Result<()>,
    /// Changes the `order` of the data, which lists positions in `tensors` and `lens`, where the format needs that.
    pub reorder: fn(order: &mut [usize], tensors: &[TensorToWrite<'_>], lens: &[usize]),
    /// Makes the header and the index, with zeros for all checksums.
    pub write_head: fn(tensors: &[TensorToWrite<'_>], placements: &Placements, labels: &Labels) -> Result<Head>,
    /// Gives a line for each limit of the format's own library that the file passes.
    pub warnings: fn(head: &Head, placements: &Placements) -> Vec<String>,
    /// Enters little-endian `checksums` of chunks into the head's `table` of them, from the `first`th on.
    pub set_checksums: fn(table: &mut [u8], first: usize, checksums: &[[u8; 8]]),
    /// Enters the checksum of an otherwise complete head, and returns it.
    pub set_index_checksum: fn(head: &mut [u8]) -> u64,
}
