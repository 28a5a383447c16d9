//! Opens any bytes, and uses what they claim to hold. `support/seeds.py` leads a run into one parser or another.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use fatwood::{DType, Format, Result, Store, Subscript, TensorSnapshot};

/// A few bytes may rightly declare a tensor of any size, by repeating one element.
const MAX_ELEMENTS: usize = 1 << 16;

/// A folder with the seeds' shards, for an index or a model to name.
static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let (folder, shards) = (tempfile::tempdir().unwrap(), PathBuf::from(std::env::var_os("FUZZ_SHARDS").unwrap()));
    for entry in shards.read_dir().unwrap().map(std::io::Result::unwrap) {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(init: fatwood::set_num_threads(1).unwrap(), |bytes: &[u8]| {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let is_distributed = bytes.windows(17).take(32).any(|text| text == b"torch.distributed");
    let is_onnx = bytes.starts_with(b"\x08");
    let store = if is_distributed || is_onnx || text.starts_with(b"{") && bytes.get(8) != Some(&b'{') {
        std::fs::write(FOLDER.path().join("index.json"), bytes).unwrap();
        Store::from_file(FOLDER.path().join("index.json"))
    } else {
        Store::from_bytes(bytes.to_vec())
    };
    // With the checksums on, almost no change would get as far as a parser.
    let _ = exercise(store.verify(false));
});

fn exercise(store: Store) -> Result<()> {
    let is_small = |snapshot: &TensorSnapshot| {
        snapshot.shape().iter().map(|extent| extent.max(&1)).product::<usize>() <= MAX_ELEMENTS
    };
    for snapshot in store.get_all_snapshots()?.into_iter().filter(is_small).take(16) {
        let Ok(tensor) = snapshot.to_tensor() else { continue };
        assert_eq!((tensor.shape().as_slice(), Some(tensor.dtype())), (snapshot.shape(), snapshot.dtype()));
        let _ = tensor.to_string();
        let _ = snapshot.to_dtype(DType::F64).and_then(|wide| wide.to_tensor());
        let odd = Subscript::Range { start: Some(1), end: None, step: 2 };
        let _ = snapshot.slice(&[Subscript::Ellipsis, odd]).and_then(|slice| slice.to_tensor());
        for format in [Format::Burnpack, Format::Safetensors] {
            let mut copy = Store::in_memory().format(format).verify(true);
            if copy.save_snapshots(vec![snapshot.clone()]).is_ok() {
                copy.load().expect("what we wrote must open");
            }
        }
    }
    store.verify_all().map(drop)
}
