//! New tensors that are computed: from a formula, or at random.

mod formulas;
mod random;

/// See [`ops::internal`](super::internal).
pub(super) mod internal {
    pub(crate) use super::formulas::*;
    pub(crate) use super::random::*;
}
