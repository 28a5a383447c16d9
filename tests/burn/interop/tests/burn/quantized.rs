use burn::module::{Module, Param, ParamId};
use burn::tensor::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue};
use burn::tensor::{Tensor, TensorData, backend::Backend};
use burn_flex::Flex;
use burn_interop::{Ours, burn_loads, burn_saves, numbers};
use fatwood::{Blocks, Dialect, Module as _, Reading, Store};

#[derive(Module, Debug)]
struct One<B: Backend> {
    weight: Param<Tensor<B, 2>>,
}

fn theirs(shape: [usize; 2]) -> Tensor<Flex, 2> {
    Tensor::from_data(TensorData::new(numbers(&shape, 0).to_vec::<f32>().unwrap(), shape), &Default::default())
}

fn dequantized(module: &One<Flex>) -> Vec<f32> {
    module.weight.val().dequantize().into_data().to_vec().unwrap()
}

/// Burn 0.21 cannot save the narrower values that its CPU back ends make. The fixtures cover those.
#[test]
fn we_dequantize_what_burn_quantized_to_burns_own_values() {
    for value in [QuantValue::Q8S, QuantValue::Q8F] {
        for level in [QuantLevel::Tensor, QuantLevel::block([8]), QuantLevel::block([2, 16]), QuantLevel::block([2, 4])]
        {
            let scheme = QuantScheme::default().with_value(value).with_store(QuantStore::Native).with_level(level);
            let module = One { weight: Param::initialized(ParamId::new(), theirs([4, 16]).quantize_dynamic(&scheme)) };
            let state = burn_saves(&module).load().unwrap();
            let found = state.get("weight").unwrap().dequantize(Reading::default().blocks(Blocks::Runs)).unwrap();
            assert_eq!(found.to_vec::<f32>().unwrap(), dequantized(&module), "{scheme:?}");
        }
    }
}

#[test]
fn burn_dequantizes_what_we_quantized_to_our_values() {
    let cases: [([usize; 2], Option<&[usize]>); 5] =
        [([4, 16], None), ([4, 16], Some(&[8])), ([4, 16], Some(&[2, 16])), ([3, 5], None), ([2, 6], Some(&[3]))];
    for bits in [8, 4] {
        for (shape, block) in cases {
            let ours = numbers(&shape, 1).quantize(bits, block, Dialect::Burn21).unwrap();
            let mut store = Store::in_memory();
            Ours::default().with("weight", &ours).save_into(&mut store).unwrap();
            let mut module = One { weight: Param::from_tensor(theirs(shape)).no_grad() };
            burn_loads(&store, &mut module);
            let expected = ours.dequantize(Reading::default()).unwrap().to_vec::<f32>().unwrap();
            assert_eq!(dequantized(&module), expected, "{bits} bits, {shape:?}, {block:?}");
        }
    }
}
