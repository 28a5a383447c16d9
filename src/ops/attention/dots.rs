//! Attention in float32 for a query or two, as in decoding. It takes as long as one read of the keys and values.

use super::{AttentionPlan, Task};
use crate::error::Result;
use crate::ops::kernel::{SliceReader, update_slice};
use crate::ops::matmul::{PanelBuffers, dots, tiles, weighted_sum};
use crate::parallel;
use crate::tensor::{DType, Scratch};

/// What reading an element of the keys or values from memory costs, in multiply-adds.
const READ_COST: usize = 8;

impl AttentionPlan {
    /// Whether the keys and values are rows of float32 that can be read in place.
    pub(super) fn suits_dots(&self) -> bool {
        self.inputs[1..].iter().all(|(batched, _)| batched.holds(DType::F32) && batched.strides()[1] == 1)
    }

    /// Fills `output`, in which a row holds the results of `heads` heads.
    pub(super) fn by_dots(&self, output: &mut [f32], heads: usize, cost: usize) -> Result<()> {
        let [queries, depth, keys, width] = self.sizes();
        // A cache with room to grow stays where it is from one call to the next.
        let cached = self.inputs[1..].iter().filter(|(batched, _)| !batched.geometry.is_contiguous());
        cached.for_each(|(batched, _)| batched.note_read());
        let (tasks, scale) = (tiles(output, [queries, heads * width], [1, width]), self.scale as f32);
        type State = ([PanelBuffers; 2], Scratch, SliceReader);
        parallel::compute(tasks, cost.saturating_mul(READ_COST), |state: &mut State, mut tile| {
            let ([first, second], scores, reader) = state;
            let Task { head, rows, seen, inputs: [query, key, value] } = self.task(&tile, heads);
            let (scores, mut copy) = (scores.slice::<f32>(seen)?, Scratch::default());
            let query = query.0.panel(query.1, rows.clone(), 0..depth, first)?;
            dots(query.contiguous_row(0, &mut copy)?, &key.0.panel::<f32>(key.1, 0..seen, 0..depth, second)?, scores);
            update_slice(scores, &|score| score * scale);
            self.to_weights(scores, (head * queries + rows.start) * keys, reader)?;
            weighted_sum(scores, &value.0.panel(value.1, 0..seen, 0..width, second)?, tile.line(0));
            Ok(())
        })
    }
}
