//! Where a tensor's memory is.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, bail};

/// Where a tensor's memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Main memory.
    #[default]
    Cpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "cpu" | "cpu:0" => Ok(Self::Cpu),
            _ => bail!(Value, "device {name:?} is not supported; the only device is \"cpu\""),
        }
    }
}
