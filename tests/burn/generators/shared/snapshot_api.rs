//! Saving, loading and quantizing with Burn 0.20 and 0.21, whose stores trade in snapshots.

use std::path::Path;

use burn::module::ParamId;
use burn::tensor::quantization::{QuantScheme, QuantStore, QuantValue, QuantizedBytes};
use burn::tensor::{Bytes, DType, Tensor, TensorData};
use burn_ndarray::NdArray;
use burn_store::{BurnpackStore, BurnpackWriter, ModuleSnapshot, ModuleStore, TensorSnapshot};
use serde_json::{Value, json};

use crate::entry::{Contents, Entry};
use crate::quantized::Case;
use crate::{model, oracle};

/// Writes `entries` and their oracle.
pub fn save(path: &Path, entries: Vec<Entry>) {
    let snapshot = |entry: &Entry| {
        let id = ParamId::from(entry.param_id.unwrap());
        TensorSnapshot::from_data(entry.data(), vec![entry.name.clone()], vec![], id)
    };
    let mut writer = BurnpackWriter::new(entries.iter().map(snapshot).collect());
    for (key, value) in BurnpackStore::default_metadata() {
        writer = writer.with_metadata(&key, &value);
    }
    writer.write_to_file(path).unwrap();
    write_oracle(path);
}

/// Writes the model and its oracle.
pub fn save_model(path: &Path) {
    let mut store = BurnpackStore::from_file(path).overwrite(true);
    model::numbered::<NdArray>().save_into(&mut store).unwrap();
    write_oracle(path);
}

fn write_oracle(path: &Path) {
    let mut contents = load(path);
    contents.metadata = json!(BurnpackStore::default_metadata());
    oracle::write(path, &contents, dequantize);
}

pub fn load(path: &Path) -> Contents {
    let mut store = BurnpackStore::from_file(path);
    let entry = |(name, snapshot): (&String, &TensorSnapshot)| Entry {
        name: name.clone(),
        dtype: snapshot.dtype,
        shape: snapshot.shape.to_vec(),
        param_id: snapshot.tensor_id.map(|id| id.val()),
        bytes: snapshot.to_data().unwrap().as_bytes().to_vec(),
    };
    let snapshots = store.get_all_snapshots().unwrap();
    Contents { entries: snapshots.iter().map(entry).collect(), metadata: Value::Null, scalars: Value::Null }
}

pub fn dtype(case: &Case, store: Value) -> DType {
    assert!(!case.two_level, "two levels came with Burn 0.22");
    let level = match case.block {
        [] => json!("Tensor"),
        _ => json!({"Block": case.block_size()}),
    };
    let scheme = json!({
        "value": case.value, "param": case.scale, "store": store, "level": level,
        "mode": "Symmetric",
    });
    DType::QFloat(serde_json::from_value(scheme).unwrap())
}

pub fn quantize(values: Vec<f32>, case: &Case) -> (DType, Vec<u8>) {
    let DType::QFloat(scheme) = dtype(case, json!("Native")) else { unreachable!() };
    let data = TensorData::new(values, case.shape.to_vec());
    let quantized = with_rank!(case.shape.len(), |RANK| {
        let tensor = Tensor::<NdArray, RANK>::from_data(data, &Default::default());
        tensor.quantize_dynamic(&scheme).into_data()
    });
    (quantized.dtype, quantized.as_bytes().to_vec())
}

pub fn dequantize(entry: &Entry) -> Vec<f32> {
    let data = widened(entry);
    let floats = with_rank!(entry.shape.len(), |RANK| {
        let tensor = Tensor::<NdArray, RANK>::from_data(data, &Default::default());
        tensor.dequantize().into_data()
    });
    floats.iter().collect()
}

/// The CPU back end loads only 8-bit values, so narrower ones go through Burn's unpacking first.
fn widened(entry: &Entry) -> TensorData {
    let data = entry.data();
    let scheme: QuantScheme = match entry.dtype {
        DType::QFloat(scheme) if scheme.value.size_bits() < 8 => scheme,
        _ => return data,
    };
    // Burn 0.20 unpacks only an allocation that was made for words.
    let words: Vec<u32> = entry.bytes.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())).collect();
    let (values, params) =
        QuantizedBytes { num_elements: data.num_elements(), bytes: Bytes::from_elems(words), scheme }.into_vec_i8();
    let wide = scheme.with_value(QuantValue::Q8F).with_store(QuantStore::Native);
    TensorData::quantized(values, entry.shape.clone(), wide, &params.scales)
}
