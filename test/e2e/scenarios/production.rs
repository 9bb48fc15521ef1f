//! The templates' variables for production: keys, disks, addresses, a proxy, CAs, a mirror and a CNI.

use sha2::{Digest, Sha256};

use crate::harness::*;

const EVERY_VARIABLE: &str = "LIBVIRT_SSH_KEYS='ssh-ed25519 AAAA/+ me@a,ssh-rsa BBBB' LIBVIRT_SSH_USER=ops \
    LIBVIRT_NTP_SERVERS=ntp1.example,198.51.100.1 LIBVIRT_CONTROL_PLANE_DISK_SIZE=30Gi LIBVIRT_WORKER_DISK_SIZE=50Gi \
    LIBVIRT_ETCD_DISK_SIZE=2Gi LIBVIRT_IP_POOL=pool LIBVIRT_NAMESERVERS=198.51.100.1,2001:db8::1 \
    LIBVIRT_PROXY=http://proxy.example:3128 LIBVIRT_NO_PROXY=.example,198.51.100.0/24 LIBVIRT_TRUSTED_CAS=UEVN \
    LIBVIRT_REGISTRY_MIRROR=https://mirror.example LIBVIRT_CNI_URL='https://example.com/cni.yaml?a=$(b)&c' \
    LIBVIRT_CSI_DRIVER=Enabled LIBVIRT_SERVICE_IP_POOL=pool";

/// A change of one of these would replace the machines of every cluster that is generated again and applied.
#[test]
fn without_the_optional_variables_each_flavor_renders_the_objects_that_it_did_before_them() {
    let variables = "CLUSTER_NAME=c KUBERNETES_VERSION=v1.34.3 CONTROL_PLANE_MACHINE_COUNT=1 WORKER_MACHINE_COUNT=1 \
        NODE_IP_POOL=pool ENDPOINT_IP_POOL=pool NAMESERVER=198.51.100.1";
    let digest_of = |flavor: &str| {
        let file = format!("\"$LAB_DIR\"/repository/infrastructure-libvirt/v0.1.0/cluster-template{flavor}.yaml");
        let objects = documents(&sh(&format!("{TINY} {variables} clusterctl generate yaml --from {file}")));
        let canonical = sorted(pipe("jq", &["-cS", ".[]"], &json!(objects).to_string()).lines().map(str::to_owned));
        format!("{:.12x}", Sha256::digest(canonical.join("\n")))
    };
    let flavors = ["", "-cloud-image", "-external-endpoint", "-flatcar", "-ipam", "-topology"];
    assert_eq!(
        flavors.map(digest_of),
        ["0542fe8288fa", "2ed1e7884618", "6ff0b05c1c5b", "f88bc13b0759", "043e57d6fe0a", "ae2b2bd74cfc"]
    );
}

/// Returns what decides a cluster's machines: the settings and the template of its control plane, and of its workers.
fn machine_settings(lab: &Lab, cluster: &str) -> Value {
    let of_cluster = |kind| {
        wait_for("the cluster's objects", || {
            let is_its = |each: &Value| name_of(each).starts_with(&format!("{cluster}-"));
            lab.list(kind).into_iter().find(is_its).ok_or_else(String::new)
        })
    };
    let spec_of = |reference: &Value| {
        let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
        documents(&sh(&format!("kubectl -n {} get {kind} {name} -o json", lab.namespace)))[0]["spec"]["template"]["spec"].take()
    };
    let control_plane = &of_cluster(CONTROL_PLANE)["spec"];
    let infrastructure = lab.get(CLUSTER, &text(&lab.get(CAPI_CLUSTER, cluster)["spec"]["infrastructureRef"]["name"]));
    let worker = &of_cluster(DEPLOYMENT)["spec"]["template"]["spec"];
    json!([
        control_plane["kubeadmConfigSpec"],
        spec_of(&control_plane["machineTemplate"]["spec"]["infrastructureRef"]),
        spec_of(&worker["bootstrap"]["configRef"]),
        spec_of(&worker["infrastructureRef"]),
        [&infrastructure["spec"]["csiDriver"], &infrastructure["spec"]["loadBalancer"]],
    ])
}

