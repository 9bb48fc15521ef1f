//! Scenarios on real servers. They run inside a lab, one at a time: `make e2e`.

#![cfg(test)]

mod harness;

mod scenarios {
    mod addresses;
    mod admission;
    mod booted_cluster;
    mod booted_guest;
    mod bootstrap;
    mod connections;
    mod contract;
    mod crashes;
    mod election;
    mod hardware;
    mod images;
    mod machines;
    mod placement;
    mod tenants;
}
