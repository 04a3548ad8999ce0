//! A lab with three etcd members, hosts for candidates, and certificates for all of them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Host, Lab, Node, Process};

use crate::{eventually, hermetic};

pub const MEMBERS: [&str; 3] = ["e1", "e2", "e3"];

/// For the tests that harm no server. Each has a role of its own.
pub static SHARED: LazyLock<Servers> = LazyLock::new(|| Servers::start(false).unwrap());

const CERTIFICATES: &str = r#"
set -e
make() { name=$1 subject=$2; shift 2
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -keyout $name.key -out $name.pem -subj $subject "$@"; }
sign() { make "$@" -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE; }
make ca /CN=ca
make stranger /CN=stranger
sign server /CN=server -addext subjectAltName=$0
sign root /CN=root/O=system:masters
sign nobody /CN=nobody
openssl genrsa -out accounts.key 2048
"#;

pub struct Servers {
    pub members: Vec<Process>,
    pub lab: Lab,
    tls: bool,
}

/// One of the programs that `make test-leases` has put under `target`.
pub fn program(path: &str) -> Command {
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target");
    let path = target.join(path);
    assert!(path.exists(), "{path:?} is missing; run `make test-leases`");
    hermetic(Command::new(path))
}

pub fn output(node: &Node, command: &Command) -> Result<String> {
    let output = node.output(command)?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}

impl Servers {
    pub fn start(tls: bool) -> Result<Self> {
        let hosts = MEMBERS.into_iter().chain(["a", "b", "lonely"]);
        let lab = Lab::builder().hosts(hosts).queues(1).rings(false).build()?;
        let names = MEMBERS.map(|it| format!("IP:{}", lab.host(it).address()));
        let mut script = Command::new("sh");
        script.args(["-c", CERTIFICATES, &names.join(",")]);
        output(lab.switch(), script.current_dir(lab.switch().dir()))?;
        let members = Vec::new();
        let mut servers = Self { members, lab, tls };
        for name in MEMBERS {
            let member = servers.member(servers.lab.host(name))?;
            servers.members.push(member);
        }
        eventually("etcd is up", || servers.etcdctl("endpoint health").is_ok())?;
        Ok(servers)
    }

    fn member(&self, host: &Host) -> Result<Process> {
        let peer = |name: &str| format!("http://{}:2380", self.lab.host(name).address());
        let peers = MEMBERS.map(|name| format!("{name}={}", peer(name)));
        let (peer, client) = (peer(host.name()), self.client_url(host.name()));
        let mut etcd = program("rivals/usr/bin/etcd");
        etcd.args(["--name", host.name(), "--pre-vote", "--unsafe-no-fsync"]);
        etcd.args(["--bcrypt-cost=4", "--initial-cluster", &peers.join(",")]);
        etcd.args(["--listen-peer-urls", &peer]);
        etcd.args(["--initial-advertise-peer-urls", &peer]);
        etcd.args(["--listen-client-urls", &client]);
        etcd.args(["--advertise-client-urls", &client]);
        if self.tls {
            etcd.args(["--cert-file=server.pem", "--key-file=server.key"]);
            etcd.args(["--client-cert-auth", "--trusted-ca-file=ca.pem"]);
        }
        etcd.arg("--data-dir").arg(host.dir().join("etcd"));
        host.spawn(etcd.current_dir(self.files()))
    }

    /// Where the certificates are. Every command runs there.
    pub fn files(&self) -> PathBuf {
        self.lab.switch().dir().into()
    }

    pub fn endpoint(&self, member: &str) -> String {
        format!("{}:2379", self.lab.host(member).address())
    }

    pub fn client_url(&self, member: &str) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        format!("{scheme}://{}", self.endpoint(member))
    }

    /// The options for these members, which are tried in this order.
    pub fn lease(&self, members: &[&str]) -> String {
        let endpoints = Vec::from_iter(members.iter().map(|it| self.endpoint(it)));
        format!("--lease etcd://{}", endpoints.join(","))
    }

    pub fn etcdctl_command(&self, words: &str) -> Command {
        let mut etcdctl = program("rivals/usr/bin/etcdctl");
        let endpoints = MEMBERS.map(|it| self.client_url(it)).join(",");
        etcdctl.args(["--endpoints", &endpoints]);
        if self.tls {
            etcdctl.args(["--cacert=ca.pem", "--cert=root.pem", "--key=root.key"]);
        }
        etcdctl.args(words.split(' ')).current_dir(self.files());
        etcdctl
    }

    pub fn etcdctl(&self, words: &str) -> Result<String> {
        output(self.lab.switch(), &self.etcdctl_command(words))
    }

    /// Its index in [`MEMBERS`].
    pub fn leader(&self) -> Result<usize> {
        let table = self.etcdctl("endpoint status")?;
        let leads = |row: &str| row.split(", ").nth(4) == Some("true");
        table.lines().position(leads).context("etcd has no leader")
    }
}
