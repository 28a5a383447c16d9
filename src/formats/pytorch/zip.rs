//! The zip archive that torch writes since 1.6.

use std::sync::Arc;

use super::build::{Locate, Location, Nesting, build};
use super::heap::{Heap, Item};
use super::input::{self, PickleError};
use super::pickle::Unpickler;
use super::storage::StorageKey;
use crate::error::{Remedy, Result, bail, err};
use crate::formats::{Ignored, Index};
use crate::io::{Member, Source, Zip};
use crate::limits::MAX_PICKLE_BYTES;
use crate::prelude::*;

const PICKLE: &[u8] = b"data.pkl";

/// The folder that holds a checkpoint's members, with its slash.
pub(in crate::formats) fn folder_in<'a>(zip: &'a Zip<'_>) -> Option<&'a [u8]> {
    let mut folders = zip.members.iter().filter_map(|member| zip.name(member).strip_suffix(PICKLE));
    folders.find(|folder| folder.iter().position(|&byte| byte == b'/') == folder.len().checked_sub(1))
}

pub(super) fn read(source: &Arc<Source>, zip: &Zip<'_>, verify: bool, nesting: Nesting) -> Result<Index> {
    let archive = Archive::open(zip)?;
    let mut index = archive.unpickle("data", verify, |heap, root, pickle, locate| {
        build(source, heap, root, pickle, archive.is_big_endian, locate, nesting)
    })?;
    index.files[0].is_zip = true;
    let others = zip.members.iter().filter(|member| is_foreign(zip.name(member), archive.folder));
    index.ignored.extend(others.map(|member| Ignored::unread(zip.text_name(member), "a file in the archive")));
    Ok(index)
}

/// One of torch's archives: pickles, each with a folder of storages beside it.
pub(in crate::formats) struct Archive<'z> {
    zip: &'z Zip<'z>,
    /// The folder that holds all members, with its slash.
    pub folder: &'z [u8],
    /// By their names within that.
    members: HashMap<&'z [u8], &'z Member>,
    pub is_big_endian: bool,
}

impl<'z> Archive<'z> {
    pub fn open(zip: &'z Zip<'z>) -> Result<Self> {
        let Some(folder) = folder_in(zip) else { bail!(Format, "the zip archive has no pickle") };
        // An archive is read from its end, so this would be the last save where the first was asked for.
        if zip.start > 0 {
            return Err(err!(
                Format,
                "the file holds several zip archives, of which the last starts at byte {}",
                zip.start
            )
            .with_remedy(Remedy::advice("save each checkpoint to a file of its own")));
        }
        let mut members = HashMap::with_capacity_and_hasher(zip.members.len(), Default::default());
        for member in &zip.members {
            if zip.name(member).strip_prefix(folder).is_some_and(|name| members.insert(name, member).is_some()) {
                bail!(Format, "the zip archive has two members named {:?}", zip.text_name(member));
            }
        }
        let order = members.get(b"byteorder".as_slice()).map(|member| zip.read_start(member, 8)).transpose()?;
        let is_big_endian = match order.as_deref() {
            None | Some(b"little") => false,
            Some(b"big") => true,
            Some(other) => bail!(Format, "the byte order \"{}\" is unknown", other.escape_ascii()),
        };
        Ok(Self { zip, folder, members, is_big_endian })
    }

    pub fn member(&self, name: &[u8]) -> Option<&'z Member> {
        self.members.get(name).copied()
    }

    /// Gives `read` the objects of `{name}.pkl`, their root, where the pickle lies, and the storages in `{name}/`.
    pub fn unpickle<T>(
        &self,
        name: &str,
        verify: bool,
        read: impl for<'a> FnOnce(&Heap<'a>, Item, Location, Locate<'a, '_>) -> Result<T>,
    ) -> Result<T> {
        let location = |member: &Member| -> Result<_> {
            Ok(Location { bytes: member.bytes.clone(), crc: member.crc, deflated: self.zip.compression(member)? })
        };
        let Some(member) = self.member(format!("{name}.pkl").as_bytes()) else {
            bail!(Format, "the zip archive has no {name}.pkl")
        };
        // Only bytes that the file really has may pass the limit.
        let is_inflated = member.len > member.bytes.end - member.bytes.start;
        input::check_len(member.len, if is_inflated { MAX_PICKLE_BYTES as u64 } else { input::MAX_LEN })?;
        let pickle = self.zip.read(member, verify)?;
        let mut unpickler = Unpickler::new(&pickle);
        let root = unpickler.read().map_err(PickleError::in_whole)?;
        let key = |path: &'z [u8]| Some(StorageKey::Name(path.strip_prefix(name.as_bytes())?.strip_prefix(b"/")?));
        let storages: HashMap<_, _> =
            self.members.iter().filter_map(|(path, member)| Some((key(path)?, *member))).collect();
        let locate = |key| storages.get(&key).map(|member| location(member)).transpose();
        read(&unpickler.heap, root, location(member)?, &locate)
    }
}

/// Whether `name` is that of a file which torch does not write. Its own notes start with a dot.
pub(in crate::formats) fn is_foreign(name: &[u8], folder: &[u8]) -> bool {
    let is_torchs =
        |name: &[u8]| matches!(name, PICKLE | b"byteorder" | b"version" | [b'.', ..]) || name.starts_with(b"data/");
    !name.ends_with(b"/") && !name.strip_prefix(folder).is_some_and(is_torchs)
}
