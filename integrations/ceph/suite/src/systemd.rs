//! A host that is set up as the manual says, with a real systemd and Ceph's own units.

use std::fs;

use anyhow::Result;
use safetimer_lab::Container;

use crate::Cluster;
use crate::setup::{FSID, osd_uuid, repository, safetimer};

const INSTALL: &str = "
cp -r /packages/root/usr /packages/installed/usr /
cp /packages/root/lib/systemd/system/ceph-osd* /lib/systemd/system
id ceph || useradd --system ceph
mkdir -p /etc/ceph /etc/safetimer /run/ceph /var/log/ceph /var/lib/ceph/osd/ceph-0
cd /usr/local/share/safetimer/ceph
cp safetimer-ceph-bridge.service /etc/systemd/system
install -D -m 644 -t /etc/systemd/system/ceph-osd@.service.d safetimer.conf";

/// Ceph pauses for ten seconds before each start.
const HASTE: &str = "[Service]\nRestartSec=200ms\nLimitCORE=0\n";

impl Cluster {
    /// Boots host `x` with the units of an agent, a bridge and OSD 0, none of which runs yet.
    pub fn boot_systemd(&self) -> Result<Container> {
        self.stop_agent("x")?;
        let host = self.lab.host("x");
        let system = Container::boot(host, &repository().join("target/ceph"))?;
        system.sh(INSTALL)?;
        let units = system.path("/etc/systemd/system");
        fs::write(units.join("ceph-osd@.service.d/test.conf"), HASTE)?;

        fs::copy(safetimer(), system.path("/usr/bin/safetimer"))?;
        for unit in ["safetimer.service", "run-safetimer-fence.mount"] {
            let from = repository().join("packaging/systemd").join(unit);
            fs::copy(from, units.join(unit))?;
        }
        for file in ["safetimer.toml", "key"] {
            let to = system.path("/etc/safetimer").join(file);
            fs::copy(host.dir().join(file), to)?;
        }

        let monitors = self.monitors.keys();
        let monitors = Vec::from_iter(monitors.map(|it| self.lab.host(it).address().to_string()));
        let conf = format!(
            "[global]\nfsid = {FSID}\nmon_host = {}\nkeyring = /etc/ceph/keyring\n\
             public_network = 198.51.100.0/24\nosd_objectstore = memstore\n",
            monitors.join(",")
        );
        fs::write(system.path("/etc/ceph/ceph.conf"), conf)?;
        let keyring = self.lab.switch().dir().join("keyring");
        fs::copy(keyring, system.path("/etc/ceph/keyring"))?;
        system.sh(&format!(
            "ceph-osd --mkfs -i 0 --osd-uuid {}
             chown -R ceph: /etc/ceph /run/ceph /var/log/ceph /var/lib/ceph
             systemctl daemon-reload",
            osd_uuid(0)
        ))?;
        Ok(system)
    }
}
