//! Proxies, operators and limits that the manager meets outside the lab.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::connections::join_streams;
use crate::harness::*;

/// The lab's own address, which is not loopback and is in the API server's certificate.
const LAB_ADDRESS: &str = "198.51.100.1";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Leads every CONNECT to the lab's API server, whatever it asks for.
struct WebProxy {
    url: String,
    asked: Arc<Mutex<Vec<String>>>,
}

impl WebProxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let record = asked.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                record.lock().extend(head.first().and_then(|line| line.split(' ').nth(1)).map(str::to_owned));
                if client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").is_ok() {
                    join_streams(client, TcpStream::connect("127.0.0.1:6443").unwrap());
                }
            }
        });
        Self { url, asked }
    }

    fn was_asked_for(&self, server: &str) -> bool {
        self.asked.lock().iter().any(|asked| asked == server)
    }
}

/// The administrator's kubeconfig, with these fields laid over its cluster's.
fn kubeconfig_with(fields: Value) -> String {
    let mut config: Value = serde_json::from_str(&sh("kubectl config view --flatten --minify -o json")).unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    *cluster = merged(cluster.clone(), fields);
    config.to_string()
}

#[test]
fn commands_take_a_proxy_when_kubectl_does() {
    let _lab = Lab::without_manager();
    let proxy = WebProxy::start();
    let path = lab_path("proxied.kubeconfig");
    let port = super::connections::forward(LAB_ADDRESS, "127.0.0.1:6443".into());
    let server = format!("https://{LAB_ADDRESS}:{port}");
    for (fields, no_proxy, is_proxied) in [
        (json!({"server": server}), String::new(), true),
        (json!({"server": server}), ",.example,198.51.100.0/24".into(), false),
        (json!({"server": server}), format!("{LAB_ADDRESS}:{port}"), false),
        (json!({"server": server}), format!("{LAB_ADDRESS}:1"), true),
        (json!({"server": server, "proxy-url": proxy.url}), "*".into(), true),
        (json!({}), String::new(), false),
    ] {
        std::fs::write(&path, kubeconfig_with(fields.clone())).unwrap();
        for command in ["kubectl get libvirthosts".to_owned(), format!("{BINARY} orphans")] {
            proxy.asked.lock().clear();
            sh(&format!("KUBECONFIG={} HTTPS_PROXY={} NO_PROXY='{no_proxy}' {command}", path.display(), proxy.url));
            assert_eq!(!proxy.asked.lock().is_empty(), is_proxied, "{command} with {fields} and {no_proxy:?}");
        }
    }
}

#[test]
fn a_workload_cluster_is_reached_through_the_managers_proxy_and_never_through_a_tenants() {
    let lab = Lab::without_manager();
    let (ours, tenants) = (WebProxy::start(), WebProxy::start());
    lab.run_manager(&[], &[("HTTPS_PROXY", &ours.url), ("NO_PROXY", ".svc,")]);
    // Nothing listens there, so only a proxy leads to it.
    let server = format!("{LAB_ADDRESS}:1");
    let kubeconfig = |proxy: &str| {
        let fields = json!({"server": format!("https://{server}"), "proxy-url": proxy});
        json!({"stringData": {"value": kubeconfig_with(fields)}})
    };
    // Unlabelled, so that Cluster API itself does not read it.
    lab.create(SECRET, "c-kubeconfig", kubeconfig(&tenants.url));
    lab.add_catalog();
    lab.add_cluster(json!({}));
    lab.add_host("a", 1, json!({}));
    let machine = lab.provision("m", json!({}));
    lab.create(NODE, "n", json!({"status": {"nodeInfo": {"systemUUID": uuid_of(&machine)}}}));
    lab.wait_condition(CLUSTER, "c", "KubeconfigAccepted", "InvalidConfiguration", "proxy-url");

    lab.patch(SECRET, "c-kubeconfig", kubeconfig(""));
    wait_until_eq(|| lab.get(NODE, "n")["spec"]["providerID"].clone(), machine["spec"]["providerID"].clone());
    lab.wait_condition(CLUSTER, "c", "EndpointReachable", "EndpointReachable", "");
    assert!(ours.was_asked_for(&server) && ours.was_asked_for(&format!("{ENDPOINT}:6443")));
    assert!(!ours.was_asked_for("127.0.0.1:6443"));
    assert!(tenants.asked.lock().is_empty());
}

