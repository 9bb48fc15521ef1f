//! The `Bootstrapped` condition. Guests that boot for real are in `booted_guest.rs` and `long.rs`.

use crate::harness::proxy::{Proxy, READ_VOLUME_LENGTH};
use crate::harness::*;

#[test]
fn a_disk_that_cannot_boot_is_reported_under_either_firmware_and_blocks_nothing() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 5, json!({}));
    lab.create(IMAGE, "uefi", json!({"spec": {"source": {"volume": {"name": "empty.qcow2"}}, "firmware": "UEFI"}}));
    lab.add_machine("uefi", json!({"image": "uefi", "instanceType": "big"}));
    lab.add_machine("bios", json!({}));
    for name in ["bios", "uefi"] {
        let machine = lab.wait_condition(MACHINE, name, "Bootstrapped", "NoBootableDisk", "the console says");
        assert_eq!(
            ["Bootstrapped", "Ready"].map(|kind| condition(&machine, kind)["status"].clone()),
            ["False", "True"]
        );
        println!(
            "{name}: {}",
            json!(["Ready", "Bootstrapped"].map(|kind| condition(&machine, kind)["lastTransitionTime"].clone()))
        );
    }
    assert_has(&lab.cli("console bios").exits(0), "SeaBIOS");
}

#[test]
fn an_error_is_shown_without_its_token_and_a_joined_node_ends_the_watch() {
    const TOKEN: &str = "abcdef.0123456789abcdef";
    let lab = Lab::with_stand_in();
    let host = lab.boot_host("a");
    let proxy = Proxy::before(&host);
    lab.register("a", &host, 2, json!({"uri": proxy.uri}));
    lab.add_silent_image(&host);
    let [failing, joining] = ["failing", "joining"].map(|name| lab.provision(name, json!({"image": "silent"})));
    assert_eq!(condition(&failing, "Bootstrapped")["status"], "Unknown");

    host.say(
        &failing,
        &format!("{}\nerror execution phase preflight: the token {TOKEN} has expired\n", "x".repeat(600_000)),
    );
    lab.wait_condition(MACHINE, "failing", "Bootstrapped", "KubeadmFailed", "the token [removed] has expired");
    lab.wait_event("failing", "Warning KubeadmFailed");
    let shown = [
        json!([lab.list(MACHINE), lab.list(EVENT)]).to_string(),
        lab.manager(|manager| manager.log()),
        lab.cli("console failing").exits(0),
    ];
    assert!(shown.iter().all(|text| text.contains("has expired") && !text.contains(TOKEN)));
    assert_has(&lab.cli("console failing --show-secrets").exits(0), TOKEN);

    lab.join_node(&joining);
    lab.wait_condition(MACHINE, "joining", "Bootstrapped", "Bootstrapped", "");
    lab.wait_event("joining", "Normal Scrubbed");
    // Each look at a console begins with its length, and comes as often as a resync.
    proxy.wait_for_resync();
    let looks = proxy.count(READ_VOLUME_LENGTH);
    (0..2).for_each(|_| proxy.wait_for_resync());
    assert!(looks > 2, "two are the seeds'");
    assert_eq!(proxy.count(READ_VOLUME_LENGTH), looks);
}
