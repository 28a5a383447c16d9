//! Many small reads near one another, as a few larger ones.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::Source;
use crate::Result;
use crate::parallel::lock;
use crate::tensor::Allocation;

/// The bytes that are read past a small request.
const AHEAD: usize = 4 << 10;
/// Enough for both ends of an archive, and the end of the one before it.
const BLOCKS: usize = 3;

/// A source with the last few blocks that were read from it.
///
/// Archives that follow one another then take one read each, which gets the end of one and the start of the next.
pub(crate) struct ReadCache<'a> {
    pub source: &'a Source,
    /// Each with its offset.
    blocks: Mutex<VecDeque<(u64, Allocation)>>,
}

impl<'a> ReadCache<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, blocks: Mutex::default() }
    }

    /// As [`Source::read_at`].
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        if bytes.len() > AHEAD {
            return self.source.read_at(bytes, offset);
        }
        let mut blocks = lock(&self.blocks);
        let known = blocks
            .iter()
            .find_map(|(start, block)| block.get(offset.checked_sub(*start)?.try_into().ok()?..)?.get(..bytes.len()));
        if let Some(known) = known {
            bytes.copy_from_slice(known);
            return Ok(());
        }
        let block = self.source.read(offset..offset + (bytes.len() + AHEAD) as u64)?;
        bytes.copy_from_slice(&block[..bytes.len()]);
        blocks.truncate(BLOCKS - 1);
        blocks.push_front((offset, block));
        Ok(())
    }
}
