//! Compiles `bpf/` and generates the Rust types for it.

use std::path::PathBuf;
use std::{env, fs};

use libbpf_cargo::SkeletonBuilder;

const OBJECTS: [(&str, &str); 6] = [
    ("gate", "gate"),
    ("gate", "late"),
    ("gate", "fence"),
    ("gate", "lineage"),
    ("quorum", "voter"),
    ("sent", "hooks"),
];

/// The types that cross as bytes. The derive refuses one that has hidden padding.
const PLAIN: &str = "address direct event exemption exemption_kind exemptions host_stamps link \
                     owner segment service settings stamp state stray";
const DERIVE: &str = "#[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]";

fn main() {
    let sources = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../bpf");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (folder, object) in OBJECTS {
        let skeleton = out.join(format!("{object}.rs"));
        SkeletonBuilder::new()
            .source(sources.join(format!("{folder}/{object}.bpf.c")))
            .clang_args([
                "-mcpu=v3",
                "-Wall",
                "-Werror",
                "-I",
                &sources.to_string_lossy(),
            ])
            .build_and_generate(&skeleton)
            .unwrap_or_else(|error| {
                panic!("cannot compile the eBPF code; `make deps` installs clang: {error:?}")
            });
        let mut code = fs::read_to_string(&skeleton).expect("it has just been written");
        for name in PLAIN.split(' ') {
            for start in [
                format!("pub struct {name} {{"),
                format!("pub struct {name}("),
            ] {
                code = code.replace(&start, &format!("{DERIVE} {start}"));
            }
        }
        fs::write(skeleton, code).expect("OUT_DIR is writable");
    }
    println!("cargo:rerun-if-changed={}", sources.display());
}
