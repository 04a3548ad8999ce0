//! The rule's stated limit: a partition gives a role two holders. When it heals, one serves on.

use anyhow::Result;
use safetimer_lab::now;

use crate::harness::*;

#[test]
fn the_later_holder_serves_on_whichever_side_it_is() -> Result<()> {
    let cluster = Cluster::start()?;
    let (a, b) = cluster.primary_and_standby()?;
    for (earlier, run, later) in [("a", &a, "b"), ("b", &b, "a")] {
        let watch = cluster.watch(earlier)?;
        cluster.stands_by(earlier, later)?;
        cluster.lab.partition(&["a"])?;
        let tenure = cluster.serves(later, now())?;
        watch.wait("dead", later)?;
        cluster.serves(earlier, now())?;

        cluster.lab.heal()?;
        says(run, "already reported it dead")?;
        says(&cluster.agent(earlier), "keeps its role")?;
        cluster.stands_by(later, earlier)?;
        let since = now();
        cluster.takes_no_role(earlier, 2)?;
        assert_eq!(cluster.serves(later, now())?, tenure);
        assert_eq!(cluster.is_dead(earlier, later)?, 1);
        let history = cluster.history()?;
        let serving = history
            .tenures()
            .iter()
            .filter(|it| it.last > since)
            .count();
        assert_eq!(serving, 1);
    }
    Ok(())
}
