//! The command line of the generators whose Burn can list a file's tensors.

use std::{env, fs, path::Path, process::ExitCode};

use crate::{api, oracle};

/// `write DIR` calls `write_fixtures`; `read FILE` prints any file's oracle.
pub fn run(write_fixtures: fn(&Path)) -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [verb, folder] if verb == "write" => {
            fs::create_dir_all(folder).unwrap();
            write_fixtures(Path::new(folder));
        }
        [verb, file] if verb == "read" => {
            let contents = api::load(Path::new(file));
            print!("{}", oracle::render(&contents, api::dequantize));
        }
        _ => {
            eprintln!("usage: write DIR | read FILE");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
