//! The URL of `--lease`. An error never quotes it, since it might hold a password.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

const FORMS: &str = "--lease takes etcd://HOST:PORT,HOST:PORT/PREFIX, the same with etcds:// for \
                     TLS, or kubernetes://NAMESPACE";
const ETCD_PORT: u16 = 2379;
const ETCD_PREFIX: &str = "safetimer";
/// The lease duration of Kubernetes' own components, and controller-runtime's default.
const USUAL_CLIENT_GO: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq)]
pub enum Address {
    Etcd {
        tls: bool,
        /// Each as HOST:PORT.
        endpoints: Vec<String>,
        prefix: String,
    },
    Kubernetes {
        namespace: String,
        /// The shortest lease duration of the client-go candidates, if there may be any.
        client_go: Option<Duration>,
    },
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").context(FORMS)?;
        ensure!(
            !rest.contains('@'),
            "--lease must not hold credentials, which every user can read in a command line; give \
             --lease-user and --lease-password-file"
        );
        let scheme = scheme.to_ascii_lowercase();
        let (rest, query) = match rest.split_once('?') {
            Some((rest, query)) if scheme == "kubernetes" => (rest, Some(query)),
            _ => (rest, None),
        };
        ensure!(!rest.contains(['?', '#']), "{FORMS}, with no query");
        ensure!(!rest.contains("://"), "{FORMS}, with the scheme only once");
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.trim_matches('/');
        match scheme.as_str() {
            scheme @ ("etcd" | "etcds") => Ok(Self::Etcd {
                tls: scheme == "etcds",
                endpoints: authority.split(',').map(endpoint).collect::<Result<_>>()?,
                prefix: format!("/{}", if path.is_empty() { ETCD_PREFIX } else { path }),
            }),
            "kubernetes" => {
                ensure!(
                    path.is_empty() && is_dns_label(authority),
                    "kubernetes:// takes only a namespace, of lower-case letters, digits and \
                     hyphens; the Lease is named after --role, and --lease-server names a server"
                );
                Ok(Self::Kubernetes {
                    namespace: authority.into(),
                    client_go: query.map_or(Ok(Some(USUAL_CLIENT_GO)), client_go)?,
                })
            }
            _ => bail!(FORMS),
        }
    }
}

fn client_go(query: &str) -> Result<Option<Duration>> {
    const WRONG: &str = "after its namespace, kubernetes:// takes only ?client-go=none, or the \
                         shortest lease duration of the client-go candidates in whole seconds \
                         from 2s, as in ?client-go=30s";
    let value = query.strip_prefix("client-go=").context(WRONG)?;
    if value == "none" {
        return Ok(None);
    }
    let seconds = value.strip_suffix('s').and_then(|it| it.parse().ok());
    let seconds: u32 = seconds.filter(|it| *it >= 2).context(WRONG)?;
    Ok(Some(Duration::from_secs(seconds.into())))
}

fn endpoint(text: &str) -> Result<String> {
    const WRONG: &str = "an endpoint of --lease is HOST or HOST:PORT, with an IPv6 address in \
                         brackets and a port from 1 to 65535";
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().context(WRONG)?),
        None => (text, ETCD_PORT),
    };
    let in_name = |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it);
    let sound = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(in_name),
    };
    ensure!(sound && port != 0, WRONG);
    Ok(format!("{host}:{port}"))
}

pub fn is_dns_label(text: &str) -> bool {
    let allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    (1..=63).contains(&text.len()) && text.chars().all(allowed) && text.trim_matches('-') == text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_and_the_prefix_have_defaults() {
        let etcd = |tls, endpoints: &[&str], prefix: &str| Address::Etcd {
            tls,
            endpoints: endpoints.iter().map(|it| it.to_string()).collect(),
            prefix: prefix.into(),
        };
        assert_eq!(
            Address::parse("etcd://a, b:1,[::1]/").unwrap(),
            etcd(false, &["a:2379", "b:1", "[::1]:2379"], "/safetimer")
        );
        assert_eq!(
            Address::parse("ETCDS://[::1]:7/x/y/").unwrap(),
            etcd(true, &["[::1]:7"], "/x/y")
        );
    }

    #[test]
    fn a_client_go_candidate_is_expected_unless_the_url_rules_it_out() {
        for (query, seconds) in [
            ("", Some(15)),
            ("?client-go=2s", Some(2)),
            ("/?client-go=137s", Some(137)),
            ("?client-go=none", None),
        ] {
            let expected = Address::Kubernetes {
                namespace: "apps".into(),
                client_go: seconds.map(Duration::from_secs),
            };
            let url = format!("kubernetes://apps{query}");
            assert_eq!(Address::parse(&url).unwrap(), expected);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "hunter2",
            "zookeeper://hunter2",
            "etcd://root:hunter2@a",
            "etcd://a?password=hunter2",
            "etcd://a:hunter2",
            "etcd://a,etcd://hunter2",
            "etcd://",
            "etcd://a,",
            "etcd://::1",
            "etcd://a:0",
            "kubernetes://",
            "kubernetes://Apps",
            "kubernetes://apps/hunter2",
            "kubernetes://apps?token=hunter2",
            "kubernetes://apps?client-go=hunter2",
            "kubernetes://apps?client-go=1s",
            "kubernetes://apps?client-go=15",
            "kubernetes://apps?",
            "etcd://a?client-go=none",
        ] {
            let error = Address::parse(url).expect_err(url);
            assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
        }
    }
}
