//! The guests' network, and which of its addresses are for what.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::options::NetworkOptions;

/// The management cluster's Pods and Services have these, which are reserved for benchmarks, and so in no one's way.
pub(super) const POD_NETWORK: &str = "198.18.0.0/24";
pub(super) const SERVICE_NETWORK: &str = "198.18.1.0/24";
/// On a network of our own, DHCP has the addresses above this.
const LAST_STATIC: u32 = 99;

/// The addresses from `first` to `last` are ours: one for the management VM, one for a first cluster, and then the pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NetworkPlan {
    /// Without one, the network is a new one of libvirt's.
    pub bridge: Option<String>,
    pub gateway: Ipv4Addr,
    pub prefix: u8,
    pub nameserver: Ipv4Addr,
    first: Ipv4Addr,
    last: Ipv4Addr,
}

fn after(address: Ipv4Addr, count: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(address.to_bits().saturating_add(count))
}

impl NetworkPlan {
    /// `taken` has the networks that the host routes, or that libvirt has defined.
    pub(super) fn new(options: &NetworkOptions, taken: &[Ipv4Net]) -> Result<Self> {
        match (&options.bridge, options.gateway, options.addresses) {
            (Some(bridge), Some(gateway), Some((first, last))) => {
                ensure!(
                    gateway.contains(&first) && gateway.contains(&last),
                    "--addresses: not all are in {}",
                    gateway.trunc()
                );
                ensure!(after(first, 3) <= last, "--addresses: at least four are needed");
                for special in [gateway.addr(), gateway.network(), gateway.broadcast()] {
                    ensure!(!(first..=last).contains(&special), "--addresses: no guest can have {special}");
                }
                let (prefix, gateway) = (gateway.prefix_len(), gateway.addr());
                let nameserver = options.nameserver.unwrap_or(gateway);
                Ok(Self { bridge: Some(bridge.clone()), gateway, prefix, nameserver, first, last })
            }
            _ => {
                let base = free_subnet(options.subnet, taken)?.network();
                let gateway = after(base, 1);
                let (first, last) = (after(base, 2), after(base, LAST_STATIC));
                Ok(Self { bridge: None, gateway, prefix: 24, nameserver: gateway, first, last })
            }
        }
    }

    pub(super) fn management(&self) -> Ipv4Addr {
        self.first
    }

    pub(super) fn first_endpoint(&self) -> Ipv4Addr {
        after(self.first, 1)
    }

    pub(super) fn pool_range(&self) -> String {
        format!("{}-{}", after(self.first, 2), self.last)
    }

    /// Returns libvirt's definition. `name` has only letters, digits and dashes.
    pub(super) fn xml(&self, name: &str) -> String {
        let (gateway, start, end) = (self.gateway, after(self.last, 1), after(self.gateway, 253));
        format!(
            "<network><name>{name}</name><forward mode='nat'/><bridge stp='off'/>\
             <ip address='{gateway}' prefix='24'><dhcp><range start='{start}' end='{end}'/></dhcp></ip></network>"
        )
    }
}

fn free_subnet(wanted: Option<Ipv4Net>, taken: &[Ipv4Net]) -> Result<Ipv4Net> {
    let clash = |subnet: &Ipv4Net| taken.iter().find(|other| other.contains(subnet) || subnet.contains(*other));
    if let Some(subnet) = wanted {
        ensure!(subnet.prefix_len() == 24, "--subnet: give a /24");
        if let Some(other) = clash(&subnet) {
            bail!("--subnet: the host uses {other} already");
        }
        return Ok(subnet);
    }
    let mut candidates = (130..=250).filter_map(|third| Ipv4Net::new(Ipv4Addr::new(192, 168, third, 0), 24).ok());
    candidates
        .find(|subnet| clash(subnet).is_none())
        .context("the host uses all of 192.168.130.0/24 and up; give --subnet")
}

/// Reads the destinations in what `ip -4 route` prints. A VPN's halves of the default route claim nothing.
pub(super) fn routed_networks(routes: &str) -> Vec<Ipv4Net> {
    let destination = |line: &str| {
        let mut words = line.split_whitespace().take(2);
        words.find_map(|word| word.parse().ok().or_else(|| Some(Ipv4Net::from(word.parse::<Ipv4Addr>().ok()?))))
    };
    routes.lines().filter_map(destination).filter(|network: &Ipv4Net| network.prefix_len() >= 8).collect()
}

/// Reads the subnets in libvirt's definitions of networks, which count although a stopped one has no route.
pub(super) fn defined_networks(definitions: &str) -> Result<Vec<Ipv4Net>> {
    let all = format!("<all>{definitions}</all>");
    let document = roxmltree::Document::parse(&all).context("reading libvirt's networks")?;
    let subnet = |ip: roxmltree::Node<'_, '_>| {
        let address = ip.attribute("address")?.parse().ok()?;
        match ip.attribute("netmask") {
            Some(mask) => Ipv4Net::with_netmask(address, mask.parse().ok()?).ok(),
            None => Ipv4Net::new(address, ip.attribute("prefix").unwrap_or("24").parse().ok()?).ok(),
        }
    };
    Ok(document
        .descendants()
        .filter(|node| node.has_tag_name("ip"))
        .filter_map(subnet)
        .map(|net| net.trunc())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options() -> NetworkOptions {
        NetworkOptions { subnet: None, bridge: None, addresses: None, gateway: None, nameserver: None }
    }

    #[test]
    fn a_new_network_keeps_clear_of_routes_and_of_stopped_networks() {
        let routes = "default via 192.168.133.1 dev eth0\n128.0.0.0/1 dev tun0\n192.168.128.0/22 dev br0\n\
            local 192.168.132.7 dev lo table local";
        let mut taken = routed_networks(routes);
        let stopped = "<network><ip address='192.168.133.1' netmask='255.255.255.0'/><ip family='ipv6' address='fd::1'/></network>";
        taken.extend(defined_networks(stopped).unwrap());
        let plan = NetworkPlan::new(&options(), &taken).unwrap();
        assert_eq!(plan.pool_range(), "192.168.134.4-192.168.134.99");
        assert!(plan.xml("capi").contains("start='192.168.134.100' end='192.168.134.254'"));
        let wanted = NetworkOptions { subnet: "192.168.131.0/24".parse().ok(), ..options() };
        assert_eq!(
            NetworkPlan::new(&wanted, &taken).unwrap_err().to_string(),
            "--subnet: the host uses 192.168.128.0/22 already"
        );
    }

    #[test]
    fn a_bridges_addresses_must_be_enough_and_free_to_give() {
        let plan = |first: u8, last: u8| {
            let addresses = Some((Ipv4Addr::new(192, 0, 2, first), Ipv4Addr::new(192, 0, 2, last)));
            let gateway = "192.0.2.1/25".parse().ok();
            NetworkPlan::new(&NetworkOptions { bridge: Some("br0".into()), addresses, gateway, ..options() }, &[])
        };
        assert_eq!(plan(50, 53).unwrap().pool_range(), "192.0.2.52-192.0.2.53");
        for (first, last) in [(50, 52), (53, 50), (1, 9), (120, 127), (120, 130)] {
            assert!(plan(first, last).is_err(), "{first}-{last}");
        }
    }
}
