//! Checking a whole file against its checksums.

use std::fmt;

use super::archive::Archive;
use crate::Result;
use crate::io::{self, Output};

/// What a check of a file covered. Damage is an error instead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The tensors that match their checksums.
    pub verified: Vec<String>,
    /// The tensors that have none, as in every file that Burn wrote.
    pub unchecked: Vec<String>,
}

impl Archive {
    pub(super) fn verify(&self) -> Result<Verification> {
        self.source.check_unchanged()?;
        let order = self.index.order();
        let names = order.iter().map(|&position| self.index.name(self.index.entry(position)).to_owned()).collect();
        if !self.index.has_checksums() {
            return Ok(Verification { unchecked: names, verified: Vec::new() });
        }
        let leaders = order.iter().filter(|&&position| self.index.entry(position).leader == position);
        io::read(
            &self.source,
            leaders.map(|&position| self.job(self.index.entry(position), true, Output::Discard)).collect(),
            false,
        )?;
        Ok(Verification { verified: names, unchecked: Vec::new() })
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensors verified, {} without checksums", self.verified.len(), self.unchecked.len())
    }
}
