//! Loads weights that are part of the program, without a copy: `cargo run --example embedded`.
//!
//! Burn wrote the file, so the layer's weight arrives as a transposed view.

use fatwood::{BurnpackStore, DType, Module, Parameter, Result, Tensor, Visitor, include_weights};

static WEIGHTS: &[u8] = include_weights!("../tests/burn/fixtures/0.21/model.bpk");

struct Linear {
    weight: Parameter,
    bias: Parameter,
}

impl Linear {
    fn new(inputs: usize, outputs: usize) -> Result<Self> {
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32).map(|tensor| Parameter::new(&tensor));
        Ok(Self { weight: zeros(&[outputs, inputs])?, bias: zeros(&[outputs])? })
    }
}

impl Module for Linear {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
        visitor.parameter("bias", &self.bias);
    }

    fn kind(&self) -> Option<&str> {
        Some("Linear")
    }
}

struct Model {
    layers: Vec<Linear>,
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("layers", &self.layers);
    }
}

fn main() -> Result<()> {
    let model = Model { layers: vec![Linear::new(3, 2)?, Linear::new(2, 4)?] };
    let result = model.load_from(&BurnpackStore::from_static(WEIGHTS).zero_copy(true))?;
    println!("loaded {}", result.applied.join(", "));

    for layer in &model.layers {
        assert!(WEIGHTS.as_ptr_range().contains(&layer.weight.data_ptr()), "the weight lies in the program itself");
        println!("{}", layer.weight.tensor());
    }
    Ok(())
}

#[test]
fn every_weight_is_loaded_in_place() {
    main().unwrap();
}
