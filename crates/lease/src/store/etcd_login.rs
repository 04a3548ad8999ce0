//! Connecting to etcd. The files are read for each connection, so that they can be rotated.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions};
use safetimer_supervisor::lease::Options;

use super::connection::{check_file, root_cause};

pub struct Login {
    options: Options,
    tls: bool,
}

impl Login {
    pub fn new(options: &Options, tls: bool) -> Result<Self> {
        let login = Self {
            tls: tls || options.ca.is_some() || options.cert.is_some(),
            options: options.clone(),
        };
        login.settings()?;
        Ok(login)
    }

    pub fn url(&self, endpoint: &str) -> String {
        format!("{}://{endpoint}", if self.tls { "https" } else { "http" })
    }

    pub async fn connect(&self, url: &str) -> Result<Client> {
        (Client::connect([url], Some(self.settings()?)).await).map_err(explain)
    }

    fn settings(&self) -> Result<ConnectOptions> {
        let options = &self.options;
        // A member that is cut off from its leader then refuses at once.
        let mut settings = ConnectOptions::new().with_require_leader(true);
        if let (Some(user), Some(file)) = (&options.user, &options.password_file) {
            settings = settings.with_user(user, password(file).context("--lease-password-file")?);
        }
        if !self.tls {
            return Ok(settings);
        }
        let mut tls = match &options.ca {
            Some(ca) => {
                let ca = pem(ca, "CERTIFICATE").context("--lease-ca")?;
                TlsOptions::new().ca_certificate(Certificate::from_pem(ca))
            }
            None => TlsOptions::new().with_native_roots(),
        };
        if let (Some(cert), Some(key)) = (&options.cert, &options.key) {
            let cert = pem(cert, "CERTIFICATE").context("--lease-cert")?;
            let key = pem(key, "PRIVATE KEY").context("--lease-key")?;
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        Ok(settings.with_tls(tls))
    }
}

pub fn explain(error: Error) -> anyhow::Error {
    anyhow!(match &error {
        Error::GRpcStatus(status) => match std::error::Error::source(status) {
            Some(source) => root_cause(source),
            None => status.message().into(),
        },
        Error::TransportError(error) => root_cause(error),
        _ => error.to_string(),
    })
}

/// Its lines, however an editor saved it, without the empty ones.
fn lines(path: &Path) -> Result<Vec<String>> {
    check_file(path)?;
    let shown = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
    let (text, _, garbled) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !garbled,
        "{shown} is not text in UTF-8, or in UTF-16 with a byte order mark"
    );
    let filled = text.split(['\r', '\n']).filter(|it| !it.trim().is_empty());
    Ok(filled.map(Into::into).collect())
}

fn password(path: &Path) -> Result<String> {
    let only = <[String; 1]>::try_from(lines(path)?).ok();
    let [password] =
        only.with_context(|| format!("{} must hold the password on one line", path.display()))?;
    Ok(password)
}

fn pem(path: &Path, label: &str) -> Result<String> {
    let (lines, shown) = (lines(path)?, path.display());
    let text: String = lines.iter().flat_map(|it| [it.trim(), "\n"]).collect();
    ensure!(
        text.contains(&format!("{label}-----")),
        "{shown} has no {label} in PEM form"
    );
    ensure!(
        !text.contains("ENCRYPTED PRIVATE KEY") && !text.contains("4,ENCRYPTED"),
        "{shown} is encrypted; give a copy with no passphrase"
    );
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        password(file.path())
    }

    #[test]
    fn a_password_reads_the_same_however_it_was_saved() {
        let utf16 = b"\xff\xfep\0 \0\xe9\0\r\0\n\0";
        for saved in ["p é".as_bytes(), "\u{feff}p é\r\n\r\n".as_bytes(), utf16] {
            assert_eq!(read(saved).unwrap(), "p é");
        }
    }

    #[test]
    fn an_unclear_password_is_refused_and_not_shown() {
        for saved in [&b""[..], b"hunter2\nmore\n", b"hunter2\xe9"] {
            assert!(!format!("{:#}", read(saved).unwrap_err()).contains("hunter2"));
        }
    }
}
