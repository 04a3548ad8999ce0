//! Hosts on two networks.

use safetimer_lab::SecondPort;
use serde_json::json;

use super::*;

fn second_address(cluster: &Cluster, host: &str) -> String {
    let port = cluster.host(host).eth1().expect("the lab has second ports");
    port.address.expect("it has its own subnet").to_string()
}

/// Each host's address as its file has it, and the list of both.
fn both_addresses(cluster: &Cluster) -> [(String, String); 3] {
    THREE.map(|host| {
        let first = format!("\"{}\"", cluster.host(host).address());
        let both = format!("[{first}, \"{}\"]", second_address(cluster, host));
        (first, both)
    })
}

/// Gives each host's addresses anew in every file, and reloads.
fn readdress(cluster: &Cluster, generation: u32, edits: &[(String, String)]) -> Result<()> {
    for host in THREE {
        let [old, new] = [generation - 1, generation].map(|it| format!("generation = {it}"));
        cluster.edit_config(host, &old, &new)?;
        (edits.iter()).try_for_each(|(from, to)| cluster.edit_config(host, from, to))?;
        reload(cluster, host)?;
    }
    THREE.iter().try_for_each(|host| {
        eventually("it is in force", || {
            Ok(cluster.status(host)?["generation"] == generation)
        })
    })
}

fn paths_of_b_are(cluster: &Cluster, up: &[bool]) -> Result<()> {
    eventually(&format!("a has the paths of b as {up:?}"), || {
        let b = host_in(&cluster.status("a")?, "b");
        let paths = b["paths"].as_array().into_iter().flatten();
        Ok(Value::from_iter(paths.map(|it| it["up"].clone())) == json!(up))
    })
}

#[test]
fn a_second_network_is_added_and_then_either_can_be_lost() -> Result<()> {
    let cluster = Cluster::quorum_on(three().second_port(SecondPort::OwnSubnet))?;
    let runs = contenders(&cluster, &["a", "b"])?;
    let lists = both_addresses(&cluster);
    readdress(&cluster, 2, &lists)?;
    paths_of_b_are(&cluster, &[true, true])?;

    cluster.lab.blackout()?;
    paths_of_b_are(&cluster, &[false, true])?;
    let address = cluster.host("b").address();
    let text = cluster.output("a", &["status"])?.1;
    assert!(text.contains(&format!("{address} (down)")), "{text}");
    let metrics = cluster.output("a", &["metrics"])?.1;
    let series = format!("safetimer_path_up{{peer=\"b\",address=\"{address}\"}} 0");
    assert!(
        metrics.contains(&series) && metrics.contains("safetimer_paths_down 2"),
        "{metrics}"
    );
    // Requests get through on the first network, and their answers do not.
    cluster.lab.cut(&[("b", "a"), ("c", "a")])?;
    cluster.beats("a", 2)?;

    cluster.lab.heal()?;
    cluster.host("b").isolate_eth1()?;
    paths_of_b_are(&cluster, &[true, false])?;
    assert!(warns(&cluster, "a", "a path is down")?);
    assert!(!warns(&cluster, "a", "replayed")?);
    cluster.host("b").rejoin()?;

    // Now c keeps only its second address, which moves the one that its agent began with.
    let second = format!("\"{}\"", second_address(&cluster, "c"));
    readdress(&cluster, 3, &[(lists[2].1.clone(), second)])?;
    were_never_muted(&cluster, &runs)?;

    // Its own watcher is one vote for a, on however many paths.
    let watch = cluster.watch("b")?;
    watch.wait("alive", "a")?;
    cluster.host("a").isolate()?;
    let dead = time_of(&watch.wait("dead", "a")?);
    cluster.serves("b", dead)?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

#[test]
fn a_watcher_moves_to_another_address_in_one_edit() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let runs = contenders(&cluster, &["a", "b"])?;
    let (old, new) = (cluster.host("a").address().to_string(), "198.51.100.77");
    sh(&cluster, "a", &format!("ip address add {new}/24 dev eth0"))?;
    readdress(&cluster, 2, &[(format!("\"{old}\""), format!("\"{new}\""))])?;
    eventually("all hear a, also a itself", || {
        let a = host_in(&cluster.status("b")?, "a");
        Ok(a["address"] == new && a["heard_by"] == json!(THREE))
    })?;
    were_never_muted(&cluster, &runs)?;
    fails_over_with_a_greater_epoch(&cluster)
}

#[test]
fn a_fenced_host_is_still_heard_on_each_path() -> Result<()> {
    let lab = three().second_port(SecondPort::OwnSubnet);
    let cluster = Cluster::configure_with(lab, "quorum", TIMEOUT)?;
    for host in THREE {
        for (first, both) in both_addresses(&cluster) {
            cluster.edit_config(host, &first, &both)?;
        }
    }
    let cluster = cluster.start_agents()?;
    let run = cluster.witness("b", &["--scope", "host"])?;
    cluster.serves("b", now())?;
    run.kill()?;
    eventually("b is fenced", || {
        Ok(cluster.status("b")?["fences"]["host_fenced"] == true)
    })?;
    cluster.lab.blackout()?;
    paths_of_b_are(&cluster, &[false, true])
}
