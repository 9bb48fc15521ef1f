//! Events, logs, metrics, and what is shipped to read them.

use std::process::{Command, Stdio};

use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{CHECKOUT}/{path}")).unwrap()
}

fn alerts() -> Vec<Value> {
    documents(&read("config/monitoring/alerts.yaml"))[0]["groups"][0]["rules"].as_array().unwrap().clone()
}

#[test]
fn every_alert_passes_its_rule_test_and_has_a_runbook() {
    run("promtool", &["test", "rules", &format!("{CHECKOUT}/config/monitoring/alerts.test.yaml")]);
    run("promtool", &["test", "rules", &format!("{CHECKOUT}/config/monitoring/usage.test.yaml")]);
    for alert in alerts() {
        assert_has(&read("config/monitoring/alerts.test.yaml"), &format!("alertname: {}\n", text(&alert["alert"])));
        let runbook = read(&text(&alert["annotations"]["runbook"]));
        ["Meaning", "Impact", "Diagnosis", "Mitigation"]
            .iter()
            .for_each(|part| assert_has(&runbook, &format!("## {part}\n")));
    }
}

#[test]
fn each_step_has_an_event_and_a_log_line_and_each_panel_has_data() {
    let lab = Lab::without_manager();
    lab.start_manager(&["--log-format=json", "--tenant-metrics"]);
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let target = json!({"job_name": "manager", "static_configs": [{"targets": [lab.manager(|manager| manager.metrics_address().to_owned())]}]});
    let config =
        json!({"global": {"scrape_interval": "250ms"}, "scrape_configs": [target], "rule_files": ["usage.yaml"]});
    std::fs::write(
        folder.path().join("usage.yaml"),
        read("config/monitoring/usage.yaml").replace("interval: 1m", "interval: 1s"),
    )
    .unwrap();
    std::fs::write(folder.path().join("config.yaml"), config.to_string()).unwrap();
    let flags = ["--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address", &address];
    let _prometheus = Daemon(
        Command::new("prometheus").args(flags).current_dir(folder.path()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let values = |query: &str| -> Vec<f64> {
        let answer = try_run(
            "curl",
            &["-fsS", &format!("http://{address}/api/v1/query"), "--data-urlencode", &format!("query={query}")],
            "",
        );
        let series = answer
            .ok()
            .and_then(|answer| serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"].as_array().cloned());
        series.iter().flatten().map(|each| text(&each["value"][1]).parse().unwrap()).collect()
    };
    wait_until_eq(|| values("capi_libvirt_leader"), [1.0]);

    lab.add_catalog();
    lab.add_cluster(json!({}));
    lab.add_host("a", 1, json!({"networks": [{"name": "default", "bridge": "nobr0"}]}));
    lab.create(QUOTA, "team", json!({"spec": {"hard": {"cpu": 8}}}));
    lab.add_machine("m", json!({}));
    lab.wait_reason(MACHINE, "m", "ProvisioningFailed", "nobr0");
    wait_until_eq(|| values("capi_libvirt_oldest_provisioning_seconds > bool 0"), [1.0]);
    Host { name: "a".into() }.sh("ip link add nobr0 up type bridge");
    lab.wait_ready(MACHINE, "m");
    lab.add_machine("waits", json!({}));
    for (query, wanted) in [
        ("capi_libvirt_machines_waiting{reason='InstanceTypeUnavailable'}", 1.0),
        ("capi_libvirt_host_allocated{host='a', resource='memory'}", f64::from(64 << 20)),
        ("capi_libvirt_namespace_allocated{resource='memory'}", f64::from(64 << 20)),
        ("capi_libvirt_namespace_quota", 8.0),
        ("capi_libvirt_machine_provision_duration_seconds_count", 1.0),
        ("capi_libvirt_libvirt_calls_total{call='command', result='refused'} > bool 0", 1.0),
    ] {
        wait_until_eq(|| values(query), [wanted]);
    }

    let dashboard: Value = serde_json::from_str(&read("config/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    // An alert has no value while all is well, so its comparison is left off.
    let measures =
        alerts().into_iter().skip(1).map(|alert| text(&alert["expr"]).rsplitn(3, ' ').last().unwrap().to_owned());
    for query in panels
        .map(|each| text(&each["expr"]).replace("$__rate_interval", "1m").replace("$__range", "1h"))
        .chain(measures)
    {
        wait_for(&query, || values(&query).iter().any(|value| value.is_finite()).then_some(()).ok_or_else(String::new));
    }
    let metrics = lab.manager(|manager| manager.metrics());
    assert!(
        metrics
            .lines()
            .filter(|line| line.contains(&lab.namespace))
            .all(|line| line.starts_with("capi_libvirt_namespace_"))
    );
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE capi_libvirt_")?.split(' ').next()) {
        assert_has(&read("docs/monitoring.md"), &format!("`{name}"));
    }

    lab.delete_machine("m");
    let steps = [
        "Normal Placed",
        "Warning StepFailed",
        "Warning ProvisioningFailed",
        "Normal Created",
        "Normal Started",
        "Normal Ready",
        "Normal Removed",
    ];
    wait_until_eq(
        || lab.events_of("m").into_iter().filter(|event| steps.contains(&&**event)).collect::<Vec<_>>(),
        steps,
    );
    let log: Vec<Value> =
        lab.manager(|manager| manager.log()).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["reason"] == "StepFailed" && line["object"] == format!("{}/m", lab.namespace)));

    lab.start_manager(&[]);
    wait_until_eq(|| lab.manager(|manager| manager.metrics()).contains("capi_libvirt_host_up{"), true);
    assert!(!lab.manager(|manager| manager.metrics()).contains(&lab.namespace));
}
