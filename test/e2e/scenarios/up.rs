//! `up` and `down`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::harness::*;

/// A user's home, whose ssh knows the host as `host`, and whose `capi-libvirt up` gets the lab's flags.
struct Workstation {
    home: TempDir,
}

impl Workstation {
    fn new(host: &Host, flags: &str) -> Self {
        let own = Self { home: TempDir::new_in(env("LAB_DIR")).unwrap() };
        own.write("known_hosts", &text(&host.ssh_credentials()["known_hosts"]));
        let (key, known_hosts) = (lab_path("credentials/ssh-privatekey"), own.path("known_hosts"));
        let ssh_config = format!(
            "Host host\nHostName {}\nIdentityFile {}\nUserKnownHostsFile {}\nBatchMode yes\n",
            host.address(),
            key.display(),
            known_hosts.display()
        );
        own.write("ssh_config", &ssh_config);
        let emulated = if env("LAB_VIRTUALIZATION") == "KVM" { "" } else { "--emulated" };
        let flags = format!("--ssh-config ~/ssh_config --release \"$LAB_DIR\"/repository {emulated} {flags}");
        own.write("capi-libvirt", &format!("#!/bin/sh\n[ $1 != up ] || set -- \"$@\" {flags}\nexec {BINARY} \"$@\"\n"));
        fs::set_permissions(own.path("capi-libvirt"), fs::Permissions::from_mode(0o755)).unwrap();
        own
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    fn at_home(&self, script: &str) -> String {
        let home = self.home.path().display();
        format!(
            "set -eo pipefail; cd {home}; export HOME=$PWD PATH=$PWD:$PATH; unset XDG_CONFIG_HOME KUBECONFIG; {script}"
        )
    }

    fn try_sh(&self, script: &str) -> Result<String, String> {
        try_run("bash", &["-c", &self.at_home(&format!("exec 2>&1; {script}"))], "")
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|said| panic!("{script}: {said}"))
    }

    /// Gives what a command has said, which must exit with `code`.
    #[track_caller]
    fn fails(&self, command: &str, code: i32) -> String {
        let said = self.sh(&format!("{command} || echo \"exit code $?\""));
        assert_has(&said, &format!("exit code {code}"));
        said
    }
}

/// A host whose account has a key of its own, as a user's has.
fn users_host(lab: &Lab) -> Host {
    let host = lab.boot_host("a");
    host.sh("cd /var/home/capi; mkdir .ssh; cp /etc/ssh/authorized_keys .ssh; chown -R capi .ssh");
    host
}

