//! `image build`.

use std::process::{Command, Stdio};

use crate::harness::*;

fn add_build_host(lab: &Lab, name: &str) -> Host {
    lab.add_ssh_host(name, json!({"capacity": {"cpu": 2, "memory": "9Gi"}}))
}

/// Returns the arguments of a build from a disk with this content.
fn build_from(disk: &[u8]) -> String {
    let path = lab_path("cloud-image.raw");
    std::fs::write(&path, disk).unwrap();
    format!("image build os --from {} --kubernetes-version v1.34.3", path.display())
}

#[test]
fn a_build_that_fails_shows_the_console_and_leaves_nothing() {
    let lab = Lab::start();
    lab.add_host("small", 1, json!({}));
    let build = build_from(&[0; 1 << 20]);
    assert_has(&lab.cli(&build).exits(2), "the build needs 2Gi");
    let host = add_build_host(&lab, "a");
    assert_has(&lab.cli(&format!("{build} --network absent")).exits(2), "it has no network absent");

    let said = lab.cli(&build).exits(2);
    assert_has(&said, "check it, and its firmware");
    assert_has(&said, "  | No bootable device");
    assert!(lab.get(IMAGE, "os").is_null());
    host.assert_clean();
}

#[test]
fn an_interrupted_build_cleans_up_and_a_killed_one_is_cleaned_up_by_the_next() {
    let lab = Lab::start();
    let host = add_build_host(&lab, "a");
    const HALT: [u8; 3] = [0xf4, 0xeb, 0xfd];
    let build = build_from(&boot_sector_disk(&HALT));
    let end_with = |name: &str| {
        let child = Command::new(BINARY).args(build.split(' ')).stderr(Stdio::null()).spawn().unwrap();
        let mut build = Daemon(child);
        wait_until_eq(|| host.running().len(), 1);
        signal(build.0.id(), name);
        build.0.wait().unwrap().code()
    };
    assert_eq!(end_with("INT"), Some(2));
    host.assert_clean();

    assert_eq!(end_with("KILL"), None);
    wait_until_eq(|| lab.get(HOST, "a")["status"]["allocated"]["memory"].clone(), "2Gi");
    assert_has(&lab.cli(&format!("{build} --timeout 1s")).exits(2), "longer than --timeout");
    host.assert_clean();
}

mod long {
    use super::add_build_host;
    use crate::harness::web::WebServer;
    use crate::harness::*;

    /// The workers get the image, and what a CNI would give them.
    fn give_to_workers(objects: &mut [Value], image: &str) {
        let network = include_str!("../lab/image/files/etc/cni/net.d/10-bridge.conflist");
        for object in objects {
            if object["kind"] == "LibvirtMachineTemplate" && name_of(object).contains("md-0") {
                object["spec"]["template"]["spec"]["image"] = json!(image);
            } else if object["kind"] == "KubeadmConfigTemplate" {
                let file = json!({"path": "/etc/cni/net.d/10-bridge.conflist", "content": network});
                object["spec"]["template"]["spec"]["files"] = json!([file]);
            }
        }
    }

    #[test]
    fn an_image_without_kubernetes_becomes_a_ready_node_on_another_host() {
        let lab = Lab::start();
        let (builder, other) = (add_build_host(&lab, "a"), add_build_host(&lab, "b"));
        let web = WebServer::start_for_guests();
        let folder = run(&env("LAB"), &["cloud-image"]);
        web.sh(&format!("ln -s {0}/debian.qcow2 {0}/mirror/* .; sha512sum debian.qcow2 >SHA512SUMS", folder.trim()));
        let version = env("LAB_KUBERNETES_VERSION");
        // No name here resolves, so all of it goes through the proxy.
        let built = lab.cli(&format!(
            "image build built --host a --from http://{0}/debian.qcow2 --kubernetes-version {version} \
             --proxy http://me:{MARKER}@{0} --apt-mirror http://mirror.invalid/debian \
             --kubernetes-mirror http://mirror.invalid/kubernetes --registry-mirror http://mirror.invalid",
            web.address
        ));
        println!("{}", built.exits(0));
        let original = text(&lab.get(IMAGE, "built")["spec"]["source"]["volume"]["name"]);
        assert_eq!((builder.volumes(), builder.domains().len(), builder.logs().len()), (vec![original.clone()], 0, 0));
        let path = builder.virsh(&format!("vol-path --pool default {original}"));
        let traces = builder.sh(&format!("grep -ac {MARKER} {} || true", path.trim()));
        assert_eq!(traces.trim(), "0", "the proxy's password is in the image");
        let requests = web.sh("wc -l <access.log");

        lab.cli("host cordon a").exits(0);
        lab.add_golden_image();
        let variables = format!("CONTROL_PLANE_ENDPOINT_HOST={ENDPOINT} LIBVIRT_IMAGE=golden");
        let generated = lab.generate(&variables, "--worker-machine-count 1");
        let mut objects = documents(&pipe(&env("LAB"), &["overlay"], &generated));
        give_to_workers(&mut objects, "built");
        lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        let workload = lab.wait_for_workload();

        let worker = lab.list(MACHINE).into_iter().find(|machine| !is_control_plane(machine)).unwrap();
        assert_eq!((host_of(&worker), text(&worker["spec"]["image"])), ("b".to_owned(), "built".to_owned()));
        let in_worker = |script: &str| other.in_guest(&worker, script).unwrap();
        assert_eq!(in_worker("cat /etc/machine-id").trim(), uuid_of(&worker).replace('-', ""));
        assert_eq!(in_worker("grep -rl mirror.invalid /etc /root /var/lib/cloud || true").trim(), "");
        let images = in_worker("ctr --namespace k8s.io images list --quiet");
        assert_has(&images, &format!("registry.k8s.io/kube-apiserver:{version}"));
        let pause = images.lines().find(|image| image.contains("/pause:")).unwrap();
        let placed = json!({"spec": {"nodeName": name_of(&worker), "automountServiceAccountToken": false}});
        workload.kubectl(&format!("run sleeper --image {pause} --overrides '{placed}'"));
        workload.kubectl("wait --for condition=Ready pod/sleeper");
        assert_eq!(web.sh("wc -l <access.log"), requests, "the node has downloaded something");

        lab.delete_booted_cluster();
    }
}
