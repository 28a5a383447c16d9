//! A source on a disk: positioned reads, and private mappings.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use super::mapping::Mapping;
use super::stamp::Version;
use super::view::{SourceView, ViewOptions};
use crate::io::os;
use crate::parallel::ForkSafeLock;
use crate::prelude::*;

/// A range of an open file: all of it, except in a zip archive or a file that the caller has read from.
pub(super) struct OpenFile {
    file: File,
    range: Range<u64>,
    version: Arc<Version>,
    /// Whether it is on a network or FUSE file system.
    pub is_networked: bool,
    mapping: ForkSafeLock<SharedMapping>,
}

/// The newest mapping, and the starts of the ranges of it that have been handed out.
///
/// Each range is handed out once, so a write to one tensor never shows in another, while many small loads still share
/// one mapping.
#[derive(Default)]
struct SharedMapping {
    map: Weak<Mapping>,
    starts: HashSet<u64>,
}

impl OpenFile {
    /// `path` is where it was opened, as an absolute path.
    pub fn new(file: File, path: Option<PathBuf>, metadata: &Metadata, range: Range<u64>) -> Self {
        let (is_networked, version) = (os::is_networked(&file), Arc::new(Version::new(metadata, path)));
        Self { file, range, version, is_networked, mapping: ForkSafeLock::default() }
    }

    /// Where its range starts in the file.
    pub fn start(&self) -> u64 {
        self.range.start
    }

    #[cfg(target_os = "linux")]
    pub fn local_file(&self) -> Option<&File> {
        (!self.is_networked).then_some(&self.file)
    }

    /// A second handle, to a `range` within this one's.
    pub fn part(&self, range: Range<u64>) -> io::Result<Self> {
        let (file, range) = (self.file.try_clone()?, self.start() + range.start..self.start() + range.end);
        Ok(Self { file, range, version: self.version.clone(), mapping: ForkSafeLock::default(), ..*self })
    }

    pub fn is_same_version(&self, other: &Self) -> bool {
        // Its clock may be too coarse to tell two saves apart.
        #[cfg(windows)]
        if os::identity(&self.file) != os::identity(&other.file) {
            return false;
        }
        self.version.is_same(&other.version)
    }

    /// Whether the file has been written to since it was opened.
    pub fn has_changed(&self) -> io::Result<bool> {
        self.version.has_changed(&self.file)
    }

    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        os::read_exact_at(&self.file, bytes, self.start() + offset)
    }

    /// See [`Source::views`](super::Source::views).
    pub fn views(
        &self,
        mut ranges: impl Iterator<Item = Range<u64>> + Clone,
        options: ViewOptions,
    ) -> io::Result<Vec<(SourceView, usize)>> {
        // Another thread that comes meanwhile finds no mapping, and makes its own.
        let mut shared = self.mapping.replace(SharedMapping::default());
        shared.starts.reserve(ranges.size_hint().0);
        let known = shared.map.upgrade().filter(|map| map.options() == options && map.is_usable());
        let mut maps = Vec::from_iter(known.map(|map| (map, 0)));
        for range in ranges.clone() {
            match maps.last_mut() {
                Some((_, count)) if range.is_empty() || shared.starts.insert(range.start) => *count += 1,
                Some(_) | None => {
                    let map = Arc::new(Mapping::new(&self.file, self.range.clone(), options)?);
                    shared.map = Arc::downgrade(&map);
                    shared.starts.clear();
                    shared.starts.extend((!range.is_empty()).then_some(range.start));
                    maps.push((map, 1));
                }
            }
        }
        self.mapping.replace(shared);
        let view = |(map, count): (Arc<Mapping>, usize)| {
            map.protect(ranges.by_ref().take(count)).map(|()| (map.view(), count))
        };
        maps.into_iter().filter(|(_, count)| *count > 0).map(view).collect()
    }
}
