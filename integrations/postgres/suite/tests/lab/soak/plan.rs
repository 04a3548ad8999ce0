//! What a round will do. It follows from the seed alone, and names hosts only by their parts.

use std::fmt::{self, Display};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Crash,
    FreezeHost,
    FreezeServer,
    FreezePostmaster,
    KillPostmaster,
    Partition,
    /// Only what the target sends is lost.
    OneWayPartition,
    /// A partition that heals by itself, after so many ms.
    Blip(u64),
    /// In kbit/s, towards the target.
    SlowLink(u32),
    FullDisk,
    /// In MB. The largest are more than the primary keeps for a standby that is away.
    WalBurst(u32),
    StopUnit,
    StopAgent,
    KillAgent,
    Maintenance,
    Switchover,
    Typo,
    AlterSystem(&'static str),
    PgCtl(&'static str),
    TerminateSenders,
    CancelBackends,
    /// An order that the recipe must refuse while the unit runs.
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// The primary at the start of the round.
    Primary,
    /// One of the other database hosts, counting round them.
    Standby(usize),
    /// The host that was last promoted in this round, or else the first standby.
    Successor,
    /// The last standby, if there is no witness.
    Witness,
    /// Between the primary and one other host, counting round them.
    Link(usize),
    Everything,
}

pub struct Strike {
    /// After the last strike, or after the last wave was healed.
    pub delay: Duration,
    pub harm: Harm,
    pub target: Target,
}

/// Faults that overlap, and are healed together.
pub struct Wave {
    pub strikes: Vec<Strike>,
    pub hold: Duration,
}

/// A pair of faults, and sometimes a third while hosts are rejoining.
pub struct Plan(pub Vec<Wave>);

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        let first = match random.u8(..100) {
            ..80 => (deposing(random), Target::Primary),
            // Between two incarnations of the keeper, these could be obeyed.
            80..84 => {
                let order = pick(random, &["force", "clone", "init"]);
                (Harm::Refused(order), database(random))
            }
            _ => any(random),
        };
        let second = match first {
            (Harm::Refused(_), _) => (deposing(random), Target::Primary),
            _ => any(random),
        };
        let offset = millis(random, 0..1500);
        let mut waves = vec![wave(random, &[(Duration::ZERO, first), (offset, second)])];
        if random.u8(..5) == 0 {
            let victim = pick(random, &[Target::Primary, Target::Successor]);
            let third = (millis(random, 0..2000), (deposing(random), victim));
            waves.push(wave(random, &[third]));
        }
        Self(waves)
    }
}

fn wave(random: &mut Rng, strikes: &[(Duration, (Harm, Target))]) -> Wave {
    let strike = |&(delay, (harm, target))| Strike {
        delay,
        harm,
        target,
    };
    // The long holds outlast the recipe's patience with a standby.
    let hold = match random.u8(..10) {
        0 => 3000..9000,
        _ => 500..1800,
    };
    Wave {
        strikes: strikes.iter().map(strike).collect(),
        hold: millis(random, hold),
    }
}

/// A harm that costs a primary its role.
fn deposing(random: &mut Rng) -> Harm {
    match random.u8(..24) {
        ..5 => Harm::Crash,
        5..7 => Harm::FreezeHost,
        7 => Harm::FreezeServer,
        8 => Harm::FreezePostmaster,
        9 => Harm::KillPostmaster,
        10..13 => Harm::Partition,
        13 => Harm::OneWayPartition,
        14..17 => Harm::StopUnit,
        17 => Harm::StopAgent,
        18 => Harm::KillAgent,
        19 => Harm::Maintenance,
        20..23 => Harm::Switchover,
        _ => Harm::PgCtl(pick(random, &["stop", "stop -m immediate", "restart"])),
    }
}

fn any(random: &mut Rng) -> (Harm, Target) {
    const SETTINGS: [&str; 4] = [
        "synchronous_commit = off",
        "synchronous_commit = local",
        "synchronous_standby_names = ''",
        "synchronous_standby_names = 'nobody'",
    ];
    const OF_ANY_HOST: [Harm; 5] = [
        Harm::Crash,
        Harm::FreezeHost,
        Harm::Partition,
        Harm::StopAgent,
        Harm::KillAgent,
    ];
    let link = Target::Link(random.usize(..12));
    let serving = pick(random, &[Target::Primary, Target::Successor]);
    match random.u8(..32) {
        ..8 => (deposing(random), database(random)),
        8..10 => (pick(random, &OF_ANY_HOST), Target::Witness),
        10 => (pick(random, &OF_ANY_HOST), Target::Everything),
        11..14 => (
            pick(random, &[Harm::Partition, Harm::OneWayPartition]),
            link,
        ),
        14..17 => {
            let targets = [database(random), link, Target::Everything];
            (Harm::Blip(random.u64(50..800)), pick(random, &targets))
        }
        17..20 => (
            Harm::SlowLink(pick(random, &[200, 2000, 20000])),
            database(random),
        ),
        20..23 => (Harm::FullDisk, database(random)),
        23 | 24 => (Harm::WalBurst(pick(random, &[8, 24, 48, 160])), serving),
        25 | 26 => (Harm::Typo, database(random)),
        27 | 28 => (Harm::AlterSystem(pick(random, &SETTINGS)), serving),
        29 => (Harm::PgCtl("reload"), database(random)),
        30 => (Harm::TerminateSenders, serving),
        _ => (Harm::CancelBackends, serving),
    }
}

fn database(random: &mut Rng) -> Target {
    let standby = Target::Standby(random.usize(..12));
    pick(random, &[Target::Primary, standby, Target::Successor])
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn millis(random: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}

impl Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut steps = Vec::new();
        for wave in &self.0 {
            for strike in &wave.strikes {
                let (delay, harm, target) = (strike.delay.as_millis(), strike.harm, strike.target);
                steps.push(format!("+{delay} {harm:?} {target:?}"));
            }
            steps.push(format!("+{} heal", wave.hold.as_millis()));
        }
        out.write_str(&steps.join(", "))
    }
}
