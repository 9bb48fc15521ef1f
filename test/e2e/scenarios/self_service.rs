//! What a team can do with nothing but the shipped roles, and what it cannot.

use crate::harness::*;

#[test]
fn a_tenants_day() {
    let lab = Lab::start();
    let host = lab.add_ssh_host("a", json!({}));
    lab.add_catalog();
    lab.add_silent_image(&host);
    let team = lab.add_team("TEAM_MACHINES=3 TEAM_ADDRESSES=198.51.100.220-198.51.100.229 TEAM_GATEWAY=198.51.100.1");
    let generate = |variables: &str, flags: &str| {
        let version = env("LAB_KUBERNETES_VERSION");
        format!(
            "{TINY} LIBVIRT_IMAGE=silent {variables} clusterctl generate cluster c --kubernetes-version {version} {flags}"
        )
    };
    assert_has(&team.sh("kubectl get lvimage,lvtype,lvquota,inclusterippools,clusterclasses"), "silent");
    wait_until_eq(|| lab.get(IMAGE, "silent")["status"]["readyHosts"].clone(), "1/1");

    let pools = "NODE_IP_POOL=team ENDPOINT_IP_POOL=team NAMESERVER=198.51.100.1";
    for flavor in ["", "ipam", "external-endpoint", "cloud-image", "flatcar", "topology"] {
        let files = generate(pools, &format!("--flavor '{flavor}' --worker-machine-count 1"));
        team.sh(&format!("{files} | kubectl apply --dry-run=server -f -"));
        let planned = team.sh(&format!("{files} | capi-libvirt plan -f -"));
        assert!(planned.contains("It fits, with 2 new machines") && !planned.contains("may not write"), "{planned}");
    }
    let too_many = team.try_sh(&format!("{} | capi-libvirt plan -f -", generate("", "--worker-machine-count 3")));
    assert_has(&too_many.unwrap_err(), "exceeds LibvirtQuota team's limit on machines (3)");

    team.sh(&format!("{} | kubectl apply -f -", generate("LIBVIRT_IP_POOL=team", "--flavor topology")));
    wait_until_eq(|| lab.count_with_reason("Ready"), 1);
    let machine = lab.list(MACHINE).remove(0);
    let name = name_of(&machine);
    assert_eq!(ips_of(&machine), ["198.51.100.220"]);
    assert_has(&team.sh("clusterctl describe cluster c --show-resourcesets --show-templates"), &name);
    assert_has(&team.sh("clusterctl get kubeconfig c"), &format!("https://{ENDPOINT}:6443"));
    assert_has(&team.sh("kubectl events; kubectl get events"), "Placed");
    assert_has(&team.sh("capi-libvirt usage"), "1/3");

    host.say(&machine, "\nerror execution phase preflight: abcdef.0123456789abcdef has expired\nan unfinished li");
    let fix = wait_for("the tenant's doctor to name the fault", || {
        let found: Value = serde_json::from_str(&team.sh("capi-libvirt doctor c -o json || true")).unwrap();
        let first = &found["findings"][0];
        if first["reason"] == "KubeadmFailed" { Ok(text(&first["fix"])) } else { Err(found.to_string()) }
    });
    let [look, replace] = [0, 1].map(|line| fix.lines().nth(line).unwrap().rsplit(": ").next().unwrap());
    let console = team.sh(look);
    assert!(console.contains("SeaBIOS") && console.ends_with("[removed] has expired\nan unfinished li\n"), "{console}");

    let followed = lab_path("followed-by-a-tenant");
    let follow = format!("capi-libvirt console -f {name} | tee {} | grep -q 'the end' || true", followed.display());
    std::thread::scope(|scope| {
        scope.spawn(|| team.sh(&follow));
        let seen = || std::fs::read_to_string(&followed).unwrap_or_default();
        wait_until_eq(|| seen().contains("has expired"), true);
        host.say(&machine, "ne\nthe end\n");
        wait_until_eq(|| seen().contains("the end"), true);
        assert_eq!(seen().matches("SeaBIOS").count(), 1);
        // Its reader has gone, which it learns only when it has more to print.
        wait_until_eq(
            || {
                host.say(&machine, "more\n");
                team.sh("kubectl get libvirtqueries -o name")
            },
            "",
        );
    });

    team.sh(replace);
    team.sh("kubectl delete cluster c");
    assert_eq!(host.domains().len(), 0);
    lab.kill_manager();
    assert_has(&team.try_sh("capi-libvirt doctor").unwrap_err(), "NoLeader");
}

