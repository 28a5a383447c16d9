//! A derived module with a layer of each kind whose layout differs from PyTorch's (0.19 to 0.21).

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::{Tensor, TensorData, backend::Backend};
use burn_nn::attention::{MultiHeadAttention, MultiHeadAttentionConfig};
use burn_nn::{
    BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig, PRelu,
    PReluConfig, RmsNorm, RmsNormConfig,
};

use crate::entry::param_id;

#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    embedding: Embedding<B>,
    square: Linear<B>,
    wide: Linear<B>,
    layer_norm: LayerNorm<B>,
    batch_norm: BatchNorm<B>,
    layers: Vec<Linear<B>>,
    head: Head<B>,
    attention: MultiHeadAttention<B>,
    rms_norm: RmsNorm<B>,
    prelu: PRelu<B>,
}

#[derive(Module, Debug)]
enum Head<B: Backend> {
    Dense(Linear<B>),
    Normed(LayerNorm<B>),
}

/// The model, in which element `i` of the `n`th parameter is `n + 1 + i / 64`.
pub fn numbered<B: Backend>() -> Model<B> {
    let device = &B::Device::default();
    let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
    let model = Model {
        embedding: EmbeddingConfig::new(5, 4).init(device),
        square: linear(4, 4),
        wide: linear(4, 3),
        layer_norm: LayerNormConfig::new(3).init(device),
        batch_norm: BatchNormConfig::new(3).init(device),
        layers: vec![linear(3, 2), linear(2, 4)],
        head: Head::Dense(linear(4, 2)),
        attention: MultiHeadAttentionConfig::new(4, 2).init(device),
        rms_norm: RmsNormConfig::new(4).init(device),
        prelu: PReluConfig::new().with_num_parameters(4).init(device),
    };
    model.map(&mut Numberer(0))
}

struct Numberer(usize);

impl<B: Backend> ModuleMapper<B> for Numberer {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let id = ParamId::from(param_id(self.0));
        self.0 += 1;
        let shape = param.shape();
        let values = (0..shape.num_elements()).map(|i| self.0 as f32 + i as f32 / 64.0);
        let data = TensorData::new(values.collect(), shape);
        Param::initialized(id, Tensor::from_data(data, &param.device()))
    }
}
