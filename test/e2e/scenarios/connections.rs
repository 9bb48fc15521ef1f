//! Transports, credentials, and hosts that come and go.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use capi_libvirt::model::{LinkProblemKind, Sensitive};
use capi_libvirt::testing::hypervisor::{Connector, Endpoint, Libvirt};
use tempfile::TempDir;

use crate::harness::*;

/// `secret` is a Secret's `stringData`.
pub fn endpoint(uri: &str, secret: &Value) -> Endpoint {
    let entries = secret.as_object().unwrap().iter();
    let credentials = entries.map(|(key, value)| (key.clone(), Sensitive(text(value).into_bytes()))).collect();
    Endpoint::new(uri, Some(&credentials)).unwrap()
}

#[test]
fn a_machine_is_made_and_followed_over_every_transport() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    lab.create(CREDENTIALS, "ssh", json!({"stringData": host.ssh_credentials()}));
    lab.create(CREDENTIALS, "tls", json!({"stringData": tls_credentials()}));
    for transport in ["unix", "tcp", "ssh", "tls"] {
        let spec = match transport {
            "unix" => json!({}),
            "tcp" => json!({"uri": host.uri(transport)}),
            _ => json!({"uri": host.uri(transport), "credentialsRef": {"name": transport}}),
        };
        lab.register(transport, &host, 1, spec);
        let machine = lab.provision(transport, json!({"driftPolicy": "Report"}));
        assert_has(&host.seed_file(&machine, "user-data"), MARKER);
        host.virsh(&format!("suspend {}", uuid_of(&machine)));
        lab.wait_reason(MACHINE, transport, "DomainNotRunning", "paused");
        lab.delete_machine(transport);
        host.assert_clean();
        lab.delete(HOST, transport);
        lab.wait_gone(HOST, transport);
    }
}

#[test]
fn bad_ssh_credentials_are_named_and_a_changed_secret_takes_effect() {
    let lab = Lab::start();
    let (host, other) = (lab.boot_host("a"), lab.boot_host("other"));
    lab.register("a", &host, 1, json!({"uri": host.uri("ssh"), "credentialsRef": {"name": "a"}}));
    lab.wait_reason(HOST, "a", "CredentialsNotFound", "Secret a is not in the namespace capi-libvirt-system");
    lab.create(CREDENTIALS, "a", json!({"stringData": {"ssh-privatekey": credential("ssh-privatekey")}}));
    lab.wait_reason(HOST, "a", "InvalidCredentials", "known_hosts is missing");

    let good = host.ssh_credentials();
    let pinned = text(&good["known_hosts"]);
    let address = pinned.split(' ').next().unwrap();
    let others = text(&other.ssh_credentials()["known_hosts"]);
    let host_key = |host: &Host| std::fs::read_to_string(host.path("etc/ssh/ssh_host_ed25519_key")).unwrap();
    let mut cases = vec![
        (json!({"known_hosts": others.replace(others.split(' ').next().unwrap(), address)}), "HostIdentityRejected"),
        (json!({"ssh-privatekey": host_key(&other)}), "AuthenticationFailed"),
        (json!({"known_hosts": others}), "HostIdentityRejected"),
        (
            json!({"ssh-privatekey": credential("ssh-privatekey").replace('\n', "\r\n"), "known_hosts": format!("# pinned\r\n{}", pinned.trim())}),
            "Ready",
        ),
    ];
    // Any one of the host's three key types is enough.
    cases.extend(pinned.lines().flat_map(|line| {
        [(json!({"ssh-privatekey": "x"}), "InvalidCredentials"), (json!({"known_hosts": line}), "Ready")]
    }));
    for (change, reason) in cases {
        lab.patch(CREDENTIALS, "a", json!({"stringData": merged(good.clone(), change)}));
        lab.wait_reason(HOST, "a", reason, "");
    }
    assert!(!lab.manager(|manager| manager.log()).contains(credential("ssh-privatekey").lines().nth(2).unwrap()));
}

