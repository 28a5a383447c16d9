//! Times Burn's own save and load of the f32 weights in a file, beside fatwood's Rust API: `make bench-burn`.

extern crate burn_core as burn;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use burn::module::{Module, Param};
use burn::tensor::{Tensor, TensorData, backend::Backend};
use burn_flex::Flex;
use burn_store::{BurnpackStore, ModuleSnapshot};
use fatwood::{Parameter, Store, Visitor};

const ROUNDS: usize = 7;

#[derive(Module, Debug)]
struct Theirs<B: Backend> {
    tensors: Vec<Param<Tensor<B, 1>>>,
}

struct Ours(Vec<Parameter>);

impl fatwood::Module for Ours {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.iter().enumerate().for_each(|(at, tensor)| visitor.parameter(&format!("tensors.{at}"), tensor));
    }
}

/// The milliseconds that `work` takes, without freeing its result.
fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let result = black_box(work());
    let elapsed = start.elapsed();
    drop(result);
    elapsed.as_secs_f64() * 1e3
}

fn main() {
    let source = PathBuf::from(std::env::args_os().nth(1).expect("usage: bench FILE.bpk"));
    let weights = Store::from_file(&source).zero_copy(false).load().unwrap().tensors;
    let flat: Vec<_> = weights.iter().map(|(_, tensor)| tensor.reshape(&[-1]).unwrap()).collect();
    let ours = || Ours(flat.iter().map(Parameter::new).collect());
    let to_burn = |tensor: &fatwood::Tensor| {
        Tensor::from_data(TensorData::new(tensor.to_vec::<f32>().unwrap(), tensor.shape()), &Default::default())
    };
    let theirs = Theirs::<Flex> { tensors: flat.iter().map(|tensor| Param::from_tensor(to_burn(tensor))).collect() };
    let (their_file, our_file) = (source.with_file_name("burn.bpk"), source.with_file_name("fatwood.bpk"));

    let burn_load = |zero_copy| {
        let mut module = theirs.clone();
        let elapsed =
            time(|| module.load_from(&mut BurnpackStore::from_file(&their_file).zero_copy(zero_copy)).unwrap());
        assert!(module.tensors.last().unwrap().to_data() == theirs.tensors.last().unwrap().to_data());
        elapsed
    };
    let our_load = |zero_copy| {
        let module = ours();
        time(|| Store::from_file(&our_file).zero_copy(zero_copy).apply_to(&module).unwrap())
    };
    let settle = || std::process::Command::new("sync").status().unwrap();
    let mut samples = [const { [Vec::new(), Vec::new()] }; 3];
    for _ in 0..=ROUNDS {
        settle();
        samples[0][0].push(time(|| theirs.save_into(&mut BurnpackStore::from_file(&their_file)).unwrap()));
        settle();
        samples[0][1].push(time(|| Store::from_file(&our_file).durable(false).collect_from(&ours()).unwrap()));
        settle();
        for (row, zero_copy) in [(1, false), (2, true)] {
            samples[row][0].push(burn_load(zero_copy));
            samples[row][1].push(our_load(zero_copy));
        }
        [&their_file, &our_file].map(std::fs::remove_file).into_iter().for_each(Result::unwrap);
    }

    println!("| work | Burn 0.21, ms | fatwood, ms | ratio |\n| --- | --- | --- | --- |");
    let titles = ["save a module, without fsync", "load a module into owned memory", "load a module, zero-copy"];
    for (title, row) in titles.into_iter().zip(samples) {
        let [burn, ours] = row.map(|mut times| {
            times.remove(0);
            times.sort_by(f64::total_cmp);
            (times[ROUNDS / 2], format!("{:.1} ({:.1} to {:.1})", times[ROUNDS / 2], times[0], times[ROUNDS - 1]))
        });
        println!("| {title} | {} | {} | {:.1}x |", burn.1, ours.1, burn.0 / ours.0);
    }
}
