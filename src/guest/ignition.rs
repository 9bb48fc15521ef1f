//! Ignition has no channel for a host name or addresses but its own configuration. So the bootstrap
//! data goes to the guest as it is, unless an interface needs more than DHCP gives: then it is merged,
//! unchanged, into a configuration that adds the network's files.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::network::{GuestInterface, route_metric};
use crate::model::Sensitive;

#[derive(Deserialize)]
struct Config {
    ignition: Header,
}

#[derive(Deserialize)]
struct Header {
    version: String,
}

/// Returns the configuration that the guest's Ignition is to read.
pub(super) fn config(bootstrap: &Sensitive, hostname: &str, interfaces: &[GuestInterface]) -> io::Result<Sensitive> {
    if interfaces.iter().all(is_plain_dhcp) {
        return Ok(bootstrap.clone());
    }
    // The parser's own error would quote the data.
    let config: Config = serde_json::from_slice(&bootstrap.0)
        .map_err(|_| io::Error::other("its format is ignition, but it is not JSON with ignition.version"))?;
    let version = config.ignition.version;
    let is_spec_2 = version.starts_with("2.");
    let file = |path: String, mode: u32, content: String| {
        let mut file = json!({"path": path, "mode": mode, "contents": {"source": data_url(content.as_bytes())}});
        if is_spec_2 {
            file["filesystem"] = json!("root");
        } else {
            file["overwrite"] = json!(true);
        }
        file
    };
    let mut files = vec![file("/etc/hostname".into(), 0o644, format!("{hostname}\n"))];
    for (position, interface) in interfaces.iter().enumerate() {
        let name = &interface.name;
        // Flatcar reads the first and Fedora CoreOS the second; each ignores the other.
        let networkd_path = format!("/etc/systemd/network/10-{name}.network");
        let keyfile_path = format!("/etc/NetworkManager/system-connections/{name}.nmconnection");
        files.push(file(networkd_path, 0o644, networkd(position, interface)));
        files.push(file(keyfile_path, 0o600, keyfile(position, interface)));
    }
    let verb = if is_spec_2 { "append" } else { "merge" };
    let wrapper: Value = json!({
        "ignition": {"version": version, "config": {verb: [{"source": data_url(&bootstrap.0)}]}},
        "storage": {"files": files},
    });
    Ok(Sensitive(wrapper.to_string().into_bytes()))
}

/// Returns whether nothing is set on the interface but its name and its MAC.
fn is_plain_dhcp(interface: &GuestInterface) -> bool {
    let plain =
        GuestInterface { name: interface.name.clone(), mac: interface.mac.clone(), ..GuestInterface::default() };
    *interface == plain
}

fn data_url(content: &[u8]) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(content))
}

/// Writes an interface's file for systemd-networkd.
fn networkd(position: usize, interface: &GuestInterface) -> String {
    let mut lines = vec![format!("[Match]\nMACAddress={}", interface.mac)];
    if let Some(mtu) = interface.mtu {
        lines.push(format!("[Link]\nMTUBytes={mtu}"));
    }
    lines.push("[Network]".into());
    lines.extend(interface.addresses.iter().map(|address| format!("Address={address}")));
    lines.extend(interface.nameservers.iter().map(|server| format!("DNS={server}")));
    lines.extend(interface.search_domains.iter().map(|domain| format!("Domains={domain}")));
    if interface.uses_dhcp() {
        lines.push(format!("DHCP=ipv4\n[DHCPv4]\nClientIdentifier=mac\nRouteMetric={}", route_metric(position)));
    }
    for route in interface.all_routes(position) {
        lines.push(format!("[Route]\nDestination={}\nGateway={}", route.to, route.via));
        if let Some(metric) = route.metric {
            lines.push(format!("Metric={metric}"));
        }
        if interface.needs_on_link(&route) {
            lines.push("GatewayOnLink=yes".into());
        }
    }
    lines.join("\n") + "\n"
}