#[test]
fn bad_tls_credentials_are_named() {
    let lab = Lab::start();
    let host = lab.boot_host("a");
    let stranger =
        sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stranger -keyout - -out -");
    let (key, certificate) = stranger.split_at(stranger.find("-----BEGIN CERTIFICATE").unwrap());
    lab.create(CREDENTIALS, "a", json!({"stringData": tls_credentials()}));
    lab.register("a", &host, 1, json!({"uri": host.uri("tls"), "credentialsRef": {"name": "a"}}));
    for (change, words) in [(json!({"ca.crt": certificate}), "certificate"), (json!({"tls.key": key}), "key")] {
        lab.wait_ready(HOST, "a");
        lab.patch(CREDENTIALS, "a", json!({"stringData": change}));
        lab.wait_reason(HOST, "a", "InvalidCredentials", words);
        lab.patch(CREDENTIALS, "a", json!({"stringData": tls_credentials()}));
    }
    // The host's certificate is for its own address, and not for this second one.
    host.sh("ip address add 198.51.100.250/24 dev br0");
    lab.patch(HOST, "a", json!({"spec": {"uri": "qemu+tls://198.51.100.250/system"}}));
    lab.wait_reason(HOST, "a", "HostIdentityRejected", "certificate");
}

/// `issue NAME CA KEY_OPTIONS TEMPLATE_LINE...` makes NAME.key and NAME.crt with certtool.
const ISSUE: &str = r#"issue() {
    printf '%s\n' "${@:4}" >$1.info
    certtool --generate-privkey $3 >$1.key 2>/dev/null
    how="--generate-certificate --load-ca-certificate $2.crt --load-ca-privkey $2.key"
    if [[ $1 == "$2" ]]; then how=--generate-self-signed; fi
    certtool $how --load-privkey $1.key --template $1.info --outfile $1.crt 2>/dev/null
}"#;

#[test]
fn certificates_are_accepted_and_refused_as_virsh_does() {
    use LinkProblemKind::{AuthenticationFailed, HostIdentityRejected, InvalidCredentials};
    let lab = Lab::without_manager();
    let host = lab.boot_host("a");
    let address = host.address();
    let folder = TempDir::new_in(env("LAB_DIR")).unwrap();
    let in_folder = |script: &str| sh(&format!("cd {}; {ISSUE}; {script}", folder.path().display()));
    // The first three are as libvirt's guide makes them, and `by-name` as its older editions do.
    in_folder(&format!(
        "issue ca ca '' cn=Example ca cert_signing_key
         issue server ca '' cn=a dns_name=a ip_address={address} tls_www_server encryption_key signing_key
         issue client ca '' cn=client1 tls_www_client encryption_key signing_key
         issue by-name ca --bits=2048 cn=localhost tls_www_server encryption_key signing_key
         issue other other --ecdsa cn=Other ca cert_signing_key
         issue stranger other --ecdsa cn=client2 tls_www_client
         issue old ca --bits=2048 cn=old ip_address={address} \\
            'activation_date=\"2001-01-01 00:00:00\"' 'expiration_date=\"2002-01-01 00:00:00\"'
         request='openssl req -config /dev/null -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-521'
         $request -new -subj /CN=bare -keyout bare.key | openssl x509 -req -CA ca.crt -CAkey ca.key -out bare.crt
         $request -x509 -subj /CN=c -keyout client-only.key -out client-only.crt -CA ca.crt -CAkey ca.key \\
            -addext subjectAltName=IP:{address} -addext extendedKeyUsage=critical,clientAuth
         cat ca.crt other.crt >both.crt"
    ));
    let serve = |name: &str| {
        let pki = host.path("etc/libvirt/pki").display().to_string();
        in_folder(&format!(
            "cat ca.crt >{pki}/ca.crt; cat {name}.crt >{pki}/server.crt; cat {name}.key >{pki}/server.key"
        ));
        host.lab("restart-libvirtd");
    };
    let outcome = |authority: &str, client: &str, trusted: &str| {
        in_folder(&format!(
            "cp {client}.crt clientcert.pem; cp {client}.key clientkey.pem; cp {trusted}.crt cacert.pem"
        ));
        let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let secret =
            json!({"tls.crt": read("clientcert.pem"), "tls.key": read("clientkey.pem"), "ca.crt": read("cacert.pem")});
        let uri = format!("qemu+tls://{authority}/system");
        let ours = Libvirt.connect(&endpoint(&uri, &secret), None).map(|connection| connection.facts().unwrap());
        let with_files = format!("{uri}?pkipath={}", folder.path().display());
        let theirs = try_run("virsh", &["--connect", &with_files, "uri"], "");
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{client} at {authority}: {ours:?}, and virsh: {theirs:?}");
        ours.err().map(|problem| problem.kind)
    };
    let by_name = format!("localhost:{}", forward("127.0.0.1", format!("{address}:16514")));
    host.sh("echo tls_no_sanity_certificate = 1 >>/etc/libvirt/libvirtd.conf");

    serve("server");
    assert_eq!(outcome(&address, "client", "ca"), None);
    assert_eq!(outcome(&address, "bare", "both"), None);
    assert_eq!(outcome(&by_name, "client", "ca"), Some(HostIdentityRejected));
    assert_eq!(outcome(&address, "stranger", "other"), Some(HostIdentityRejected));
    assert_eq!(outcome(&address, "stranger", "both"), Some(AuthenticationFailed));
    for (client, trusted) in [("client", "other"), ("old", "ca"), ("ca", "ca")] {
        assert_eq!(outcome(&address, client, trusted), Some(InvalidCredentials), "{client}");
    }
    serve("by-name");
    assert_eq!(outcome(&by_name, "client", "ca"), None);
    assert_eq!(outcome(&address, "client", "ca"), Some(HostIdentityRejected));
    for server in ["old", "client-only"] {
        serve(server);
        assert_eq!(outcome(&address, "client", "ca"), Some(HostIdentityRejected), "{server}");
    }
}

