//! The members of a zip archive, as ranges of its bytes.

use core::ops::Range;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use rawzip::{CompressionMethod, ReaderAt, ZipLocator};

use super::{Deflated, ReadCache, Source};
use crate::error::{Error, Remedy, Result, bail, err};
use crate::limits::{MAX_INDEX_BYTES, MAX_INFLATION, MAX_TENSORS};
use crate::parallel::{self, lock};
use crate::tensor::Allocation;

/// An entry of the directory can take three times 64 KiB, but none that anyone writes does.
const BUFFER: usize = 64 << 10;
/// For an archive within a file. Its directory is found in one read of this many bytes.
const SMALL_BUFFER: usize = 2 << 10;
/// The end record, and the longest comment that can follow it.
const MAX_TAIL: u64 = 22 + u16::MAX as u64;

/// One file in an archive.
pub(crate) struct Member {
    name: Range<usize>,
    /// Where its bytes, compressed or not, lie in the source.
    pub bytes: Range<u64>,
    /// Its size once inflated.
    pub len: u64,
    /// Torch writes zero for none.
    pub crc: Option<u32>,
    method: CompressionMethod,
    is_encrypted: bool,
}

/// An archive whose members lie within it, and apart.
pub(crate) struct Zip<'a> {
    input: Input<'a>,
    names: Vec<u8>,
    /// Where its first member's header lies. Any bytes before that are no part of it.
    pub start: u64,
    /// In the order of the directory.
    pub members: Vec<Member>,
}

/// The range of a source that is an archive.
struct Input<'a> {
    source: &'a Source,
    range: Range<u64>,
    cache: Option<&'a ReadCache<'a>>,
}

impl Input<'_> {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// `offset` counts from the start of the archive.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        match self.cache {
            Some(cache) => cache.read_at(bytes, self.range.start + offset),
            None => self.source.read_at(bytes, self.range.start + offset),
        }
    }
}

/// A source for the zip library, whose errors have no room for ours.
struct ZipInput<'a>(&'a Input<'a>, Mutex<Option<Error>>);

impl ReaderAt for ZipInput<'_> {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.0.len().saturating_sub(offset).min(bytes.len() as u64) as usize;
        if len > 0
            && let Err(error) = self.0.read_at(&mut bytes[..len], offset)
        {
            *lock(&self.1) = Some(error);
            return Err(io::ErrorKind::Other.into());
        }
        Ok(len)
    }
}

impl<'a> Zip<'a> {
    pub fn open(source: &'a Source) -> Result<Self> {
        Self::read_directory(Input { source, range: 0..source.len(), cache: None }, BUFFER)
    }

    /// The archive that is a `range` of the cache's source, within its length.
    pub fn open_within(cache: &'a ReadCache<'a>, range: Range<u64>) -> Result<Self> {
        Self::read_directory(Input { source: cache.source, range, cache: Some(cache) }, SMALL_BUFFER)
    }

