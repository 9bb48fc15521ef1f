//! The real Cluster API Operator installs the provider, by the steps in `examples/operator`.

mod long {
    use std::process::Command;

    use crate::harness::*;

    const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/operator/provider.yaml");

    /// The Operator waits for a core provider. The lab's is installed already, so this one has only a Deployment.
    const CORE_PROVIDER: &str = r#"
        release=$(dirname "$(grep -o '/[^"]*core-components.yaml' "$XDG_CONFIG_HOME/cluster-api/clusterctl.yaml")")
        kubectl create namespace core
        kubectl -n core create configmap "$(basename "$release")" --from-file=metadata="$release/metadata.yaml" \
          --from-literal=components="$(kubectl create deployment core --image lab.invalid/core:v1 --dry-run=client -o yaml)"
        kubectl -n core label configmap --all provider-components=core
        kubectl -n core apply -f - <<<'{"apiVersion": "operator.cluster.x-k8s.io/v1alpha2", "kind": "CoreProvider",
          "metadata": {"name": "cluster-api"}, "spec": {"fetchConfig": {"selector": {"matchLabels": {"provider-components": "core"}}}}}'"#;

    #[test]
    fn the_operator_installs_a_provider_that_makes_a_machine() {
        let first = Lab::without_manager();
        let lab = first.second_cluster();
        let try_shell = |script: &str| shell_with(&lab.kubeconfig("admin"), script, "");
        let shell = |script: &str| try_shell(script).unwrap_or_else(|said| panic!("{script}: {said}"));
        lab.kill_manager();
        lab.clusterctl("delete --infrastructure libvirt --include-crd --include-namespace");
        shell(&format!("kubectl wait --for=delete namespace/{SYSTEM} --timeout=120s"));

        let mut operator = Command::new(env("LAB"));
        let _operator =
            Daemon(operator.args(["operator", "run"]).env("KUBECONFIG", lab.kubeconfig("admin")).spawn().unwrap());
        wait_for("the Operator", || try_shell("curl -fsS http://127.0.0.1:9665/readyz"));
        // No kubelet runs here, so the scenario says when a Deployment is available.
        let make_available = |namespace: &str, name: &str| {
            let status = json!({"status": {"conditions": [{"type": "Available", "status": "True"}]}});
            let patch = format!(
                "kubectl -n {namespace} patch deployment {name} --subresource status --type merge -p '{status}'"
            );
            wait_for(&format!("the Deployment {name}"), || try_shell(&patch));
        };
        shell(CORE_PROVIDER);
        make_available("core", "core");

        let example = std::fs::read_to_string(EXAMPLE).unwrap();
        let steps: Vec<_> = example.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
        shell(&format!(
            "{}\nkubectl apply -f {EXAMPLE}",
            steps.join("\n").replace("cd dist", "cd \"$LAB_DIR\"/repository")
        ));
        let manager = "capi-libvirt-controller-manager";
        make_available(SYSTEM, manager);
        shell(&format!("kubectl -n {SYSTEM} wait --for=condition=Ready infrastructureprovider/libvirt --timeout=120s"));

        let deployment = &documents(&shell(&format!("kubectl -n {SYSTEM} get deployment {manager} -o json")))[0];
        let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let flags: Vec<_> = arguments.iter().skip(1).map(|argument| argument.as_str().unwrap()).collect();
        assert!(flags.contains(&"--max-concurrent-reconciles=32"), "{flags:?}");
        let token = shell(&format!("kubectl -n {SYSTEM} create token {manager}"));
        run(
            "kubectl",
            &["--kubeconfig", &lab.kubeconfig("manager"), "config", "set-credentials", "lab", "--token", token.trim()],
        );
        lab.start_manager(&flags);

        lab.create(NAMESPACE, &lab.namespace, json!({}));
        lab.add_catalog();
        lab.add_cluster(json!({}));
        let host = lab.add_ssh_host("a", json!({}));
        lab.add_silent_image(&host);
        assert_eq!([uuid_of(&lab.provision("m", json!({"image": "silent"})))].to_vec(), host.running());
        lab.wait_healthy();
    }
}
