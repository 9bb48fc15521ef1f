//! What must not be seen, and who may see the metrics.

use std::fs;

use crate::harness::*;

#[test]
fn no_bootstrap_data_or_credential_reaches_a_log_an_event_a_status_a_metric_or_a_bundle() {
    let lab = Lab::with_cluster();
    let host = lab.add_ssh_host("a", json!({}));
    let secret = |kind, name, data| drop(lab.create(kind, name, json!({"stringData": data})));
    let pem = |what: &str| format!("-----BEGIN {what}-----\n{MARKER}\n-----END {what}-----\n");

    // Each is wrong in a way that makes some parser or server complain.
    secret(CREDENTIALS, "ssh", merged(host.ssh_credentials(), json!({"ssh-privatekey": pem("OPENSSH PRIVATE KEY")})));
    secret(CREDENTIALS, "tls", merged(tls_credentials(), json!({"tls.key": pem("PRIVATE KEY")})));
    for transport in ["ssh", "tls"] {
        lab.register(transport, &host, 1, json!({"uri": host.uri(transport), "credentialsRef": {"name": transport}}));
        lab.wait_reason(HOST, transport, "InvalidCredentials", "");
    }
    secret(CREDENTIALS, "web", json!({"username": MARKER, "password": MARKER}));
    let url = format!("http://{}/os?signature={MARKER}", free_address());
    let source = json!({"http": {"url": url, "checksum": "0".repeat(64), "credentialsRef": {"name": "web"}}});
    lab.create(IMAGE, "remote", json!({"spec": {"source": source, "distribution": "Prefetch"}}));
    lab.wait_reason(IMAGE, "remote", "TransferFailed", "");
    secret(SECRET, "c-kubeconfig", json!({"value": format!("users: {MARKER}")}));
    for (name, format) in [("not-json", "ignition"), ("odd-format", MARKER)] {
        secret(SECRET, name, json!({"value": MARKER, "format": format}));
        let interfaces = json!({"interfaces": [{"name": "eth0", "nameservers": ["198.51.100.1"]}]});
        lab.add_machine_with(name, interfaces, json!({"bootstrap": {"dataSecretName": name}}));
        lab.wait_reason(MACHINE, name, "InvalidConfiguration", "");
    }
    assert_has(&host.seed_file(&lab.provision("m", json!({})), "user-data"), MARKER);
    lab.wait_condition(CLUSTER, "c", "KubeconfigAccepted", "InvalidConfiguration", "");

    let bundle = host.path("bundle.tar.gz").display().to_string();
    lab.cli(&format!("bundle {bundle}")).exits(0);
    let statuses = [HOST, IMAGE, CLUSTER, MACHINE].map(|kind| lab.list(kind)).concat();
    let places = [
        ("log", lab.manager(|manager| manager.log()), "cloning the image"),
        ("metrics", lab.manager(|manager| manager.metrics()), "capi_libvirt_host_up"),
        ("events", sh("kubectl get events --all-namespaces -o json"), "InvalidCredentials"),
        ("statuses", statuses.iter().map(|object| object["status"].to_string()).collect(), "TransferFailed"),
        ("doctor", lab.cli("doctor").exits(1), "InvalidCredentials"),
        ("bundle", sh(&format!("tar -xzOf {bundle}")), "not-json"),
    ];
    let (key, encoded) = (credential("ssh-privatekey"), sh(&format!("printf {MARKER} | base64")));
    for (place, content, proof_of_content) in places {
        assert_has(&content, proof_of_content);
        for secret in [MARKER, &encoded[..16], key.lines().nth(2).unwrap()] {
            assert_eq!(content.lines().find(|line| line.contains(secret)), None, "in the {place}");
        }
    }
}

#[test]
fn with_a_certificate_the_metrics_need_tls_and_a_token_that_kubernetes_allows() {
    let lab = Lab::without_manager();
    let (folder, namespace) = (lab_path(&format!("{}-certificates", lab.namespace)), &lab.namespace);
    fs::create_dir(&folder).unwrap();
    let folder = folder.display().to_string();
    lab.start_manager(&["--metrics-cert-dir", &folder]);
    wait_until_eq(|| lab.manager(|manager| manager.exit_code()), Some(1));
    assert_has(&lab.manager(|manager| manager.log()), &format!("--metrics-cert-dir: {folder}: tls.crt"));

    let issue = || {
        sh(&format!(
            "cd {folder}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=metrics \
             -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
        ))
    };
    issue();
    lab.start_manager(&["--metrics-cert-dir", &folder]);
    let address = lab.manager(|manager| manager.metrics_address().to_owned());
    let scrape = |token: &str| {
        let (header, ca) = (format!("Authorization: Bearer {token}"), format!("{folder}/tls.crt"));
        let url = format!("https://{address}/metrics");
        try_run("curl", &["-sS", "--cacert", &ca, "-H", &header, "-w", "%{http_code}", &url], "").unwrap_or_default()
    };
    let token = sh(&format!(
        "kubectl -n {namespace} create serviceaccount scraper >&2; kubectl -n {namespace} create token scraper"
    ));
    wait_until_eq(|| [scrape(""), scrape("made-up"), scrape(&token)], ["401", "401", "403"]);
    assert_eq!(lab.manager(|manager| manager.metrics()), "", "it answers without TLS");

    let install = sh(concat!("kubectl kustomize ", env!("CARGO_MANIFEST_DIR"), "/config/secure-metrics"));
    assert_has(&install, "--metrics-cert-dir=/certificates");
    let role = install.split("\n---\n").find(|object| object.contains("name: capi-libvirt-system-metrics-reader"));
    lab.apply(role.unwrap());
    sh(&format!(
        "kubectl create clusterrolebinding {namespace} --clusterrole capi-libvirt-system-metrics-reader --serviceaccount {namespace}:scraper"
    ));
    // The client trusts only the renewed certificate.
    issue();
    wait_until_eq(|| scrape(&token).contains("capi_libvirt_leader 1"), true);
    assert!(!lab.manager(|manager| manager.log()).contains(&token));
}