    fn read_directory(input: Input<'a>, buffer_len: usize) -> Result<Self> {
        let reader = ZipInput(&input, Mutex::new(None));
        let failed = |error: rawzip::Error| match (lock(&reader.1).take(), error.kind()) {
            (Some(own), _) => own,
            (_, rawzip::ErrorKind::MissingEndOfCentralDirectory) => {
                Error::Format("the zip archive is truncated: its directory is missing".into())
                    .with_remedy(Remedy::FetchAgain)
            }
            _ => Error::Format(format!("the zip archive cannot be read: {error}")),
        };
        let mut buffer = vec![0; buffer_len];
        let located = ZipLocator::new().max_search_space(MAX_TAIL).locate_in_reader(&reader, &mut buffer, input.len());
        let archive = located.map_err(|(_, error)| failed(error))?;
        let directory = archive.eocd_offset().saturating_sub(archive.directory_offset());
        if archive.entries_hint() > MAX_TENSORS as u64 || directory > MAX_INDEX_BYTES as u64 {
            bail!(
                Limit,
                "the zip archive's directory passes the limit of {MAX_TENSORS} members or {MAX_INDEX_BYTES} bytes"
            );
        }

        let mut zip = Self {
            input: Input { range: input.range.clone(), ..input },
            names: Vec::new(),
            start: 0,
            members: Vec::new(),
        };
        let mut entries = archive.entries(&mut buffer);
        while let Some(entry) = entries.next_entry().map_err(failed)? {
            if zip.members.len() == MAX_TENSORS {
                bail!(Limit, "the zip archive has more members than the limit of {MAX_TENSORS}");
            }
            let start = zip.names.len();
            zip.names.extend(entry.file_path().as_bytes());
            zip.members.push(Member {
                name: start..zip.names.len(),
                bytes: entry.local_header_offset()
                    ..entry.local_header_offset().saturating_add(entry.compressed_size_hint()),
                len: entry.uncompressed_size_hint(),
                crc: Some(entry.crc32()).filter(|&crc| crc != 0),
                method: entry.compression_method(),
                is_encrypted: entry.flags().is_encrypted(),
            });
        }
        // A directory that ends early would drop members without a word. Old archivers let the count wrap around.
        if zip.members.len() as u16 != archive.entries_hint() as u16 && archive.entries_hint() != u64::from(u16::MAX) {
            bail!(
                Format,
                "the zip archive is damaged: it lists {} of its {} members",
                zip.members.len(),
                archive.entries_hint()
            );
        }
        zip.start = zip.members.iter().map(|member| member.bytes.start).min().unwrap_or(0);
        let batch = if input.source.is_remote() && input.cache.is_none() { 1 } else { 1024 };
        parallel::for_each(zip.members.chunks_mut(batch), input.source.readers(), |header, members| {
            members
                .iter_mut()
                .try_for_each(|member| skip_header(&input, &zip.names[member.name.clone()], member, header))
        })?;
        zip.check_ranges(archive.directory_offset().min(input.len()))?;
        for Member { bytes, .. } in &mut zip.members {
            *bytes = input.range.start + bytes.start..input.range.start + bytes.end;
        }
        Ok(zip)
    }

    /// Members that share bytes are how a small archive inflates without bound.
    fn check_ranges(&self, data_end: u64) -> Result<()> {
        let mut by_offset: Vec<_> = self.members.iter().collect();
        by_offset.sort_by_key(|member| member.bytes.start);
        let next_starts = by_offset.iter().skip(1).map(|next| next.bytes.start).chain([data_end]);
        match by_offset.iter().zip(next_starts).find(|(member, next)| member.bytes.end > *next) {
            Some((member, _)) => {
                bail!(
                    Format,
                    "the zip archive is damaged: member {:?} overlaps what follows it",
                    self.text_name(member)
                )
            }
            None => Ok(()),
        }
    }

    pub fn name(&self, member: &Member) -> &[u8] {
        &self.names[member.name.clone()]
    }

