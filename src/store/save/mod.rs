//! Saving, all or nothing: to memory, a disk or a server, as one file or as shards.

#[cfg(feature = "python")]
mod capture;
mod contents;
mod destination;
mod methods;
#[cfg(feature = "std")]
mod on_disk;
#[cfg(feature = "std")]
mod on_server;
#[cfg(feature = "python")]
mod ranks;
#[cfg(feature = "std")]
mod sharding;
mod writer;

pub use methods::Saved;

#[cfg(feature = "python")]
pub(crate) use capture::Captured;
#[cfg(feature = "python")]
pub(crate) use contents::collect;
pub(crate) use contents::{Contents, layout_of};
#[cfg(feature = "python")]
pub(crate) use writer::Writer;
