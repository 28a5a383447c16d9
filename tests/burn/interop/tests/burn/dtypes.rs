use burn::module::{Module, Param, ParamId};
use burn::tensor::{Bool, BoolStore, DType, Int, Tensor, TensorData, backend::Backend};
use burn_flex::Flex;
use burn_interop::{Ours, burn_loads, burn_saves, numbers};
use burn_store::{BurnpackStore, BurnpackWriter, ModuleSnapshot, ModuleStore, TensorSnapshot};
use fatwood::{DType as Our, Module as _, Parameter, Store};

const VALUES: [f64; 6] = [0.0, 1.0, 2.0, 64.0, 100.0, 127.0];
const FLOATS: [(DType, Our); 4] =
    [(DType::F64, Our::F64), (DType::F32, Our::F32), (DType::F16, Our::F16), (DType::BF16, Our::BF16)];
const INTEGERS: [(DType, Our); 8] = [
    (DType::I64, Our::I64),
    (DType::I32, Our::I32),
    (DType::I16, Our::I16),
    (DType::I8, Our::I8),
    (DType::U64, Our::U64),
    (DType::U32, Our::U32),
    (DType::U16, Our::U16),
    (DType::U8, Our::U8),
];

#[derive(Module, Debug)]
struct Kinds<B: Backend> {
    float: Param<Tensor<B, 2>>,
    int: Param<Tensor<B, 2, Int>>,
    flag: Param<Tensor<B, 2, Bool>>,
}

fn kinds(values: [f64; 6], float: DType, int: DType) -> Kinds<Flex> {
    let (data, device) = (TensorData::new(values.to_vec(), [2, 3]), &Default::default());
    let flags = TensorData::new(values.map(|value| value != 0.0).to_vec(), [2, 3]);
    Kinds {
        float: Param::initialized(ParamId::new(), Tensor::from_data(data.clone(), (device, float))),
        int: Param::initialized(ParamId::new(), Tensor::from_data(data, (device, int))),
        flag: Param::initialized(ParamId::new(), Tensor::from_data(flags, device)),
    }
}

fn ours(dtype: Our) -> fatwood::Tensor {
    fatwood::Tensor::from_slice(&VALUES, &[2, 3]).unwrap().to_dtype(dtype).unwrap()
}

fn as_f64(tensor: &fatwood::Tensor) -> Vec<f64> {
    tensor.to_dtype(Our::F64).unwrap().to_vec().unwrap()
}

#[test]
fn we_read_every_dtype_that_a_burn_module_saves() {
    for ((float, our_float), (int, our_int)) in FLOATS.into_iter().cycle().zip(INTEGERS) {
        let module = kinds(VALUES, float, int);
        let store = burn_saves(&module);
        let state = store.load().unwrap();
        for (name, dtype) in [("float", our_float), ("int", our_int), ("flag", Our::Bool)] {
            let found = state.get(name).unwrap();
            assert_eq!((found.dtype(), found.shape(), as_f64(found)), (dtype, vec![2, 3], as_f64(&ours(dtype))));
        }
        assert_eq!(store.get_snapshot("float").unwrap().unwrap().tensor_id().unwrap().0, module.float.id.val());
    }
}

#[test]
fn a_burn_module_loads_every_dtype_that_we_save() {
    for ((float, our_float), (int, our_int)) in FLOATS.into_iter().cycle().zip(INTEGERS) {
        let mut store = Store::in_memory().scalar("step", 3);
        let model =
            Ours::default().with("float", &ours(our_float)).with("int", &ours(our_int)).with("flag", &ours(Our::Bool));
        model.save_into(&mut store).unwrap();
        let mut module = kinds([0.0; 6], DType::F32, DType::I32);
        burn_loads(&store, &mut module);
        for (data, dtype) in [(module.float.to_data(), float), (module.int.to_data(), int)] {
            assert_eq!((data.dtype, data.iter::<f64>().collect::<Vec<_>>()), (dtype, VALUES.to_vec()));
        }
        assert_eq!(module.flag.to_data().iter::<bool>().collect::<Vec<_>>(), VALUES.map(|value| value != 0.0));
    }
}

/// No CPU back end holds these, so they go through Burn's writer and reader without a module.
#[test]
fn flex32_and_each_bool_spelling_pass_through_us_unchanged() {
    let flags = [1u32, 0, 1];
    let spellings = [
        (DType::Flex32, flags.map(|flag| (flag as f32).to_le_bytes()).concat()),
        (DType::Bool(BoolStore::Native), flags.map(|flag| flag as u8).to_vec()),
        (DType::Bool(BoolStore::U8), flags.map(|flag| flag as u8).to_vec()),
        (DType::Bool(BoolStore::U32), flags.map(u32::to_le_bytes).concat()),
    ];
    for (dtype, bytes) in spellings {
        let snapshot = TensorSnapshot::from_data(
            TensorData::from_bytes_vec(bytes.clone(), [3], dtype),
            vec!["x".into()],
            vec![],
            ParamId::new(),
        );
        let state = Store::from_bytes(BurnpackWriter::new(vec![snapshot]).to_bytes().unwrap().to_vec()).load().unwrap();
        assert_eq!(as_f64(state.get("x").unwrap()), [1.0, 0.0, 1.0]);

        let mut store = Store::in_memory();
        store.save(&state).unwrap();
        let mut burn =
            BurnpackStore::from_bytes(Some(burn::tensor::Bytes::from_bytes_vec(store.get_bytes().unwrap().to_vec())));
        let back = burn.get_snapshot("x").unwrap().unwrap().to_data().unwrap();
        assert_eq!((back.dtype, back.as_bytes()), (dtype, bytes.as_slice()));
    }
}

#[derive(Module, Debug)]
struct Many<B: Backend> {
    tensors: Vec<Param<Tensor<B, 1>>>,
}

/// The checksums take more bytes than the buffer through which Burn's CBOR reader skips short strings.
#[test]
fn burn_loads_a_file_with_ties_ids_and_many_checksums() {
    let mut parameters: Vec<_> = (0..600).map(|seed| Parameter::new(&numbers(&[5], seed))).collect();
    parameters.push(parameters[7].clone());
    let snapshots = parameters
        .iter()
        .enumerate()
        .map(|(at, tensor)| fatwood::TensorSnapshot::from_tensor(&format!("tensors.{at}"), tensor));
    let mut store = Store::in_memory();
    store.save_snapshots(snapshots.collect()).unwrap();
    let state = store.load().unwrap();
    assert!(state.get("tensors.7").unwrap().is_same(state.get("tensors.600").unwrap()));
    assert_eq!(store.verify_all().unwrap().verified.len(), 601);

    let mut module = Many::<Flex> {
        tensors: (0..601).map(|_| Param::from_tensor(Tensor::zeros([5], &Default::default()))).collect(),
    };
    burn_loads(&store, &mut module);
    for (theirs, ours) in module.collect(None, None, false).iter().zip(&parameters) {
        assert_eq!(theirs.to_data().unwrap().to_vec::<f32>().unwrap(), ours.to_vec::<f32>().unwrap());
    }
    let mut burn =
        BurnpackStore::from_bytes(Some(burn::tensor::Bytes::from_bytes_vec(store.get_bytes().unwrap().to_vec())));
    assert_eq!(burn.get_snapshot("tensors.3").unwrap().unwrap().tensor_id.unwrap().val(), parameters[3].id().0);
}
