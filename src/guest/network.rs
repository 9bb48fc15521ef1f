//! A guest's network configuration.

use std::fmt;
use std::net::IpAddr;

use serde_json::{Map, Value, json};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestInterface {
    pub name: String,
    pub mac: String,
    /// None means DHCP.
    pub addresses: Vec<StaticAddress>,
    pub nameservers: Vec<String>,
    pub search_domains: Vec<String>,
    pub routes: Vec<GuestRoute>,
    pub mtu: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticAddress {
    pub ip: IpAddr,
    pub prefix: u8,
    pub gateway: Option<IpAddr>,
}

impl fmt::Display for StaticAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestRoute {
    pub to: String,
    pub via: String,
    pub metric: Option<u16>,
}

/// An earlier interface wins the default route, which is also where the kubelet takes its address from.
pub fn metric_of(position: usize) -> u16 {
    100 * (position as u16 + 1)
}

impl GuestInterface {
    pub fn uses_dhcp(&self) -> bool {
        self.addresses.is_empty()
    }

    /// Its own routes, and a default route for each family that has a gateway and no such route yet.
    pub fn all_routes(&self, position: usize) -> Vec<GuestRoute> {
        let mut routes = self.routes.clone();
        for gateway in self.addresses.iter().filter_map(|address| address.gateway) {
            // Talos does not read netplan's word `default`.
            let to = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
            if routes.iter().all(|route| route.to != to) {
                routes.push(GuestRoute { to: to.into(), via: gateway.to_string(), metric: Some(metric_of(position)) });
            }
        }
        routes
    }
}

/// Version 2, within what both cloud-init and Talos read.
pub fn cloud_init(interfaces: &[GuestInterface]) -> Value {
    let ethernets = interfaces
        .iter()
        .enumerate()
        .map(|(position, interface)| (interface.name.clone(), ethernet(position, interface)));
    json!({"version": 2, "ethernets": ethernets.collect::<Map<_, _>>()})
}

fn ethernet(position: usize, interface: &GuestInterface) -> Value {
    let mut config =
        json!({"match": {"macaddress": interface.mac}, "set-name": interface.name, "dhcp4": interface.uses_dhcp()});
    if interface.uses_dhcp() {
        // Clones of one image can share a machine-id, and with it the default client identifier.
        config["dhcp-identifier"] = json!("mac");
        config["dhcp4-overrides"] = json!({"route-metric": metric_of(position)});
    } else {
        config["addresses"] = interface.addresses.iter().map(ToString::to_string).collect();
    }
    for (key, values) in [("addresses", &interface.nameservers), ("search", &interface.search_domains)] {
        if !values.is_empty() {
            config["nameservers"][key] = json!(values);
        }
    }
    let routes = interface.all_routes(position);
    if !routes.is_empty() {
        let route = |GuestRoute { to, via, metric }| match metric {
            Some(metric) => json!({"to": to, "via": via, "metric": metric}),
            None => json!({"to": to, "via": via}),
        };
        config["routes"] = routes.into_iter().map(route).collect();
    }
    if let Some(mtu) = interface.mtu {
        config["mtu"] = json!(mtu);
    }
    config
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn dual_stack_and_dhcp() -> [GuestInterface; 2] {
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
