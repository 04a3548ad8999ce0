//! Links the binary with `cold.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=cold.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    // Some linkers, such as mold, cannot read the script. Without it the agent is merely larger.
    let usual_linker = variable("RUSTC_LINKER").is_empty() && !flags.contains("-ld");
    if usual_linker {
        let dir = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{dir}/cold.ld");
    }
}
