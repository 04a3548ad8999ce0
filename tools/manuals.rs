//! Man pages and shell completions, from the definitions that parse the command line.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use safetimer::companion;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "safetimer"),
    (Shell::Zsh, "zsh/vendor-completions", "_safetimer"),
    (Shell::Fish, "fish/vendor_completions.d", "safetimer.fish"),
];

/// `share` is laid out like /usr/share.
pub fn write(tools: &Command, share: &Path) -> Result<()> {
    let whole = companion::whole_command_line().mut_subcommands(|listed| {
        match tools.find_subcommand(listed.get_name()) {
            Some(full) => full.clone().display_order(listed.get_display_order()),
            None => listed,
        }
    });
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(whole.clone(), pages)?;
    for (shell, dir, name) in COMPLETIONS {
        fs::create_dir_all(share.join(dir))?;
        let mut file = File::create(share.join(dir).join(name))?;
        clap_complete::generate(shell, &mut public(&whole), "safetimer", &mut file);
    }
    Ok(())
}

/// The generator of completions would offer the hidden commands too.
fn public(whole: &Command) -> Command {
    let shown = whole.get_subcommands().filter(|it| !it.is_hide_set());
    Command::new("safetimer")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments().cloned())
        .subcommands(shown.cloned())
}
