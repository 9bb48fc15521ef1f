//! Scenarios on real servers. They run inside a lab, one at a time: `make e2e`.

#![cfg(test)]

mod harness;

mod scenarios {
    mod addresses;
    mod admission;
    mod advice_for_hosts;
    mod advice_for_machines;
    mod advice_for_volumes;
    mod booted_cluster;
    mod booted_guest;
    mod booted_migration;
    mod bootstrap;
    mod clashes;
    mod cloud_duties;
    mod clusterctl;
    mod commands;
    mod connections;
    mod console_logs;
    mod contract;
    mod crashes;
    mod csi;
    mod doctor;
    mod drift;
    mod election;
    mod evacuation;
    mod faults;
    mod ffi;
    mod first_boot;
    mod fleet_commands;
    mod gitops;
    mod guest_setup;
    mod hardware;
    mod host_modes;
    mod image_add;
    mod image_build;
    mod image_servers;
    mod images;
    mod input;
    mod install;
    mod lab_hosts;
    mod links;
    mod long;
    mod machines;
    mod manual;
    mod migrated_by_hand;
    mod migration;
    mod migration_faults;
    mod operator;
    mod other_people;
    mod outside;
    mod placement;
    mod production;
    mod restore;
    mod rollouts;
    mod safety_checks;
    mod secrets;
    mod self_service;
    mod service_addresses;
    mod shared_pools;
    mod sick_parts;
    mod soak;
    mod stock;
    mod stored;
    mod telemetry;
    mod templates;
    mod tenants;
    mod tuning;
    mod unknown;
    mod up;
    mod volume_faults;
    mod volumes;
}
