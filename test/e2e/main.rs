//! Scenarios on real servers. They run inside a lab, one at a time: `make e2e`.

#![cfg(test)]

mod harness;

mod scenarios {
    mod addresses;
    mod admission;
    mod booted_cluster;
    mod booted_guest;
    mod bootstrap;
    mod clusterctl;
    mod connections;
    mod contract;
    mod crashes;
    mod election;
    mod gitops;
    mod hardware;
    mod images;
    mod install;
    mod long;
    mod machines;
    mod placement;
    mod rollouts;
    mod templates;
    mod tenants;
}
