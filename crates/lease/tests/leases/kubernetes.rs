//! What is particular to Kubernetes. The client-go candidates are the real kube-scheduler, and
//! `old-candidate`.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Process, Signal, now};
use serde_json::{Value, json};

use crate::both::Meddler;
use crate::candidate::Contest;
use crate::servers::{MEMBERS, SHARED, output, program};
use crate::writes::Writes;
use crate::{PATIENCE, eventually, hermetic, says};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
const URL: &str = "--lease kubernetes://default";
const TOKEN: &str = "hunter2";

static SERVER: LazyLock<Process> = LazyLock::new(|| start().unwrap());

pub const MEDDLER: Meddler = Meddler {
    delete: |it| request("DELETE", &format!("{LEASES}/{}", it.role), json!({})).map(drop),
    overwrite: |it| {
        let spec = json!({"spec": {"holderIdentity": "x", "leaseDurationSeconds": 1}});
        request("PATCH", &format!("{LEASES}/{}", it.role), spec).map(drop)
    },
};

fn server() -> String {
    format!("https://{}:6443", SHARED.lab.host("e1").address())
}

fn start() -> Result<Process> {
    let host = SHARED.lab.host("e1");
    fs::write(SHARED.files().join("tokens"), format!("{TOKEN},app,1\n"))?;
    let certificate = json!({"client-certificate": "root.pem", "client-key": "root.key"});
    write_kubeconfig("root.yaml", certificate)?;
    write_kubeconfig("app.yaml", json!({"token": TOKEN}))?;
    let flags = format!(
        "--etcd-servers={} --bind-address={} --tls-cert-file=server.pem \
         --tls-private-key-file=server.key --client-ca-file=ca.pem --token-auth-file=tokens \
         --authorization-mode=RBAC --service-account-issuer=lab \
         --service-account-key-file=accounts.key \
         --service-account-signing-key-file=accounts.key \
         --service-cluster-ip-range=10.0.0.0/24",
        MEMBERS.map(|it| SHARED.client_url(it)).join(","),
        host.address(),
    );
    let mut command = program("kubernetes/bin/kube-apiserver");
    let server = host.spawn(command.args(flags.split(' ')).current_dir(SHARED.files()))?;
    says(&server, "Serving securely")?;
    eventually("kube-apiserver is up", || {
        (["/readyz", "/api/v1/namespaces/default"].iter())
            .all(|path| request("GET", path, json!({})).is_ok())
    })?;
    // The rights that the manual asks for, and no more.
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
    let rule = json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
        "verbs": ["get", "create", "update"]});
    let role = json!({"metadata": {"name": "app"}, "rules": [rule]});
    request("POST", &format!("{rbac}/roles"), role)?;
    let binding = json!({"metadata": {"name": "app"}, "roleRef": {"kind": "Role", "name": "app"},
        "subjects": [{"kind": "User", "name": "app"}]});
    request("POST", &format!("{rbac}/rolebindings"), binding)?;
    Ok(server)
}

fn write_kubeconfig(name: &str, user: Value) -> Result<()> {
    let cluster = json!({"server": server(), "certificate-authority": "ca.pem"});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    });
    Ok(fs::write(SHARED.files().join(name), config.to_string())?)
}

fn request(method: &str, path: &str, body: Value) -> Result<String> {
    let kind = if method == "PATCH" {
        "merge-patch+json"
    } else {
        "json"
    };
    let mut curl = hermetic(Command::new("curl"));
    curl.args("-sSf -m 20 --cacert ca.pem --cert root.pem --key root.key -X".split(' '));
    curl.args([method, "-H", &format!("Content-Type: application/{kind}")]);
    curl.args(["-d", &body.to_string(), &format!("{}{path}", server())]);
    output(SHARED.lab.switch(), curl.current_dir(SHARED.files()))
}

fn bare_contest(role: &str) -> Result<Contest<'static>> {
    LazyLock::force(&SERVER);
    Contest::new(&SHARED, role, URL.into())
}

