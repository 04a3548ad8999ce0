//! The client libraries. Each passes the same suite, through its driver in `clients/conformance`.

mod agent;
pub mod driver;
mod mock;
mod real;
mod supervision;

macro_rules! conformance {
    ($($language:ident),*) => {$(
        mod $language {
            conformance!(@tests $language:
                real::the_three_calls_and_watch,
                real::a_role_is_held_handed_over_and_lost,
                real::the_example_runs,
                mock::a_bad_agent_gives_an_error_in_bounded_time,
                mock::what_a_later_agent_adds_is_skipped_and_never_dead,
                mock::an_extension_counts_from_the_call,
                mock::a_role_ends_with_its_connection
            );
        }
    )*};
    (@tests $language:ident: $($module:ident::$test:ident),*) => {$(
        #[test]
        fn $test() -> anyhow::Result<()> {
            super::$module::$test(&super::driver::Kit::unpack(stringify!($language))?)
        }
    )*};
}

conformance!(c, go, java, python, rust);

/// It is linked statically, where the C driver is linked to the shared library.
#[test]
fn the_cpp_example_runs() -> anyhow::Result<()> {
    real::the_example_runs(&driver::Kit::unpack("cpp")?)
}
