//! Whether an image's servers have it, so that a wrong URL is said before a machine waits for it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::services::Services;
use super::trigger::{Trigger, Triggers};
use crate::api::latest::LibvirtImage;
use crate::api::{ImageOnHost, ImageSource, ImageState, Object};
use crate::fleet::{Download, Origin, Original, Supply};
use crate::model::{Key, backoff};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// What a server has said of an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Awaited,
    Available,
    Unavailable(String),
}

/// The checks that are under way or have succeeded, by LibvirtImage.
#[derive(Default)]
pub(super) struct SourceChecks(Mutex<HashMap<Key, Vec<Check>>>);

/// One of an image's sources that has a server.
struct Remote<'a> {
    /// A message calls it this.
    name: String,
    source: &'a ImageSource,
    download: Download,
}

impl SourceChecks {
    pub(super) fn forget(&self, image: &Key) {
        self.0.lock().remove(image);
    }

    /// Gives the worst answer of the sources that matter. It starts the checks that are missing, and waits for none.
    pub(super) fn answer(&self, services: &Services, image: &LibvirtImage, hosts: &[ImageOnHost]) -> Answer {
        let remotes = remotes_of(services, image);
        let unproven: Vec<_> = remotes.iter().filter(|remote| is_unproven(image, remote.source, hosts)).collect();
        let mut all_checks = self.0.lock();
        let checks = all_checks.entry(image.key()).or_default();
        // A good answer is kept, so that a host that comes and goes does not have the server asked each time.
        checks.retain(|check| match *check.answer.borrow() {
            Answer::Available => remotes.iter().any(|remote| remote.download == check.download),
            _ => unproven.iter().any(|remote| remote.download == check.download),
        });

        let mut worst = Answer::Available;
        for Remote { name, download, .. } in unproven {
            let answer = match checks.iter().find(|check| check.download == *download) {
                Some(check) => check.answer.borrow().clone(),
                None => {
                    checks.push(Check::start(services.triggers.clone(), image.key(), download.clone()));
                    Answer::Awaited
                }
            };
            worst = match (worst, answer) {
                (first @ Answer::Unavailable(_), _) | (first, Answer::Available) => first,
                (_, Answer::Unavailable(cause)) => Answer::Unavailable(format!("{name} cannot be downloaded: {cause}")),
                (_, Answer::Awaited) => Answer::Awaited,
            };
        }
        worst
    }
}

fn remotes_of<'a>(services: &Services, image: &'a LibvirtImage) -> Vec<Remote<'a>> {
    let mut sources = vec![("the source".to_owned(), &image.spec.source)];
    sources.extend(image.spec.zones.iter().map(|entry| (format!("the source of zone {}", entry.zone), &entry.source)));
    let remote = |(name, source)| Some(Remote { name, source, download: download(services, image, source)? });
    sources.into_iter().filter_map(remote).collect()
}

/// Asks a server until it has the image, or until this is dropped.
struct Check {
    download: Download,
    answer: watch::Receiver<Answer>,
}

impl Check {
    fn start(triggers: Triggers, image: Key, download: Download) -> Self {
        let (sender, answer) = watch::channel(Answer::Awaited);
        let asked = download.clone();
        tokio::spawn(async move {
            let report = |answer: Answer| {
                if sender.send_replace(answer.clone()) != answer {
                    triggers.send(Trigger::ImageSource(image.clone()));
                }
            };
            tokio::select! {
                () = sender.closed() => {}
                () = keep_asking(&asked, report) => {}
            }
        });
        Self { download, answer }
    }
}

async fn keep_asking(download: &Download, report: impl Fn(Answer)) {
    let mut failures = 0;
    while let Err(cause) = download.check().await {
        report(Answer::Unavailable(cause));
        failures += 1;
        sleep(backoff(FIRST_RETRY, LONGEST_RETRY, failures)).await;
    }
    report(Answer::Available);
}

/// A server's answer matters only while none of the source's hosts has the image, or is getting it.
fn is_unproven(image: &LibvirtImage, source: &ImageSource, hosts: &[ImageOnHost]) -> bool {
    let is_served = |host: &ImageOnHost| match host.state {
        ImageState::Present => true,
        ImageState::Downloading => host.message.is_some(),
        _ => false,
    };
    let users: Vec<_> = hosts.iter().filter(|host| image.spec.source_in(&host.zone) == source).collect();
    if users.is_empty() { !hosts.iter().any(is_served) } else { !users.into_iter().any(is_served) }
}

/// Gives `None` for a staged volume.
pub(super) fn supply(services: &Services, image: &LibvirtImage, source: &ImageSource) -> Option<Supply> {
    match image.spec.original(source) {
        Some((volume, digest)) => {
            Some(Supply::Hosts(Original { name: volume.name.clone(), digest: digest.to_owned() }))
        }
        None => download(services, image, source).map(Supply::Server),
    }
}

/// Gives `None` for a source that has no server.
fn download(services: &Services, image: &LibvirtImage, source: &ImageSource) -> Option<Download> {
    let architecture = image.spec.architecture.unwrap_or_default();
    let (origin, secret) = match (&source.http, &source.oci) {
        (Some(http), _) => (Origin::Http { url: http.url.clone(), digest: http.digest() }, &http.credentials_ref),
        (_, Some(oci)) => (Origin::Oci { reference: oci.reference.clone(), architecture }, &oci.credentials_ref),
        _ => return None,
    };
    Some(Download { origin, credentials: services.credentials(secret.as_ref()).map(Option::unwrap_or_default) })
}
