//! Whether an image's servers have it, so that a wrong URL is said before a machine waits for it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Context, credentials};
use crate::api::{ImageOnHost, ImageSource, ImageState, LibvirtImage, Object};
use crate::fleet::{Download, Origin};
use crate::model::{Key, backoff};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Awaited,
    Available,
    Unavailable(String),
}

/// By LibvirtImage.
#[derive(Default)]
pub struct Checks(Mutex<HashMap<Key, Vec<Check>>>);

impl Checks {
    pub fn forget(&self, image: &Key) {
        self.0.lock().remove(image);
    }
}

/// Asks until the server has the image, or until it is dropped.
struct Check {
    download: Download,
    answer: watch::Receiver<Answer>,
}

impl Check {
    fn start(context: Weak<Context>, image: Key, download: Download) -> Self {
        let (sender, answer) = watch::channel(Answer::Awaited);
        let asked = download.clone();
        tokio::spawn(async move {
            let report = |answer: Answer| {
                let is_news = sender.send_replace(answer.clone()) != answer;
                if let Some(context) = context.upgrade().filter(|_| is_news) {
                    context.queues.images.wake(image.clone());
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

/// The worst answer of the sources that matter. It starts the checks that are missing, and never waits for one.
pub fn answer(context: &Arc<Context>, image: &LibvirtImage, hosts: &[ImageOnHost]) -> Answer {
    let zone_sources =
        image.spec.zones.iter().map(|entry| (format!("the source of zone {}", entry.zone), &entry.source));
    let sources = std::iter::once(("the source".to_owned(), &image.spec.source)).chain(zone_sources);
    let downloads: Vec<_> =
        sources.filter_map(|(name, source)| Some((name, source, download(context, image, source)?))).collect();

    let mut all_checks = context.source_checks.0.lock();
    let checks = all_checks.entry(image.key()).or_default();
    let unproven: Vec<_> = downloads.iter().filter(|(_, source, _)| is_unproven(image, source, hosts)).collect();
    // A good answer is kept, so that a host that comes and goes does not have the server asked each time.
    checks.retain(|check| match *check.answer.borrow() {
        Answer::Available => downloads.iter().any(|(.., download)| *download == check.download),
        _ => unproven.iter().any(|(.., download)| *download == check.download),
    });

    let mut worst = Answer::Available;
    for (name, _, download) in unproven {
        let answer = match checks.iter().find(|check| check.download == *download) {
            Some(check) => check.answer.borrow().clone(),
            None => {
                checks.push(Check::start(Arc::downgrade(context), image.key(), download.clone()));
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

/// Whether the server's answer matters: none of the source's hosts has the image, or is getting it.
fn is_unproven(image: &LibvirtImage, source: &ImageSource, hosts: &[ImageOnHost]) -> bool {
    let is_served = |host: &ImageOnHost| match host.state {
        ImageState::Present => true,
        ImageState::Downloading => host.message.is_some(),
        _ => false,
    };
    let users: Vec<_> = hosts.iter().filter(|host| image.spec.source_in(&host.zone) == source).collect();
    if users.is_empty() { !hosts.iter().any(is_served) } else { !users.into_iter().any(is_served) }
}

/// `None` for a staged volume.
pub fn download(context: &Context, image: &LibvirtImage, source: &ImageSource) -> Option<Download> {
    let architecture = image.spec.architecture.unwrap_or_default();
    let (origin, secret) = match (&source.http, &source.oci) {
        (Some(http), _) => (Origin::Http { url: http.url.clone(), digest: http.digest() }, &http.credentials_ref),
        (_, Some(oci)) => (Origin::Oci { reference: oci.reference.clone(), architecture }, &oci.credentials_ref),
        _ => return None,
    };
    Some(Download { origin, credentials: credentials::read(context, secret.as_ref()).map(Option::unwrap_or_default) })
}
