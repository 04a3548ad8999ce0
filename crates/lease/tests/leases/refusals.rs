//! Mistakes end `run` at once, with their cause. The hosts here can reach nothing outside the lab.

use std::fs;
use std::path::Path;

use anyhow::Result;
use safetimer_lab::Lab;

use crate::{PATIENCE, hermetic, safetimer, says};

const ETCD: &str = "--role db --lease etcd://127.0.0.1:1";
const KUBERNETES: &str = "--role db --lease kubernetes://apps";

fn refuses(lab: &Lab, binary: &Path, options: &str, complaint: &str) -> Result<()> {
    let host = lab.host("a");
    let mut run = hermetic(host.safetimer(binary));
    run.arg("run").args(options.split(' ')).arg("/bin/true");
    let run = host.spawn(run.env("PATH", host.dir()).current_dir(host.dir()))?;
    says(&run, complaint)?;
    assert_eq!(run.wait(PATIENCE)?.code(), Some(125), "{options}");
    assert!(!run.has_said("hunter2"), "{options}");
    Ok(())
}

#[test]
fn a_mistake_is_named() -> Result<()> {
    let lab = Lab::builder().hosts(["a"]).build()?;
    let broken = "users:\n- name: a\n  user:\n    token: [hunter2\n";
    fs::write(lab.host("a").dir().join("broken"), broken)?;
    for (lease, options, complaint) in [
        ("--lease etcd://127.0.0.1:1", "--restart", "needs a role"),
        ("--role db", "--lease-term 5s", "--lease <URL>"),
        ("--role db", "--lease etcd://a:hunter2@b", "credentials"),
        (ETCD, "--address 192.0.2.9/24", "--address does not work"),
        (ETCD, "--scope host", "--scope host does not work"),
        (ETCD, "--priority 1", "--priority does not work"),
        (ETCD, "--preempt", "--preempt does not work"),
        (ETCD, "--linger 2s", "cannot be used with"),
        (ETCD, "--lease-term 1500ms", "whole seconds"),
        (ETCD, "--lease-ca missing", "cannot read missing"),
        (ETCD, "--lease-ca broken", "has no CERTIFICATE"),
        (ETCD, "--lease-ca /dev/zero", "not a regular file"),
        (ETCD, "--lease-user app", "--lease-password-file"),
        (ETCD, "--lease-context x", "only for kubernetes://"),
        (KUBERNETES, "--lease-ca broken", "only for etcd"),
        (
            "--role db",
            "--lease kubernetes://apps?client-go=1s",
            "from 2s",
        ),
        (KUBERNETES, "--restart", "found no kubeconfig"),
        (
            KUBERNETES,
            "--lease-kubeconfig broken",
            "not a valid kubeconfig",
        ),
        (
            "--role DB",
            "--lease kubernetes://apps",
            "cannot name a Lease",
        ),
    ] {
        refuses(&lab, &safetimer(), &format!("{lease} {options}"), complaint)?;
    }
    Ok(())
}

#[test]
fn a_missing_program_is_explained() -> Result<()> {
    let lab = Lab::builder().hosts(["a"]).build()?;
    let alone = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let binary = alone.path().join("safetimer");
    fs::hard_link(safetimer(), &binary)?;
    refuses(&lab, &binary, ETCD, "make install")
}
