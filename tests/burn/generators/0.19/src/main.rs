//! Writes the fixtures of Burn 0.19.

extern crate burn_core as burn;

#[path = "../../shared/dtypes.rs"]
mod dtypes;
#[path = "../../shared/entry.rs"]
mod entry;
#[path = "../../shared/model.rs"]
mod model;
#[path = "../../shared/oracle.rs"]
mod oracle;

use std::{env, fs, path::Path, process::ExitCode};

use burn::module::{Module, Param, ParamId};
use burn::tensor::{Bool, DType, Int, Tensor, backend::Backend, ops::IntTensorOps};
use burn_ndarray::NdArray;
use burn_store::{BurnpackStore, ModuleSnapshot, TensorSnapshot};
use serde_json::{Value, json};

use entry::{Contents, Entry};

/// This release saves only modules, so the dtypes are those that its CPU back end can hold.
#[derive(Module, Debug)]
struct Dtypes<B: Backend> {
    // Six bytes first, which leaves the wider types after them misaligned in a packed file.
    bool: Param<Tensor<B, 2, Bool>>,
    f64: Param<Tensor<B, 2>>,
    f32: Param<Tensor<B, 2>>,
    i8: Param<Tensor<B, 2, Int>>,
    i16: Param<Tensor<B, 2, Int>>,
    i32: Param<Tensor<B, 2, Int>>,
    i64: Param<Tensor<B, 2, Int>>,
    u8: Param<Tensor<B, 2, Int>>,
    u16: Param<Tensor<B, 2, Int>>,
    u32: Param<Tensor<B, 2, Int>>,
    u64: Param<Tensor<B, 2, Int>>,
}

/// One tensor at offset 0, so that no offset shows the file to be packed.
#[derive(Module, Debug)]
struct Single<B: Backend> {
    f32: Param<Tensor<B, 2>>,
}

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [verb, folder] if verb == "write" => write_fixtures(Path::new(folder)),
        _ => {
            eprintln!("usage: write DIR");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn write_fixtures(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let entries = dtypes::entries(&[("bool", DType::Bool)]);
    macro_rules! module {
        ($type:ident: $($field:ident)*) => {
            $type { $($field: {
                let entry = entries.iter().find(|entry| entry.name == stringify!($field)).unwrap();
                Param::initialized(ParamId::from(entry.param_id.unwrap()), FromEntry::from_entry(entry))
            }),* }
        };
    }
    let dtypes = module!(Dtypes: bool f64 f32 i8 i16 i32 i64 u8 u16 u32 u64);
    save(&folder.join("dtypes.bpk"), &dtypes);
    save(&folder.join("single.bpk"), &module!(Single: f32));
    save(&folder.join("model.bpk"), &model::numbered());
}

trait FromEntry {
    fn from_entry(entry: &Entry) -> Self;
}

impl FromEntry for Tensor<NdArray, 2> {
    fn from_entry(entry: &Entry) -> Self {
        Self::from_data_dtype(entry.data(), &Default::default(), entry.dtype)
    }
}

impl FromEntry for Tensor<NdArray, 2, Bool> {
    fn from_entry(entry: &Entry) -> Self {
        Self::from_data(entry.data(), &Default::default())
    }
}

/// The tensor API of this release refuses unsigned integers, which its back end can hold.
impl FromEntry for Tensor<NdArray, 2, Int> {
    fn from_entry(entry: &Entry) -> Self {
        Self::from_primitive(<NdArray as IntTensorOps<NdArray>>::int_from_data(entry.data(), &Default::default()))
    }
}

/// This release cannot list a file's tensors, so the oracle holds what Burn collected to save.
fn save(path: &Path, module: &impl Module<NdArray>) {
    let mut store = BurnpackStore::from_file(path).overwrite(true);
    module.save_into(&mut store).unwrap();
    let entry = |snapshot: &TensorSnapshot| Entry {
        name: snapshot.full_path(),
        dtype: snapshot.dtype,
        shape: snapshot.shape.clone(),
        param_id: snapshot.tensor_id.map(|id| id.val()),
        bytes: snapshot.to_data().unwrap().as_bytes().to_vec(),
    };
    let mut entries: Vec<Entry> = module.collect(None, None).iter().map(entry).collect();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let contents = Contents { entries, metadata: json!(BurnpackStore::default_metadata()), scalars: Value::Null };
    oracle::write(path, &contents, |_| unreachable!("Burn 0.19 saves no quantized tensor"));
}
