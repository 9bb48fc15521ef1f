//! A guest's network configuration.

use std::fmt;
use std::net::IpAddr;

use serde_json::{Map, Value, json};

/// How a guest is to configure one of its interfaces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestInterface {
    pub name: String,
    pub mac: String,
    /// An interface without addresses uses DHCP.
    pub addresses: Vec<StaticAddress>,
    pub nameservers: Vec<String>,
    pub search_domains: Vec<String>,
    pub routes: Vec<GuestRoute>,
    pub mtu: Option<u16>,
}

/// An address that the guest is given, and need not ask DHCP for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticAddress {
    pub ip: IpAddr,
    pub prefix: u8,
    pub gateway: Option<IpAddr>,
}

impl StaticAddress {
    fn shares_subnet_with(&self, other: IpAddr) -> bool {
        let equal_bits = match (self.ip, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        equal_bits >= self.prefix.into()
    }
}

impl fmt::Display for StaticAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)
    }
}

/// A route to the network `to` through the gateway `via`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestRoute {
    pub to: String,
    pub via: String,
    pub metric: Option<u16>,
}

/// Returns the metric of the interface at `position`.
///
/// An earlier interface wins the default route, which is also where the kubelet takes its address from.
pub(super) fn route_metric(position: usize) -> u16 {
    100 * (position as u16 + 1)
}

impl GuestInterface {
    pub(super) fn uses_dhcp(&self) -> bool {
        self.addresses.is_empty()
    }

    /// The kernel refuses a gateway outside the interface's subnets, unless it is told that the gateway is on the link.
    pub(super) fn needs_on_link(&self, route: &GuestRoute) -> bool {
        let Ok(gateway) = route.via.parse::<IpAddr>() else { return false };
        let is_link_local = matches!(gateway, IpAddr::V6(gateway) if gateway.is_unicast_link_local());
        let is_in_a_subnet = self.addresses.iter().any(|address| address.shares_subnet_with(gateway));
        !self.uses_dhcp() && !is_link_local && !is_in_a_subnet
    }

    /// Returns the interface's own routes, and a default route for each family that has a gateway and no such route
    /// yet.
    pub(super) fn all_routes(&self, position: usize) -> Vec<GuestRoute> {
        let mut routes = self.routes.clone();
        for gateway in self.addresses.iter().filter_map(|address| address.gateway) {
            // Talos does not read netplan's word `default`.
            let to = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
            if routes.iter().all(|route| route.to != to) {
                routes.push(GuestRoute {
                    to: to.into(),
                    via: gateway.to_string(),
                    metric: Some(route_metric(position)),
                });
            }
        }
        routes
    }
}

/// Writes a network configuration of version 2, within what both cloud-init and Talos read.
pub(super) fn cloud_init(interfaces: &[GuestInterface]) -> Value {
    let mut ethernets = Map::new();
    for (position, interface) in interfaces.iter().enumerate() {
        ethernets.insert(interface.name.clone(), ethernet(position, interface));
    }
    json!({"version": 2, "ethernets": ethernets})
}

fn ethernet(position: usize, interface: &GuestInterface) -> Value {
    let mut config =
        json!({"match": {"macaddress": interface.mac}, "set-name": interface.name, "dhcp4": interface.uses_dhcp()});
    if interface.uses_dhcp() {
        // Clones of one image can share a machine-id, and with it the default client identifier.
        config["dhcp-identifier"] = json!("mac");
        config["dhcp4-overrides"] = json!({"route-metric": route_metric(position)});
    } else {
        config["addresses"] = interface.addresses.iter().map(ToString::to_string).collect();
    }
    if !interface.nameservers.is_empty() {
        config["nameservers"]["addresses"] = json!(interface.nameservers);
    }
    if !interface.search_domains.is_empty() {
        config["nameservers"]["search"] = json!(interface.search_domains);
    }
    let routes = interface.all_routes(position);
    if !routes.is_empty() {
        config["routes"] = routes.iter().map(|each| route(interface, each)).collect();
    }
    if let Some(mtu) = interface.mtu {
        config["mtu"] = json!(mtu);
    }
    config
}

fn route(interface: &GuestInterface, route: &GuestRoute) -> Value {
    let mut config = json!({"to": route.to, "via": route.via});
    if let Some(metric) = route.metric {
        config["metric"] = json!(metric);
    }
    if interface.needs_on_link(route) {
        config["on-link"] = json!(true);
    }
    config
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) fn dual_stack_and_dhcp() -> [GuestInterface; 2] {
        let address = |ip: &str, prefix, gateway: &str| StaticAddress {
            ip: ip.parse().unwrap(),
            prefix,
            gateway: gateway.parse().ok(),
        };
        let first = GuestInterface {
            name: "eth0".into(),
            mac: "52:12:34:56:00:01".into(),
            addresses: vec![address("192.0.2.5", 24, "192.0.2.1"), address("2001:db8::5", 64, "2001:db8::1")],
            nameservers: vec!["192.0.2.53".into()],
            mtu: Some(1400),
            ..GuestInterface::default()
        };
        [first, GuestInterface { name: "eth1".into(), mac: "52:12:34:56:00:02".into(), ..GuestInterface::default() }]
    }

    /// Each address is alone in its subnet.
    pub(crate) fn with_gateways_outside() -> GuestInterface {
        let [mut interface, _] = dual_stack_and_dhcp();
        interface.addresses[0].prefix = 32;
        interface.addresses[1].prefix = 128;
        interface
    }

    #[test]
    fn a_gateway_outside_every_subnet_is_on_the_link() {
        let wanted = json!([
            {"to": "0.0.0.0/0", "via": "192.0.2.1", "metric": 100, "on-link": true},
            {"to": "::/0", "via": "2001:db8::1", "metric": 100, "on-link": true},
        ]);
        assert_eq!(cloud_init(&[with_gateways_outside()])["ethernets"]["eth0"]["routes"], wanted);

        let [fixed, dhcp] = dual_stack_and_dhcp();
        let via = |gateway: &str| GuestRoute { to: String::new(), via: gateway.into(), metric: None };
        for outside in ["192.0.3.1", "2001:db8:0:1::1"] {
            assert!(fixed.needs_on_link(&via(outside)) && !dhcp.needs_on_link(&via(outside)), "{outside}");
        }
        for inside in ["192.0.2.255", "2001:db8::ffff", "fe80::1"] {
            assert!(!fixed.needs_on_link(&via(inside)), "{inside}");
        }
    }

    #[test]
    fn the_first_interface_wins_the_default_routes() {
        let wanted = json!({"version": 2, "ethernets": {
            "eth0": {
                "match": {"macaddress": "52:12:34:56:00:01"}, "set-name": "eth0", "dhcp4": false, "mtu": 1400,
                "addresses": ["192.0.2.5/24", "2001:db8::5/64"],
                "nameservers": {"addresses": ["192.0.2.53"]},
                "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1", "metric": 100}, {"to": "::/0", "via": "2001:db8::1", "metric": 100}],
            },
            "eth1": {
                "match": {"macaddress": "52:12:34:56:00:02"}, "set-name": "eth1", "dhcp4": true,
                "dhcp-identifier": "mac", "dhcp4-overrides": {"route-metric": 200},
            },
        }});
        assert_eq!(cloud_init(&dual_stack_and_dhcp()), wanted);
    }
}
