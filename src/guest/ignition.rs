//! Ignition has no channel for a host name or addresses but its own configuration. So the bootstrap
//! data goes to the guest as it is, unless an interface needs more than DHCP gives: then it is merged,
//! unchanged, into a configuration that adds the network's files.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::network::{GuestInterface, metric_of};
use crate::model::Sensitive;

#[derive(Deserialize)]
struct Config {
    ignition: Header,
}

#[derive(Deserialize)]
struct Header {
    version: String,
}

pub fn config(bootstrap: &Sensitive, hostname: &str, interfaces: &[GuestInterface]) -> io::Result<Sensitive> {
    let is_plain_dhcp = |each: &GuestInterface| {
        *each == GuestInterface { name: each.name.clone(), mac: each.mac.clone(), ..GuestInterface::default() }
    };
    if interfaces.iter().all(is_plain_dhcp) {
        return Ok(bootstrap.clone());
    }
    // The parser's own error would quote the data.
    let Config { ignition: Header { version } } = serde_json::from_slice(&bootstrap.0)
        .map_err(|_| io::Error::other("its format is ignition, but it is not JSON with ignition.version"))?;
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
        files.push(file(format!("/etc/systemd/network/10-{name}.network"), 0o644, networkd(position, interface)));
        files.push(file(
            format!("/etc/NetworkManager/system-connections/{name}.nmconnection"),
            0o600,
            keyfile(position, interface),
        ));
    }
    let verb = if is_spec_2 { "append" } else { "merge" };
    let wrapper: Value = json!({
        "ignition": {"version": version, "config": {verb: [{"source": data_url(&bootstrap.0)}]}},
        "storage": {"files": files},
    });
    Ok(Sensitive(wrapper.to_string().into_bytes()))
}

fn data_url(content: &[u8]) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(content))
}

fn networkd(position: usize, interface: &GuestInterface) -> String {
    let mut lines = vec![format!("[Match]\nMACAddress={}", interface.mac)];
    lines.extend(interface.mtu.map(|mtu| format!("[Link]\nMTUBytes={mtu}")));
    lines.push("[Network]".into());
    lines.extend(interface.addresses.iter().map(|address| format!("Address={address}")));
    lines.extend(interface.nameservers.iter().map(|server| format!("DNS={server}")));
    lines.extend(interface.search_domains.iter().map(|domain| format!("Domains={domain}")));
    if interface.uses_dhcp() {
        lines.push(format!("DHCP=ipv4\n[DHCPv4]\nClientIdentifier=mac\nRouteMetric={}", metric_of(position)));
    }
    for route in interface.all_routes(position) {
        lines.push(format!("[Route]\nDestination={}\nGateway={}", route.to, route.via));
        lines.extend(route.metric.map(|metric| format!("Metric={metric}")));
        if interface.needs_on_link(&route) {
            lines.push("GatewayOnLink=yes".into());
        }
    }
    lines.join("\n") + "\n"
}

fn keyfile(position: usize, interface: &GuestInterface) -> String {
    let mut lines =
        vec![format!("[connection]\nid={}\ntype=ethernet\n[ethernet]\nmac-address={}", interface.name, interface.mac)];
    lines.extend(interface.mtu.map(|mtu| format!("mtu={mtu}")));
    for (section, is_v6) in [("ipv4", false), ("ipv6", true)] {
        let in_family = |text: &String| text.contains(':') == is_v6;
        let addresses: Vec<_> = interface.addresses.iter().map(ToString::to_string).filter(in_family).collect();
        let method = match (addresses.is_empty(), is_v6 || interface.uses_dhcp()) {
            (false, _) => "manual",
            (true, true) => "auto",
            (true, false) => "disabled",
        };
        lines.push(format!("[{section}]\nmethod={method}"));
        if method == "disabled" {
            continue;
        }
        lines.push(format!("route-metric={}", metric_of(position)));
        lines.extend((1..).zip(addresses).map(|(number, address)| format!("address{number}={address}")));
        let routes = interface.all_routes(position).into_iter().filter(|route| in_family(&route.to));
        for (number, route) in (1..).zip(routes) {
            let metric = route.metric.map(|metric| format!(",{metric}")).unwrap_or_default();
            lines.push(format!("route{number}={},{}{metric}", route.to, route.via));
            if interface.needs_on_link(&route) {
                lines.push(format!("route{number}_options=onlink=true"));
            }
        }
        let servers: Vec<_> = interface.nameservers.iter().filter(|server| in_family(server)).cloned().collect();
        for (key, values) in [("dns", &servers), ("dns-search", &interface.search_domains)] {
            lines.extend((!values.is_empty()).then(|| format!("{key}={};", values.join(";"))));
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::network::tests::{dual_stack_and_dhcp, with_gateways_outside};

    fn decoded(source: &Value) -> String {
        String::from_utf8(
            BASE64_STANDARD.decode(source.as_str().unwrap().strip_prefix("data:;base64,").unwrap()).unwrap(),
        )
        .unwrap()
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