pub fn contest(role: &str) -> Result<Contest<'static>> {
    let mut contest = bare_contest(role)?;
    contest.lease += " --lease-kubeconfig app.yaml";
    Ok(contest)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn the_lease_goes_to_a_client_go_candidate_and_back() -> Result<()> {
    const ACQUIRED: &str = "acquired lease";
    let contest = contest("mixed")?;
    let a = contest.holder("a", "")?;
    let mut scheduler = program("kubernetes/bin/kube-scheduler");
    let flags = "--kubeconfig=root.yaml --secure-port=0 --leader-elect-resource-namespace=default \
        --leader-elect-resource-name=mixed --leader-elect-lease-duration=6s \
        --leader-elect-renew-deadline=5s --leader-elect-retry-period=200ms";
    scheduler.args(flags.split(' ')).current_dir(SHARED.files());
    let rival = SHARED.lab.host("b").spawn(&scheduler)?;
    says(&rival, "to acquire leader lease")?;
    let two_terms = Duration::from_secs(12);
    contest.writes.go_on_for(two_terms)?;
    assert!(!rival.has_said(ACQUIRED) && !a.has_said("fenced"));

    a.freeze_supervision()?;
    let acquired = says(&rival, ACQUIRED)?.time;
    let b = contest.standby("b", "")?;
    // The rival renews five times a second at most, so these take two terms.
    let mut renewals = HashSet::new();
    eventually("the rival has kept the Lease", || {
        renewals.extend(request("GET", &format!("{LEASES}/mixed"), json!({})));
        renewals.len() as u64 > two_terms.as_secs() * 5
    })?;
    assert!(contest.writes.latest() < acquired);
    assert!(rival.status()?.is_none() && !b.has_said("holds the role"));

    rival.kill()?;
    contest.succeeds(&a, &b)?;
    a.thaw_supervision()
}

/// Spares the next holder its wait of a whole term for a Lease that has never existed.
fn leave_released(contest: &mut Contest) -> Result<()> {
    let first = contest.enter("a", "--lease-term=2s")?;
    first.epoch()?;
    first.signal(Signal::SIGTERM)?;
    first.wait(PATIENCE)?;
    contest.writes = Writes::open(SHARED.lab.switch())?;
    Ok(())
}

