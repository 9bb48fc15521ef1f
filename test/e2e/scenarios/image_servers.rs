//! Image servers that are slow, broken or hostile.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use crate::harness::web::{Registry, WebServer};
use crate::harness::*;

fn prefetch(lab: &Lab, name: &str, source: Value) {
    lab.create(IMAGE, name, json!({"spec": {"source": source, "distribution": "Prefetch"}}));
}

fn checksum_of_copy(host: &Host) -> String {
    let copy = host.path("pool").join(&host.volumes()[0]);
    format!("sha256:{}", sh(&format!("sha256sum <{} | cut -d' ' -f1", copy.display())))
}

/// Serves `file` at the URL that it gives, and tells the offset of each GET. The first gets only `first_part` bytes,
/// and its connection is cut once the returned sender is dropped.
fn serve_with_a_break(file: Vec<u8>, first_part: usize) -> (String, mpsc::Receiver<usize>, mpsc::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/disk.raw", listener.local_addr().unwrap());
    let (tell, offsets) = mpsc::channel();
    let (hold, held) = mpsc::channel();
    let mut held = Some(held);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let range = request.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
            let (offset, length) = (range.map_or(0, |start| start.parse().unwrap()), file.len());
            let _ = write!(
                client,
                "HTTP/1.1 206 OK\r\nConnection: close\r\nContent-Length: {}\r\nContent-Range: bytes {offset}-{}/{length}\r\n\r\n",
                length - offset,
                length - 1
            );
            if request.first().is_some_and(|line| line.starts_with("GET")) {
                let _ = tell.send(offset);
                let _ = client.write_all(if offset == 0 { &file[..first_part] } else { &file[offset..] });
                if let Some(held) = held.take() {
                    // On a thread of its own, so that a second download would be answered and seen.
                    std::thread::spawn(move || {
                        let _ = held.recv();
                        drop(client);
                    });
                }
            }
        }
    });
    (url, offsets, hold)
}

#[test]
fn a_missing_image_is_said_when_it_is_made_and_costs_no_write_until_it_appears() {
    let (lab, web, registry) = (Lab::start(), WebServer::start(), Registry::start(false));
    lab.add_host("a", 1, json!({}));
    let url = format!("http://{}/moved/late?signature={MARKER}", web.address);
    lab.create(IMAGE, "late", json!({"spec": {"source": {"http": {"url": url, "checksum": "0".repeat(64)}}}}));
    let reference = registry.reference(&json!({"digest": format!("sha256:{}", "0".repeat(64))}));
    lab.create(IMAGE, "unknown", json!({"spec": {"source": {"oci": {"reference": reference}}}}));
    let said = ["late", "unknown"].map(|name| lab.wait_reason(IMAGE, name, "TransferFailed", "404 Not Found"));
    assert!(!ready_message(&said[0]).contains(MARKER));

    let version = || lab.get(IMAGE, "late")["metadata"]["resourceVersion"].clone();
    wait_until_eq(|| lab.get(IMAGE, "late")["status"]["hosts"][0]["state"].clone(), "Absent");
    let (at_rest, asked) = (version(), web.requests_for("late"));
    lab.start_manager(&[]);
    wait_for("two more tries", || if web.requests_for("late") >= asked + 2 { Ok(()) } else { Err(String::new()) });
    assert_eq!(version(), at_rest);

    web.sh("head -c 1M /dev/urandom >late");
    assert_eq!(lab.wait_ready(IMAGE, "late")["status"]["readyHosts"], "0/1");
    assert_eq!(web.sh("grep -c 'GET /late .* 20[06] ' access.log || true"), "0");
}

#[test]
fn an_image_that_a_host_has_stays_ready_without_its_server() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    lab.add_host("a", 1, json!({}));
    web.sh("head -c 1M /dev/urandom >disk.raw");
    let source = web.source("disk.raw");
    prefetch(&lab, "first", source.clone());
    lab.wait_ready(IMAGE, "first");
    drop(web);
    lab.create(IMAGE, "second", json!({"spec": {"source": source}}));
    assert_eq!(lab.wait_ready(IMAGE, "second")["status"]["readyHosts"], "1/1");
    lab.provision("m", json!({"image": "second"}));
}

