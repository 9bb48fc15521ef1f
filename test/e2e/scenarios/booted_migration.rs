//! A real worker moves while it works.

mod long {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpStream;
    use std::time::Duration;

    use crate::harness::*;

    /// The sums are kept in memory, so that they do not share the fate of the disk.
    const WRITER: &str = "mkdir /root/data; systemd-run --unit writer --working-directory /root/data sh -c '
        n=0
        while [ ! -e /run/enough ]; do
          n=$$((n + 1))
          head -c 64K /dev/urandom | tee $$n | md5sum | sed s/-/$$n/ >>/run/sums
          sync $$n
        done'";
    const VERIFY: &str = "touch /run/enough
        while systemctl --quiet is-active writer; do sleep 1; done
        sync; echo 3 >/proc/sys/vm/drop_caches
        cd /root/data; md5sum --check --quiet /run/sums";

    #[test]
    fn a_worker_that_writes_all_the_while_moves_there_and_back_and_nothing_notices() {
        let lab = Lab::start();
        let room = json!({"capacity": {"cpu": 2, "memory": "5Gi"}});
        let mut hosts = Vec::from(["a", "b"].map(|name| lab.add_ssh_host(name, room.clone())));
        assert!(hosts[0].has_new_qemu(), "an older emulator can lose writes to memory in a migration; set LAB_QEMU=10");
        let workload = lab.boot_cluster();
        hosts.push(lab.add_ssh_host("c", room));
        let worker = lab.list(MACHINE).into_iter().find(|machine| !is_control_plane(machine)).unwrap();
        let name = name_of(&worker);
        let in_worker = |script: &str| lab.only_host_of(&name, &hosts).in_guest(&worker, script).unwrap();

        let on_the_node = json!({"spec": {"hostNetwork": true}});
        workload.kubectl(&format!(
            "run echo --image lab.invalid/pause:3.10.1 --image-pull-policy Never --overrides '{on_the_node}' \
             --command -- /bin/busybox nc -ll -p 7000 -e /bin/busybox cat"
        ));
        workload.kubectl("wait --for=condition=Ready pod/echo --timeout=60s");
        let address = wait_for("its address", || ips_of(&lab.get(MACHINE, &name)).pop().ok_or_else(String::new));
        let stream =
            wait_for("the Pod to listen", || TcpStream::connect((&*address, 7000)).map_err(|error| error.to_string()));
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let echo = |words: &str| {
            let mut answer = String::new();
            writeln!(&stream, "{words}").unwrap();
            BufReader::new(&stream).read_line(&mut answer).unwrap();
            assert_eq!(answer.trim(), words);
        };
        let state = || {
            let ready = workload.kubectl(&format!("get node {name} -o json | jq -c '.status.conditions[] | select(.type == \"Ready\") | [.status, .lastTransitionTime]'"));
            let container = workload.kubectl("get pod echo -o jsonpath={.status.containerStatuses}");
            (ready, container, in_worker("cat /proc/sys/kernel/random/boot_id"))
        };
        let files = || in_worker("cat /run/sums 2>/dev/null | wc -l").trim().parse::<u32>().unwrap();
        echo("before");
        let before = state();
        assert_has(&before.0, "True");
        in_worker(WRITER);

        for target in ["c", &host_of(&worker)] {
            let written = files();
            let answer = lab.cli(&format!("migrate {name} --to {target} --wait --timeout 900s")).exits(0);
            println!("{} files were written meanwhile; {answer}", files() - written);
            assert!(files() > written);
            assert_eq!(lab.only_host_of(&name, &hosts).name, target);
            echo(target);
        }
        in_worker(VERIFY);
        assert_eq!(state(), before);
    }
}
