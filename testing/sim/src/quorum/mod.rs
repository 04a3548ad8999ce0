//! The parts of the model that only the `quorum` rule has.

mod changes;
mod disk;
mod fabric;
mod operator;
mod profile;
mod voter;

pub use changes::Files;
pub use disk::{Disk, Write};
pub use fabric::{Fabric, Partition};
pub use operator::{Operation, draw_candidacy};