#[test]
fn a_node_of_rke2_or_k3s_that_cannot_be_used_is_named_with_the_setting_that_mends_it() {
    let lab = Lab::with_stand_in();
    lab.add_host("a", 2, json!({}));
    let node = |machine: &Value, spec: Value, version: &str| json!({"spec": spec, "status": {"nodeInfo": {"systemUUID": uuid_of(machine), "kubeletVersion": version}}});
    let wait_until_well = || {
        wait_until_eq(|| condition(&lab.get(CLUSTER, "c"), "NodesUsable"), Value::Null);
        assert_eq!(ready_message(&lab.get(CLUSTER, "c")), "");
    };

    let machine = lab.provision("rke2", json!({}));
    lab.create(NODE, "one", node(&machine, json!({"providerID": "rke2://one"}), "v1.34.1+rke2r1"));
    lab.wait_condition(CLUSTER, "c", "NodesUsable", "InvalidConfiguration", "Node one has the provider ID rke2://one");
    wait_until_eq(|| lab.describe("c").contains("disableComponents"), true);
    lab.delete_machine("rke2");
    wait_until_well();

    let machine = lab.provision("k3s", json!({}));
    let taints = json!({"taints": [{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]});
    lab.create(NODE, "two", node(&machine, taints, "v1.34.1+k3s1"));
    lab.wait_condition(CLUSTER, "c", "NodesUsable", "InvalidConfiguration", "serverConfig.cloudProviderName");
    // Without a control plane, Cluster API watches no Nodes.
    lab.patch(CAPI_MACHINE, "k3s", json!({"metadata": {"annotations": {"look": "again"}}}));
    wait_until_eq(|| text(&lab.get(CAPI_MACHINE, "k3s")["status"]["nodeRef"]["name"]), "two");
    // A new manager finds it again, although the Machine has its Node.
    lab.kill_manager();
    lab.patch_status(CLUSTER, "c", json!({"conditions": null}));
    lab.start_manager(&[]);
    lab.wait_condition(CLUSTER, "c", "NodesUsable", "InvalidConfiguration", UNINITIALIZED);
    lab.patch(NODE, "two", json!({"spec": {"taints": null}}));
    wait_until_well();
}

#[test]
fn the_manager_takes_every_flag_of_the_cluster_api_operator() {
    let lab = Lab::without_manager();
    let address = free_address();
    let flags = format!(
        "--leader-elect --leader-elect=true --v=2 --feature-gates=MachinePool=true,ClusterTopology=false \
         --diagnostics-address={address} --max-concurrent-reconciles=4 --libvirtmachine-concurrency=4 \
         --metrics-bind-addr={} --sync-period=600s --webhook-host=0.0.0.0 --webhook-port=9443 --webhook-cert-dir=/none \
         --profiler-address=localhost:6060 --leader-election-id=a/b --leader-elect-lease-duration=15s \
         --leader-elect-renew-deadline=10s --leader-elect-retry-period=2s",
        free_address()
    );
    let flags: Vec<_> = flags.split_whitespace().collect();
    let scrape = |scheme: &str| {
        let url = format!("{scheme}://{address}/metrics");
        try_run("curl", &["--insecure", "--silent", "--write-out", "%{http_code}", &url], "").unwrap_or_default()
    };
    lab.start_manager(&flags);
    wait_until_eq(|| scrape("https"), "401");
    wait_until_eq(|| lab.list(LEASE).iter().any(|lease| name_of(lease) == "capi-libvirt-manager"), true);
    assert_has(&lab.manager(|manager| manager.log()), "--feature-gates has no effect");

    lab.start_manager(&[&flags[..], &["--leader-elect=false", "--insecure-diagnostics=true"]].concat());
    wait_until_eq(|| scrape("http").contains("capi_libvirt_leader 1"), true);
}

mod long {
    use super::*;

    fn run_manager_under(lab: &Lab, limit: &str) {
        lab.kill_manager();
        let script = format!("ulimit {limit} && exec \"$@\"");
        lab.replace_manager(Manager::run(&["bash", "-c", &script, "bash", BINARY], &lab.namespace, &[], &[]));
        wait_until_eq(|| lab.manager(|manager| manager.leads()), true);
    }

    #[test]
    fn fifty_hosts_and_a_thousand_idle_clients_do_not_stop_a_manager_with_few_open_files() {
        let lab = Lab::without_manager();
        let host = lab.boot_host("a");
        // All but one are refused as duplicates, for which each has to be connected.
        (0..50).for_each(|index| lab.register(&format!("h{index}"), &host, 1, json!({})));
        let messages = || lab.list(HOST).iter().map(ready_message).collect::<Vec<_>>();
        let is_at_limit = |message: &String| message.contains("limit of 100 open files");

        run_manager_under(&lab, "-n 100");
        wait_until_eq(
            || messages().iter().any(is_at_limit) && lab.list(HOST).iter().all(|it| it["status"].is_object()),
            true,
        );
        let script = "import resource, socket, sys, urllib.request
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
idle = [socket.create_connection(address.split(':')) for address in sys.argv[1:] for _ in range(1020)]
print(urllib.request.urlopen(f'http://{sys.argv[1]}/healthz').read().decode())";
        let addresses =
            lab.manager(|manager| [manager.health_address().to_owned(), manager.metrics_address().to_owned()]);
        assert_has(&run("/usr/bin/python3", &["-c", script, &addresses[0], &addresses[1]]), "ok");
        assert_eq!(lab.manager(|manager| manager.exit_status()), None);

        run_manager_under(&lab, "-S -n 100");
        wait_until_eq(|| messages().iter().filter(|message| message.starts_with("HostUnreachable")).count(), 0);
    }
}
