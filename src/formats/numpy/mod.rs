//! NumPy's `.npy` files, and the zip archives of them that are `.npz` files.
//!
//! ```text
//! | "\x93NUMPY" | version | header length | header | elements |
//! ```

mod header;

pub(super) use header::dtype_of;

use std::ops::Range;
use std::sync::Arc;

use header::NpyHeader;

use super::common::table::FormatReader;
use super::{Codec, Derivation, Entry, Format, Ignored, Index, Layout};
use crate::error::{Remedy, Result, bail, err};
use crate::io::{Deflated, Source, Zip, crc_share};
use crate::tensor::{Allocation, DType, Encoding, Geometry, Shape, byte_len};

/// What the one array of a `.npy` file is called.
const LONE_NAME: &str = "array";
/// All but unusual headers fit in this.
const USUAL_HEADER: usize = 256;

pub(super) const NPY_READER: FormatReader =
    FormatReader::File { recognizes: |start| start.starts_with(header::MAGIC), read: |source, _, _| read_npy(source) };

pub(super) const NPZ_READER: FormatReader =
    FormatReader::Zip { description: "a .npz file", recognizes: is_npz, read: |source, zip, _| read_npz(source, zip) };

fn is_npz(zip: &Zip<'_>) -> bool {
    zip.members.is_empty() || zip.members.iter().any(|member| zip.name(member).ends_with(b".npy"))
}

/// Where a `.npy` file lies in the source: all of it, or a member of a `.npz` file.
struct NpyLocation {
    bytes: Range<u64>,
    crc: Option<u32>,
    deflated: Option<Deflated>,
}

fn read_npy(source: &Arc<Source>) -> Result<Index> {
    let mut index = Index::new(Format::Npy, source);
    let read_start = |len: usize| source.read(0..len as u64);
    add(&mut index, LONE_NAME, NpyLocation { bytes: 0..source.len(), crc: None, deflated: None }, read_start)
        .map_err(|error| error.with_tensor(LONE_NAME))?;
    finish(index)
}

/// The length of the `.npy` file that begins with `head`, or `None` if that is too short to tell.
#[cfg(feature = "python")]
pub(super) fn saved_len(head: &[u8]) -> Result<Option<u64>> {
    let literal = header::locate(head)?;
    let Some(text) = head.get(literal.clone()) else { return Ok(None) };
    let NpyHeader { dtype, shape, .. } = header::parse(text)?;
    Ok(Some(literal.end as u64 + byte_len(&shape, dtype.map_err(crate::Error::Format)?.size())? as u64))
}

fn read_npz(source: &Arc<Source>, zip: &Zip<'_>) -> Result<Index> {
    let mut index = Index::new(Format::Npz, source);
    index.files[0].is_zip = true;
    if zip.start > 0 {
        index.ignored.push(Ignored::unread(format!("<before byte {}>", zip.start), "an earlier archive"));
    }
    for member in &zip.members {
        let file = zip.text_name(member);
        let Some(name) = file.strip_suffix(".npy") else {
            index.ignored.extend((!file.ends_with('/')).then(|| Ignored::unread(file, "a file that is no array")));
            continue;
        };
        let location = NpyLocation { bytes: member.bytes.clone(), crc: member.crc, deflated: zip.compression(member)? };
        add(&mut index, name, location, |len| zip.read_start(member, len)).map_err(|error| error.about_tensor(name))?;
    }
    finish(index)
}

/// Where the elements of an array lie among its bytes, in C's order or in Fortran's.
pub(super) fn geometry(shape: &[usize], is_column_major: bool) -> Geometry {
    let view = Geometry::contiguous(shape);
    if !is_column_major {
        return view;
    }
    let backwards: Shape = (0..shape.len()).rev().collect();
    Geometry::contiguous(&view.permuted(&backwards).shape).permuted(&backwards)
}

fn finish(mut index: Index) -> Result<Index> {
    index.labels.layout = Layout::PyTorch.into();
    index.sort_by_name()?;
    index.keep_order();
    Ok(index)
}

/// `read_start` gives the first bytes of the `.npy` file, up to the given number.
fn add(
    index: &mut Index,
    name: &str,
    location: NpyLocation,
    read_start: impl Fn(usize) -> Result<Allocation>,
) -> Result<()> {
    let mut start = read_start(USUAL_HEADER)?;
    let literal = header::locate(&start)?;
    if literal.end > start.len() {
        start = read_start(literal.end)?;
    }
    let Some(head) = start.get(..literal.end) else { bail!(Format, "the array is truncated within its header") };
    let NpyHeader { dtype, is_big_endian, is_column_major, shape } = header::parse(&head[literal])?;
    let dtype = match dtype {
        Ok(dtype) => dtype,
        Err(reason) => {
            let entry = index.new_entry(name, &shape, Encoding::Unreadable(reason.into()));
            index.entries.push(entry);
            return Ok(());
        }
    };
    let NpyLocation { bytes, crc, deflated } = location;
    let len = byte_len(&shape, dtype.size())? as u64;
    match deflated.map_or(bytes.end - bytes.start, |deflated| deflated.len) - head.len() as u64 {
        held if held < len => {
            return Err(err!(Format, "the array is truncated: {} bytes are missing", len - held)
                .with_values(len, held)
                .with_remedy(Remedy::FetchAgain));
        }
        held if held > len => {
            return Err(err!(Format, "{} bytes follow the array; the file is damaged, or holds several", held - len)
                .with_values(len, held));
        }
        _ => {}
    }

    let view = geometry(&shape, is_column_major);
    let is_big_endian = is_big_endian && dtype.size() > 1;
    let derivation = if deflated.is_some() || is_big_endian {
        let base = index.add_base(name, DType::U8, bytes, crc.filter(|_| deflated.is_none()));
        let codec = Codec { deflated, skip: head.len(), is_big_endian, ..Codec::plain(dtype, view.numel()) };
        Derivation::Decoded(base, codec, view)
    } else {
        // What is left is the checksum of the elements, unless the header is damaged.
        let crc = crc.map(|crc| crc ^ crc_share(crc32fast::hash(head), len));
        if len == 0 && crc.is_some_and(|crc| crc != 0) {
            return Err(
                err!(Checksum, "its header is damaged: it does not match its checksum").with_remedy(Remedy::FetchAgain)
            );
        }
        Derivation::View(index.add_base(name, dtype, bytes.end - len..bytes.end, crc), Some(view))
    };
    let entry =
        Entry { derivation: Some(Box::new(derivation)), ..index.new_entry(name, &shape, Encoding::plain(dtype)) };
    index.entries.push(entry);
    Ok(())
}
