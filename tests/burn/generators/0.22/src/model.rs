//! The model of `shared/model.rs`, for a Burn whose modules no longer name a back end.

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::{Device, Tensor, TensorData};
use burn_nn::attention::{MultiHeadAttention, MultiHeadAttentionConfig};
use burn_nn::{
    BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig, PRelu,
    PReluConfig, RmsNorm, RmsNormConfig,
};

use crate::entry::param_id;

#[derive(Module, Debug)]
pub struct Model {
    embedding: Embedding,
    square: Linear,
    wide: Linear,
    layer_norm: LayerNorm,
    batch_norm: BatchNorm,
    layers: Vec<Linear>,
    head: Head,
    attention: MultiHeadAttention,
    rms_norm: RmsNorm,
    prelu: PRelu,
}

#[derive(Module, Debug)]
enum Head {
    Dense(Linear),
    Normed(LayerNorm),
}

/// The model, in which element `i` of the `n`th parameter is `n + 1 + i / 64`.
pub fn numbered() -> Model {
    let device = &Device::flex();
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

impl ModuleMapper for Numberer {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let id = ParamId::from(param_id(self.0));
        self.0 += 1;
        let shape = param.shape();
        let values = (0..shape.num_elements()).map(|i| self.0 as f32 + i as f32 / 64.0);
        let data = TensorData::new(values.collect(), shape);
        Param::initialized(id, Tensor::from_data(data, &param.device()))
    }
}
