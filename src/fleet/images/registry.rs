//! The pulling half of the OCI distribution protocol. The crates for it read a server's answers whole, however long.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_auth::ChallengeRef;
use oci_spec::distribution::Reference;
use parking_lot::Mutex;
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::digest::Checksum;
use super::http::{self, Client, Login, NoConnection, Part};
use super::limits;
use crate::hypervisor::Credentials;
use crate::model::{Architecture, hex};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

/// This is an image's manifest, which has `layers`, or an index, which has `manifests`.
#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Layer>>,
    manifests: Option<Vec<IndexEntry>>,
}

/// A layer is a blob that a manifest names.
#[derive(Deserialize)]
pub(super) struct Layer {
    pub digest: String,
    pub size: u64,
}

#[derive(Deserialize)]
struct IndexEntry {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: Option<String>,
}

#[derive(Deserialize)]
struct TokenAnswer {
    token: Option<String>,
    access_token: Option<String>,
}

impl TokenAnswer {
    fn into_token(self) -> Option<String> {
        match self.token {
            Some(token) if !token.is_empty() => Some(token),
            _ => self.access_token,
        }
    }
}

/// A repository is one image's name in a registry, with the login that the registry wants for it.
pub(super) struct Repository {
    client: Client,
    /// The URL ends in `/v2/<name>/`.
    base: Url,
    name: String,
    account: Login,
    /// This is what the registry last asked for: nothing, the account or a token.
    login: Mutex<Login>,
}

/// Returns the reference with its registry and its digest.
///
/// A tag is looked up only over HTTPS, since nothing else would prove that the answer is the registry's.
pub(super) async fn pin(reference: &str, credentials: &Credentials) -> Result<String> {
    let reference: Reference = reference.parse()?;
    if reference.digest().is_some() {
        return Ok(reference.whole());
    }
    let path = format!("manifests/{}", reference.tag().unwrap_or("latest"));
    let response = match Repository::new(&reference, credentials)?.send(&path, Part::Document(MANIFEST_TYPES)).await {
        Err(error) if error.is::<NoConnection>() => bail!("{error}; a registry without TLS needs NAME@sha256:DIGEST"),
        other => other?,
    };
    let manifest = http::document(response, "the manifest", limits::MANIFEST).await?;
    Ok(format!("{}@sha256:{}", reference.whole(), hex(&Sha256::digest(manifest))))
}

fn base_url(scheme: &str, reference: &Reference) -> Result<Url> {
    let url = format!("{scheme}://{}/v2/{}/", reference.resolve_registry(), reference.repository());
    Url::parse(&url).context("oci.reference")
}

impl Repository {
    fn new(reference: &Reference, credentials: &Credentials) -> Result<Self> {
        let account = Login::of(credentials).or_else(|| pull_secret_entry(credentials, reference.registry()));
        Ok(Self {
            client: Client::new(credentials)?,
            base: base_url("https", reference)?,
            name: reference.repository().to_owned(),
            account: account.unwrap_or_default(),
            login: Mutex::default(),
        })
    }

    /// Finds the image for `architecture`, and gives its layers from the lowest up.
    pub(super) async fn open(
        reference: &str,
        architecture: Architecture,
        credentials: &Credentials,
    ) -> Result<(Self, Vec<Layer>)> {
        let reference: Reference = reference.parse().context("oci.reference")?;
        let digest = reference.digest().context("oci.reference has no digest")?;
        let mut repository = Self::new(&reference, credentials)?;
        let layers = match repository.layers(digest, architecture).await {
            // The digest proves the content, so plain HTTP does no harm as long as no password goes over it.
            Err(secure) if secure.is::<NoConnection>() && credentials.is_empty() => {
                repository.base = base_url("http", &reference)?;
                let layers = repository.layers(digest, architecture).await;
                layers.map_err(|plain| anyhow!("over plain HTTP, {plain:#}; over HTTPS, {secure:#}"))?
            }
            other => other?,
        };
        Ok((repository, layers))
    }

    pub(super) async fn blob(&self, layer: &Layer, part: Part) -> Result<Response> {
        self.send(&format!("blobs/{}", layer.digest), part).await
    }

    async fn layers(&self, digest: &str, architecture: Architecture) -> Result<Vec<Layer>> {
        let mut digest = digest.to_owned();
        for _ in 0..=limits::NESTED_INDEXES {
            match self.manifest(&digest).await? {
                Manifest { layers: Some(layers), manifests: None } => return within_limits(layers),
                Manifest { layers: None, manifests: Some(entries) } => digest = entry_for(entries, architecture)?,
                _ => bail!("the digest names neither an image nor an index"),
            }
        }
        bail!("the image lies behind more than {} indexes", limits::NESTED_INDEXES)
    }

