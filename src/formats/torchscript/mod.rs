//! The tensors in what `torch.jit.save` writes, and in its form for the mobile interpreter.
//!
//! ```text
//! folder/data.pkl       the module and its attributes, with their storages in folder/data/
//! folder/constants.pkl  what the code calls CONSTANTS.c0 and so on, with its storages in folder/constants/
//! folder/code/          the classes as Python text, which declares their parameters and buffers
//! ```
//!
//! The code is searched for those declarations, and never run.

mod classes;
mod walk;

use std::sync::Arc;

use self::classes::Classes;
use self::walk::{Found, Walk};
use super::common::table::FormatReader;
use super::pytorch::build::{Builder, merge_duplicate_names};
use super::pytorch::heap::Heap;
use super::pytorch::zip::{Archive, folder_in, is_foreign};
use super::tree::TreePath;
use super::{Format, Ignored, Index, Layout};
use crate::error::Result;
use crate::io::{Source, Zip};
use crate::prelude::*;

pub(super) const READER: FormatReader = FormatReader::Zip { description: "a TorchScript archive", recognizes, read };

pub(super) fn recognizes(zip: &Zip<'_>) -> bool {
    folder_in(zip).is_some_and(|folder| zip.find(&[folder, b"constants.pkl"].concat()).is_some())
}

fn read(source: &Arc<Source>, zip: &Zip<'_>, verify: bool) -> Result<Index> {
    let archive = Archive::open(zip)?;
    let mut classes = Classes::new(zip, &archive, verify);
    let mut index = Index::new(Format::TorchScript, source);
    let mut gives_all = false;
    for name in ["data", "constants"] {
        index = archive.unpickle(name, verify, |heap, root, pickle, locate| {
            let mut builder = Builder::new(index, heap, pickle, archive.is_big_endian, locate);
            let walk = Walk::new(heap, &mut classes);
            let found = match name {
                "data" => {
                    let (found, is_frozen) = walk.module(root)?;
                    // Freezing turns the weights into constants, and a traced function never had any others.
                    gives_all = is_frozen || !found.iter().any(|found| found.is_state);
                    let kind = format!("{}, apart from its tensors", heap.type_name(root));
                    builder.index.ignored.push(Ignored::unread(TreePath::name_of(""), kind));
                    found
                }
                _ => walk.constants(root)?,
            };
            add(&mut builder, heap, found, gives_all).map(|()| builder.index)
        })?;
    }
    let others = zip.members.iter().filter(|member| is_extra(zip.name(member), archive.folder));
    index.ignored.extend(others.map(|member| Ignored::unread(zip.text_name(member), "a file in the archive")));
    (index.files[0].is_zip, index.labels.layout) = (true, Layout::PyTorch.into());
    merge_duplicate_names(&mut index);
    index.sort_by_name()?;
    index.keep_order();
    Ok(index)
}

/// Adds the tensors of the state, or `all`. Any other is listed as ignored, unless the state has it by another name.
fn add<'a>(builder: &mut Builder<'a, '_>, heap: &Heap<'a>, found: Vec<Found>, all: bool) -> Result<()> {
    let state: HashSet<_> = found.iter().filter(|found| found.is_state).map(|found| found.item).collect();
    for Found { name, item, is_state } in found {
        if is_state || all {
            let added = heap.tensor(item).and_then(|tensor| tensor.map_or(Ok(()), |tensor| builder.add(&name, tensor)));
            added.map_err(|error| error.about_tensor(&name))?;
        } else if !state.contains(&item) {
            builder.index.ignored.push(Ignored::unread(name, "torch.Tensor, which is not in its module's state dict"));
        }
    }
    Ok(())
}

/// Whether the member `name` is no part of the module, as extra files and the inputs of a trace are.
fn is_extra(name: &[u8], folder: &[u8]) -> bool {
    // The pickle of a trace's inputs stands for its storages.
    const OWN: [&str; 6] =
        ["code/", "constants.pkl", "constants/", "bytecode.pkl", "mobile_debug_handles.pkl", "traced_inputs/"];
    let is_own = |name: &[u8]| OWN.iter().any(|own| name.starts_with(own.as_bytes()));
    is_foreign(name, folder) && !name.strip_prefix(folder).is_some_and(is_own)
}