#[test]
fn a_tenant_gets_no_credentials_and_learns_nothing_of_another_namespace() {
    let (lab, other) = (Lab::with_cluster(), Lab::without_manager());
    let theirs = &other.namespace;
    let only_theirs = json!({"names": [theirs]});
    let networks = json!([{"name": "default", "bridge": "br0"}, {"name": theirs, "bridge": "br9", "allowedNamespaces": only_theirs}]);
    let shared = lab.add_ssh_host("shared", json!({"networks": networks}));
    let closed = json!({"uri": "qemu+tcp://127.0.0.1:1/system", "allowedNamespaces": only_theirs});
    lab.create(HOST, "closed", json!({"metadata": {"labels": {"for": theirs}}, "spec": closed}));
    other.add_cluster(json!({}));
    other.add_team("");
    let secret = other.provision("secret-name", json!({}));
    shared.say(&secret, "their words\n");
    other.add_owned_machine("orphan", &other.add_idle_owner("orphan", json!({})), json!({}));
    other.wait_ready(MACHINE, "orphan");
    lab.kill_manager();
    other.patch(MACHINE, "orphan", json!({"metadata": {"finalizers": null}}));
    other.delete(MACHINE, "orphan");
    lab.start_manager(&[]);
    wait_until_eq(|| lab.get(HOST, "shared")["status"]["orphans"][0]["running"].clone(), true);
    let team = lab.add_team("");
    lab.provision("own", json!({}));
    lab.add_machine("thief", secret["spec"].clone());
    lab.wait_reason(MACHINE, "thief", "DomainConflict", "");

    for right in [
        "get libvirthosts".to_owned(),
        "list namespaces".to_owned(),
        "patch libvirtquotas".to_owned(),
        "create inclusterippools".to_owned(),
        "create libvirtimages".to_owned(),
        "create libvirtmigrations".to_owned(),
        "list libvirttombstones".to_owned(),
        "create secrets".to_owned(),
        "patch libvirtmachines --subresource status".to_owned(),
        "patch libvirtqueries --subresource status".to_owned(),
        format!("get secrets --namespace {SYSTEM}"),
        format!("get secrets --namespace {theirs}"),
        format!("list events --namespace {theirs}"),
        "list events --namespace default".to_owned(),
    ] {
        assert!(
            team.try_sh(&format!("kubectl auth can-i {right}")).is_err_and(|said| said.starts_with("no")),
            "{right}"
        );
    }
    for command in [
        format!("doctor -n {theirs}"),
        format!("usage -n {theirs}"),
        format!("console -n {theirs} secret-name"),
        "capacity".to_owned(),
        "orphans".to_owned(),
        "host list".to_owned(),
        "host cordon shared".to_owned(),
    ] {
        assert_has(&team.try_sh(&format!("capi-libvirt {command}")).unwrap_err(), "forbidden");
    }
    assert_has(&team.try_sh("capi-libvirt console thief").unwrap_err(), "has no console log");
    assert_has(&team.try_sh("capi-libvirt console own --show-secrets").unwrap_err(), "needs the host's credentials");
    let mut borrower = documents(&other.generate(TINY, "--flavor topology")).pop().unwrap();
    borrower["metadata"] = json!({"name": "borrower"});
    borrower["spec"]["topology"]["classRef"]["namespace"] = json!(theirs);
    wait_for("the policy", || match team.try_sh(&format!("kubectl create --dry-run=server -f - <<<'{borrower}'")) {
        Err(said) if said.contains("whose ClusterClasses you may not read") => Ok(()),
        other => Err(format!("{other:?}")),
    });

    let query = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "LibvirtQuery", "metadata": {"name": "q"}, "spec": {"topic": "Hosts"}});
    let all_it_sees = team.sh(&format!(
        "kubectl create -f - <<<'{query}' && kubectl wait --for=jsonpath={{.status.answer}} libvirtquery/q
         kubectl get libvirtqueries,libvirtmachines,libvirtclusters,libvirtimages,events -o yaml
         capi-libvirt usage -o json; capi-libvirt doctor -o json || true"
    ));
    assert_has(&all_it_sees, "allocated");
    for hidden in [theirs, "secret-name", "orphan", "br9", "qemu+", &shared.address(), "credentialsRef", "their words"]
    {
        assert!(!all_it_sees.contains(hidden), "{hidden} is in:\n{all_it_sees}");
    }
}
