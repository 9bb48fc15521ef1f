//! The image that a machine asks for, as one search sees it.

use std::collections::BTreeMap;

use super::HostView;
use crate::api::{ImageSource, LibvirtImageSpec};
use crate::model::{Bytes, VolumeRef};

/// It remembers its answers: a copy's name costs two hashes, its size a look at every host, and most hosts share both.
pub(super) struct WantedImage<'a> {
    pub spec: &'a LibvirtImageSpec,
    management_cluster: &'a str,
    hosts: &'a BTreeMap<String, HostView>,
    names: Vec<(&'a ImageSource, String)>,
    sizes: BTreeMap<&'a str, Option<Bytes>>,
    lengths: BTreeMap<&'a str, Option<Bytes>>,
}

impl<'a> WantedImage<'a> {
    pub fn new(spec: &'a LibvirtImageSpec, management_cluster: &'a str, hosts: &'a BTreeMap<String, HostView>) -> Self {
        Self { spec, management_cluster, hosts, names: Vec::new(), sizes: BTreeMap::new(), lengths: BTreeMap::new() }
    }

    pub fn volume(&mut self, source: &'a ImageSource, pool: &str) -> VolumeRef {
        let known = self.names.iter().find(|(each, _)| std::ptr::eq(*each, source)).map(|(_, name)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = self.spec.volume_name(source, self.management_cluster);
            self.names.push((source, name.clone()));
            name
        });
        VolumeRef { pool: pool.to_owned(), name }
    }

    /// The room that the copy takes on a host that has it.
    pub fn length_elsewhere(&mut self, copy: &'a str) -> Option<Bytes> {
        *self.lengths.entry(copy).or_insert_with(|| {
            self.hosts.values().find_map(|view| view.link.inventory()?.copy_lengths.get(copy).copied())
        })
    }

    /// A copy has the same name and size on every host, so one download tells the size for all.
    pub fn size_elsewhere(&mut self, copy: &'a str) -> Option<Bytes> {
        *self.sizes.entry(copy).or_insert_with(|| {
            let images = self.hosts.values().filter_map(|view| view.link.inventory()).flat_map(|host| &host.images);
            images.filter(|(volume, _)| volume.name == copy).find_map(|(_, image)| Some(image.as_ref()?.size))
        })
    }
}
