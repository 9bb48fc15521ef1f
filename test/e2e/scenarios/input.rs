//! Input as people write it, and objects that cannot be read at all.

use crate::harness::*;

#[test]
fn every_spelling_of_a_size_gives_the_domain_that_it_means() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 8, json!({}));
    // QEMU takes whole MiB, so 128M, which is 122.07Mi, becomes 123Mi.
    let forms =
        [(json!(2), json!("0.125Gi"), 128), (json!("2"), json!("131072Ki"), 128), (json!(2), json!("128M"), 123)];
    for (index, (cpu, memory, mib)) in forms.into_iter().enumerate() {
        let name = format!("m{index}");
        lab.create(TYPE, &name, json!({"spec": {"cpu": cpu, "memory": memory}}));
        let machine = lab.provision(&name, json!({"instanceType": name, "rootDisk": {"size": "1.5Gi"}}));
        assert_has(&host.xml(&machine), &format!("<memory unit='KiB'>{}</memory>", mib * 1024));
        assert_has(&host.xml(&machine), ">2</vcpu>");
        assert_has(&host.virsh(&format!("domblkinfo {} vda", uuid_of(&machine))), "1610612736");
        assert_eq!(condition(&machine, "Drifted"), Value::Null);
    }
}

#[test]
fn known_hosts_may_have_hashed_names_comments_and_any_line_ending() {
    let lab = Lab::start();
    let host = lab.boot_host("a");
    let copy = host.path("hashed").display().to_string();
    let hashed =
        sh(&format!("cp {} {copy}; ssh-keygen -qHf {copy} >&2; cat {copy}", host.path("known_hosts").display()));
    assert!(hashed.starts_with("|1|") && !hashed.contains(&host.address()));
    let known_hosts = format!("\u{feff}# rack 1\n\n{hashed} a comment").replace('\n', "\r\n");
    let data = json!({"ssh-privatekey": credential("ssh-privatekey").trim_end(), "known_hosts": known_hosts});
    lab.create(CREDENTIALS, "a", json!({"stringData": data}));
    lab.register("a", &host, 1, json!({"uri": host.uri("ssh"), "credentialsRef": {"name": "a"}}));
    lab.wait_ready(HOST, "a");
}

/// Lets in a value of `spec.tpm` that this release does not know, as the CRD of a later one might.
struct WiderSchema;

impl WiderSchema {
    fn set(values: Value) {
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/tpm/enum";
        let patch = json!([{"op": "replace", "path": path, "value": values}]).to_string();
        run(
            "kubectl",
            &["patch", "crd", "libvirtmachines.infrastructure.cluster.x-k8s.io", "--type=json", "-p", &patch],
        );
    }
}

impl Drop for WiderSchema {
    fn drop(&mut self) {
        Self::set(json!(["Disabled", "Enabled"]));
    }
}

#[test]
fn an_object_that_cannot_be_read_is_named_and_stops_no_other() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 2, json!({}));
    let _restores = WiderSchema;
    WiderSchema::set(json!(["Disabled", "Enabled", "Later"]));
    wait_for("the new schema", || {
        lab.try_create(MACHINE, "odd", json!({"spec": machine_spec(json!({"tpm": "Later"}))}))
    });
    lab.provision("after-a-watch", json!({}));
    lab.start_manager(&[]);
    lab.provision("after-a-list", json!({}));
    let log = lab.manager(|manager| manager.log());
    assert_eq!(log.lines().filter(|line| line.contains("/odd") && line.contains("Later")).count(), 2, "{log}");
}
