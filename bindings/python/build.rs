//! Puts `ratezoned` and `ratectl` where maturin finds them for the wheel.
//!
//! Maturin builds a module or programs, never both, and Cargo cannot yet depend on a program. So
//! this runs a second Cargo, and the module that workers import holds none of the daemon's code.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const COMMANDS: [&str; 2] = ["ratezoned", "ratectl"];
/// Names a directory that holds both programs already.
const PREBUILT: &str = "RATEZONE_PREBUILT_COMMANDS";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    if env::var_os("CARGO_FEATURE_COMMANDS").is_none() {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let built = match env::var_os(PREBUILT) {
        Some(directory) => directory.into(),
        None => build(&out.join("target"))?,
    };
    let scripts = out.join(format!("ratezone-{}.data/scripts", env::var("CARGO_PKG_VERSION")?));
    fs::create_dir_all(&scripts)?;
    for name in COMMANDS {
        let program = built.join(name);
        println!("cargo::rerun-if-changed={}", program.display());
        fs::copy(&program, scripts.join(name))
            .map_err(|error| format!("cannot copy {}: {error}", program.display()))?;
    }
    Ok(())
}

/// Builds the programs in `target_directory`, since the Cargo that runs us has locked its own.
fn build(target_directory: &Path) -> Result<PathBuf> {
    for source in ["../../crates", "../../daemon", "../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let (target, profile) = (env::var("TARGET")?, env::var("PROFILE")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--package", "ratezone-daemon", "--bins", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(target_directory)
        .status()?;
    if !status.success() {
        return Err(format!("building {} failed: {status}", COMMANDS.join(" and ")).into());
    }
    Ok(target_directory.join(target).join(profile))
}
