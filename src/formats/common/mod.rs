//! What the formats share: the index that each is read into, detection, and the plan of a file to be written.

pub(super) mod cbor;
#[cfg(feature = "std")]
pub(super) mod cursor;
pub(super) mod detect;
mod format;
pub(super) mod head;
pub(super) mod index;
#[cfg(feature = "std")]
pub(super) mod json;
pub(super) mod table;
mod unknown;
pub(super) mod write_plan;
