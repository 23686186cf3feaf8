//! A target that is started with `LARDER_FUZZ_SEEDS` set writes its first inputs there, and ends.

use std::path::PathBuf;
use std::{env, fs, process};

/// Call this before the first input.
pub fn offer(seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(folder) = env::var_os("LARDER_FUZZ_SEEDS").map(PathBuf::from) else {
        return;
    };
    fs::create_dir_all(&folder).unwrap();
    for (number, seed) in seeds().iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
    }
    process::exit(0);
}
