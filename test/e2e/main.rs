//! Scenarios on real servers. They run inside a lab, one at a time: `make e2e`.

#![cfg(test)]

mod harness;

mod scenarios {
    mod addresses;
    mod admission;
    mod booted_cluster;
    mod booted_guest;
    mod booted_migration;
    mod bootstrap;
    mod clusterctl;
    mod commands;
    mod connections;
    mod console_logs;
    mod contract;
    mod crashes;
    mod doctor;
    mod drift;
    mod election;
    mod evacuation;
    mod faults;
    mod ffi;
    mod first_boot;
    mod gitops;
    mod guest_setup;
    mod hardware;
    mod host_modes;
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
    mod other_people;
    mod outside;
    mod placement;
    mod rollouts;
    mod secrets;
    mod sick_parts;
    mod soak;
    mod stock;
    mod stored;
    mod telemetry;
    mod templates;
    mod tenants;
    mod unknown;
}
