//! Hosts are emptied and patched, and no guest notices.

use crate::harness::*;

#[test]
fn an_evacuation_names_each_machine_that_is_left_and_ends_when_room_comes() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let guests = ["one", "two"].map(|name| lab.add_guest(name, &hosts[0], 1, json!({})));
    lab.edit_host("b", json!({"mode": "Active", "capacity": {"memory": "1088Mi"}}));
    let trial = lab.cli("host evacuate a --dry-run -o json");
    assert_has(&trial.exits(1), "short of memory");
    assert_eq!((&trial.json()["machines"][0]["to"], lab.list(MIGRATION).len()), (&json!("b"), 0));

    lab.cli("host evacuate a").exits(0);
    wait_until_eq(|| hosts[0].domains().len(), 1);
    let left = guests.iter().find(|guest| hosts[0].domains() == [uuid_of(&guest.machine)]).unwrap();
    let blocked = lab.wait_condition(HOST, "a", "Cleared", "Evacuating", "short of memory");
    assert_has(&text(&condition(&blocked, "Cleared")["message"]), &format!("/{}: ", name_of(&left.machine)));

    lab.edit_host("b", json!({"capacity": {"memory": "2Gi"}}));
    lab.cli("host evacuate a --wait --timeout 120s").exits(0);
    for guest in &guests {
        assert_eq!(guest.assert_intact(&lab, &hosts).name, "b");
    }
}

#[test]
fn the_members_of_a_control_plane_move_one_at_a_time() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    for name in ["one", "two"] {
        lab.add_guest(name, &hosts[0], 64, json!({}));
        lab.patch(CAPI_MACHINE, name, json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}}));
    }
    lab.edit_host("b", json!({"mode": "Active", "migration": {"bandwidth": "1Mi"}}));
    let slow = lab.add_migration("one", json!({}));
    lab.wait_reason(MIGRATION, &slow, "Copying", "copying to b");
    lab.edit_host("b", json!({"migration": {"bandwidth": null}}));
    let second = lab.add_migration("two", json!({}));
    lab.wait_reason(MIGRATION, &second, "Pending", "/one of the same control plane is being moved");
    lab.delete(MIGRATION, &slow);
    assert_eq!(lab.wait_for_end(&second)["status"]["phase"], "Succeeded");
}

#[test]
fn a_roll_cuts_the_power_of_three_hosts_and_no_guest_boots_again() {
    let lab = Lab::start();
    let hosts = lab.add_migration_hosts(["a", "b", "c"], |host| merged(lab.by_ssh(host), json!({"mode": "Active"})));
    lab.add_catalog();
    let flags = "--control-plane-machine-count 3 --worker-machine-count 1";
    lab.apply_on_stand_in(&lab.generate(&format!("{TINY} LIBVIRT_IMAGE=stamping"), flags));
    let on_its_host =
        |machine: Value| Guest::on(hosts.iter().find(|host| host.name == host_of(&machine)).unwrap(), machine, 1);
    let guests: Vec<_> = lab.settle(4, |_| true).into_iter().map(on_its_host).collect();
    let spread = || sorted(lab.list(MACHINE).iter().filter(|machine| is_control_plane(machine)).map(host_of));
    assert_eq!(spread(), ["a", "b", "c"]);

    let failed = lab.cli("host roll --timeout 120s -- false");
    assert_has(&failed.exits(1), "the roll stopped at a: the command failed");
    assert_eq!(["a", "b"].map(|name| lab.get(HOST, name)["spec"]["mode"].clone()), ["Evacuating", "Active"]);

    let (script, cuts) = (lab_path(&format!("{}-cut", lab.namespace)), lab_path(&format!("{}-cuts", lab.namespace)));
    let cut = format!(
        "set -e; \"$LAB\" host stop $HOST; \"$LAB\" host start $HOST; echo $HOST $HOST_ADDRESS >>{}",
        cuts.display()
    );
    std::fs::write(&script, cut).unwrap();
    assert_has(
        &lab.cli(&format!("host roll --timeout 120s --settle 8s -- bash {}", script.display())).exits(0),
        "rolled 3 hosts",
    );
    let each_once: String = hosts.iter().map(|host| format!("{} {}\n", host.name, host.address())).collect();
    assert_eq!(std::fs::read_to_string(cuts).unwrap(), each_once);
    for guest in &guests {
        guest.assert_intact(&lab, &hosts);
    }
    assert_eq!(spread(), ["a", "b", "c"]);
    assert!(lab.list(HOST).iter().all(|host| host["spec"]["mode"] == "Active"));
}

#[test]
fn a_leader_that_runs_in_the_vm_hands_over_the_lease_and_another_replica_moves_it() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let guest = lab.add_guest("m", &hosts[0], 1, json!({}));
    lab.activate("b");
    lab.create(NODE, "own", json!({"status": {"nodeInfo": {"systemUUID": uuid_of(&guest.machine)}}}));
    lab.start_manager(&["--node-name=own"]);
    lab.assert_refused("m", json!({}), "no --leader-elect");

    lab.start_manager(&["--node-name=own", "--leader-elect"]);
    wait_until_eq(|| lab.manager(|manager| manager.leads()), true);
    let other = Manager::start(&format!("{}-other", lab.namespace), &["--leader-elect"], &[("POD_NAME", "other")]);
    lab.cli("host evacuate a --wait --timeout 120s").exits(0);
    assert_eq!(guest.assert_intact(&lab, &hosts).name, "b");
    assert!(other.leads());
}
