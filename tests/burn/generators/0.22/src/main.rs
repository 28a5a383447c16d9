//! Writes the fixtures of Burn 0.22.

extern crate burn_core as burn;

#[macro_use]
#[path = "../../shared/rank.rs"]
mod rank;

mod api;
#[path = "../../shared/cli.rs"]
mod cli;
#[path = "../../shared/dtypes.rs"]
mod dtypes;
#[path = "../../shared/entry.rs"]
mod entry;
mod model;
#[path = "../../shared/oracle.rs"]
mod oracle;
#[path = "../../shared/quantized.rs"]
mod quantized;

use std::{path::Path, process::ExitCode};

use burn::tensor::{BoolStore, DType};
use burn_pack::Scalar;

use quantized::Case;

fn main() -> ExitCode {
    cli::run(write_fixtures)
}

fn write_fixtures(folder: &Path) {
    let save = |name, entries| api::save(&folder.join(name), entries, &[]);
    let bools = [
        ("bool", DType::Bool(BoolStore::Native)),
        ("bool_u8", DType::Bool(BoolStore::U8)),
        ("bool_u32", DType::Bool(BoolStore::U32)),
    ];
    save("dtypes.bpk", dtypes::entries(&bools));
    api::save_model(&folder.join("model.bpk"));
    api::save_record(&folder.join("record.bpk"));

    let scalars = [
        ("done", Scalar::Bool(true)),
        ("half", Scalar::Float(0.5)),
        ("offset", Scalar::Int(i64::MIN)),
        ("rate", Scalar::Float(0.001)),
        ("seed", Scalar::UInt(u64::MAX)),
        ("single", Scalar::Float(0.1f32.into())),
        ("step", Scalar::Int(7)),
    ];
    let one_tensor = dtypes::entries(&[]).into_iter().take(1).collect();
    api::save(&folder.join("scalars.bpk"), one_tensor, &scalars);

    save("quantized.bpk", quantized::entries(&quantized::native()));
    save("quantized_narrow.bpk", quantized::entries(&narrow_values()));
    save("quantized_scales.bpk", quantized::entries(&narrow_scales()));
    save("quantized_packed.bpk", quantized::entries(&quantized::packed()));
}

/// Values of under 8 bits, each of which the CPU back end keeps in a byte of its own.
fn narrow_values() -> Vec<Case> {
    ["Q4S", "Q4F", "Q2S", "Q2F", "E2M1"]
        .into_iter()
        .flat_map(|value| [Case::new(value, &[3, 5], &[]), Case::new(value, &[2, 6], &[3])])
        .collect()
}

fn narrow_scales() -> Vec<Case> {
    let mut cases = Vec::new();
    for scale in ["F16", "BF16", "UE8M0", "UE4M3"] {
        cases.push(Case::new("Q8S", &[3, 3], &[]).scale(scale));
        cases.push(Case::new("Q4S", &[3, 8], &[8]).scale(scale).packed());
    }
    for scale in ["F16", "UE4M3"] {
        let case = Case::new("Q8S", &[2, 9], &[2, 3]).scale(scale);
        cases.push(Case { two_level: true, ..case });
    }
    cases.push(Case::new("Q8F", &[4, 2, 4], &[2, 1, 2]));
    cases
}
