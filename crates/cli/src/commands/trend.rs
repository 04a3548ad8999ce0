//! `safetimer trend`.

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_options: &Options) -> anyhow::Result<u8> {
    anyhow::bail!("`trend` is not built yet")
}
