//! Telling a file's format from its content, and handing it to that format's reader.

use alloc::sync::Arc;

use super::table::FormatReader;
use super::unknown;
use crate::error::Result;
use crate::formats::{Format, Index};
use crate::io::{Folder, Source};
#[cfg(feature = "std")]
use crate::{
    error::{Remedy, err},
    formats::{distributed, pytorch::build::Nesting, shards},
    io::Zip,
};

/// The bytes from a file's start that are enough to tell its format.
pub(super) const START_LEN: usize = 256;

/// Reads the index of `source`, whose format is told from its content. Any shards are in `folder`.
///
/// With `verify`, an index that has a checksum is checked against it first.
pub(crate) fn read_index(source: &Arc<Source>, folder: Option<&dyn Folder>, verify: bool) -> Result<Index> {
    read_with(source, |start| read_any(source, start, folder, verify))
}

/// [`read_index`], but an index of torch's pickles has their tree too, which takes longer to read.
pub(crate) fn read_nested_index(source: &Arc<Source>, folder: Option<&dyn Folder>, verify: bool) -> Result<Index> {
    read_with(source, |start| {
        #[cfg(feature = "std")]
        if let Some(index) = crate::formats::pytorch::read_nested(source, start, verify)? {
            return Ok(index);
        } else if distributed::recognizes(start) {
            return distributed::read(source, folder, verify, Nesting::Kept);
        }
        read_any(source, start, folder, verify)
    })
}

/// The index that `read` makes of `source`, given its first bytes.
fn read_with(source: &Source, read: impl FnOnce(&[u8]) -> Result<Index>) -> Result<Index> {
    let mut start = [0; START_LEN];
    let start = &mut start[..source.len().min(START_LEN as u64) as usize];
    source.read_at(start, 0)?;
    let index = read(start).map_err(|error| error.about_file(source.name()))?;
    // This also notes the access time that the reads have set.
    source.check_unchanged().map(|()| index)
}

/// The length of the save that begins with `head`, or `None` if that is too short to tell.
///
/// Legacy PyTorch and `.npy` files may follow one another in a stream. Any other format is an error.
#[cfg(feature = "python")]
pub(crate) fn saved_len(head: &[u8]) -> Result<Option<u64>> {
    use crate::formats::{numpy, pytorch::legacy};

    if legacy::recognizes(head) { legacy::saved_len(head) } else { numpy::saved_len(head) }
}

fn readers() -> impl Iterator<Item = &'static FormatReader> {
    Format::ALL.iter().flat_map(|format| format.readers())
}

#[cfg_attr(not(feature = "std"), expect(unused_variables, reason = "only shards lie in a folder"))]
fn read_any(source: &Arc<Source>, start: &[u8], folder: Option<&dyn Folder>, verify: bool) -> Result<Index> {
    for reader in readers() {
        match reader {
            FormatReader::File { recognizes, read } if recognizes(start) => return read(source, start, verify),
            FormatReader::File { .. } => {}
            #[cfg(feature = "std")]
            FormatReader::InFolder { recognizes, read } if recognizes(start) => return read(source, folder, verify),
            #[cfg(feature = "std")]
            FormatReader::InFolder { .. } | FormatReader::Zip { .. } => {}
        }
    }
    #[cfg(feature = "std")]
    if matches!(start, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) {
        return read_zip(source, verify).map_err(|error| distributed::explain_if_shard(source, error));
    } else if shards::recognizes(start) {
        return shards::read_index(source, folder, verify);
    }
    Err(unknown::error(start))
}

#[cfg(feature = "std")]
fn read_zip(source: &Arc<Source>, verify: bool) -> Result<Index> {
    let (zip, mut tried) = (Zip::open(source)?, Vec::new());
    for reader in readers() {
        match reader {
            FormatReader::Zip { recognizes, read, .. } if recognizes(&zip) => return read(source, &zip, verify),
            FormatReader::Zip { description, .. } => tried.push(*description),
            FormatReader::File { .. } | FormatReader::InFolder { .. } => {}
        }
    }
    let error = err!(Format, "this zip archive is neither {}", tried.join(" nor "));
    Err(error.with_remedy(Remedy::advice("unpack it first")))
}
