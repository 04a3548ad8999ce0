//! The arguments and the output of `safetimer compare` and `safetimer trend`.

pub mod compare;
mod input;
mod output;
pub mod trend;
