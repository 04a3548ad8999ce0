//! The PostgreSQL under test, which `integrations/postgres/deps` has installed.

use std::path::Path;

pub fn major() -> String {
    std::env::var("POSTGRES_VERSION").unwrap_or_else(|_| "15".into())
}

/// Where Debian has the programs.
pub fn bin() -> String {
    format!("/usr/lib/postgresql/{}/bin", major())
}

/// A script that puts them there if they are from elsewhere, for a private mount namespace.
pub fn provide() -> String {
    if Path::new(&bin()).join("postgres").exists() {
        return "true".into();
    }
    let source = format!("/var/cache/safetimer-tests/postgresql/{}", major());
    format!(
        "mount -t tmpfs -o mode=755 tmpfs /usr/lib/postgresql && ln -s {source} /usr/lib/postgresql"
    )
}
