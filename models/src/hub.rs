//! Downloads from the Hugging Face hub, with the variables and the time-out of its Python client.
//!
//! The crate `hf-hub` has neither time-outs nor an offline mode. Its version 0.4 also needs headers
//! that mirrors drop, and its version 1 brings an async runtime and a storage client.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

use crate::progress;

const DEFAULT_TIMEOUT_SECONDS: u32 = 10;

/// Opens a cached copy of the file, or else downloads it. Only what `open` accepts is used or kept,
/// since neither a status nor a length tells a file from a cut one or from a proxy's page.
pub fn fetch<T>(model: &str, file: &str, open: impl Fn(&Path) -> Result<T>) -> Result<T> {
    let home = home()?;
    let hub_cache = path_variable("HF_HUB_CACHE");
    let assets = path_variable("HF_ASSETS_CACHE").or(hub_cache.clone());
    let path = assets.unwrap_or(home.join("assets")).join("onednn-models").join(model).join(file);
    let snapshot = snapshot(&hub_cache.unwrap_or(home.join("hub")), model);
    let copies = snapshot.map(|folder| folder.join(file)).into_iter().chain([path.clone()]);
    for copy in copies.filter(|copy| copy.exists()) {
        match open(&copy) {
            Ok(opened) => return Ok(opened),
            Err(error) => eprintln!("note: not using {}: {error:#}", copy.display()),
        }
    }
    for switch in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
        ensure!(!is_on(switch), "{switch} is set, and there is no sound {}", path.display());
    }

    let folder = path.parent().expect("the path ends in the file's name");
    let cannot_write = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    eprintln!("downloading {file} of {model} to {}", folder.display());
    // This file has no name, so nothing of it is left if the process is killed.
    let mut received = tempfile::tempfile_in(folder).with_context(cannot_write)?;
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{model}/resolve/main/{file}", endpoint.trim_end_matches('/'));
    download(&url, token(&home), &mut received)?;

    let readable = Permissions::from_mode(0o666);
    let mut candidate = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    received.rewind()?;
    io::copy(&mut received, candidate.as_file_mut()).with_context(cannot_write)?;
    open(candidate.path()).context("the server's answer is not that file")?;
    candidate.as_file().sync_all()?;
    candidate.persist(&path)?;
    open(&path)
}

fn download(url: &str, token: Option<String>, to: &mut File) -> Result<()> {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").map(|text| {
        let seconds = text.parse().ok().filter(|&seconds| seconds > 0);
        seconds.with_context(|| format!("HF_HUB_DOWNLOAD_TIMEOUT is {text}, not 1 or more seconds"))
    });
    let seconds = seconds.unwrap_or(Ok(DEFAULT_TIMEOUT_SECONDS))?;
    let explain = |error| match error {
        ureq::Error::Timeout(_) => anyhow!(
            "the server sent nothing for {seconds} s (HF_HUB_DOWNLOAD_TIMEOUT sets that limit)"
        ),
        ureq::Error::StatusCode(status @ (401 | 403)) => {
            anyhow!("the server refused with status {status} (check HF_TOKEN)")
        }
        other => other.into(),
    };

    let mut request = agent(Duration::from_secs(seconds.into())).get(url);
    if let Some(token) = token {
        request = request.header("Authorization", format!("Bearer {}", token.trim()));
    }
    let body = request.call().map_err(explain)?.into_body();
    let bar = progress::bar(body.content_length().unwrap_or(0), "{bytes}/{total_bytes}");
    io::copy(&mut bar.wrap_read(body.into_reader()), to).map_err(|error| explain(error.into()))?;
    Ok(())
}

/// The agent reads the proxy variables itself, `NO_PROXY` among them.
fn agent(timeout: Duration) -> Agent {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider.into());
    Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_per_write(Some(timeout))
        .timeout_per_read(Some(timeout))
        // The hub redirects to itself, which needs the token, and to storage, which must not see it.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .build()
        .new_agent()
}

/// The folder in which the hub's own clients have put the model's main branch.
fn snapshot(hub_cache: &Path, model: &str) -> Option<PathBuf> {
    let folder = hub_cache.join(format!("models--{}", model.replace('/', "--")));
    let commit = fs::read_to_string(folder.join("refs/main")).ok()?;
    Some(folder.join("snapshots").join(commit.trim()))
}

fn token(home: &Path) -> Option<String> {
    let saved = path_variable("HF_TOKEN_PATH").unwrap_or(home.join("token"));
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(saved).ok());
    token.filter(|token| !token.trim().is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

fn home() -> Result<PathBuf> {
    let caches = path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = path_variable("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
    home.context("there is no home folder, and HF_HOME is not set")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A leading `~` is the home folder, as it is for the Python client.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    Some(in_home.unwrap_or(path))
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}
