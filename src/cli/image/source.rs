//! What the user names as an image, pinned to its content.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::api::{HttpSource, ImageSource, OciSource, SecretRef};
use crate::cli::management::Management;
use crate::cli::output::print_stderr;
use crate::fleet::import::{self, LocalFile};
use crate::fleet::{Download, Meter, Origin, pin};
use crate::hypervisor::{Credentials, Hypervisor};
use crate::model::{Architecture, VolumeRef};

#[derive(clap::Args, Default)]
#[group(skip)]
pub(in crate::cli) struct Options {
    /// The SHA-256 or SHA-512 of the file at a URL [default: from SHA256SUMS or SHA512SUMS beside it]
    #[arg(long, value_parser = parse_checksum)]
    pub checksum: Option<String>,
    /// A Secret in the provider's namespace, with the server's login or CA
    #[arg(long, value_name = "SECRET")]
    pub credentials: Option<String>,
}

/// An image whose digest is known.
pub(in crate::cli) enum Pinned {
    Remote { source: Box<ImageSource>, download: Download },
    Local(LocalFile),
}

impl Pinned {
    /// Makes `volume` from the image, through this machine.
    pub(in crate::cli) fn store(&self, host: &dyn Hypervisor, volume: &VolumeRef, meter: Meter<'_>) -> Result<()> {
        match self {
            Self::Remote { download, .. } => import::download(host, volume, download, meter),
            Self::Local(file) => file.store(host, volume, meter),
        }
    }
}

pub(in crate::cli) fn parse_checksum(text: &str) -> Result<String, &'static str> {
    pin::parse_digest(text).ok_or("give the 64 hex digits of a SHA-256, or the 128 of a SHA-512")
}

/// `text` is an http or https URL, `oci://` and a registry's image, or a path.
pub(in crate::cli) async fn pin(
    management: Option<&Management>,
    text: &str,
    options: &Options,
    architecture: Architecture,
) -> Result<Pinned> {
    let mut credentials = Credentials::new();
    if let (Some(management), Some(name)) = (management, &options.credentials) {
        credentials = management.credentials(name).await.context("--credentials")?;
    }
    let credentials_ref = options.credentials.clone().map(|name| SecretRef { name });
    let mut source = ImageSource::default();
    let origin = match text.split_once("://") {
        Some(("http" | "https", _)) => {
            let (url, digest) = pin_url(text, options, &credentials).await?;
            source.http = Some(HttpSource { url: url.clone(), checksum: digest.clone(), credentials_ref });
            Origin::Http { url, digest }
        }
        Some(("oci" | "docker", name)) => {
            ensure!(options.checksum.is_none(), "--checksum is only for a URL; add @sha256:DIGEST to the image's name");
            let reference = pin::pinned_reference(name, &credentials).await?;
            source.oci = Some(OciSource { reference: reference.clone(), credentials_ref });
            Origin::Oci { reference, architecture }
        }
        Some((scheme, _)) => bail!("the source begins with {scheme}://; give http://, https://, oci:// or a file"),
        None => return examine_file(text, options).map(Pinned::Local),
    };
    Ok(Pinned::Remote { source: Box::new(source), download: Download { origin, credentials: Ok(credentials) } })
}

async fn pin_url(text: &str, options: &Options, credentials: &Credentials) -> Result<(String, String)> {
    let url = Url::parse(text).context("the source is no URL")?;
    ensure!(url.password().is_none(), "the URL has a password; put that in a Secret, and give --credentials");
    let digest = match &options.checksum {
        Some(digest) => digest.clone(),
        None => pin::digest_beside(&url, credentials).await?,
    };
    Ok((url.into(), digest))
}

fn examine_file(text: &str, options: &Options) -> Result<LocalFile> {
    let path = Path::new(text);
    ensure!(path.is_file(), "there is no file {text}; a URL begins with https://, and a registry's image with oci://");
    ensure!(options.checksum.is_none() && options.credentials.is_none(), "a file takes no --checksum or --credentials");
    print_stderr(format!("reading {text}"));
    block_in_place(|| LocalFile::examine(path, Meter { cancel: &CancellationToken::new(), progress: &drop }))
}