/// Writes an interface's file for NetworkManager.
fn keyfile(position: usize, interface: &GuestInterface) -> String {
    let mut lines = vec![
        format!("[connection]\nid={}\ntype=ethernet", interface.name),
        format!("[ethernet]\nmac-address={}", interface.mac),
    ];
    if let Some(mtu) = interface.mtu {
        lines.push(format!("mtu={mtu}"));
    }
    lines.push("[ipv4]".into());
    lines.extend(keyfile_section(position, interface, IpFamily::V4));
    lines.push("[ipv6]".into());
    lines.extend(keyfile_section(position, interface, IpFamily::V6));
    lines.join("\n") + "\n"
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IpFamily {
    V4,
    V6,
}

impl IpFamily {
    fn of(address: &str) -> Self {
        if address.contains(':') { Self::V6 } else { Self::V4 }
    }
}

/// Returns the lines of a keyfile's section for one family.
fn keyfile_section(position: usize, interface: &GuestInterface, family: IpFamily) -> Vec<String> {
    let mut addresses: Vec<_> = interface.addresses.iter().map(ToString::to_string).collect();
    addresses.retain(|address| IpFamily::of(address) == family);
    let method = if !addresses.is_empty() {
        "manual"
    } else if family == IpFamily::V6 || interface.uses_dhcp() {
        "auto"
    } else {
        return vec!["method=disabled".into()];
    };
    let mut lines = vec![format!("method={method}"), format!("route-metric={}", route_metric(position))];
    for (number, address) in (1..).zip(addresses) {
        lines.push(format!("address{number}={address}"));
    }

    let mut routes = interface.all_routes(position);
    routes.retain(|route| IpFamily::of(&route.to) == family);
    for (number, route) in (1..).zip(routes) {
        let metric = route.metric.map(|metric| format!(",{metric}")).unwrap_or_default();
        lines.push(format!("route{number}={},{}{metric}", route.to, route.via));
        if interface.needs_on_link(&route) {
            lines.push(format!("route{number}_options=onlink=true"));
        }
    }

    let mut servers = interface.nameservers.clone();
    servers.retain(|server| IpFamily::of(server) == family);
    if !servers.is_empty() {
        lines.push(format!("dns={};", servers.join(";")));
    }
    if !interface.search_domains.is_empty() {
        lines.push(format!("dns-search={};", interface.search_domains.join(";")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::network::tests::{dual_stack_and_dhcp, with_gateways_outside};

    fn decoded(source: &Value) -> String {
        let encoded = source.as_str().unwrap().strip_prefix("data:;base64,").unwrap();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }

    #[test]
    fn with_plain_dhcp_the_data_is_untouched() {
        let data = Sensitive(b"\x1f\x8bnot even JSON".to_vec());
        assert_eq!(config(&data, "a", &dual_stack_and_dhcp()[1..]).unwrap(), data);
    }

    #[test]
    fn static_addresses_are_merged_with_the_data() {
        for (version, verb) in [("2.3.0", "append"), ("3.3.0", "merge")] {
            let data = format!(r#"{{"ignition": {{"version": "{version}"}}}}"#);
            let wrapper = config(&Sensitive(data.clone().into()), "a", &dual_stack_and_dhcp()).unwrap();
            let wrapper: Value = serde_json::from_slice(&wrapper.0).unwrap();
            assert_eq!(decoded(&wrapper["ignition"]["config"][verb][0]["source"]), data);
            let file = |index: usize| decoded(&wrapper["storage"]["files"][index]["contents"]["source"]);
            assert!(file(1).contains("Address=2001:db8::5/64\n") && file(1).contains("Gateway=192.0.2.1\n"));
            assert!(file(2).contains(
                "[ipv6]\nmethod=manual\nroute-metric=100\naddress1=2001:db8::5/64\nroute1=::/0,2001:db8::1,100\n"
            ));
        }
    }

    #[test]
    fn only_a_gateway_outside_the_subnet_is_marked_as_on_the_link() {
        let outside = with_gateways_outside();
        assert_eq!(networkd(0, &outside).matches("Metric=100\nGatewayOnLink=yes\n").count(), 2);
        assert_eq!(keyfile(0, &outside).matches(",100\nroute1_options=onlink=true\n").count(), 2);
        let [inside, _] = dual_stack_and_dhcp();
        assert!(!networkd(0, &inside).contains("OnLink") && !keyfile(0, &inside).contains("onlink"));
    }

    #[test]
    fn an_error_does_not_quote_the_data() {
        let error = config(&Sensitive(br#"{"ignition": "marker"}"#.to_vec()), "a", &dual_stack_and_dhcp()).unwrap_err();
        assert!(!error.to_string().contains("marker"));
    }

    #[test]
    fn fuzzed_bootstrap_data_is_wrapped_whole_or_refused_unquoted() {
        let interfaces = [GuestInterface { mtu: Some(1400), ..GuestInterface::default() }];
        crate::fuzz::mutations(&[br#"{"ignition": {"version": "3.3.0"}, "secret": "hunter2"}"#], |data| {
            match config(&Sensitive(data.to_vec()), "m", &interfaces) {
                Ok(wrapper) => {
                    assert!(serde_json::from_slice::<Value>(&wrapper.0).unwrap().to_string().contains(&data_url(data)))
                }
                Err(error) => assert!(!error.to_string().contains("hunter2")),
            }
        });
    }
}