/// All of a host that `up` could change.
fn condition_of(host: &Host) -> String {
    host.sh(
        "virsh list --all --name; virsh net-list --all; virsh pool-list --all; ip -4 route; ls /sys/class/net
         find /etc/libvirt /var/lib/libvirt/images /var/log/libvirt/qemu/capi-libvirt* ! -name autostart 2>/dev/null | sort || true
         cat /var/home/capi/.ssh/*",
    )
}

#[test]
fn every_obstacle_is_named_before_anything_is_changed() {
    let lab = Lab::without_manager();
    let host = users_host(&lab);
    host.hide_kvm();
    let before = condition_of(&host);
    let workstation = Workstation::new(&host, "");
    let up =
        format!("{BINARY} up qemu+ssh://capi@host/system --ssh-config ssh_config --release \"$LAB_DIR\"/repository");
    assert_has(&workstation.fails(&up, 2), "give --manager-archive or --manager-image");
    assert_has(&workstation.fails(&format!("{up} --manager-archive ssh_config"), 2), "no OCI archive");

    let up = format!("{up} --manager-image lab.invalid/manager:1");
    let said = workstation.fails(&format!("{up} --memory 900Ti --pool defalut --subnet 192.168.122.0/24"), 2);
    for cause in ["offers no KVM", "takes 900Ti", "the nearest names are default", "uses 192.168.122.0/24 already"] {
        assert_has(&said, cause);
    }
    let up = format!("{up} --emulated --memory 2Gi");
    assert_has(&workstation.fails(&format!("{up} --name default"), 2), "has a network default already");
    let over_the_host = format!("--addresses {}-198.51.100.200 --gateway 198.51.100.1/24", host.address());
    assert_has(&workstation.fails(&format!("{up} --bridge br0 {over_the_host}"), 2), "is in use");
    assert_has(&workstation.fails(&format!("{up} --bridge br9 {over_the_host}"), 2), "has no bridge br9");
    assert_has(&workstation.fails(&format!("{up} --from absent.qcow2"), 2), "--from: there is no file");
    assert_has(&workstation.fails(&up.replace("capi@", "nobody@"), 2), "ssh cannot log in");
    assert_eq!((condition_of(&host), workstation.sh("ls .config/capi-libvirt")), (before, String::new()));
}

#[test]
fn down_undoes_an_up_that_has_failed_over_ssh_on_a_bridge_and_on_the_host_itself() {
    let lab = Lab::without_manager();
    let host = users_host(&lab);
    let before = condition_of(&host);
    let workstation = Workstation::new(&host, "--manager-image lab.invalid/manager:1 --memory 2Gi");
    workstation.sh("truncate -s 1M blank");
    let bridge = "--bridge br0 --addresses 198.51.100.220-198.51.100.229 --gateway 198.51.100.1/24 --pool default";
    let ways = [
        ("", "qemu+ssh://capi@host/system --from blank".to_owned()),
        ("", format!("qemu+ssh://capi@host/system --image blank {bridge}")),
        ("\"$LAB\" host exec a ", "qemu:///system --image ~/blank".to_owned()),
    ];
    for (place, arguments) in ways {
        let said = workstation.fails(&format!("{place}capi-libvirt up {arguments}"), 2);
        assert_has(&said, "  | No bootable device");
        assert_ne!(condition_of(&host), before);
        assert_has(&workstation.fails(&format!("{place}capi-libvirt down"), 2), "give --yes");
        workstation.sh(&format!("{place}capi-libvirt down --yes"));
        assert_eq!((condition_of(&host), workstation.sh("ls .config/capi-libvirt")), (before.clone(), String::new()));
    }
}

mod long {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};

    use super::*;
    use crate::harness::web::WebServer;

    const PATIENCE: Duration = Duration::from_secs(1800);
    /// `up` is killed when it says each of these in turn.
    const KILLS: [&str; 11] = [
        "[1/7]",
        "[2/7]",
        "copying the cloud image: 50%",
        "starting the VM",
        "[4/7]",
        "starting the control plane",
        "[5/7]",
        "importing",
        "Waiting for cert-manager",
        "control-plane-kubeadm",
        "[7/7]",
    ];

    /// Returns the README's commands from `up` on, for the lab's account.
    fn quick_start() -> Vec<String> {
        let lines = include_str!("../../../README.md").lines().skip_while(|line| !line.starts_with("capi-libvirt up "));
        lines.take_while(|line| *line != "```").map(|line| line.replace("me@", "capi@")).collect()
    }

    fn kill_when_it_says(workstation: &Workstation, command: &str, words: &str) {
        let mut shell = Command::new("bash");
        shell.args(["-c", &workstation.at_home(command)]).process_group(0).stderr(Stdio::piped());
        let mut up = Daemon(shell.spawn().unwrap());
        let mut lines = BufReader::new(up.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(
            lines.by_ref().inspect(|line| println!("{line}")).any(|line| line.contains(words)),
            "it never said {words}"
        );
        run("kill", &["-KILL", "--", &format!("-{}", up.0.id())]);
        up.0.wait().unwrap();
        println!("--- killed");
    }

    #[test]
    fn the_readme_leads_from_a_bare_host_to_a_manager_in_a_pod_through_kills_and_a_reboot_and_back() {
        let lab = Lab::without_manager();
        run(&env("LAB"), &["stop-controllers"]);
        let host = users_host(&lab);
        let before = condition_of(&host);
        let web = WebServer::start_for_guests();
        let folder = run(&env("LAB"), &["management", "build"]).trim().to_owned();
        web.sh(&format!("ln -s {folder}/debian.qcow2 {folder}/mirror/* .; sha512sum debian.qcow2 >SHA512SUMS"));
        let mirror = format!("http://{}", web.address);
        let workstation = Workstation::new(
            &host,
            &format!(
                "--from {mirror}/debian.qcow2 --apt-mirror {mirror}/debian --kubernetes-mirror {mirror}/kubernetes \
                 --registry-mirror {mirror}"
            ),
        );
        workstation.sh(&format!(
            "mkdir -p .config/cluster-api .kube; cp {folder}/clusterctl.yaml .config/cluster-api; echo mine >.kube/config
             ln -s \"$LAB_CONTAINER\"/dist ."
        ));
        let own_settings = || workstation.sh("cat .kube/config .config/cluster-api/clusterctl.yaml");
        let own_settings_before = own_settings();
        let [up, source, generate, get_kubeconfig] = &quick_start()[..] else { panic!("{:?}", quick_start()) };

        let began = Instant::now();
        for words in KILLS {
            kill_when_it_says(&workstation, up, words);
        }
        println!("{}\nup took {:?}, kills included", workstation.sh(up), began.elapsed());
        assert_eq!((host.running().len(), host.domains().len()), (1, 1));
        assert_eq!(host.sh("ls /var/lib/libvirt/images/capi | wc -l"), "3", "the image, the VM's disk and its seed");
        assert_eq!(host.sh("grep -c capi-libvirt /var/home/capi/.ssh/authorized_keys"), "1");

        let eventually =
            |script: &str| wait_up_to(PATIENCE, script, || workstation.try_sh(&format!("{source}\n{script}")));
        eventually("kubectl wait --all-namespaces --all deployments --for condition=Available --timeout 10s");
        println!("{}", eventually("kubectl get pods --all-namespaces"));
        let pod = &documents(&eventually("kubectl -n capi-libvirt-system get pods -o json"))[0]["items"][0];
        let manager = &pod["spec"]["containers"][0];
        assert_eq!(manager["securityContext"]["readOnlyRootFilesystem"], true);
        assert_eq!(manager["livenessProbe"]["httpGet"]["path"], "/healthz");
        assert_eq!(eventually("kubectl get libvirthosts -o jsonpath={..allocated.memory}"), "4Gi");

        // Two cores carry no second control plane, so the cluster's machine gets a disk that only halts.
        fs::write(workstation.path("halt"), boot_sector_disk(&[0xf4, 0xeb, 0xfd])).unwrap();
        eventually("capi-libvirt image add halt halt");
        eventually(&format!("export LIBVIRT_IMAGE=halt; {generate}"));
        eventually(get_kubeconfig);
        eventually("kubectl get libvirtmachines -o jsonpath={..providerID} | grep libvirt://");
        wait_until_eq(|| host.running().len(), 2);
        assert_has(&workstation.fails("capi-libvirt down --yes", 1), "Cluster default/demo");
        eventually("kubectl delete cluster demo --ignore-not-found");
        assert_eq!(host.domains().len(), 1);
        assert_has(&eventually("capi-libvirt doctor"), "No fault was found");
        eventually("curl -fsSk --proxy $CAPI_LIBVIRT_PROXY https://192.168.130.2:6443/livez");

        host.lab("stop");
        host.lab("start");
        wait_until_eq(|| host.running().len(), 1);
        println!("{}", workstation.sh(up));
        eventually("capi-libvirt doctor");
        eventually("kubectl wait --all-namespaces --all pods --for condition=Ready --timeout 10s");
        println!("{}", eventually("kubectl get pods --all-namespaces"));

        workstation.sh("capi-libvirt down --yes");
        assert_eq!((condition_of(&host), own_settings()), (before, own_settings_before));
        assert_eq!(workstation.sh("ls .config/capi-libvirt"), "");
    }
}
