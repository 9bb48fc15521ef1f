//! Nothing in the manager grows with the number of machines that it has made and deleted.

mod long {
    use crate::harness::*;

    const CYCLES: usize = 2000;
    const AT_ONCE: usize = 5;
    const SAMPLES: usize = 10;

    #[test]
    fn memory_threads_and_descriptors_stay_flat() {
        let lab = Lab::with_cluster();
        lab.start_manager(&["--leader-elect"]);
        let hosts = ["a", "b"].map(|name| lab.add_host(name, 3, json!({})));
        let owners: Vec<_> = (0..AT_ONCE).map(|index| lab.add_idle_owner(&format!("o{index}"), json!({}))).collect();
        let mut samples = Vec::new();
        for first in (0..CYCLES).step_by(AT_ONCE) {
            let names: Vec<_> = (first..first + AT_ONCE).map(|index| format!("m{index}")).collect();
            for (name, metadata) in names.iter().zip(&owners) {
                lab.add_owned_machine(name, metadata, json!({}));
            }
            for name in &names {
                lab.wait_ready(MACHINE, name);
                lab.delete(MACHINE, name);
            }
            names.iter().for_each(|name| lab.wait_gone(MACHINE, name));
            if (first + AT_ONCE).is_multiple_of(CYCLES / SAMPLES) {
                hosts.iter().for_each(Host::assert_clean);
                samples.push(lab.manager(|manager| manager.footprint()));
                println!("after {} cycles: {:?}", first + AT_ONCE, samples.last().unwrap());
            }
        }
        // A look at a host, or an idle connection, may be caught in a sample.
        let (early, last) = (samples[1], samples[SAMPLES - 1]);
        assert!(last.memory <= early.memory + 2048, "more than about 1 KiB for each cycle");
        assert!(last.threads <= early.threads + 3 && last.descriptors <= early.descriptors + 8);
    }
}
