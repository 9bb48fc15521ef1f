//! Where an image comes from, and whether its server has it.

use anyhow::{Context, Result, anyhow};
use reqwest::Response;
use url::Url;

use super::http::{self, Client, Login, Part};
use super::limits;
use super::registry::Repository;
use crate::guest::redact::{self, MESSAGE_LIMIT};
use crate::hypervisor::Credentials;
use crate::model::Architecture;

/// An origin is a file on a web server, or an image in a registry. A digest pins either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Http { url: String, digest: String },
    Oci { reference: String, architecture: Architecture },
}

/// A download has all that is needed to fetch an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    pub origin: Origin,
    /// The error is the name of a Secret that does not exist.
    pub credentials: Result<Credentials, String>,
}

impl Download {
    /// Asks the server whether it has the image, without downloading it. The error is fit for a status.
    pub async fn check(&self) -> Result<(), String> {
        http::within(limits::PACE.window, self.ask_server()).await.map_err(|error| status_message(&error))
    }

    async fn ask_server(&self) -> Result<()> {
        let credentials = self.credentials()?;
        match &self.origin {
            Origin::Http { url, .. } => {
                let file = WebFile::new(url, credentials)?;
                exists(|part| file.send(part)).await
            }
            Origin::Oci { reference, architecture } => {
                let (repository, layers) = Repository::open(reference, *architecture, credentials).await?;
                let largest = layers.iter().max_by_key(|layer| layer.size).context("the image has no layers")?;
                exists(|part| repository.blob(largest, part)).await.context("the image's largest layer")
            }
        }
    }

    pub(super) fn credentials(&self) -> Result<&Credentials> {
        self.credentials.as_ref().map_err(|name| anyhow!("Secret {name} is not in the provider's namespace"))
    }
}

async fn exists<Answer: Future<Output = Result<Response>>>(send: impl Fn(Part) -> Answer) -> Result<()> {
    if send(Part::Head).await.is_ok_and(|response| response.status().is_success()) {
        return Ok(());
    }
    // Not every server takes HEAD, and a URL that is signed for GET never does.
    http::successful(send(Part::FirstByte).await?)?;
    Ok(())
}

/// Makes an error fit for a status. A parser's error can quote what the server sent.
pub(crate) fn status_message(error: &anyhow::Error) -> String {
    redact::one_line(&format!("{error:#}"), MESSAGE_LIMIT)
}

/// This is a file on a web server, with the login for it.
pub(crate) struct WebFile {
    client: Client,
    url: Url,
    login: Login,
}

impl WebFile {
    pub(crate) fn new(url: &str, credentials: &Credentials) -> Result<Self> {
        let url = Url::parse(url).context("http.url")?;
        Ok(Self { client: Client::new(credentials)?, url, login: Login::of(credentials).unwrap_or_default() })
    }

    pub(crate) async fn send(&self, part: Part) -> Result<Response> {
        self.client.send(&self.url, part, &self.login).await
    }
}
