//! The users besides root who may run members.

use std::ffi::CString;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

const FORM: &str =
    "`allow` is a list of users and groups, as in allow = [\"hdfs\", \"@ops\", 1000]";

/// Names are looked up at each request, so a host need not have them all, or have them yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allow(Vec<String>);

impl Allow {
    pub(super) fn parse(value: Option<toml::Value>) -> Result<Self> {
        let Some(value) = value else {
            return Ok(Self::default());
        };
        let entry = |value: &toml::Value| {
            let text = match value {
                toml::Value::String(text) => text.trim().to_owned(),
                toml::Value::Integer(id) => u32::try_from(*id).context(FORM)?.to_string(),
                _ => bail!(FORM),
            };
            let name = text.strip_prefix('@').unwrap_or(&text);
            let is_one = !name.is_empty() && !name.contains([',', '*', ':']);
            ensure!(is_one, "{text:?} is not a user or a group; {FORM}");
            Ok(text)
        };
        let entries = value.as_array().context(FORM)?.iter().map(entry);
        entries.collect::<Result<_>>().map(Self)
    }

    /// The entries that mean nobody on this host.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        let is_known = |entry: &str| match entry.strip_prefix('@') {
            Some(name) => group_id(name).is_some(),
            None => user_id(entry).is_some(),
        };
        self.0
            .iter()
            .map(String::as_str)
            .filter(move |it| !is_known(it))
    }

    /// For a caller with these credentials. The agent's own user needs no entry.
    pub fn check(&self, uid: Uid, gid: Gid) -> Result<()> {
        if uid.is_root() || uid == Uid::effective() {
            return Ok(());
        }
        let user = User::from_uid(uid).ok().flatten();
        let name = user.map_or(uid.to_string(), |user| user.name);
        let groups = getgrouplist(&CString::new(&*name)?, gid).unwrap_or(vec![gid]);
        let covers = |entry: &String| match entry.strip_prefix('@') {
            Some(group) => group_id(group).is_some_and(|id| groups.contains(&id)),
            None => user_id(entry) == Some(uid),
        };
        ensure!(
            self.0.iter().any(covers),
            "only root and the users in `allow` may run members. Start `safetimer run` as root, with \
             `--user {name}`, or have root add \"{name}\" to `allow` in safetimer.toml and run \
             `safetimer reload`"
        );
        Ok(())
    }
}

fn user_id(name: &str) -> Option<Uid> {
    let named = || Some(User::from_name(name).ok()??.uid);
    name.parse().map(Uid::from_raw).ok().or_else(named)
}

fn group_id(name: &str) -> Option<Gid> {
    let named = || Some(Group::from_name(name).ok()??.gid);
    name.parse().map(Gid::from_raw).ok().or_else(named)
}
