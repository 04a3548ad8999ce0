//! Run it on each host with `safetimer run --restart -- ./scheduler`.

use std::time::Duration;

use safetimer_client::{Agent, Error, Standing};

fn main() -> Result<(), Error> {
    let agent = Agent::local();
    let me = agent.attach()?;
    let mut role = me.acquire("scheduler")?;
    println!("{} leads in epoch {}", me.name(), role.epoch().unwrap_or(0));
    while *role.wait(Duration::from_millis(200)) == Standing::Holding && me.heartbeat()? {
        // If this loop hangs, the kernel mutes the process, and a standby takes over.
        me.extend(Duration::from_secs(5))?;
        if agent.check("worker", None)?.is_dead() {
            println!("reassigning its jobs");
        } else {
            println!("leaving the worker alone");
        }
    }
    role.release()
}
