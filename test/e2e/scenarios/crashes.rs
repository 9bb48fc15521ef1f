//! The manager dies at every step, and calls land late.

use crate::harness::proxy::{Proxy, Strike};
use crate::harness::*;

const NEW: &str = "create volume";
const OLD: &str = "delete volume";
/// The root disk, the seed, and the four parts of the console's log.
const CREATE: [&str; 11] = [NEW, NEW, "upload", NEW, NEW, NEW, NEW, "define", "start", "resume", "autostart"];
const DELETE: [&str; 8] = ["destroy", OLD, OLD, OLD, OLD, OLD, OLD, "undefine"];

fn proxied_host(lab: &Lab) -> (Host, Proxy) {
    let host = lab.boot_host("a");
    let proxy = Proxy::before(&host);
    lab.register("a", &host, 1, json!({"uri": proxy.uri}));
    lab.wait_ready(HOST, "a");
    (host, proxy)
}

/// Between them, the moments before and after each libvirt change are also those around each write to the API server.
#[test]
fn a_kill_before_or_after_each_change_ends_with_one_vm_and_then_none() {
    let lab = Lab::with_cluster();
    let (host, proxy) = proxied_host(&lab);
    lab.provision("undisturbed", json!({}));
    lab.delete_machine("undisturbed");
    assert_eq!(proxy.changes(), [&CREATE[..], &DELETE[..]].concat(), "the steps below are not all there are");

    for (kind, strike) in [Strike::KillBefore, Strike::KillAfter].into_iter().enumerate() {
        for (step, change) in CREATE.iter().enumerate() {
            let name = format!("m{kind}-{step}");
            proxy.arm(step, strike(lab.manager(|manager| manager.pid())));
            lab.add_machine(&name, json!({}));
            assert_eq!(proxy.wait_for_strike(), *change);
            let crashed = lab.get(MACHINE, &name);
            assert!(
                crashed["spec"]["providerID"].is_string() || host.running().is_empty(),
                "a guest ran without a provider ID"
            );
            lab.start_manager(&[]);
            let machine = lab.wait_ready(MACHINE, &name);
            assert_eq!(uuid_of(&machine), uuid_of(&crashed));
            assert_eq!(
                (host.domains(), host.virsh("list --uuid --autostart --state-running")),
                (vec![uuid_of(&machine)], uuid_of(&machine))
            );
            assert_eq!((host.volumes().len(), host.logs().len()), (2, 4));
            assert_has(&host.seed_file(&machine, "user-data"), MARKER);

            if let Some(change) = DELETE.get(step) {
                proxy.arm(step, strike(lab.manager(|manager| manager.pid())));
                lab.begin_deleting(&name);
                assert_eq!(proxy.wait_for_strike(), *change);
                lab.start_manager(&[]);
            }
            lab.delete_machine(&name);
            host.assert_clean();
        }
    }
}

#[test]
fn a_start_that_lands_after_its_machine_is_gone_never_runs_and_the_tombstone_removes_it() {
    let lab = Lab::with_cluster();
    let (host, proxy) = proxied_host(&lab);
    lab.add_ip_pool("nodes", "198.51.100.210", 24, None);
    proxy.arm(CREATE.iter().position(|change| *change == "start").unwrap(), Strike::Hold);
    lab.add_machine("m", json!({"interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref("nodes")]}]}));
    proxy.wait_for_strike();
    lab.wait_reason(MACHINE, "m", "HostUnreachable", "");
    lab.delete_machine("m");
    proxy.land_held_call();
    wait_until_eq(|| host.virsh("list --state-paused --name").lines().count(), 1);

    lab.start_manager(&[]);
    let tombstone = name_of(&lab.list(TOMBSTONE)[0]);
    lab.wait_reason(TOMBSTONE, &tombstone, "HostUnreachable", "");
    assert_eq!(lab.list(CLAIM)[0]["metadata"]["ownerReferences"][0]["name"], tombstone);
    proxy.reopen();
    lab.wait_gone(TOMBSTONE, &tombstone);
    host.assert_clean();
    assert!(!proxy.changes().contains(&"resume"));
    wait_until_eq(|| lab.list(CLAIM).len(), 0);
}