/// Freezes a holder's supervisor beside a client-go 0.26 that has this lease duration.
fn old_client_go_succeeds(mut contest: Contest, options: &str, duration: &str) -> Result<()> {
    leave_released(&mut contest)?;
    let a = contest.enter("a", options)?;
    says(&a, "holds the role")?;
    contest.writes.await_writers(1)?;

    let mut candidate = program("old-candidate");
    candidate.args(["-kubeconfig=root.yaml", "-duration", duration]);
    candidate.args(["-lease", &contest.role]);
    let rival = (SHARED.lab.host("b")).spawn(candidate.current_dir(SHARED.files()))?;
    says(&rival, &format!("the leader is {}_", contest.role))?;
    a.freeze_supervision()?;
    let leading = says(&rival, "leading")?.time;
    // By its end, whatever the command could still write has been counted.
    a.thaw_supervision()?;
    says(&a, "demoted: lease-l")?;
    let latest = contest.writes.latest();
    assert!(latest < leading, "it wrote for {:?} more", latest - leading);
    Ok(())
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_long_term_ends_before_an_old_client_go_leads() -> Result<()> {
    old_client_go_succeeds(contest("long-term")?, "--lease-term=60s", "15s")
}

#[test]
#[ignore = "run by `make test-leases`"]
fn so_does_a_warm_holders() -> Result<()> {
    let options = "--lease-term=60s --on-promote=true";
    old_client_go_succeeds(contest("long-warm")?, options, "15s")
}

#[test]
#[ignore = "run by `make test-leases`"]
fn so_does_any_term_beside_a_shorter_duration_that_the_url_gives() -> Result<()> {
    let mut contest = bare_contest("short-rival")?;
    contest.lease += "?client-go=4s --lease-kubeconfig app.yaml";
    old_client_go_succeeds(contest, "--lease-term=10s", "4s")
}

#[test]
#[ignore = "run by `make test-leases`"]
fn with_no_client_go_a_holder_uses_its_whole_term() -> Result<()> {
    let mut contest = bare_contest("no-rival")?;
    contest.lease += "?client-go=none --lease-kubeconfig app.yaml";
    leave_released(&mut contest)?;
    let a = contest.holder("a", "--lease-term=60s")?;
    a.freeze_supervision()?;
    let beyond_client_go = now() + Duration::from_secs(16);
    eventually("its writes go on", || {
        contest.writes.latest() > beyond_client_go
    })?;
    a.thaw_supervision()
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_label_costs_nothing_and_a_partition_costs_the_role() -> Result<()> {
    let contest = contest("partition")?;
    let (a, b) = (contest.holder("lonely", "")?, contest.standby("b", "")?);
    let path = format!("{LEASES}/partition");
    let label = json!({"metadata": {"labels": {"team": "storage"}}});
    let renewed = |text: &str| serde_json::from_str::<Value>(text).unwrap()["spec"].take();
    let labelled = renewed(&request("PATCH", &path, label)?);
    let lease = || request("GET", &path, json!({})).unwrap();
    eventually("it is renewed", || renewed(&lease()) != labelled)?;
    assert!(lease().contains("storage") && !a.has_said("fenced"));

    SHARED.lab.partition(&["lonely"])?;
    says(&a, "demoted: lease-lapsed")?;
    contest.succeeds(&a, &b)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn a_certificate_a_second_server_and_a_pods_account_all_work() -> Result<()> {
    let contest = bare_contest("credentials")?;
    let (up, down) = (server(), server().replace(":6443", ":1"));
    let options = format!("--lease-kubeconfig root.yaml --lease-server {down} --lease-server {up}");
    let a = contest.holder("a", &options)?;
    says(&a, "Connection refused")?;

    // As a kubelet would, in a mount namespace that goes with the process.
    let pod = format!(
        "mount -t tmpfs none /var/run && to=/var/run/secrets/kubernetes.io/serviceaccount && \
         mkdir -p $to && cp ca.pem $to/ca.crt && printf {TOKEN} >$to/token && \
         printf default >$to/namespace && exec \"$@\""
    );
    let (run, mut unshare) = (contest.run("b", ""), hermetic(Command::new("unshare")));
    unshare.args(["--mount", "sh", "-c", &pod, "sh"]);
    unshare.arg(run.get_program()).args(run.get_args());
    unshare.args(contest.writer()).current_dir(SHARED.files());
    let address = SHARED.lab.host("e1").address().to_string();
    unshare.env("KUBERNETES_SERVICE_HOST", address);
    let b = contest.spawn("b", unshare.env("KUBERNETES_SERVICE_PORT", "6443"))?;
    says(&b, "the lease is held by")?;
    a.signal(Signal::SIGTERM)?;
    contest.succeeds(&a, &b)
}

#[test]
#[ignore = "run by `make test-leases`"]
fn refused_credentials_are_reported_and_not_shown() -> Result<()> {
    let contest = bare_contest("refused")?;
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never", "command": "sh", "args": ["-c", "echo hunter3; false"]}});
    let nobody = json!({"client-certificate": "nobody.pem", "client-key": "nobody.key"});
    for (user, complaint) in [
        (json!({"token": "hunter3"}), "HTTP 401"),
        (nobody, "cannot get resource \"leases\""),
        (plugin, "no usable credential"),
    ] {
        write_kubeconfig("refused.yaml", user)?;
        let refused = contest.enter("a", "--lease-kubeconfig refused.yaml")?;
        says(&refused, complaint)?;
        assert!(!refused.has_said("hunter") && !refused.has_said("serving"));
    }
    Ok(())
}
