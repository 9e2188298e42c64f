//! Gives the shared library its soname, and the build directory a link of that name.

use std::io;
use std::path::PathBuf;

/// The number goes up only when a program built against an older header would break.
const SONAME: &str = "libratezone.so.0";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");

    // A linked program asks the loader for the soname, and Cargo makes no file of that name.
    // OUT_DIR is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    let build = out.ancestors().find(|directory| directory.ends_with("build"));
    let Some(link) = build.map(|build| build.with_file_name(SONAME)) else { return Ok(()) };
    match std::os::unix::fs::symlink("libratezone.so", link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}
