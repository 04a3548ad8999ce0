//! The lab's harness, and what only this package can add to it.

pub use safetimer_lab::cluster::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");

/// Makes the tests `NAME::quorum` and `NAME::sent` of each function, which takes the rule.
macro_rules! under_both_rules {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn quorum() -> anyhow::Result<()> {
                super::$name("quorum")
            }

            #[test]
            fn sent() -> anyhow::Result<()> {
                super::$name("sent")
            }
        }
    )+};
}
pub(crate) use under_both_rules;
