//! `safetimer compare`.

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_options: &Options) -> anyhow::Result<u8> {
    anyhow::bail!("`compare` is not built yet")
}
