use burn::module::Module;
use burn::tensor::{Tensor, TensorData, backend::Backend};
use burn_flex::Flex;
use burn_interop::{Ours, burn_loads, burn_saves, numbers};
use burn_nn::attention::{MultiHeadAttention, MultiHeadAttentionConfig};
use burn_nn::*;
use fatwood::{DType, Layout, Module as _, Store};

const WIDTH: usize = 4;

#[derive(Module, Debug)]
struct Theirs<B: Backend> {
    layers: Vec<Linear<B>>,
    attention: MultiHeadAttention<B>,
    batch: BatchNorm<B>,
    layer: LayerNorm<B>,
    group: GroupNorm<B>,
    instance: InstanceNorm<B>,
    rms: RmsNorm<B>,
    prelu: PRelu<B>,
}

fn theirs() -> Theirs<Flex> {
    let device = &Default::default();
    Theirs {
        layers: vec![LinearConfig::new(WIDTH, WIDTH).init(device), LinearConfig::new(WIDTH, WIDTH).init(device)],
        attention: MultiHeadAttentionConfig::new(WIDTH, 2).init(device),
        batch: BatchNormConfig::new(WIDTH).init(device),
        layer: LayerNormConfig::new(WIDTH).init(device),
        group: GroupNormConfig::new(2, WIDTH).init(device),
        instance: InstanceNormConfig::new(WIDTH).init(device),
        rms: RmsNormConfig::new(WIDTH).init(device),
        prelu: PReluConfig::new().with_num_parameters(WIDTH).init(device),
    }
}

/// The same model with PyTorch's names and shapes. Its weights are square, so only values show a wrong layout.
fn ours(seed: usize) -> Ours {
    let vector = |n| numbers(&[WIDTH], seed + n);
    let linear =
        |n| Ours::of_kind("Linear").with("weight", &numbers(&[WIDTH, WIDTH], seed + n)).with("bias", &vector(n));
    let norm = |kind, n| Ours::of_kind(kind).with("weight", &vector(n)).with("bias", &vector(n + 1));
    let layers = Ours::of_kind("Sequential")
        .with_child("0", linear(0))
        .with_child("1", Ours::default())
        .with_child("2", linear(1));
    let attention = Ours::of_kind("MultiheadAttention")
        .with("in_proj_weight", &numbers(&[3 * WIDTH, WIDTH], seed + 2))
        .with("in_proj_bias", &numbers(&[3 * WIDTH], seed + 3))
        .with_child("out_proj", linear(4));
    let counter = fatwood::Tensor::zeros(&[], DType::I64).unwrap();
    let batch = norm("BatchNorm", 5)
        .with("running_mean", &vector(7))
        .with("running_var", &vector(8))
        .with("num_batches_tracked", &counter);
    Ours::default()
        .with_child("layers", layers)
        .with_child("attention", attention)
        .with_child("batch", batch)
        .with_child("layer", norm("LayerNorm", 9))
        .with_child("group", norm("GroupNorm", 11))
        .with_child("instance", norm("InstanceNorm", 13))
        .with_child("rms", Ours::of_kind("RMSNorm").with("weight", &vector(15)))
        .with_child("prelu", Ours::of_kind("PReLU").with("weight", &vector(16)))
}

fn values(model: &Ours) -> Vec<(String, Vec<f32>)> {
    let floats = |tensor: fatwood::Tensor| tensor.to_dtype(DType::F32).unwrap().to_vec().unwrap();
    model
        .collect()
        .iter()
        .map(|snapshot| (snapshot.full_path().into(), floats(snapshot.to_tensor().unwrap())))
        .collect()
}

#[test]
fn burns_layers_compute_what_pytorchs_layout_means_and_save_it_back() {
    let (source, mut burn) = (ours(0), theirs());
    let mut store = Store::in_memory().layout(Layout::Burn);
    source.save_into(&mut store).unwrap();
    burn_loads(&store, &mut burn);

    let state = values(&source);
    let get = |name: &str| &state.iter().find(|(own, _)| own == name).unwrap().1;
    let x = [0.5f32, -1.0, 2.0, 0.25];
    let cases = [
        (&burn.layers[1], "layers.2.weight", "layers.2.bias", 0),
        (&burn.attention.key, "attention.in_proj_weight", "attention.in_proj_bias", WIDTH),
        (&burn.attention.output, "attention.out_proj.weight", "attention.out_proj.bias", 0),
    ];
    for (layer, weight, bias, first_row) in cases {
        let found = layer.forward(Tensor::<Flex, 2>::from_data(TensorData::from([x]), &Default::default())).into_data();
        for (row, found) in (first_row..).zip(found.iter::<f32>()) {
            let expected =
                get(bias)[row] + (0..WIDTH).map(|column| get(weight)[row * WIDTH + column] * x[column]).sum::<f32>();
            assert!((found - expected).abs() < 1e-5, "{weight}: {found} is not {expected}");
        }
    }

    let back = ours(50);
    assert_ne!(values(&back), state);
    assert!(back.load_from(&burn_saves(&burn)).unwrap().unused.is_empty());
    assert_eq!(values(&back), state);
}