    async fn manifest(&self, digest: &str) -> Result<Manifest> {
        let mut checksum = Checksum::expecting(digest)?;
        let response = self.send(&format!("manifests/{digest}"), Part::Document(MANIFEST_TYPES)).await?;
        let content = http::document(response, "the manifest", limits::MANIFEST).await?;
        checksum.update(&content);
        checksum.verify().context("the manifest")?;
        serde_json::from_slice(&content).context("the manifest cannot be read")
    }

    /// Logs in whenever the registry asks, since a token can expire in the course of a download.
    async fn send(&self, path: &str, part: Part) -> Result<Response> {
        let url = self.base.join(path)?;
        let login = self.login.lock().clone();
        let response = self.client.send(&url, part, &login).await?;
        // A server that the registry redirects to has no claim to the account.
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != url.origin() {
            return Ok(response);
        }
        let login = match self.token_url(&response)? {
            Some(token_url) => self.token(&token_url).await.context("asking for a token")?,
            None => self.account.clone(),
        };
        self.login.lock().clone_from(&login);
        self.client.send(&url, part, &login).await
    }

    /// Returns where to get a token, if that is what `refusal` asks for.
    fn token_url(&self, refusal: &Response) -> Result<Option<Url>> {
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let mut challenges =
            headers.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok()).flatten();
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(None);
        };
        let realm = parameter(&bearer, "realm").and_then(|realm| Url::parse(&realm).ok()).filter(http::is_web_url);
        let mut url = realm.context("the registry asks for a token, and names no URL to get it from")?;
        ensure!(
            url.scheme() == "https" || matches!(self.account, Login::Anonymous),
            "the registry wants the password sent to {} over plain HTTP",
            http::server(&url)
        );
        url.query_pairs_mut().append_pair("scope", &format!("repository:{}:pull", self.name));
        if let Some(service) = parameter(&bearer, "service") {
            url.query_pairs_mut().append_pair("service", &service);
        }
        Ok(Some(url))
    }

    async fn token(&self, url: &Url) -> Result<Login> {
        let response = self.client.send(url, Part::From(0), &self.account).await?;
        let content = http::document(response, "the answer", limits::TOKEN_ANSWER).await?;
        // The parser's error could quote the token.
        let token = serde_json::from_slice(&content).ok().and_then(TokenAnswer::into_token);
        Ok(Login::Token(token.context("the answer holds none")?))
    }
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

/// Returns the digest of the image for `architecture`, and prefers one for Linux. Of several entries that fit, the
/// image specification has a client take the first.
fn entry_for(entries: Vec<IndexEntry>, architecture: Architecture) -> Result<String> {
    let wanted = architecture.to_string();
    let mut first = None;
    for entry in entries {
        let Some(platform) = entry.platform else { continue };
        if platform.architecture != wanted {
            continue;
        }
        if platform.os.as_deref() == Some("linux") {
            return Ok(entry.digest);
        }
        first.get_or_insert(entry.digest);
    }
    first.with_context(|| format!("the index has no image for {architecture}"))
}

fn within_limits(layers: Vec<Layer>) -> Result<Vec<Layer>> {
    ensure!(!layers.is_empty(), "the image has no layers");
    ensure!(
        layers.len() <= limits::LAYERS,
        "the image has {} layers, and the limit is {}",
        layers.len(),
        limits::LAYERS
    );
    let length = layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add);
    ensure!(length <= limits::LENGTH.0, "the image's layers are larger than the limit of {}", limits::LENGTH);
    for layer in &layers {
        Checksum::expecting(&layer.digest).context("the manifest")?;
    }
    Ok(layers)
}

/// Returns the account that a Secret's `.dockerconfigjson` has for `registry`.
fn pull_secret_entry(credentials: &Credentials, registry: &str) -> Option<Login> {
    let config: serde_json::Value = serde_json::from_slice(&credentials.get(".dockerconfigjson")?.0).ok()?;
    let (_, entry) = config["auths"].as_object()?.iter().find(|(name, _)| host_of(name) == host_of(registry))?;
    if let (Some(user), Some(password)) = (entry["username"].as_str(), entry["password"].as_str()) {
        return Some(Login::Password { user: user.to_owned(), password: password.to_owned() });
    }
    let decoded = BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?;
    let pair = String::from_utf8(decoded).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some(Login::Password { user: user.to_owned(), password: password.to_owned() })
}

/// A pull secret names a registry by its host or by a URL.
fn host_of(name: &str) -> &str {
    let address = name.split_once("://").map_or(name, |(_, rest)| rest);
    let host = address.split_once('/').map_or(address, |(host, _)| host);
    host.trim_start_matches("index.")
}
