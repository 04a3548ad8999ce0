//! The rules that a run can go without, and the property that each one upholds.

use std::fmt;
use std::str::FromStr;

use safetimer_weakened::{Rule, Safeguard};

use crate::Property;
use crate::faults::Fault;
use crate::profile::Profile;
use crate::quorum::Partition;
use crate::world::Part;

/// A rule of the protocol core, or one that the agent or the kernel keeps. The latter are
/// described by what happens without them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Core(Safeguard),
    /// A member speaks until its agent gets round to stopping it.
    Gate,
    /// An ending is left for the watchers to find by silence.
    Goodbye,
    /// A successful `send()` counts as proof.
    ProofOfDeparture,
    /// A heartbeat is stamped when the agent reads it.
    StampInKernel,
    /// A barrier is looped back inside the host, past the receive rings.
    BarrierFromOutside,
    /// A change of carrier is no evidence of loss.
    CarrierIsLoss,
    /// An overflow of the kernel's events to the agent goes unreported.
    BacklogIsLoss,
    /// A starting agent says goodbye for its predecessor's gates without shutting them.
    ShutOnRestart,
    /// A packet from a host with another configuration is counted.
    OneConfiguration,
    /// A packet with the wrong tag is counted.
    Authentication,
}

impl Removal {
    /// Those that play a part under the rule.
    pub fn under(rule: Rule) -> Vec<Self> {
        let shared = [
            Self::Gate,
            Self::Goodbye,
            Self::ShutOnRestart,
            Self::OneConfiguration,
            Self::Authentication,
        ];
        let only_sent = [
            Self::ProofOfDeparture,
            Self::StampInKernel,
            Self::BarrierFromOutside,
            Self::CarrierIsLoss,
            Self::BacklogIsLoss,
        ];
        let core = Safeguard::ALL
            .iter()
            .filter(|(_, rules)| rules.contains(&rule));
        let outside = only_sent.into_iter().filter(|_| rule == Rule::Sent);
        let core = core.map(|(safeguard, _)| Self::Core(*safeguard));
        core.chain(outside).chain(shared).collect()
    }

    /// Whether a seed is worth running in search of the harm. It only saves time.
    pub(crate) fn may_show_in(self, profile: &Profile) -> bool {
        use Safeguard::*;
        let has = |fault| profile.faults.contains(&fault);
        let timing = profile.timing;
        let suited = match self {
            Self::Core(ShutBeforeGoodbye) => {
                profile.stalls_between_steps(Part::HeartbeatThread) && has(Fault::Exit)
            }
            Self::Core(AllowForDrift) => timing.drift > timing.timeout / 10,
            Self::Core(ClaimCapsLease) => has(Fault::Cut(Partition::Rolling)),
            Self::Core(AllowForTrip) => {
                has(Fault::Cut(Partition::Rolling)) && profile.patience.is_zero()
            }
            Self::Core(TokenOnRestart) => profile.patience > timing.timeout && has(Fault::Restart),
            Self::Core(AdoptUnderLease | TokenOnChange | SealBeforeVerdict | WaitAfterOutage) => {
                profile.patience > timing.timeout
            }
            Self::Core(BlankAbstains) => has(Fault::LostLedger),
            Self::Core(AddressesExclude) => profile.shared_addresses,
            Self::Core(ForceOutranksEpochs | GiveWayToForce | ForceKeepsHold) => has(Fault::Force),
            Self::Core(
                WaitForHosts | JointCountsNew | JointLeaseIsLess | MajorityCloses
                | ClosedRefusesOld | WaitOutOldLeases | FloorFromOld | MutedStayBehind
                | BlankHasNoVote,
            ) => has(Fault::Change),
            _ if profile.changes => false,
            _ if profile.is_quorum() => true,
            Self::Core(SilenceSinceClaim) => timing.network_delay > timing.overdue(),
            Self::Core(CountFromBefore) => has(Fault::Stall(Part::Proofs)),
            Self::Core(SilentBeforeBarrier | FreshNonce) => has(Fault::Stall(Part::Ring(0))),
            Self::CarrierIsLoss => has(Fault::LinkDown),
            _ => true,
        };
        suited && !profile.crowded
    }

    /// The harm that must follow from the removal. A lesser symptom does not count as a catch.
    pub fn breaks(self) -> Property {
        use Safeguard::*;
        match self {
            Self::Core(BornClosed | FreshLookup) | Self::BacklogIsLoss => Property::NameAccuracy,
            Self::Core(OwnDeadline) => Property::GateObeys,
            Self::Core(Tombstones | FreshAppeal) => Property::Finality,
            Self::Core(FreshHeartbeat) | Self::Goodbye => Property::Completeness,
            Self::Core(DeferToStandbys) => Property::Deference,
            Self::Core(FixedOrder | WaitAfterOutage | DeafFallsSilent | WaitForHosts) => {
                Property::Availability
            }
            Self::Core(
                FreshClaim | SilenceSinceClaim | TakeUnderLease | HoldersNeverYield
                | YieldWithdraws | QuietStart | ClaimCapsLease | OneOccupant | QuietSlots
                | AddressesExclude,
            ) => Property::SingleHolding,
            Self::Core(
                EpochAfterWin | EpochOnMajority | TellOnlyStored | BlankAbstains | FloorFromOld
                | ForceOutranksEpochs,
            ) => Property::EpochsGrow,
            _ => Property::Accuracy,
        }
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Core(safeguard) => format!("{safeguard:?}"),
            outside => format!("{outside:?}"),
        })
    }
}

impl FromStr for Removal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut all, sent) = (Self::under(Rule::Quorum), Self::under(Rule::Sent));
        all.retain(|removal| !sent.contains(removal));
        all.extend(sent);
        let mut names = all.iter().map(Self::to_string);
        let found = names.position(|name| name.eq_ignore_ascii_case(text));
        found.map(|place| all[place]).ok_or_else(|| {
            let names = Vec::from_iter(all.iter().map(Self::to_string));
            format!("the safeguards are {}", names.join(", "))
        })
    }
}
