//! The image that a machine asks for, as one search sees it.

use std::collections::BTreeMap;

use super::view::HostView;
use crate::api::ImageSource;
use crate::api::latest::LibvirtImageSpec;
use crate::model::{Bytes, VolumeRef};

/// The image of one search, with what has been worked out about it so far.
///
/// A copy's name costs two hashes and its size a look at every host, and both are the same for most hosts.
pub(super) struct WantedImage<'a> {
    pub spec: &'a LibvirtImageSpec,
    management_cluster: &'a str,
    hosts: &'a BTreeMap<String, HostView>,
    names: Vec<(&'a ImageSource, String)>,
    sizes: BTreeMap<&'a str, Option<Bytes>>,
    lengths: BTreeMap<&'a str, Option<Bytes>>,
}

impl<'a> WantedImage<'a> {
    pub(super) fn new(
        spec: &'a LibvirtImageSpec,
        management_cluster: &'a str,
        hosts: &'a BTreeMap<String, HostView>,
    ) -> Self {
        Self { spec, management_cluster, hosts, names: Vec::new(), sizes: BTreeMap::new(), lengths: BTreeMap::new() }
    }

    /// Returns the volume in `pool` that holds the image of `source`, or will hold it.
    pub(super) fn volume(&mut self, source: &'a ImageSource, pool: &str) -> VolumeRef {
        if let Some((_, name)) = self.names.iter().find(|(known, _)| std::ptr::eq(*known, source)) {
            return VolumeRef { pool: pool.to_owned(), name: name.clone() };
        }
        let name = self.spec.volume_name(source, self.management_cluster);
        self.names.push((source, name.clone()));
        VolumeRef { pool: pool.to_owned(), name }
    }

    /// Returns the room that the copy takes on any host that has it.
    pub(super) fn length_elsewhere(&mut self, copy: &'a str) -> Option<Bytes> {
        *self.lengths.entry(copy).or_insert_with(|| {
            let mut summaries = self.hosts.values().filter_map(HostView::summary);
            summaries.find_map(|summary| summary.copy_lengths.get(copy).copied())
        })
    }

    /// Returns the size that a guest sees. A copy has one name and size on every host, so one download tells it.
    pub(super) fn size_elsewhere(&mut self, copy: &'a str) -> Option<Bytes> {
        *self.sizes.entry(copy).or_insert_with(|| {
            let images = self.hosts.values().filter_map(HostView::summary).flat_map(|summary| &summary.images);
            let found = images.filter(|(volume, _)| volume.name == copy).find_map(|(_, image)| image.as_ref());
            found.map(|image| image.size)
        })
    }
}
