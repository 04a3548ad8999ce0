//! The Rust library's driver; see README.md.

use std::time::Duration;

use safetimer_client::{Agent, Change, Error, Membership, Report, Standing, Tenure, Watch};

struct Driver {
    agent: Agent,
    member: Option<Membership>,
    watch: Option<Watch>,
    role: Option<Tenure>,
}

fn main() {
    let mut driver = Driver {
        agent: Agent::local(),
        member: None,
        watch: None,
        role: None,
    };
    for line in std::io::stdin().lines().map_while(Result::ok) {
        match driver.obey(&line.split(' ').collect::<Vec<_>>()) {
            Ok(answer) => println!("ok {answer}"),
            Err(error) => println!("error {} {error}", kind(&error)),
        }
    }
}

impl Driver {
    fn obey(&mut self, words: &[&str]) -> Result<String, Error> {
        let me = || self.member.as_ref().expect("it has attached");
        match *words {
            ["agent", dir, patience] => self.agent = Agent::at(dir).with_patience(millis(patience)),
            ["attach"] => {
                let me = self.member.insert(self.agent.attach()?);
                let timeout = me.timeout().as_millis().to_string();
                return Ok([me.name(), me.host(), me.incarnation(), &timeout].join(" "));
            }
            ["heartbeat"] => return Ok(me().heartbeat()?.to_string()),
            ["extend", span] => me().extend(millis(span))?,
            ["check", name, ref id @ ..] => {
                return self.agent.check(name, id.first().copied()).map(show);
            }
            ["watch"] => self.watch = Some(self.agent.watch()?),
            ["next"] => return self.next(),
            ["acquire", role, ref terms @ ..] => {
                let tenure = match terms {
                    [rank, limit] => {
                        me().acquire_within(role, rank.parse().unwrap(), millis(limit))
                    }
                    _ => me().acquire(role),
                };
                return Ok(or_dash(self.role.insert(tenure?).epoch()));
            }
            [awaited @ ("yield" | "end")] => loop {
                match self.role.as_mut().unwrap().wait(Duration::from_millis(50)) {
                    Standing::Yielding(reason) if awaited == "yield" => return Ok(reason.clone()),
                    Standing::Ended(reason) => return Ok(reason.clone()),
                    _ => {}
                }
            },
            ["release"] => self.role.take().unwrap().release()?,
            ["crowd"] => return Ok(crowd(&self.agent, me()).to_string()),
            _ => panic!("{words:?}"),
        }
        Ok(String::new())
    }

    fn next(&mut self) -> Result<String, Error> {
        match self.watch.as_mut().unwrap().next_event()?.change {
            Change::Role(it) => {
                let (host, id) = (or_dash(it.host), or_dash(it.incarnation));
                Ok(format!(
                    "role {} {host} {id} {}",
                    it.role,
                    or_dash(it.epoch)
                ))
            }
            change => change
                .report()
                .map_or_else(|| self.next(), |it| Ok(show(it))),
        }
    }
}

fn show(it: Report) -> String {
    let (verdict, host, id) = (
        it.verdict.as_str(),
        or_dash(it.host),
        or_dash(it.incarnation),
    );
    [verdict, &it.member, &host, &id, &it.cause, &it.reason].join(" ")
}

fn crowd(agent: &Agent, me: &Membership) -> usize {
    let is_well = || -> Result<bool, Error> {
        me.extend(Duration::from_secs(60))?;
        Ok(me.heartbeat()? && !agent.check(me.name(), None)?.is_dead())
    };
    std::thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(is_well));
        let outcomes = threads.map(|thread| thread.join().unwrap());
        outcomes.iter().filter(|it| matches!(it, Ok(true))).count()
    })
}

fn kind(error: &Error) -> &'static str {
    match error {
        Error::Slow | Error::NotGranted(_) => "timeout",
        Error::NotGated(_) => "not-gated",
        Error::Refused(_) => "refused",
        Error::Ended { .. } => "ended",
        Error::Garbled(_) => "protocol",
        _ => "unavailable",
    }
}

fn millis(word: &str) -> Duration {
    Duration::from_millis(word.parse().unwrap())
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
