//! The CSI driver, with its node half in guests that really boot.

mod long {
    use std::time::Duration;

    use crate::harness::csi::{DRIVER_IMAGE, serve_driver_image, tool};
    use crate::harness::*;

    const BOOT: Duration = Duration::from_secs(900);
    const ADDRESS: &str = "198.51.100.210";

    /// Boots the machine `guest`, which is no Node.
    fn boot_guest(lab: &Lab) -> (Host, Value) {
        let host = lab.add_host("a", 16, json!({}));
        lab.add_golden_image();
        lab.create(TYPE, "guest", json!({"spec": {"cpu": 1, "memory": "1Gi"}}));
        lab.add_ip_pool("pool", ADDRESS, 24, Some("198.51.100.1"));
        let spec = merged(addressed_from("pool"), json!({"instanceType": "guest", "image": "golden"}));
        let machine = lab.provision("guest", spec);
        wait_up_to(BOOT, "cloud-init to finish", || host.in_guest(&machine, "test -e /run/cloud-init/result.json"));
        (host, machine)
    }

    #[test]
    fn thirty_volumes_attach_to_one_machine_and_each_is_found_by_its_serial() {
        let lab = Lab::with_cluster();
        let (host, machine) = boot_guest(&lab);
        let sizes_mib = 101..=130_u64;
        for size in sizes_mib.clone() {
            lab.add_volume(&format!("v{size}"), json!({"size": format!("{size}Mi"), "machine": "guest"}));
        }
        let serials = sizes_mib.clone().map(|size| serial_of(&lab.wait_attached(&format!("v{size}"), "guest")));
        let links: Vec<_> =
            serials.map(|serial| format!("/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_{serial}")).collect();
        let script = format!("blockdev --getsize64 {}", links.join(" "));
        let found = wait_up_to(BOOT, "the guest to find the disks", || host.in_guest(&machine, &script));
        assert_eq!(found, sizes_mib.map(|size| format!("{}\n", size << 20)).collect::<String>());
    }

    #[test]
    fn csi_sanity_passes_for_file_systems_and_for_raw_blocks() {
        let (lab, web) = (Lab::with_stand_in(), serve_driver_image());
        lab.start_manager(&["--csi-image", DRIVER_IMAGE]);
        lab.patch(CLUSTER, "c", json!({"spec": {"csiDriver": "Enabled"}}));
        let (host, machine) = boot_guest(&lab);
        let controller = lab.run_controller_half(&["driver"]);
        web.sh(&format!("cp {} .", tool("csi-sanity")));
        let key = lab_path("credentials/ssh-privatekey").display().to_string();
        let set_up = format!(
            "mkdir -p /root/.ssh /driver; echo '{}' >/root/.ssh/authorized_keys
             cd /driver
             curl -sS http://{address}/layer.tar | tar -x
             curl -sSO http://{address}/csi-sanity; chmod +x csi-sanity
             for folder in dev proc sys; do mount --rbind /$folder $folder; done
             systemd-run chroot /driver capi-libvirt csi node --endpoint unix:///run/node.sock",
            sh(&format!("ssh-keygen -yf {key}")),
            address = web.address
        );
        host.in_guest(&machine, &set_up).unwrap();

        for access in ["mount", "block"] {
            let sanity = format!(
                "chroot /driver /csi-sanity --csi.endpoint unix:///run/node.sock --csi.testvolumeaccesstype {access} \
                 --csi.controllerendpoint unix:///run/{access}.sock --csi.testvolumesize 1073741824 \
                 --csi.testvolumeexpandsize 2147483648 --ginkgo.no-color --ginkgo.v"
            );
            let report = sh(&format!(
                "ssh -F none -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -i {key} \
                 -R /driver/run/{access}.sock:{} root@{ADDRESS} {sanity} 2>&1 || true",
                controller.socket
            ));
            let results: Vec<_> = report.split("\n------------------------------\n").collect();
            assert_eq!(results.iter().find(|result| result.contains("[FAILED]")), None);
            for skipped in results.iter().filter(|result| result.contains("S [SKIPPED]")) {
                println!("skipped: {}", skipped.lines().next().unwrap());
            }
            let verdict = results.last().unwrap();
            println!("{access}: {verdict}");
            assert_has(verdict, "SUCCESS!");
        }
        assert_eq!((lab.list(VOLUME), host.volume_files()), (vec![], vec![]));
        lab.patch(CLUSTER, "c", json!({"spec": {"csiDriver": "Disabled"}}));
        wait_until_eq(|| sh("kubectl get storageclasses,csidrivers -o name"), "");
    }

