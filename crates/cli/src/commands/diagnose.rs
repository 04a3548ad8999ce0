//! `safetimer diagnose`.

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_options: &Options, _places: &crate::arguments::Places) -> anyhow::Result<u8> {
    anyhow::bail!("`diagnose` is not built yet")
}
