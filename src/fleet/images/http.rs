//! Requests to a server that is not trusted.
//!
//! An error names a server by its host and port alone, and no error page is read: a URL can hold a signature in
//! any of its parts, and object stores repeat it in their error pages.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{ACCEPT, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use super::limits;
use crate::hypervisor::Credentials;
use crate::model::Bytes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const USER_AGENT: &str = concat!("capi-libvirt/", env!("CARGO_PKG_VERSION"));

/// A login says how a request proves who sends it.
#[derive(Clone, Default)]
pub(super) enum Login {
    #[default]
    Anonymous,
    Password {
        user: String,
        password: String,
    },
    Token(String),
}

impl Login {
    /// Reads the keys `username` and `password` of a Secret.
    pub(super) fn of(credentials: &Credentials) -> Option<Self> {
        let text = |key: &str| {
            let value = credentials.get(key)?;
            Some(String::from_utf8_lossy(&value.0).trim_end_matches(['\r', '\n']).to_owned())
        };
        Some(Self::Password { user: text("username")?, password: text("password")? })
    }
}

/// A part says what a request asks of a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Head,
    FirstByte,
    /// The request is for everything from this offset on.
    From(u64),
    /// The request is for a document of one of these media types.
    Document(&'static str),
}

/// The server was not reached, so it has seen nothing of the request.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {server}: {cause}")]
pub(super) struct NoConnection {
    server: String,
    cause: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{server} answered {status}")]
struct BadStatus {
    server: String,
    status: StatusCode,
}

/// The client trusts a Secret's authorities beside the system's, and follows redirects by rules of its own.
pub(super) struct Client(reqwest::Client);

impl Client {
    pub(super) fn new(credentials: &Credentials) -> Result<Self> {
        let authorities = match credentials.get("ca.crt") {
            Some(pem) => reqwest::Certificate::from_pem_bundle(&pem.0).context("the Secret's ca.crt")?,
            None => Vec::new(),
        };
        let builder = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            // reqwest would pass a signed URL on to the next server, as the referrer.
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_merge(authorities);
        Ok(Self(builder.build()?))
    }

    /// Follows redirects, and gives the last answer whatever its status. Only the origin of `url` sees the login.
    pub(super) async fn send(&self, url: &Url, part: Part, login: &Login) -> Result<Response> {
        let mut next = url.clone();
        for _ in 0..=limits::REDIRECTS {
            let login = if next.origin() == url.origin() { login } else { &Login::Anonymous };
            let response = self.send_once(&next, part, login).await?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let Some(location) = response.headers().get(LOCATION) else { return Ok(response) };
            let target = next.join(&String::from_utf8_lossy(location.as_bytes())).ok().filter(is_web_url);
            next = target.with_context(|| format!("{} redirects to what is no http or https URL", server(&next)))?;
        }
        bail!("{} redirects more than {} times", server(url), limits::REDIRECTS)
    }

    async fn send_once(&self, url: &Url, part: Part, login: &Login) -> Result<Response> {
        let method = if part == Part::Head { Method::HEAD } else { Method::GET };
        let request = self.0.request(method, url.clone());
        let request = match part {
            Part::Head | Part::From(0) => request,
            Part::FirstByte => request.header(RANGE, "bytes=0-0"),
            Part::From(offset) => request.header(RANGE, format!("bytes={offset}-")),
            Part::Document(types) => request.header(ACCEPT, types),
        };
        let request = match login {
            Login::Anonymous => request,
            Login::Password { user, password } => request.basic_auth(user, Some(password)),
            Login::Token(token) => request.bearer_auth(token),
        };
        request.send().await.map_err(|error| {
            let server = server(url);
            if error.is_dns() {
                // The resolver's own words waver, and each change would be a status write.
                NoConnection { server, cause: "the name does not resolve".to_owned() }.into()
            } else if error.is_connect() {
                NoConnection { server, cause: cause(error) }.into()
            } else {
                anyhow!("{server} gave no answer: {}", cause(error))
            }
        })
    }
}

pub(super) fn is_web_url(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Returns the host, and the port if it is not the usual one.
pub(super) fn server(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    match url.port() {
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    }
}

/// Returns the innermost cause, which has no URL in it.
pub(super) fn cause(error: reqwest::Error) -> String {
    anyhow!(error.without_url()).root_cause().to_string()
}

/// Turns an answer whose status is no success into an error.
pub(super) fn successful(response: Response) -> Result<Response> {
    let status = response.status();
    ensure!(status.is_success(), BadStatus { server: server(response.url()), status });
    Ok(response)
}

/// Reads the whole body of a successful answer. `what` names it in errors.
pub(super) async fn document(response: Response, what: &str, limit: Bytes) -> Result<Vec<u8>> {
    let mut response = successful(response)?;
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| anyhow!("{what} broke off: {}", cause(error)))? {
        ensure!((content.len() + chunk.len()) as u64 <= limit.0, "{what} is larger than the limit of {limit}");
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}

/// Fails if `work` takes longer than `limit`.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => bail!("the server is too slow: its answer took more than {limit:?}"),
    }
}
