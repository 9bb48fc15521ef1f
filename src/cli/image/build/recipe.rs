//! What the VM of a build is told to do.

use serde_json::{Value, json};
use url::Url;

use crate::cli::own_vm::run_after_cloud_init;

const BUILD: &str = include_str!("../../../../templates/scripts/build-image.sh");
const INSTALL: &str = include_str!("../../../../templates/cloud-image/install-kubernetes.sh");
const KUBERNETES_PACKAGES: &str = "https://pkgs.k8s.io";
const FOLDER: &str = "/run/capi-libvirt-build";

#[derive(clap::Args)]
pub(in crate::cli) struct Recipe {
    /// The version to install, such as v1.34.3
    #[arg(long, value_name = "VERSION", value_parser = parse_version)]
    pub kubernetes_version: String,
    /// A mirror of the distribution's packages [default: the cloud image's own]
    #[arg(long, value_name = "URL", value_parser = parse_web_url)]
    apt_mirror: Option<String>,
    /// A mirror of Kubernetes' packages
    #[arg(long, value_name = "URL", value_parser = parse_web_url, default_value = KUBERNETES_PACKAGES)]
    kubernetes_mirror: String,
    /// A mirror of the container registries
    #[arg(long, value_name = "URL", value_parser = parse_web_url)]
    pub registry_mirror: Option<String>,
    /// The proxy through which the VM reaches packages and images
    #[arg(long, value_name = "URL", value_parser = parse_web_url)]
    pub proxy: Option<String>,
    /// The names and addresses that it reaches directly, with commas between them
    #[arg(long, value_name = "LIST", value_parser = parse_list, default_value = "localhost")]
    pub no_proxy: String,
}

fn parse_version(text: &str) -> Result<String, &'static str> {
    let numbers = text.strip_prefix('v').unwrap_or(text);
    let parts: Vec<_> = numbers.split('.').collect();
    let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
    if parts.len() != 3 || !parts.iter().all(is_number) {
        return Err("give a whole version, such as v1.34.3");
    }
    Ok(format!("v{numbers}"))
}

fn parse_web_url(text: &str) -> Result<String, &'static str> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url.as_str().trim_end_matches('/').to_owned()),
        _ => Err("give a URL that begins with http:// or https://"),
    }
}

fn parse_list(text: &str) -> Result<String, &'static str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".,:/-_*".contains(letter);
    let list: Vec<_> = text.split(',').map(str::trim).collect();
    let list = list.join(",");
    if list.chars().all(is_plain) { Ok(list) } else { Err("give names, addresses or ranges, with commas between them") }
}

impl Recipe {
    /// Returns the file from which the guest reads all that the user has typed. Its reports begin with `marker`.
    pub(super) fn settings(&self, marker: &str) -> String {
        let settings = [
            ("marker", marker),
            ("version", &self.kubernetes_version),
            ("apt_mirror", self.apt_mirror.as_deref().unwrap_or_default()),
            ("kubernetes_mirror", &self.kubernetes_mirror),
            ("registry_mirror", self.registry_mirror.as_deref().unwrap_or_default()),
            ("proxy", self.proxy.as_deref().unwrap_or_default()),
            ("no_proxy", &self.no_proxy),
        ];
        settings.iter().map(|(name, value)| format!("{name}={value}\n")).collect()
    }
}

/// This is the same for every build, since it ends up on the disk, and a URL can have a password.
pub(super) fn cloud_config() -> Value {
    // The script has no setting for this, since any change to it would roll out the clusters of its flavor.
    let install = INSTALL.replace(KUBERNETES_PACKAGES, "$KUBERNETES_MIRROR");
    json!({
        "users": [],
        "ssh_genkeytypes": ["ed25519"],
        "write_files": [
            {"path": format!("{FOLDER}/install-kubernetes.sh"), "content": install},
            {"path": format!("{FOLDER}/build-image.sh"), "content": BUILD},
        ],
        "runcmd": [run_after_cloud_init(&format!("{FOLDER}/build-image.sh"))],
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        recipe: Recipe,
    }

    #[test]
    fn a_mirror_reaches_the_guest_as_a_setting_and_never_as_part_of_a_script() {
        let mirror = "http://mirror.example/$(reboot);\nproxy=x/";
        let words = ["build", "--kubernetes-version", "1.34.3", "--kubernetes-mirror", mirror];
        let settings = Arguments::parse_from(words).recipe.settings("m");
        assert!(settings.contains("\nversion=v1.34.3\n"));
        assert!(settings.contains("\nkubernetes_mirror=http://mirror.example/$(reboot);proxy=x\n"));
        assert!(cloud_config().to_string().contains("packages=$KUBERNETES_MIRROR/core:"));
    }

    #[test]
    fn half_a_version_and_a_list_with_a_line_break_are_refused() {
        for version in ["1.34", "v1.34.x", "1.34.3;id", ""] {
            assert!(parse_version(version).is_err(), "{version}");
        }
        assert_eq!(parse_list("a.example, 192.0.2.0/24"), Ok("a.example,192.0.2.0/24".to_owned()));
        assert!(parse_list("a\nproxy=b").is_err());
    }
}
