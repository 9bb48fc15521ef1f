//! The release that `up` installs, and the settings under which clusterctl finds it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::options::Options;
use super::state::{Folder, config_home};

const REPOSITORY: &str = concat!("infrastructure-libvirt/v", env!("CARGO_PKG_VERSION"));
const COMPONENTS: &str = "infrastructure-components.yaml";
pub(super) const CLUSTERCTL_CONFIG: &str = "clusterctl.yaml";

pub(super) struct Release {
    files: PathBuf,
    /// The manager's image as the files have it, and as it is wanted.
    shipped_image: String,
    pub image: String,
    pub archive: Option<PathBuf>,
    /// The user's own settings for clusterctl, which are only read.
    clusterctl: Value,
}

impl Release {
    pub(super) fn find(options: &Options) -> Result<Self> {
        let files = find_files(options.release.as_deref())?;
        let shipped_image = manager_image(&fs::read_to_string(files.join(COMPONENTS))?)?;
        let image = match (&options.manager_image, &options.manager_archive) {
            (Some(image), _) => image.clone(),
            (_, Some(path)) => {
                name_in_archive(path).with_context(|| format!("--manager-archive {}", path.display()))?
            }
            _ if shipped_image.starts_with("example.com/") => {
                bail!("no registry has this release's image: give --manager-archive or --manager-image")
            }
            _ => shipped_image.clone(),
        };
        let is_plain = image.chars().all(|letter| letter.is_ascii_alphanumeric() || "./:@_-".contains(letter));
        ensure!(is_plain, "the manager's image cannot be named {image:?}");
        let archive = options.manager_archive.clone();
        Ok(Self { files, shipped_image, image, archive, clusterctl: users_clusterctl_config()? })
    }

    /// Copies the release into the folder, so that the templates outlast an upgrade of this program's package.
    pub(super) fn copy_to(&self, folder: &Folder) -> Result<()> {
        fs::create_dir_all(folder.file(REPOSITORY))?;
        for entry in fs::read_dir(&self.files)? {
            let entry = entry?;
            let content = fs::read_to_string(entry.path())?;
            let content = content.replace(&format!("image: {}", self.shipped_image), &format!("image: {}", self.image));
            folder.write(&format!("{REPOSITORY}/{}", entry.file_name().display()), &content)?;
        }
        let mut config = self.clusterctl.clone();
        let mut providers = config["providers"].as_array().cloned().unwrap_or_default();
        providers.retain(|provider| provider["name"] != "libvirt");
        let url = folder.file(REPOSITORY).join(COMPONENTS);
        providers.push(json!({"name": "libvirt", "type": "InfrastructureProvider", "url": url}));
        config["providers"] = json!(providers);
        folder.write(CLUSTERCTL_CONFIG, &serde_saphyr::to_string(&config)?)
    }
}

/// The archive has the files beside the program, and the Debian package in `share`.
fn find_files(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(folder) = named {
        let files = folder.join(REPOSITORY);
        ensure!(files.join(COMPONENTS).is_file(), "--release: there is no {}", files.join(COMPONENTS).display());
        return Ok(files);
    }
    let program = std::env::current_exe()?;
    let candidates = [REPOSITORY.to_owned(), format!("../share/capi-libvirt/{REPOSITORY}")];
    let found = candidates.map(|path| program.with_file_name(path)).into_iter().find(|files| files.is_dir());
    found.context("no release came with this program: run `make repository`, and give --release dist")
}

fn manager_image(components: &str) -> Result<String> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(components).context(COMPONENTS)?;
    let image = objects.iter().find_map(|object| object.pointer("/spec/template/spec/containers/0/image")?.as_str());
    Ok(image.with_context(|| format!("{COMPONENTS} has no Deployment"))?.to_owned())
}

fn name_in_archive(path: &Path) -> Result<String> {
    const NO_ARCHIVE: &str = "this is no OCI archive of a named image";
    let mut archive = tar::Archive::new(File::open(path)?);
    for entry in archive.entries_with_seek()? {
        let entry = entry.context(NO_ARCHIVE)?;
        if entry.path()?.ends_with("index.json") {
            let index: Value = serde_json::from_reader(entry).context(NO_ARCHIVE)?;
            let annotations = &index["manifests"][0]["annotations"];
            let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
            let name = keys.iter().find_map(|key| annotations[key].as_str()).filter(|name| name.contains('/'));
            return name.map(str::to_owned).context(NO_ARCHIVE);
        }
    }
    bail!(NO_ARCHIVE)
}

/// These are the places that clusterctl looks in, in its order.
fn users_clusterctl_config() -> Result<Value> {
    let older = std::env::home_dir().map(|home| home.join(".cluster-api"));
    for folder in [config_home()?.join("cluster-api")].into_iter().chain(older) {
        let path = folder.join(CLUSTERCTL_CONFIG);
        if path.is_file() {
            let read = serde_saphyr::from_str::<Option<serde_json::Map<_, _>>>(&fs::read_to_string(&path)?);
            return Ok(json!(read.with_context(|| path.display().to_string())?.unwrap_or_default()));
        }
    }
    Ok(json!({}))
}
