//! Writes the fixtures of Burn 0.21.

extern crate burn_core as burn;

#[macro_use]
#[path = "../../shared/rank.rs"]
mod rank;

#[path = "../../shared/snapshot_api.rs"]
mod api;
#[path = "../../shared/cli.rs"]
mod cli;
#[path = "../../shared/dtypes.rs"]
mod dtypes;
#[path = "../../shared/entry.rs"]
mod entry;
#[path = "../../shared/model.rs"]
mod model;
#[path = "../../shared/oracle.rs"]
mod oracle;
#[path = "../../shared/quantized.rs"]
mod quantized;

use std::{path::Path, process::ExitCode};

use burn::tensor::{BoolStore, DType};

use quantized::Case;

fn main() -> ExitCode {
    cli::run(write_fixtures)
}

fn write_fixtures(folder: &Path) {
    let bools = [
        ("bool", DType::Bool(BoolStore::Native)),
        ("bool_u8", DType::Bool(BoolStore::U8)),
        ("bool_u32", DType::Bool(BoolStore::U32)),
    ];
    api::save(&folder.join("dtypes.bpk"), dtypes::entries(&bools));
    api::save_model(&folder.join("model.bpk"));

    let mut native = quantized::native();
    // The scale is an f32 in spite of its label. Burn saves it only because the two extra bytes
    // equal the padding that its length check expects and its back end leaves out.
    native.push(Case::new("Q8S", &[2, 3], &[]).scale("F16"));
    api::save(&folder.join("quantized.bpk"), quantized::entries(&native));

    let mut packed = quantized::packed();
    packed.push(Case::new("Q4S", &[3, 5], &[]).packed());
    api::save(&folder.join("quantized_packed.bpk"), quantized::entries(&packed));
}
