//! One tensor of each plain dtype, with the extremes of its range.

use burn::tensor::{DType, Element, TensorData};

use crate::entry::{Entry, param_id};

const SHAPE: [usize; 2] = [2, 3];
const FLOATS: [f64; 6] = [0.0, -1.5, 0.1, 65504.0, -6.103515625e-5, 1234.5678];
const BOOLS: [u8; 6] = [1, 0, 0, 1, 1, 0];

/// `bools` names each spelling of bool that the release has.
pub fn entries(bools: &[(&str, DType)]) -> Vec<Entry> {
    let float = |dtype| {
        let data = TensorData::new(FLOATS.to_vec(), SHAPE).convert_dtype(dtype);
        data.as_bytes().to_vec()
    };
    macro_rules! integers {
        ($type:ty) => {
            bytes(&[<$type>::MIN, <$type>::MAX, 1, 2, 100, <$type>::MAX / 3])
        };
    }
    let mut matrices = vec![
        ("f64", DType::F64, float(DType::F64)),
        ("f32", DType::F32, float(DType::F32)),
        ("flex32", DType::Flex32, float(DType::F32)),
        ("f16", DType::F16, float(DType::F16)),
        ("bf16", DType::BF16, float(DType::BF16)),
        ("i8", DType::I8, integers!(i8)),
        ("i16", DType::I16, integers!(i16)),
        ("i32", DType::I32, integers!(i32)),
        ("i64", DType::I64, integers!(i64)),
        ("u8", DType::U8, integers!(u8)),
        ("u16", DType::U16, integers!(u16)),
        ("u32", DType::U32, integers!(u32)),
        ("u64", DType::U64, integers!(u64)),
    ];
    for &(name, dtype) in bools {
        let stored = match dtype.size() {
            1 => bytes(&BOOLS),
            _ => bytes(&BOOLS.map(u32::from)),
        };
        matrices.push((name, dtype, stored));
    }
    let odd_shapes = [
        ("rank0", DType::F32, bytes(&[2.5f32]), vec![]),
        ("empty", DType::F32, Vec::new(), vec![0, 3]),
        ("rank3", DType::I16, bytes(&[1i16, 2, 3, 4]), vec![2, 1, 2]),
    ];
    matrices
        .into_iter()
        .map(|(name, dtype, bytes)| (name, dtype, bytes, SHAPE.to_vec()))
        .chain(odd_shapes)
        .enumerate()
        .map(|(index, (name, dtype, bytes, shape))| Entry {
            name: name.to_owned(),
            dtype,
            shape,
            param_id: Some(param_id(index)),
            bytes,
        })
        .collect()
}

fn bytes<E: Element>(values: &[E]) -> Vec<u8> {
    let data = TensorData::new(values.to_vec(), [values.len()]);
    data.as_bytes().to_vec()
}
