//! Stores, snapshots, and the options and results of saving and loading.

pub(super) mod adapter;
pub(super) mod contents;
pub(super) mod filter;
pub(super) mod handle;
pub(super) mod labels;
pub(super) mod module;
pub(super) mod remap;
mod remote;
pub(super) mod report;
pub(super) mod safetensors;
pub(super) mod snapshot;
pub(super) mod steps;
mod tools;
pub(super) mod tree;
