use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

use super::server::{Asked, Reply, Server};
use super::*;
use crate::fleet::images::layers::tests::layer;
use crate::guest::redact::MESSAGE_LIMIT;
use crate::hypervisor::Credentials;
use crate::model::{Sensitive, hex};

const SECRET: &str = "hunter2";
const EAGER: Pace = Pace { pause: Duration::from_millis(1), ..limits::PACE };

fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", hex(&Sha256::digest(content)))
}

fn disk() -> Vec<u8> {
    (0..25_000u32).flat_map(u32::to_le_bytes).collect()
}

fn web(server: &Server) -> Download {
    let url = format!("http://me:{SECRET}@{}/{SECRET}/disk?signature={SECRET}", server.address);
    Download { origin: Origin::Http { url, digest: digest_of(&disk()) }, credentials: Ok(Credentials::new()) }
}

fn runtime() -> Runtime {
    #[allow(deprecated, reason = "the manager uses this provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

fn read_into(download: &Download, pace: Pace, cancel: CancellationToken, write: Writer<'_>) -> Result<()> {
    let runtime = runtime();
    let company = Company { gatherings: &Default::default(), expected: 0 };
    Source { download, company, runtime: runtime.handle().clone(), cancel, progress: &drop }.read_at(pace, write)
}

fn fetch_at(pace: Pace, download: &Download) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    let result = read_into(download, pace, CancellationToken::new(), &mut |disk| {
        disk.read_to_end(&mut content)?;
        Ok(())
    });
    result.map(|()| content).map_err(|error| format!("{error:#}"))
}

fn fetch(download: &Download) -> Result<Vec<u8>, String> {
    fetch_at(EAGER, download)
}

fn check(download: &Download) -> Result<(), String> {
    runtime().block_on(download.check())
}

/// No error may be long, or hold a secret.
#[track_caller]
fn assert_fails<T>(result: Result<T, String>, words: &str) {
    let error = result.err().expect("it succeeded");
    assert!(error.contains(words), "{words:?} is not in {error:?}");
    assert!(error.len() <= MESSAGE_LIMIT && !error.contains(SECRET), "{error}");
}

/// Honours `Range`, and hangs up after `count` bytes.
fn serve_part(asked: &Asked, reply: &mut Reply, file: &[u8], count: usize) -> io::Result<()> {
    reply.part(if asked.offset() == 0 { 200 } else { 206 }, file, asked.offset(), count)
}

#[derive(Default)]
struct Registry(BTreeMap<String, Vec<u8>>);

impl Registry {
    fn add(&mut self, content: Vec<u8>) -> Value {
        let descriptor = json!({"digest": digest_of(&content), "size": content.len()});
        self.0.insert(digest_of(&content), content);
        descriptor
    }

    fn add_json(&mut self, document: Value) -> Value {
        self.add(document.to_string().into_bytes())
    }

    fn add_image(&mut self, layers: Vec<Vec<u8>>) -> Value {
        let layers: Vec<_> = layers.into_iter().map(|layer| self.add(layer)).collect();
        self.add_json(json!({"layers": layers}))
    }

