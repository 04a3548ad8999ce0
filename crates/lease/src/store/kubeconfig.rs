//! Finding a cluster's address and credentials, and errors that do not give them away.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Config, Error};
use safetimer_supervisor::lease::Options;

use super::connection::{check_file, root_cause};

pub async fn load(options: &Options) -> Result<Config> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let in_pod = variable("KUBERNETES_SERVICE_HOST").is_some() && options.context.is_none();
    let paths: Vec<PathBuf> = match (&options.kubeconfig, variable("KUBECONFIG")) {
        (Some(path), _) => vec![path.clone()],
        // As kubectl does, it skips the files of the list that do not exist.
        (None, Some(list)) => (std::env::split_paths(&list).filter(|it| it.exists())).collect(),
        (None, None) if in_pod => {
            return Config::incluster().context("cannot use the pod's service account");
        }
        (None, None) => {
            let usual = std::env::home_dir().map(|home| home.join(".kube/config"));
            Vec::from_iter(usual.filter(|it| it.exists()))
        }
    };
    ensure!(
        !paths.is_empty(),
        "found no kubeconfig, in KUBECONFIG or at ~/.kube/config; give --lease-kubeconfig"
    );
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = merged.merge(read(&path)?)?;
    }
    let choice = KubeConfigOptions {
        context: options.context.clone(),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(merged, &choice).await;
    config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
}

fn read(path: &Path) -> Result<Kubeconfig> {
    check_file(path)?;
    Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's message quotes the file.
        KubeconfigError::Parse(error) => {
            let place = error
                .location()
                .map(|at| format!("; see line {}", at.line()));
            let (shown, place) = (path.display(), place.unwrap_or_default());
            anyhow!("{shown} is not a valid kubeconfig{place}")
        }
        other => anyhow!("{other}"),
    })
}

pub fn explain(error: Error) -> anyhow::Error {
    if let Error::Api(status) = &error {
        return anyhow!("{} (HTTP {})", status.message, status.code);
    }
    let first: &(dyn std::error::Error + 'static) = &error;
    let mut chain = std::iter::successors(Some(first), |it| it.source());
    let auth = chain.find_map(|it| match it.downcast_ref() {
        Some(Error::Auth(auth)) => Some(auth),
        _ => it.downcast_ref::<AuthError>(),
    });
    match auth {
        None => anyhow!(root_cause(&error)),
        Some(plain @ (AuthError::ReadTokenFile(..) | AuthError::AuthExecStart(_))) => {
            anyhow!("{plain}")
        }
        // The others quote a plugin's environment or output.
        Some(_) => anyhow!("the kubeconfig's user gave no usable credential; try it with kubectl"),
    }
}
