//! The ways in which a volume can be used.

use bpfman_csi::v1::VolumeCapability;
use bpfman_csi::v1::volume_capability::AccessType;
use bpfman_csi::v1::volume_capability::access_mode::Mode;
use tonic::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileSystem {
    Ext4,
    Xfs,
}

impl FileSystem {
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Ext4, Self::Xfs].into_iter().find(|each| each.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Block,
    /// Without a file system, it is whichever the disk has, and ext4 on a blank one.
    Mount {
        file_system: Option<FileSystem>,
        flags: Vec<String>,
    },
}

/// A capability that the driver has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Capability {
    pub access: Access,
    pub is_read_only: bool,
    /// Only one Pod may have it, as with ReadWriteOncePod.
    pub is_exclusive: bool,
}

impl Capability {
    pub(super) fn parse(capability: Option<&VolumeCapability>) -> Result<Self, Status> {
        let capability = capability.ok_or_else(|| Status::invalid_argument("volume_capability is missing"))?;
        let mode = capability.access_mode.as_ref().map(|access_mode| access_mode.mode());
        let is_read_only = match mode {
            Some(Mode::SingleNodeWriter | Mode::SingleNodeSingleWriter | Mode::SingleNodeMultiWriter) => false,
            Some(Mode::SingleNodeReaderOnly) => true,
            _ => {
                return Err(Status::invalid_argument(
                    "access_mode: a volume is on one node at a time; use ReadWriteOnce",
                ));
            }
        };
        let access = match &capability.access_type {
            None => return Err(Status::invalid_argument("access_type is missing")),
            Some(AccessType::Block(_)) => Access::Block,
            Some(AccessType::Mount(mount)) => {
                let file_system = FileSystem::named(&mount.fs_type);
                if file_system.is_none() && !mount.fs_type.is_empty() {
                    return Err(Status::invalid_argument(format!(
                        "fs_type: {:?} is neither ext4 nor xfs",
                        mount.fs_type
                    )));
                }
                Access::Mount { file_system, flags: mount.mount_flags.clone() }
            }
        };
        Ok(Self { access, is_read_only, is_exclusive: mode == Some(Mode::SingleNodeSingleWriter) })
    }
}
