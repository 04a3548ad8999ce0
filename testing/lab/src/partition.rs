//! Partitions inside the switch: every link keeps its carrier, and captures show what was sent.

use anyhow::Result;

use crate::Lab;

/// `TC_ACT_SHOT`, as a classic BPF instruction.
const DROP: &str = "6 0 0 2";
const PASS: &str = "6 0 0 0";
/// Loads the last byte of the source MAC address, which is the sending host's number.
const LOAD_SENDER: &str = "48 0 0 11";

impl Lab {
    /// Makes the switch drop the frames from the first host of each pair to the second, in place
    /// of any earlier cuts. The switch itself, where clients run, still reaches every host.
    pub fn cut(&self, cuts: &[(&str, &str)]) -> Result<()> {
        let mut commands = String::new();
        for host in self.hosts() {
            let mut program = vec![LOAD_SENDER.to_owned()];
            for (from, _) in cuts.iter().filter(|(_, to)| *to == host.name()) {
                let number = self.host(from).mac().0[5];
                program.extend([format!("21 0 1 {number}"), DROP.into()]);
            }
            program.push(PASS.into());
            let (port, length, program) = (&host.links[0].port, program.len(), program.join(","));
            commands += &format!(
                "qdisc replace dev {port} clsact\n\
                 filter replace dev {port} egress prio 1 handle 1 bpf da bytecode \"{length},{program}\"\n"
            );
        }
        self.switch().tool_with_input("tc -batch -", &commands)?;
        Ok(())
    }

    /// Cuts these hosts off from the others, both ways, in place of any earlier cuts.
    pub fn partition(&self, side: &[&str]) -> Result<()> {
        let names = self.hosts().iter().map(|host| host.name());
        let others = names.filter(|name| !side.contains(name));
        let both_ways = |other| side.iter().flat_map(move |it| [(*it, other), (other, *it)]);
        self.cut(&Vec::from_iter(others.flat_map(both_ways)))
    }

    /// Cuts every host off from every other. The switch itself still reaches them all.
    pub fn blackout(&self) -> Result<()> {
        let names = || self.hosts().iter().map(|host| host.name());
        let pairs = names().flat_map(|from| names().map(move |to| (from, to)));
        self.cut(&Vec::from_iter(pairs))
    }

    /// Undoes every cut.
    pub fn heal(&self) -> Result<()> {
        self.cut(&[])
    }
}
