//! Loading snapshots into a module, all or nothing: everything is matched, checked and read before a slot changes.

mod commit;
mod groups;
mod in_place;
mod matching;

pub(crate) use commit::AssignMode;
pub(crate) use matching::{ApplyOptions, apply};
#[cfg(feature = "python")]
pub(crate) use {
    in_place::fill_in_turn,
    matching::{refuse_if_needed, stage},
};