/// Gives a port of `address` that leads to `target`.
pub fn forward(address: &str, target: String) -> u16 {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            join_streams(client, TcpStream::connect(&target).unwrap());
        }
    });
    port
}

pub fn join_streams(one: TcpStream, other: TcpStream) {
    for (mut from, mut to) in [(one.try_clone().unwrap(), other.try_clone().unwrap()), (other, one)] {
        thread::spawn(move || {
            let _ = std::io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        });
    }
}

#[test]
fn events_flow_again_after_libvirtd_restarts() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let uuid = uuid_of(&lab.provision("before", json!({"driftPolicy": "Report"})));
    host.lab("restart-libvirtd");
    lab.provision("after", json!({}));
    // Metadata changes no state, so only an event can bring this news.
    host.virsh(&format!("metadata {uuid} https://infrastructure.cluster.x-k8s.io/libvirt/v1 --live --config --remove"));
    lab.wait_reason(MACHINE, "before", "DomainConflict", "does not carry its metadata");
    assert_eq!(host.running().len(), 2);
}

#[test]
fn a_host_that_hangs_and_is_then_reset_is_reached_again() {
    let lab = Lab::start();
    let host = lab.boot_host("a");
    host.lab("freeze");
    lab.register("a", &host, 1, json!({"uri": host.uri("tcp")}));
    lab.wait_reason(HOST, "a", "HostUnreachable", "has not answered");
    host.lab("stop");
    host.lab("start");
    lab.wait_ready(HOST, "a");
}

#[test]
fn a_frozen_host_hurts_only_its_own_machines() {
    let lab = Lab::with_cluster();
    lab.start_manager(&["--max-concurrent-reconciles", "1"]);
    let frozen = lab.add_host("frozen", 8, json!({"zone": "cold"}));
    lab.add_host("well", 2, json!({"zone": "warm"}));
    lab.provision("old", json!({}));
    frozen.lab("freeze");
    (0..5).for_each(|index| lab.add_machine_with(&format!("cold{index}"), json!({}), json!({"failureDomain": "cold"})));
    lab.add_machine_with("warm", json!({}), json!({"failureDomain": "warm"}));
    lab.wait_ready(MACHINE, "warm");
    lab.wait_reason(HOST, "frozen", "HostUnreachable", "");
    lab.wait_reason(MACHINE, "old", "HostUnreachable", "");
    // Several calls were in flight, and all must come back but the one attempt to reconnect.
    wait_until_eq(|| lab.manager(|manager| manager.threads_in_libvirt()) <= 1, true);
    let domains = || lab.get(CLUSTER, "c")["status"]["failureDomains"].clone();
    wait_until_eq(domains, json!([{"name": "cold", "controlPlane": false}, {"name": "warm", "controlPlane": true}]));
    frozen.lab("thaw");
    wait_until_eq(|| lab.count_with_reason("Ready"), 7);
    assert_eq!(frozen.domains().len(), 6);
}

#[test]
fn libvirtd_passes_the_conformance_test_that_the_model_host_passes() {
    let lab = Lab::without_manager();
    // Over TLS, so that valgrind sees those calls too.
    let endpoint = endpoint(&lab.boot_host("a").uri("tls"), &tls_credentials());
    let virtualization = serde_json::from_value(json!(env("LAB_VIRTUALIZATION"))).unwrap();
    capi_libvirt::testing::hypervisor::fake::conformance::check(
        &*Libvirt.connect(&endpoint, None).unwrap(),
        "empty.qcow2",
        virtualization,
    );
}
