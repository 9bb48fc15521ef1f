//! What the API server refuses, with no manager running.

use crate::harness::*;

const UUID: &str = "0123abcd-0000-4000-8000-000000000001";

fn machine(extra: Value) -> Value {
    merged(json!({"instanceType": "t", "image": "i"}), extra)
}

#[test]
fn bad_values_are_refused_with_the_field_and_the_cause() {
    let lab = Lab::without_manager();
    let host = |extra| merged(json!({"uri": "qemu+ssh://a/system"}), extra);
    let http = |url: &str, checksum: &str| json!({"source": {"http": {"url": url, "checksum": checksum}}});
    let sha256 = "0".repeat(64);
    let route =
        |to: &str, via: &str| machine(json!({"interfaces": [{"name": "eth0", "routes": [{"to": to, "via": via}]}]}));
    let cases = [
        (TYPE, json!({"cpu": 2, "memory": 2048}), "spec.memory", "did you mean 2048Mi?"),
        (TYPE, json!({"cpu": 2, "memory": "2048"}), "spec.memory", "with a unit"),
        (TYPE, json!({"cpu": 2, "memory": "8GB"}), "spec.memory", "with no B"),
        (TYPE, json!({"cpu": 0, "memory": "1Gi"}), "spec.cpu", "from 1 to 4096"),
        (TYPE, json!({"cpu": 5_000_000_000u64, "memory": "1Gi"}), "spec.cpu", "from 1 to 4096"),
        (TYPE, json!({"cpu": "1.5", "memory": "1Gi"}), "spec.cpu", "a whole number of vCPUs"),
        (HOST, host(json!({"overcommit": {"memory": 1.5}})), "spec.overcommit.memory", "integer,string"),
        (HOST, host(json!({"reserved": {"memory": -1}})), "spec.reserved.memory", "must be from"),
        (HOST, json!({"uri": "qemu+ext:///system"}), "spec.uri", "must look like"),
        (HOST, json!({"uri": "qemu+tls://a/system?no_verify=1"}), "spec.uri", "only the options"),
        (HOST, json!({"uri": "qemu+ssh://a:secret@b/system"}), "spec.uri", "password"),
        (
            HOST,
            host(json!({"networks": [{"name": "n", "bridge": "b", "network": "n"}]})),
            "spec.networks[0]",
            "exactly one",
        ),
        (
            HOST,
            host(json!({"devices": [{"name": "d", "units": [{"pciAddresses": ["65:00.0"]}]}]})),
            "pciAddresses[0]",
            "should match",
        ),
        (IMAGE, json!({"source": {}}), "spec.source", "exactly one"),
        (IMAGE, http("file:///etc/passwd", &sha256), "spec.source.http.url", "http or https"),
        (IMAGE, http("example.com/disk", &sha256), "spec.source.http.url", "http or https"),
        (IMAGE, http("https://example.com/disk", "md5:00"), "spec.source.http.checksum", "64 hex digits"),
        (
            IMAGE,
            json!({"source": {"oci": {"reference": "example.com/disk:latest"}}}),
            "spec.source.oci.reference",
            "a tag alone can move",
        ),
        (IMAGE, json!({"source": {"volume": {"name": "../disk"}}}), "spec.source.volume.name", "should match"),
        (
            IMAGE,
            json!({"source": {"volume": {"name": "d"}}, "architecture": "arm64", "firmware": "BIOS"}),
            "spec",
            "only with firmware UEFI",
        ),
        (QUOTA, json!({"hard": {"ram": "1Gi"}}), "spec.hard", "the limits are"),
        (QUOTA, json!({"hard": {"memory": 128}}), "spec.hard", "need a unit"),
        (MACHINE, json!({"image": "i"}), "spec.instanceType", "Required"),
        (MACHINE, machine(json!({"rootDisk": {"size": 40}})), "spec.rootDisk.size", "did you mean 40Gi?"),
        (
            MACHINE,
            machine(json!({"dataDisks": [{"name": "d", "size": "1Gi"}, {"name": "d", "size": "2Gi"}]})),
            "spec.dataDisks[1]",
            "Duplicate",
        ),
        (
            MACHINE,
            machine(json!({"interfaces": [{"name": "eth0"}, {"name": "eth0"}]})),
            "spec.interfaces[1]",
            "Duplicate",
        ),
        (
            MACHINE,
            machine(json!({"interfaces": [{"name": "eth0", "nameservers": ["dns.example"]}]})),
            "nameservers[0]",
            "IPv4 or IPv6",
        ),
        (MACHINE, route("default", "192.0.2.1"), "routes[0].to", "must be a network"),
        (MACHINE, route("::/0", "192.0.2.1"), "routes[0]", "both be IPv4 or both IPv6"),
        (
            TEMPLATE,
            json!({"template": {"spec": machine(json!({"providerID": "libvirt://x"}))}}),
            "spec.template.spec",
            "belong to one machine",
        ),
        (CLUSTER, json!({"controlPlaneEndpoint": {"host": "a", "port": 70000}}), "port", "65535"),
    ];
    let unmet = cases.into_iter().filter_map(|(kind, spec, field, cause)| {
        match lab.try_create(kind, "x", json!({"spec": spec})) {
            Err(error) if error.contains(field) && error.contains(cause) => None,
            other => Some(format!("{spec}: wanted {field} and {cause:?}, got {other:?}")),
        }
    });
    assert_eq!(unmet.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn nothing_is_defaulted_in_the_stored_object() {
    let lab = Lab::without_manager();
    let endpoint = json!({"controlPlaneEndpoint": {"host": "a", "port": 1}, "controlPlaneZones": ["z"]});
    for (kind, spec) in [
        (HOST, json!({"uri": "qemu:///system"})),
        (MACHINE, machine(json!({}))),
        (CLUSTER_TEMPLATE, json!({"template": {"spec": endpoint}})),
    ] {
        assert_eq!(lab.create(kind, "x", json!({"spec": spec}))["spec"], spec);
    }
}

#[test]
fn what_must_not_change_cannot() {
    let lab = Lab::without_manager();
    let refused = |kind, patch: Value, words| {
        assert_has(&lab.try_patch(kind, "x", json!({"spec": patch}), false).unwrap_err(), words)
    };
    lab.create(MACHINE, "x", json!({"spec": machine(json!({"tpm": "Enabled"}))}));
    refused(MACHINE, json!({"image": "other"}), "spec.image");
    refused(MACHINE, json!({"tpm": null}), "is immutable");
    refused(MACHINE, json!({"rootDisk": {"size": "1Gi"}}), "is immutable");
    lab.patch(
        MACHINE,
        "x",
        json!({"spec": {"driftPolicy": "Report", "binding": {"host": "a", "uuid": UUID, "instanceType": "t"}}}),
    );
    lab.patch(MACHINE, "x", json!({"spec": {"providerID": format!("libvirt://{UUID}")}}));
    refused(MACHINE, json!({"binding": {"host": "b"}}), "cannot change once providerID is set");
    refused(MACHINE, json!({"providerID": null}), "cannot change once it is set");

    lab.create(CLUSTER, "x", json!({"spec": {}}));
    lab.patch(CLUSTER, "x", json!({"spec": {"controlPlaneEndpoint": {"host": "a", "port": 1}}}));
    refused(CLUSTER, json!({"controlPlaneEndpoint": {"host": "b"}}), "cannot change once it is set");
    refused(CLUSTER, Value::Null, "spec");
    lab.create(IMAGE, "x", json!({"spec": {"source": {"volume": {"name": "a"}}}}));
    refused(IMAGE, json!({"source": {"volume": {"name": "b"}}}), "with a new name");
}

#[test]
fn a_template_is_immutable_but_for_its_metadata_and_a_cluster_classs_dry_run() {
    let lab = Lab::without_manager();
    lab.create(TEMPLATE, "x", json!({"spec": {"template": {"spec": machine(json!({}))}}}));
    let edit = json!({"spec": {"template": {"spec": {"image": "other"}}}});
    let annotated =
        merged(edit.clone(), json!({"metadata": {"annotations": {"topology.cluster.x-k8s.io/dry-run": ""}}}));
    for (patch, dry_run) in [(&edit, false), (&edit, true), (&annotated, false)] {
        assert_has(&lab.try_patch(TEMPLATE, "x", patch.clone(), dry_run).unwrap_err(), "immutable");
    }
    lab.try_patch(TEMPLATE, "x", annotated, true).unwrap();
    lab.patch(TEMPLATE, "x", json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}));
}
