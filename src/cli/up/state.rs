//! What `up` has decided and done, in a folder on this machine. Each decision is written before the host is changed.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::network::NetworkPlan;
use super::program::output_of;
use crate::model::Bytes;

const STATE_FILE: &str = "state.json";
pub(super) const KUBECONFIG: &str = "kubeconfig";

/// Which management cluster a command is about.
#[derive(clap::Args)]
pub(super) struct Place {
    /// The name of the management cluster, of its network and its pool, and of its folder in ~/.config/capi-libvirt
    #[arg(long, default_value = "capi", value_parser = parse_name)]
    pub name: String,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_valid = is_plain && text.len() <= 40 && text.starts_with(char::is_alphabetic) && !text.ends_with('-');
    if is_valid {
        Ok(text.to_owned())
    } else {
        Err("give up to 40 small letters, digits and dashes, and begin with a letter")
    }
}

/// This is a stored format: `down` of a later release must read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    pub name: String,
    /// This tells what it has on the host from what another `up` has.
    pub id: String,
    pub uri: String,
    pub ssh_config: Option<PathBuf>,
    pub kubernetes_version: String,
    pub emulated: bool,
    pub memory: Bytes,
    pub network: NetworkPlan,
    pub pool: String,
    /// These pools were not there before.
    pub new_pools: Vec<String>,
    /// This is set once the golden image is whole.
    pub image: Option<Original>,
    /// The words with which the management VM begins its reports.
    pub marker: String,
    pub has_control_plane: bool,
    /// The ports on this machine that lead to the API server, and to the guests' network.
    pub tunnel_ports: Option<(u16, u16)>,
    /// The UID of its `kube-system` namespace.
    pub management_cluster: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Original {
    pub volume: String,
    pub checksum: String,
}

/// The folder of one management cluster. Only its owner can enter it, since it holds keys.
pub(super) struct Folder {
    pub path: PathBuf,
}

pub(super) fn config_home() -> Result<PathBuf> {
    match std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()) {
        Some(path) => Ok(std::path::absolute(path)?),
        None => Ok(std::env::home_dir().context("HOME is not set")?.join(".config")),
    }
}

impl Folder {
    pub(super) fn of(place: &Place) -> Result<Self> {
        Ok(Self { path: config_home()?.join("capi-libvirt").join(&place.name) })
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Makes the folder, and keeps other commands out of it until the result is dropped.
    pub(super) fn lock(&self) -> Result<File> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
        let folder = made.and_then(|()| File::open(&self.path)).with_context(|| self.path.display().to_string())?;
        folder.try_lock().map_err(|_| anyhow!("another `up` or `down` is working on {}", self.path.display()))?;
        Ok(folder)
    }

    pub(super) fn load(&self) -> Result<Option<State>> {
        let path = self.file(STATE_FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            content => serde_json::from_slice(&content?).with_context(|| path.display().to_string()),
        }
    }

    pub(super) fn save(&self, state: &State) -> Result<()> {
        self.write(STATE_FILE, &serde_json::to_string_pretty(state)?)
    }

    /// Replaces a file in one step, so that a killed command leaves the old content or the new.
    pub(super) fn write(&self, name: &str, content: &str) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.file(name)).with_context(|| format!("writing {name}"))?;
        Ok(())
    }

    /// Returns the SSH key in the file `name`, which is made the first time.
    pub(super) fn key(&self, name: &str) -> Result<KeyPair> {
        let path = self.file(name);
        if !path.exists() {
            let scratch = tempfile::tempdir_in(&self.path)?;
            let fresh = scratch.path().join("key");
            output_of(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]).arg(&fresh))?;
            fs::rename(fresh, &path)?;
        }
        KeyPair::read(&path)
    }
}

pub(super) struct KeyPair {
    pub private: String,
    pub public: String,
}

impl KeyPair {
    fn read(path: &Path) -> Result<Self> {
        let public = output_of(Command::new("ssh-keygen").arg("-yf").arg(path))?;
        Ok(Self { private: fs::read_to_string(path)?, public: public.trim().to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_of_the_first_release_with_up_is_read() {
        let state: State =
            serde_json::from_str(include_str!("../../../test/e2e/samples/v0.3.0/up-state.json")).unwrap();
        assert_eq!((state.network.management().to_string(), state.new_pools.len()), ("192.168.130.2".to_owned(), 2));
    }
}
