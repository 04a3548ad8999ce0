//! What members are called that give no name.

use anyhow::Result;
use safetimer_lab::Process;

use crate::harness::*;

/// Returns the member's name too.
fn start(cluster: &Cluster, options: &[&str], seconds: &str) -> Result<(Process, String)> {
    let script = format!("echo named $SAFETIMER_MEMBER; exec sleep {seconds}");
    let run = cluster.spawn("a", &[&["run"], options, &["sh", "-c", &script]].concat())?;
    let name = says(&run, "named ")?.text.replace("named ", "");
    Ok((run, name))
}

#[test]
fn each_service_of_a_host_gets_its_own_and_keeps_it() -> Result<()> {
    let cluster = Cluster::start()?;
    let (first, name) = start(&cluster, &["--role", "db"], "120")?;
    assert_eq!(name, "a");
    assert_eq!(cluster.output("a", &["reload"])?.0, 0);
    let (second, name) = start(&cluster, &["--role", "web"], "120")?;
    assert_eq!(name, "web@a");
    let [(_one, one), (_other, other)] =
        [start(&cluster, &[], "120")?, start(&cluster, &[], "121")?];
    assert!(
        one != other && one.starts_with("sh-") && one.ends_with("@a"),
        "{one} {other}"
    );

    // The same service twice is a mistake.
    for role in ["db", "web"] {
        assert_eq!(
            cluster.output("a", &["run", "--role", role, "true"])?.0,
            125
        );
    }

    // A verdict on `a` must stay one on the first service, in whatever order they come back.
    for run in [first, second] {
        run.signal(nix::sys::signal::Signal::SIGTERM)?;
        exit_code(&run)?;
    }
    let (_second, name) = start(&cluster, &["--role", "web"], "120")?;
    assert_eq!(name, "web@a");
    let (passer_by, name) = start(&cluster, &[], "122")?;
    assert_eq!(name, "a");
    assert_eq!(
        cluster.output("a", &["run", "--role", "db", "true"])?.0,
        125
    );
    passer_by.kill()?;
    assert_eq!(start(&cluster, &["--role", "db"], "120")?.1, "a");
    Ok(())
}