    /// The lab's clusters run few of Kubernetes' controllers, and volumes need these too.
    const CONTROLLERS: &str = "attachdetach,daemonset,persistentvolume-binder,podgc,pv-protection,pvc-protection,\
        statefulset,bootstrapsigner";

    const WORKLOAD: &str = r#"
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: xfs}
provisioner: csi.libvirt.infrastructure.cluster.x-k8s.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters: {csi.storage.k8s.io/fstype: xfs}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      containers:
        - name: db
          image: lab.invalid/pause:3.10.1
          imagePullPolicy: Never
          volumeMounts: [{name: ext4, mountPath: /ext4}, {name: xfs, mountPath: /xfs}]
  volumeClaimTemplates:
    - metadata: {name: ext4}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    - metadata: {name: xfs}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: xfs}
"#;

    #[test]
    fn a_pod_reads_its_bytes_after_its_machine_was_replaced_by_one_on_another_host() {
        let (lab, web) = (Lab::without_manager(), serve_driver_image());
        lab.start_manager(&["--csi-image", DRIVER_IMAGE]);
        let room = json!({"capacity": {"cpu": 2, "memory": "9Gi"}});
        let first = lab.add_ssh_host("a", room.clone());
        lab.add_golden_image();
        let variables = format!(
            "CONTROL_PLANE_ENDPOINT_HOST={ENDPOINT} LIBVIRT_IMAGE=golden LIBVIRT_CSI_DRIVER=Enabled \
             LIBVIRT_REGISTRY_MIRROR=http://{}",
            web.address
        );
        let cluster = pipe(&env("LAB"), &["overlay"], &lab.generate(&variables, "--worker-machine-count 1"));
        lab.apply(&cluster.replace("bootstrapsigner", CONTROLLERS));
        let workload = lab.wait_for_workload();
        let _controller = lab.run_controller_half(&["driver", "provisioner", "attacher", "resizer"]);
        let manifest = lab_path("db.yaml");
        std::fs::write(&manifest, WORKLOAD).unwrap();
        workload.kubectl(&format!("apply -f {}", manifest.display()));
        let in_pod = |script: &str| workload.kubectl(&format!("exec db-0 -- /bin/busybox sh -ec '{script}'"));
        let sums = || in_pod("/bin/busybox md5sum /ext4/data /xfs/data");
        in_pod("for each in ext4 xfs; do /bin/busybox head -c 4000000 /dev/urandom >/$each/data; done");
        let written = sums();
        assert_eq!(in_pod("/bin/busybox stat -f -c %T /ext4 /xfs"), "ext2/ext3\nxfs\n");
        assert_eq!(first.volume_files().len(), 2);

        let second = lab.add_ssh_host("b", room);
        lab.edit_host("a", json!({"mode": "Cordoned"}));
        let old = name_of(&lab.list(MACHINE).into_iter().find(|machine| !is_control_plane(machine)).unwrap());
        lab.delete(CAPI_MACHINE, &old);
        lab.wait_for_nodes(2, |machine| is_control_plane(machine) || host_of(machine) == "b");
        assert_eq!(sums(), written);
        wait_until_eq(|| [&first, &second].map(|host| host.volume_files().len()), [0, 2]);

        for claim in ["ext4", "xfs"] {
            let larger = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
            workload.kubectl(&format!("patch pvc {claim}-db-0 -p '{larger}'"));
        }
        workload.kubectl("wait --for=jsonpath={.status.capacity.storage}=2Gi pvc --all --timeout=60s");
        for blocks in in_pod("/bin/busybox stat -f -c %b /ext4 /xfs").lines() {
            assert!(blocks.parse::<u64>().unwrap() * 4096 > 1900 << 20, "a file system has {blocks} blocks");
        }
        assert_eq!(sums(), written);

        workload.kubectl("delete statefulset,pod,pvc --all --wait=false");
        wait_up_to(BOOT, "the volumes to go", || lab.list(VOLUME).pop().map_or(Ok(()), |left| Err(left.to_string())));
        assert_eq!(second.volume_files(), [""; 0]);
    }
}
