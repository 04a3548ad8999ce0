//! What a node passes on in an upgrade. The rest starts afresh, as after a restart, which can only
//! delay a verdict or a claim.

use crate::{Birth, Candidacy, Claim, Ledger, Member, Stand};

/// A running member of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct MemberSnapshot {
    pub birth: Birth,
    pub candidacy: Option<Candidacy>,
    /// The claim by which it holds its role.
    pub claim: Option<Claim>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NodeSnapshot {
    /// This includes the locals. Of the dead of one name, the newest comes last.
    pub known: Vec<(Member, Option<Stand>)>,
    pub locals: Vec<MemberSnapshot>,
    /// As it is on the disk.
    pub ledger: Ledger,
    pub maintenance: bool,
}