#[test]
fn two_managers_fetch_a_copy_once_although_its_download_stalls_and_breaks() {
    let (lab, web) = (Lab::without_manager(), WebServer::start());
    lab.start_manager(&["--namespace", &lab.namespace]);
    let _other = Manager::start(&format!("{}-other", lab.namespace), &["--namespace", "default"], &[]);
    let host = lab.add_ssh_host("a", json!({}));
    web.sh("head -c 8M /dev/urandom >disk.raw");
    let (url, offsets, hold) = serve_with_a_break(std::fs::read(web.sh("realpath disk.raw")).unwrap(), 4 << 20);
    prefetch(&lab, "os", json!({"http": {"url": url, "checksum": web.checksum("disk.raw")}}));
    // The writer counts in the file's third line. By nine, a file that showed no life would have been taken over.
    wait_for("the ninth stamp", || {
        let copy = host.volumes().first().map(|name| std::fs::read(host.path("pool").join(name)).unwrap());
        let head = String::from_utf8_lossy(copy.as_deref().and_then(|copy| copy.get(..512)).unwrap_or_default());
        let stamps = head.lines().nth(2).and_then(|count| count.parse().ok()).unwrap_or(0);
        if stamps >= 9 { Ok(()) } else { Err(head.into_owned()) }
    });
    drop(hold);
    lab.wait_ready(IMAGE, "os");
    assert_eq!(offsets.try_iter().collect::<Vec<_>>(), [0, 4 << 20]);
    assert_eq!((host.volumes().len(), checksum_of_copy(&host)), (2, web.checksum("disk.raw")));
}

#[test]
fn a_transfer_stops_short_when_something_else_fills_the_pool() {
    let (lab, web) = (Lab::start(), WebServer::start());
    let host = lab.boot_host("a");
    host.add_pool("small", "200M");
    lab.register("a", &host, 1, json!({"storagePools": [{"name": "default", "pool": "small"}]}));
    web.sh("head -c 40M /dev/urandom >disk.raw");
    prefetch(&lab, "os", web.source("slow/disk.raw"));
    wait_until_eq(|| host.sh("find /run/small -type f -size +1M").lines().count(), 1);
    host.sh("fallocate -l 150M /run/small/theirs");
    // What is left would hold the image, but not with the headroom.
    lab.wait_reason(IMAGE, "os", "TransferFailed", "too full");
    assert_eq!(host.sh("ls /run/small"), "theirs");
}

#[test]
fn the_disk_of_a_container_disk_is_the_one_that_its_last_layer_leaves() {
    let (lab, registry) = (Lab::start(), Registry::start(false));
    let host = lab.add_host("a", 1, json!({}));
    registry.sh("mkdir disk; head -c 4M /dev/urandom >disk/os.img; tar czf old.tgz disk
         head -c 1M /dev/urandom >disk/os.img; tar --format=pax -czf new.tgz ./disk
         mkdir -p more/disk; cp disk/os.img more/disk/second.img; tar czf second.tgz -C more disk");
    let source = |layers| {
        let image = registry.push(layers, "application/vnd.oci.image.layer.v1.tar+gzip");
        json!({"oci": {"reference": registry.reference(&image)}})
    };
    prefetch(&lab, "replaced", source(&["old.tgz", "new.tgz"]));
    lab.wait_ready(IMAGE, "replaced");
    assert_eq!(checksum_of_copy(&host), format!("sha256:{}", registry.sh("sha256sum <disk/os.img | cut -d' ' -f1")));
    prefetch(&lab, "two", source(&["old.tgz", "second.tgz"]));
    lab.wait_reason(IMAGE, "two", "TransferFailed", "/disk/second.img and /disk/os.img");
}