    pub fn text_name(&self, member: &Member) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.name(member))
    }

    pub fn find(&self, name: &[u8]) -> Option<&Member> {
        self.members.iter().find(|member| self.name(member) == name)
    }

    /// How `member` is compressed, if it is.
    pub fn compression(&self, member: &Member) -> Result<Option<Deflated>> {
        let (name, len, held) = (|| self.text_name(member), member.len, member.bytes.end - member.bytes.start);
        match member.method {
            _ if member.is_encrypted => bail!(Format, "member {:?} is encrypted", name()),
            CompressionMethod::STORE if held == len => Ok(None),
            CompressionMethod::STORE => {
                Err(err!(Format, "member {:?} declares {len} bytes, but holds {held}", name()).with_values(len, held))
            }
            CompressionMethod::DEFLATE if len / MAX_INFLATION <= held => Ok(Some(Deflated { len, crc: member.crc })),
            CompressionMethod::DEFLATE => bail!(
                Limit,
                "member {:?} declares {len} bytes, more than the limit of {MAX_INFLATION} for each of the {held} it holds",
                name()
            ),
            other => bail!(Format, "member {:?} is compressed by method {}; unpack it first", name(), other.as_u16()),
        }
    }

    /// All of `member`. With `verify`, one that is not compressed is checked too.
    pub fn read(&self, member: &Member, verify: bool) -> Result<Allocation> {
        let deflated = self.compression(member)?;
        let mut bytes = self.raw(member, u64::MAX)?;
        if let Some(deflated) = deflated {
            let raw = core::mem::replace(&mut bytes, Allocation::zeroed(member.len as usize)?);
            let about = |error: Error| error.about(format_args!("member {:?}", self.text_name(member)));
            deflated.inflate(&raw, 0, &mut bytes).map_err(about)?;
        } else if verify && member.crc.is_some_and(|crc| crc != crc32fast::hash(&bytes)) {
            return Err(self.damaged(member));
        }
        Ok(bytes)
    }

    /// Checks `member` against its CRC, and keeps nothing. One that cannot be unpacked is passed over.
    pub fn check(&self, member: &Member) -> Result<()> {
        const STEP: u64 = 16 << 20;
        let (Ok(deflated), Some(expected)) = (self.compression(member), member.crc) else { return Ok(()) };
        if let Some(deflated) = deflated {
            let about = |error: Error| error.about(format_args!("member {:?}", self.text_name(member)));
            return deflated.inflate(&self.raw(member, u64::MAX)?, 0, &mut []).map_err(about);
        }
        let mut crc = crc32fast::Hasher::new();
        for start in member.bytes.clone().step_by(STEP as usize) {
            crc.update(&self.input.source.read(start..member.bytes.end.min(start + STEP))?);
            parallel::poll_interrupt()?;
        }
        if crc.finalize() == expected { Ok(()) } else { Err(self.damaged(member)) }
    }

    fn damaged(&self, member: &Member) -> Error {
        let name = self.text_name(member);
        err!(Checksum, "member {name:?} is damaged: it does not match its checksum").with_remedy(Remedy::FetchAgain)
    }

    /// The first `len` bytes of `member`, or all if it has fewer, unchecked.
    pub fn read_start(&self, member: &Member, len: usize) -> Result<Allocation> {
        /// Room for the Huffman tables at the start of a deflate block.
        const SLACK: u64 = 1024;
        let len = member.len.min(len as u64);
        if self.compression(member)?.is_none() {
            return self.raw(member, len);
        }
        let mut bytes = Allocation::zeroed(len as usize)?;
        Deflated::inflate_start(&self.raw(member, 2 * len + SLACK)?, &mut bytes)?;
        Ok(bytes)
    }

    fn raw(&self, member: &Member, at_most: u64) -> Result<Allocation> {
        let len = at_most.min(member.bytes.end - member.bytes.start);
        let mut bytes = Allocation::zeroed(len.try_into().unwrap_or(usize::MAX))?;
        self.input.read_at(&mut bytes, member.bytes.start - self.input.range.start).map(|()| bytes)
    }
}

/// Moves the bytes of `member` past the header before them, which alone says how long it is.
///
/// Names have no checksum, so the one in that header must agree with the directory's.
fn skip_header(input: &Input<'_>, name: &[u8], member: &mut Member, header: &mut Vec<u8>) -> Result<()> {
    const FIXED: usize = 30;
    header.clear();
    header.resize(FIXED + name.len(), 0);
    if member.bytes.start.saturating_add(header.len() as u64) <= input.len() {
        input.read_at(header, member.bytes.start)?;
    }
    let number = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    if !header.starts_with(b"PK\x03\x04") || number(26) != name.len() || header[FIXED..] != *name {
        bail!(
            Format,
            "the zip archive is damaged: member {:?} is not where its directory says",
            String::from_utf8_lossy(name)
        );
    }
    let len = (header.len() + number(28)) as u64;
    member.bytes = member.bytes.start + len..member.bytes.end.saturating_add(len);
    Ok(())
}

impl Source {
    /// A stored member stays in place, where it can be mapped. A compressed one is read into memory.
    pub fn open_zip_member(archive: &Path, member: &str) -> Result<Self> {
        let (name, whole) = (archive.join(member), Self::open(archive)?);
        let open = || {
            let zip = Zip::open(&whole)?;
            let found = zip.find(member.as_bytes()).ok_or_else(|| Error::io(&name, io::ErrorKind::NotFound))?;
            match zip.compression(found)? {
                None => whole.part(name.clone(), found.bytes.clone()),
                Some(_) => Ok(Self::in_memory(name.clone(), zip.read(found, true)?.share())),
            }
        };
        open().map_err(|error| error.about_file(archive.display()))
    }
}