    /// `answer` is given the manifest or blob that was asked for, which is empty if there is none.
    fn serve(
        self,
        image: &Value,
        answer: impl Fn(&Asked, &mut Reply, &[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> (Server, Download) {
        let server = Server::start(move |asked, reply| {
            let content = self.0.get(asked.path.rsplit('/').next().unwrap());
            answer(asked, reply, content.map_or(&[], Vec::as_slice))
        });
        let reference = format!("{}/disks@{}", server.address, image["digest"].as_str().unwrap());
        let origin = Origin::Oci { reference, architecture: Architecture::Amd64 };
        (server, Download { origin, credentials: Ok(Credentials::new()) })
    }

    fn serve_well(self, image: &Value) -> (Server, Download) {
        self.serve(image, |_, reply, content| reply.whole(if content.is_empty() { 404 } else { 200 }, content))
    }
}

fn artifact(
    answer: impl Fn(&Asked, &mut Reply, &[u8]) -> io::Result<()> + Send + Sync + 'static,
) -> (Server, Download) {
    let mut registry = Registry::default();
    let image = registry.add_image(vec![disk()]);
    registry.serve(&image, answer)
}

fn is_blob(asked: &Asked) -> bool {
    asked.path.contains("/blobs/")
}

fn challenge(asked: &Asked, reply: &mut Reply) -> io::Result<()> {
    let realm = format!("http://{}/token?account={SECRET}", asked.header("host").unwrap());
    reply.head(401, &[format!(r#"WWW-Authenticate: Bearer realm="{realm}",service="lab""#)])
}

#[test]
fn a_broken_download_goes_on_where_it_was() {
    let server = Server::start(|asked, reply| serve_part(asked, reply, &disk(), 10_000));
    assert_eq!(fetch(&web(&server)), Ok(disk()));
    let offsets: Vec<_> = server.asked().iter().map(Asked::offset).collect();
    assert_eq!(offsets, (0..100_000).step_by(10_000).collect::<Vec<_>>());
}

#[test]
fn a_download_outlasts_silence_and_a_server_that_is_away() {
    let server = Server::start(|asked, reply| match asked.number {
        0 => serve_part(asked, reply, &disk(), 10_000).and_then(|()| reply.stall()),
        1 => reply.whole(503, b""),
        2 => Ok(()),
        _ => serve_part(asked, reply, &disk(), usize::MAX),
    });
    assert_eq!(fetch_at(Pace { silence: Duration::from_millis(300), ..EAGER }, &web(&server)), Ok(disk()));
}

#[test]
fn a_server_that_ignores_range_works_unless_it_keeps_breaking() {
    let server = Server::start(|asked, reply| reply.part(200, &disk(), 0, 40_000 * (asked.number + 1)));
    assert_eq!(fetch(&web(&server)), Ok(disk()));
    let server = Server::start(|_, reply| reply.part(200, &disk(), 0, 40_000));
    assert_fails(fetch(&web(&server)), "broke off 6 times, and the server cannot resume it");
}

#[test]
fn a_download_that_goes_on_with_other_bytes_fails() {
    let then = |rest: fn(&Asked, &mut Reply) -> io::Result<()>| {
        let server = Server::start(move |asked, reply| match asked.number {
            0 => serve_part(asked, reply, &disk(), 10_000),
            _ => rest(asked, reply),
        });
        fetch(&web(&server))
    };
    assert_fails(then(|asked, reply| serve_part(asked, reply, &[1; 100_000], usize::MAX)), "wrong checksum");
    assert_fails(then(|_, reply| reply.part(206, &disk(), 20_000, usize::MAX)), "at another place");
    assert_fails(then(|_, reply| reply.whole(416, b"")), "wrong checksum");
    assert_fails(then(|_, reply| reply.whole(403, b"")), "403 Forbidden");
}

#[test]
fn a_blob_is_resumed_with_a_new_token_when_the_old_one_has_expired() {
    let valid_token = AtomicUsize::new(0);
    let (server, download) = artifact(move |asked, reply, content| {
        let token = valid_token.load(Ordering::Relaxed).to_string();
        if asked.path.starts_with("/token") {
            assert!(asked.path.ends_with("&scope=repository%3Adisks%3Apull&service=lab"));
            return reply.whole(200, json!({"access_token": token}).to_string().as_bytes());
        }
        if asked.header("authorization") != Some(&format!("Bearer {token}")) {
            return challenge(asked, reply);
        }
        valid_token.fetch_add(usize::from(is_blob(asked)), Ordering::Relaxed);
        serve_part(asked, reply, content, 60_000)
    });
    assert_eq!(fetch(&download), Ok(disk()));
    assert_eq!(server.asked().last().unwrap().offset(), 60_000);
}

#[test]
fn a_server_below_the_least_rate_is_given_up() {
    let hasty = Pace { window: Duration::from_millis(300), ..EAGER };
    let dripping = Server::start(|asked, reply| serve_part(asked, reply, &disk(), 1));
    let silent = Server::start(|_, reply| reply.stall());
    let stalled = Server::start(|asked, reply| serve_part(asked, reply, &disk(), 1).and_then(|()| reply.stall()));
    let (_, stalled_manifest) =
        artifact(|_, reply, content| reply.part(200, content, 0, 1).and_then(|()| reply.stall()));
    for download in [web(&dripping), web(&silent), web(&stalled), stalled_manifest] {
        assert_fails(fetch_at(hasty, &download), "the server is too slow");
    }
}

#[test]
fn a_download_ends_when_it_is_cancelled_although_its_server_is_silent() {
    let cancel = CancellationToken::new();
    let server = Server::start({
        let cancel = cancel.clone();
        move |_, reply| {
            cancel.cancel();
            reply.stall()
        }
    });
    let error = read_into(&web(&server), EAGER, cancel, &mut |_| Ok(())).unwrap_err();
    assert_eq!(error.to_string(), "the image is no longer wanted");
}

#[test]
fn nothing_that_a_web_server_sends_is_endless() {
    let skippable_frame = [&[0x50, 0x2a, 0x4d, 0x18, 0, 0, 1, 0][..], &[0; 65_536]].concat();
    let frames = Server::start(move |_, reply| reply.endless(200, b"", &skippable_frame));
    assert_fails(fetch(&web(&frames)), "longer than what it unpacks to");
    let huge = Server::start(|_, reply| reply.head(200, &[format!("Content-Length: {}", 1u64 << 40)]));
    assert_fails(fetch(&web(&huge)), "larger than the limit of 256Gi");
    let error_page = Server::start(|_, reply| reply.endless(500, b"", SECRET.as_bytes()));
    assert_fails(fetch(&web(&error_page)), "answered 500 Internal Server Error");
    let circle = Server::start(|asked, reply| reply.redirect(&asked.path));
    assert_fails(fetch(&web(&circle)), "redirects more than 10 times");
    assert_eq!(circle.asked().len(), 11);
}

#[test]
fn nothing_that_a_registry_sends_is_endless() {
    let filler = [b' '; 65_536];
    let (_, manifest) = artifact(move |_, reply, _| reply.endless(200, b"{", &filler));
    assert_fails(fetch(&manifest), "the manifest is larger than the limit of 4Mi");
    let (_, error_page) = artifact(|_, reply, _| reply.endless(500, b"", SECRET.as_bytes()));
    assert_fails(fetch(&error_page), "answered 500");
    let (_, token) = artifact(move |asked, reply, _| match asked.path.starts_with("/token") {
        true => reply.endless(200, b"{", &filler),
        false => challenge(asked, reply),
    });
    assert_fails(fetch(&token), "asking for a token: the answer is larger than the limit of 1Mi");

    let mut registry = Registry::default();
    let image = registry.add_image(vec![layer(&["disk/os=1"])]);
    let (_, padding) = registry.serve(&image, |asked, reply, content| match is_blob(asked) {
        true => reply.endless(200, content, &[0; 65_536]),
        false => reply.whole(200, content),
    });
    assert_fails(fetch(&padding), "sends more than the file's 2048 bytes");
}

#[test]
fn padding_that_the_manifest_allows_for_is_limited_too() {
    let mut registry = Registry::default();
    let image = registry.add_json(json!({"layers": [{"digest": digest_of(b""), "size": 1u64 << 36}]}));
    let (_, download) = registry.serve(&image, |asked, reply, content| match is_blob(asked) {
        true => reply.endless(200, &layer(&["disk/os=1"]), &[0; 65_536]),
        false => reply.whole(200, content),
    });
    assert_fails(fetch(&download), "more than 64Mi follow the end");
}

#[test]
fn a_manifest_that_is_wrong_or_over_a_limit_is_refused() {
    let layer = json!({"digest": digest_of(b""), "size": 1});
    let cases = [
        (json!({"layers": vec![layer; 129]}), "129 layers, and the limit is 128"),
        (json!({"layers": []}), "no layers"),
        (json!({"layers": [{"digest": digest_of(b""), "size": u64::MAX}]}), "larger than the limit of 256Gi"),
        (json!({"layers": [{"digest": "sha256:../../other", "size": 1}]}), "does not have 64 hex digits"),
        (json!({"layers": "long ".repeat(100_000)}), "the manifest cannot be read"),
        (json!({"manifests": [{"digest": "", "platform": {"architecture": "s390x"}}]}), "no image for amd64"),
        (json!({"fsLayers": []}), "neither an image nor an index"),
    ];
    for (manifest, words) in cases {
        let mut registry = Registry::default();
        let image = registry.add_json(manifest);
        assert_fails(fetch(&registry.serve_well(&image).1), words);
    }
    let (_, swapped) = artifact(|_, reply, _| reply.whole(200, br#"{"layers": []}"#));
    assert_fails(fetch(&swapped), "the manifest: wrong checksum");
}

#[test]
fn indexes_are_followed_to_their_limit() {
    let behind = |indexes| {
        let mut registry = Registry::default();
        let mut image = registry.add_image(vec![disk()]);
        for _ in 0..indexes {
            image["platform"] = json!({"os": "linux", "architecture": "amd64"});
            let other = json!({"digest": "", "platform": {"os": "windows", "architecture": "amd64"}});
            image = registry.add_json(json!({"manifests": [other, image]}));
        }
        fetch(&registry.serve_well(&image).1)
    };
    assert_eq!(behind(3), Ok(disk()));
    assert_fails(behind(4), "more than 3 indexes");
}

#[test]
fn layers_are_checked_and_those_that_are_hidden_are_not_downloaded() {
    let layers = || vec![layer(&["disk/a=old"]), layer(&["disk/.wh..wh..opq", "disk/b=new"]), layer(&["etc/c=1"])];
    let mut registry = Registry::default();
    let image = registry.add_image(layers());
    let (server, download) = registry.serve_well(&image);
    assert_eq!(fetch(&download), Ok(b"new".to_vec()));
    assert_eq!(server.asked().iter().filter(|asked| is_blob(asked)).count(), 2);

    let mut registry = Registry::default();
    let image = registry.add_image(layers());
    registry.0.insert(digest_of(&layers()[2]), layer(&["etc/c=2"]));
    assert_fails(fetch(&registry.serve_well(&image).1), "wrong checksum");
}

#[test]
fn no_error_has_the_signature_of_a_redirect() {
    let refusing = Server::start(|asked, reply| reply.whole(403, asked.path.as_bytes()));
    let hanging_up = Server::start(|_, _| Ok(()));
    let breaking = Server::start(|_, reply| reply.part(200, &disk(), 0, 1000));
    let cases = [
        (format!("http://me:{SECRET}@{}", refusing.address), "answered 403 Forbidden"),
        (format!("https://{}", refusing.address), "cannot connect to 127.0.0.1"),
        (format!("http://{}", hanging_up.address), "gave no answer"),
        (format!("http://{}", breaking.address), "broke off"),
        (format!("ftp://{}", refusing.address), "no http or https URL"),
    ];
    for (target, words) in cases {
        let location = format!("{target}/{SECRET}/blob?signature={SECRET}");
        let (server, download) = artifact(move |asked, reply, content| match content.starts_with(b"{") {
            true => reply.whole(200, content),
            false => reply.redirect(&format!("{location}&from={}", asked.number)),
        });
        assert_fails(fetch(&download), words);
        assert_fails(fetch(&web(&server)), words);
    }
}

#[test]
fn a_redirect_carries_neither_the_password_nor_the_signed_url_to_another_server() {
    let other = Server::start(|asked, reply| match asked.number {
        0 => reply.redirect("/again"),
        _ => reply.whole(200, &disk()),
    });
    let location = format!("http://{}/", other.address);
    let first = Server::start(move |asked, reply| reply.redirect(if asked.number == 0 { "/own" } else { &location }));
    let account = ["username", "password"].map(|key| (key.to_owned(), Sensitive(SECRET.into())));
    assert_eq!(fetch(&Download { credentials: Ok(account.into()), ..web(&first) }), Ok(disk()));
    assert!(first.asked().iter().all(|asked| asked.header("authorization").is_some()));
    assert!(other.asked().iter().all(|asked| asked.header("authorization").or(asked.header("referer")).is_none()));
}

#[test]
fn lack_of_room_keeps_its_type() {
    let mut registry = Registry::default();
    let image = registry.add_image(vec![layer(&["disk/os=1"])]);
    let server = Server::start(|_, reply| reply.whole(200, &disk()));
    for download in [web(&server), registry.serve_well(&image).1] {
        let full = &mut |_: &mut dyn Read| Err(NoRoom { pool: "default".into() }.into());
        assert!(read_into(&download, EAGER, CancellationToken::new(), full).unwrap_err().is::<NoRoom>());
    }
}

#[test]
fn a_check_downloads_nothing_and_names_what_is_wrong() {
    let methods = |server: &Server| server.asked().into_iter().map(|asked| asked.method).collect::<Vec<_>>();
    let well = Server::start(|_, reply| reply.head(200, &[]));
    assert_eq!((check(&web(&well)), methods(&well)), (Ok(()), vec!["HEAD".to_owned()]));

    let signed_for_get = Server::start(|asked, reply| reply.head(if asked.method == "GET" { 206 } else { 403 }, &[]));
    assert_eq!(check(&web(&signed_for_get)), Ok(()));
    assert_eq!(signed_for_get.asked()[1].header("range"), Some("bytes=0-0"));

    for (status, words) in [(404, "404 Not Found"), (401, "401 Unauthorized")] {
        assert_fails(check(&web(&Server::start(move |_, reply| reply.head(status, &[])))), words);
        assert_fails(check(&artifact(move |_, reply, _| reply.head(status, &[])).1), words);
    }
    assert_fails(check(&Download { credentials: Err("web".into()), ..web(&well) }), "Secret web is not in");

    let (registry, download) = artifact(|_, reply, content| reply.whole(200, content));
    assert_eq!((check(&download), methods(&registry)), (Ok(()), vec!["GET".to_owned(), "HEAD".to_owned()]));
    let (_, blobless) = artifact(|asked, reply, content| reply.whole(if is_blob(asked) { 404 } else { 200 }, content));
    assert_fails(check(&blobless), "largest layer");
}
