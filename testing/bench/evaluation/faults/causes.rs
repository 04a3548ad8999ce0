//! The causes of long delays that the paper met in real systems.

use anyhow::{Context, Result, ensure};
use safetimer_lab::cluster::PATIENCE;
use safetimer_lab::{Line, now};

use super::FAULT;
use super::cases::Reach;
use super::scene::Scene;

pub fn collect_garbage(scene: &Scene) -> Result<Reach> {
    let (jvm, asked) = (scene.supervisor(), now());
    let logged = |tag: &str| {
        let wanted = |line: &Line| {
            let tags = line.text.replace(' ', "");
            line.time > asked && tags.contains(tag) && line.text.contains("Pause Full")
        };
        jvm.wait_for_line(wanted, PATIENCE)
    };
    jvm.write_stdin(b"collect\n")?;
    logged("[gc,start]")?;
    scene.hold();
    // A JVM that is fenced is killed in mid-pause, and never logs the end.
    if let Ok(end) = logged("[gc]") {
        let (_, length) = end.text.rsplit_once(' ').context("no length")?;
        let length = length.trim_end_matches("ms").parse::<f64>()?;
        eprintln!("the collection took {length} ms");
        ensure!(length >= FAULT.as_millis() as f64, "that is too short");
    }
    Ok(Reach::Met)
}

pub fn block_disk(scene: &Scene) -> Result<Reach> {
    let disk = scene.disk.as_ref().context("no disk")?;
    disk.server.stall(|| {
        scene.hold();
        Ok(Reach::Met)
    })
}
