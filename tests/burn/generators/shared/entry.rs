//! A tensor in a form that is the same in every Burn release.

use burn::tensor::{DType, TensorData};
use serde_json::Value;

/// One named tensor of a file.
pub struct Entry {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub param_id: Option<u64>,
    pub bytes: Vec<u8>,
}

impl Entry {
    pub fn data(&self) -> TensorData {
        TensorData::from_bytes_vec(self.bytes.clone(), self.shape.clone(), self.dtype)
    }
}

/// What Burn read from a file. A part that the release has no getter for is `Value::Null`.
pub struct Contents {
    pub entries: Vec<Entry>,
    pub metadata: Value,
    pub scalars: Value,
}

/// A fixed id for the `index`th tensor, above `i64::MAX` like half of Burn's random ones.
pub fn param_id(index: usize) -> u64 {
    0xF000_0000_0000_0000 + index as u64
}
