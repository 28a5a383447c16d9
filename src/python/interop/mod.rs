//! Shares memory with other libraries: NumPy, torch, DLPack and Python's buffer protocol.

pub(super) mod buffer_protocol;
pub(super) mod dispatch;
pub(super) mod dlpack;
mod methods;
pub(super) mod numpy;
pub(super) mod torch;
