//! Console logs on a host.

/// The logs have a pool to themselves. Security policies keep virtlogd out of the disks' folders, and a guest
/// decides what its log holds, which can stop any pool that is refreshed.
pub const LOG_POOL: &str = "capi-libvirt-logs";

/// How far a log has been read. The last bytes tell which of its parts that was, once it has rolled over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub offset: u64,
    pub last_bytes: Vec<u8>,
}

/// What libvirt's daemon may do with the files in the folder of the logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogAccess {
    #[default]
    Full,
    /// SELinux's reference policy, which Debian ships, lets only virtlogd write or remove them.
    ReadOnly,
}