#[test]
fn every_flavor_takes_every_variable_and_the_class_gives_the_same_machines() {
    let lab = Lab::start();
    let host = lab.add_host("a", 12, json!({}));
    lab.add_catalog();
    lab.add_ip_pool("pool", "198.51.100.220-198.51.100.239", 24, Some("198.51.100.1"));
    let generate = |name: &str, flavor: &str, variables: &str, number: usize| {
        let variables = format!("{TINY} CONTROL_PLANE_ENDPOINT_HOST=198.51.100.{} {variables}", 201 + number);
        lab.generate_named(name, &variables, &format!("--flavor '{flavor}' --worker-machine-count 1"))
    };
    wait_until_eq(|| lab.get(IMAGE, "empty")["status"]["readyHosts"].clone(), "1/1");
    let huge = generate("huge", "topology", "LIBVIRT_ETCD_DISK_SIZE=9Ti", 0);
    assert_has(&lab.cli_with("plan -f -", &huge).exits(1), "short of storage");

    let flavors = [("full", ""), ("fullclass", "topology"), ("flatcar", "flatcar"), ("stock", "cloud-image")];
    for (number, (name, flavor)) in flavors.into_iter().enumerate() {
        lab.apply(&generate(name, flavor, EVERY_VARIABLE, number));
    }
    lab.apply(&generate("plain", "", "", 5));
    lab.apply(&generate("plainclass", "topology", "", 6));
    let pools = format!("{EVERY_VARIABLE} NODE_IP_POOL=pool ENDPOINT_IP_POOL=pool NAMESERVER=198.51.100.1");
    for flavor in ["ipam", "external-endpoint"] {
        let files = generate("other", flavor, &pools, 7);
        assert!(
            ["sshAuthorizedKeys", "virtio-etcd", "set-up-node.sh", "install-cni.sh"]
                .iter()
                .all(|part| files.contains(part))
        );
        pipe("kubectl", &["create", "--dry-run=server", "--validate=strict", "-f", "-"], &files);
    }
    assert_eq!(machine_settings(&lab, "plainclass"), machine_settings(&lab, "plain"));
    assert_eq!(machine_settings(&lab, "fullclass"), machine_settings(&lab, "full"));
    assert_eq!(machine_settings(&lab, "full")[3]["rootDisk"]["size"], "50Gi");
    assert_eq!(machine_settings(&lab, "full")[4], json!(["Enabled", {"addressesFromPools": [pool_ref("pool")]}]));

    wait_until_eq(|| lab.count_with_reason("Ready"), 6);
    let first_of = |cluster: &str| {
        let is_it = |each: &Value| each["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == cluster;
        lab.list(MACHINE).into_iter().find(|each| is_control_plane(each) && is_it(each)).unwrap()
    };
    let machine = first_of("full");
    assert_has(&host.xml(&machine), "<serial>etcd</serial>");
    assert_eq!(machine["spec"]["binding"]["resolved"]["rootDisk"]["size"], "30Gi");
    assert_has(&host.seed_file(&machine, "network-config"), "2001:db8::1");
    let user_data = &documents(&host.rendered_user_data(&machine))[0];
    assert_eq!(user_data["users"][0]["name"], "ops");
    assert_eq!(user_data["users"][0]["ssh_authorized_keys"], json!(["ssh-ed25519 AAAA/+ me@a", "ssh-rsa BBBB"]));
    assert_eq!(user_data["ntp"]["servers"], json!(["ntp1.example", "198.51.100.1"]));
    assert!(!user_data["runcmd"].to_string().contains("example"), "a variable is in a command");
    let is_kube_vip = |file: &&Value| text(&file["path"]).ends_with("kube-vip.yaml");
    let manifest = text(&user_data["write_files"].as_array().unwrap().iter().find(is_kube_vip).unwrap()["content"]);
    let command = user_data["runcmd"].as_array().unwrap().iter().map(text).find(|each| each.contains("svc_enable"));
    let script = "mkdir -p /etc/kubernetes/manifests; cd /etc/kubernetes/manifests; cat >kube-vip.yaml";
    let script = format!("{script}; {}; cat kube-vip.yaml", command.unwrap());
    let edited = documents(&pipe(&env("LAB"), &["host", "exec", "a", "sh", "-ec", &script], &manifest));
    let settings = edited[0]["spec"]["containers"][0]["env"].as_array().unwrap();
    assert!(["cp_enable", "svc_enable"].iter().all(|name| settings.contains(&json!({"name": name, "value": "true"}))));

    let commands = documents(&host.rendered_user_data(&first_of("stock")))[0]["runcmd"].to_string();
    assert!(commands.find("set-up-node.sh") < commands.find("install.sh"), "{commands}");
    let wrapper = host.volume(&first_of("flatcar"), "ignition.json");
    let ignition = sh(&format!("jq -r '.ignition.config.append[0].source' {wrapper} | cut -d, -f2 | base64 -d"));
    for part in ["What=/dev/disk/by-id/virtio-etcd", "ssh-rsa BBBB", "set-up-node.sh", "ntp1.example"] {
        assert_has(&ignition, part);
    }
}

mod long {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::{Arc, Mutex};

    use crate::harness::*;

    const CNI_URL: &str = "http://cni.invalid/cni.yaml";

    /// A proxy that has only a manifest. It gives its address, and the first line of each request.
    fn start_proxy() -> (String, Arc<Mutex<String>>) {
        let listener = TcpListener::bind("198.51.100.1:0").unwrap();
        let (address, requests) = (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(String::new())));
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let request = head.first().cloned().unwrap_or_default();
                let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: cni, namespace: kube-system}}";
                let (status, body) =
                    if request.contains(CNI_URL) { (200, format!("---\n{manifest}")) } else { (404, String::new()) };
                let _ = write!(stream, "HTTP/1.0 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                *seen.lock().unwrap() += &format!("{request}\n");
            }
        });
        (address, requests)
    }

    /// The lab's overlay knows only the default flavor, so the class takes its kubeadm settings from that.
    fn adapt_to_the_lab(lab: &Lab, objects: &mut [Value], variables: &str) {
        let adapted = documents(&pipe(&env("LAB"), &["overlay"], &lab.generate(variables, "")));
        let of_kind = |kind: &str| adapted.iter().find(|object| object["kind"] == kind).unwrap();
        for object in objects {
            if object["kind"] == "KubeadmControlPlaneTemplate" {
                let control_plane = of_kind("KubeadmControlPlane");
                object["spec"]["template"] = json!({
                    "metadata": {"annotations": control_plane["metadata"]["annotations"]},
                    "spec": {"kubeadmConfigSpec": control_plane["spec"]["kubeadmConfigSpec"]},
                });
            } else if object["kind"] == "KubeadmConfigTemplate" {
                object["spec"] = of_kind("KubeadmConfigTemplate")["spec"].clone();
            }
        }
    }

    #[test]
    fn a_cluster_of_the_class_boots_with_static_addresses_a_key_and_a_disk_for_etcd() {
        let lab = Lab::start();
        let host = lab.add_ssh_host("a", json!({"capacity": {"cpu": 2, "memory": "9Gi"}}));
        lab.add_golden_image();
        lab.add_ip_pool("pool", "198.51.100.220-198.51.100.229", 24, Some("198.51.100.1"));
        let (proxy, requests) = start_proxy();
        let key = lab_path("credentials/ssh-privatekey").display().to_string();
        let plain = format!("CONTROL_PLANE_ENDPOINT_HOST={ENDPOINT} LIBVIRT_IMAGE=golden");
        let variables = format!(
            "{plain} LIBVIRT_IP_POOL=pool LIBVIRT_SSH_KEYS=\"$(ssh-keygen -yf {key})\" LIBVIRT_ETCD_DISK_SIZE=2Gi \
             LIBVIRT_WORKER_DISK_SIZE=25Gi LIBVIRT_PROXY=http://{proxy} LIBVIRT_REGISTRY_MIRROR=http://mirror.invalid \
             LIBVIRT_TRUSTED_CAS=$(base64 -w0 \"$LAB_DIR/pki/ca.crt\") LIBVIRT_CNI_URL={CNI_URL}"
        );
        let mut objects = documents(&lab.generate(&variables, "--flavor topology --worker-machine-count 1"));
        adapt_to_the_lab(&lab, &mut objects, &plain);
        lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        let workload = lab.wait_for_workload();

        let log_in = |machine: &Value, script: &str| {
            let login = format!("capi@{}", ips_of(machine)[0]);
            let options =
                ["-F", "none", "-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"];
            run("ssh", &[&options[..], &["-i", &key, &login, script]].concat())
        };
        let machines = lab.list(MACHINE);
        assert_eq!(sorted(machines.iter().flat_map(ips_of)), ["198.51.100.220", "198.51.100.221"]);
        for machine in &machines {
            assert_eq!(log_in(machine, "sudo hostname").trim(), name_of(machine));
            log_in(machine, "curl -sS --noproxy '*' https://198.51.100.1:6443/readyz");
            if is_control_plane(machine) {
                let script =
                    "sudo test -d /var/lib/etcd/member && lsblk -no SERIAL,SIZE $(findmnt -no SOURCE /var/lib/etcd)";
                assert_eq!(log_in(machine, script).split_whitespace().collect::<Vec<_>>(), ["etcd", "2G"]);
            } else {
                assert_eq!(log_in(machine, "lsblk -dno SIZE /dev/vda").trim(), "25G");
            }
        }
        workload.kubectl("--namespace kube-system get configmap cni");
        workload.kubectl("run mirrored --image registry.k8s.io/absent:1");
        wait_for("a pull from the mirror, through the proxy", || {
            let seen = requests.lock().unwrap().clone();
            if seen.contains("http://mirror.invalid/v2/absent/manifests/1") { Ok(()) } else { Err(seen) }
        });

        lab.delete_booted_cluster();
        host.assert_clean();
    }
}
