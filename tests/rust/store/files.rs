use fatwood::{
    BurnpackStore, DType, Error, Format, KeyRemapper, Module, PathFilter, Reading, StorageKind, Store, Subscript,
    Tensor, TensorSnapshot, include_weights,
};
use proptest::prelude::*;

use crate::Net;

#[test]
fn a_module_round_trips_through_a_mapped_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = BurnpackStore::from_file(folder.path().join("net")).clear_metadata().metadata("epoch", "3");
    let (source, net) = (Net::filled(2.0), Net::filled(1.0));
    assert_eq!(source.save_into(&mut store).unwrap().path, Some(folder.path().join("net.bpk")));
    assert!(
        matches!(source.save_into(&mut store), Err(Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::AlreadyExists)
    );

    net.load_from(&store).unwrap();
    assert_eq!(
        (net.firsts(), net.weight.id(), net.mean.storage_kind()),
        ([2.0, 2.0, 1.0], source.weight.id(), StorageKind::Mapped)
    );
    assert_eq!(Vec::from_iter(store.get_metadata().unwrap()), [("epoch".into(), "3".into())]);
}

#[test]
fn the_builder_filters_remaps_and_allows_partial_loads() {
    let mut store = Store::in_memory().filter(PathFilter::new().with_predicate(|path, _| path.ends_with("weight")));
    vec![Net::filled(2.0)].save_into(&mut store).unwrap();
    let store = Store::from_bytes(store.get_bytes().unwrap().to_vec())
        .remap(KeyRemapper::new().add_pattern(r"^0\.", "").unwrap());
    let net = Net::filled(1.0);
    assert!(matches!(net.load_from(&store), Err(Error::Apply(result)) if result.missing == ["mean"]));
    assert_eq!(net.load_from(&store.allow_partial(true)).unwrap().applied, ["weight"]);
    assert_eq!(net.firsts(), [2.0, 1.0, 1.0]);
}

#[test]
fn static_weights_are_borrowed_and_cannot_be_written() {
    let weights = include_weights!("../../burn/fixtures/0.21/model.bpk");
    for (_, tensor) in Store::from_static(weights).zero_copy(true).load().unwrap().tensors {
        assert!(weights.as_ptr_range().contains(&tensor.data_ptr()));
        // SAFETY: no other thread or slice has this tensor.
        assert!(unsafe { tensor.copy_(&Tensor::zeros(&[], DType::F32).unwrap()) }.is_err());
    }
}

fn tensors() -> impl Strategy<Value = Tensor> {
    let dtypes = prop::sample::select(vec![DType::U8, DType::I16, DType::U32, DType::I64]);
    (prop::collection::vec(0usize..6, 0..4), dtypes, any::<i64>()).prop_map(|(shape, dtype, seed)| {
        let values: Vec<_> =
            (0..shape.iter().product::<usize>() as i64).map(|index| seed.wrapping_mul(index + 1)).collect();
        Tensor::from_slice(&values, &shape).unwrap().to_dtype(dtype).unwrap().transpose(0, -1).unwrap()
    })
}

fn described(tensor: &Tensor) -> (DType, Vec<usize>, Vec<i64>) {
    (tensor.dtype(), tensor.shape(), tensor.to_dtype(DType::I64).unwrap().to_vec().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_names_and_tensors_round_trip(state in prop::collection::btree_map(".{0,30}", tensors(), 0..8), zero_copy: bool) {
        let mut store = Store::in_memory().zero_copy(zero_copy).verify(true);
        store.save_snapshots(state.iter().map(|(name, tensor)| TensorSnapshot::from_tensor(name, tensor)).collect()).unwrap();
        let loaded = store.load().unwrap();
        prop_assert_eq!(loaded.tensors.len(), state.len());
        for (name, tensor) in &state {
            prop_assert_eq!(described(loaded.get(name).unwrap()), described(tensor));
        }
    }

    /// Burn's files have no checksums, so damage reaches the parser and the dequantizer.
    #[test]
    fn a_damaged_file_gives_an_error_or_tensors_of_their_declared_size(damage in prop::collection::vec((0usize..3000, any::<u8>()), 1..4)) {
        let mut file = include_bytes!("../../burn/fixtures/0.21/quantized_packed.bpk").to_vec();
        damage.into_iter().for_each(|(position, byte)| file[position] = byte);
        for snapshot in Store::from_bytes(file).get_all_snapshots().unwrap_or_default() {
            if let Ok(floats) = snapshot.to_tensor().and_then(|tensor| tensor.dequantize(Reading::default())) {
                prop_assert_eq!(floats.shape(), snapshot.shape());
            }
        }
    }
}

#[test]
fn sharded_safetensors_open_by_their_folder_and_give_a_part_and_a_slice() {
    let (folder, values) = (tempfile::tempdir().unwrap(), Vec::from_iter(0..200_000));
    let grid = Tensor::from_slice::<i32>(&values, &[400, 500]).unwrap();
    let snapshots = vec![
        TensorSnapshot::from_tensor("model.grid", &grid),
        TensorSnapshot::from_tensor("turned", &grid.transpose(0, 1).unwrap()),
    ];
    let (sender, reports) = std::sync::mpsc::channel();
    let report = move |done, total| sender.send((done, total)).map_err(|error| Error::Aborted(error.into()));
    let mut store =
        Store::from_file(folder.path().join("net")).format(Format::Safetensors).max_shard_size(1).progress(report);
    assert_eq!(store.save_snapshots(snapshots).unwrap().path, Some(folder.path().join("net.safetensors.index.json")));
    assert_eq!(reports.try_iter().last(), Some((1_600_000, 1_600_000)));

    let part = Store::from_file(folder.path()).key("model");
    assert_eq!((part.keys().unwrap(), part.get_files().unwrap().len()), (vec!["grid".into()], 2));
    let column = [Subscript::Range { start: None, end: None, step: -150 }, Subscript::At(7)];
    let slice = part.get_snapshot("grid").unwrap().unwrap().slice(&column).unwrap();
    assert_eq!(slice.to_tensor().unwrap().to_vec::<i32>().unwrap(), [199_507, 124_507, 49_507]);
}

#[test]
fn a_distributed_checkpoint_never_takes_the_place_of_the_file_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    Net::filled(2.0).save_into(&mut Store::from_file(path("net.bpk"))).unwrap();
    for name in [".metadata", "__0_0.distcp"] {
        std::fs::write(path(name), []).unwrap();
    }
    assert_eq!(Store::from_file(folder.path()).get_files().unwrap(), [path("net.bpk")]);

    std::fs::rename(path("net.bpk"), path("scheduler.pt")).unwrap();
    let message = Store::from_file(folder.path()).get_files().unwrap_err().to_string();
    assert!(message.contains(r#"(".metadata"), but also "scheduler.pt""#), "{message}");
}
