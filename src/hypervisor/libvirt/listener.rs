//! The socket on which a tunnel takes libvirt's client.

use std::io;
use std::path::PathBuf;

use tokio::net::{UnixListener, UnixStream};
use uuid::Uuid;

/// libvirt fills an abstract address with NULs to its full length, and they count as part of the name.
const ADDRESS_LENGTH: usize = 108;

/// A listener accepts one client, which must be this process.
pub(super) struct Listener {
    listener: UnixListener,
    address: String,
    /// Where sockets cannot be abstract, this file is removed when the listener is dropped.
    file: Option<PathBuf>,
}

impl Listener {
    /// On Linux the socket is abstract, and so needs no folder that can be written.
    pub(super) fn open() -> io::Result<Self> {
        let name = format!("capi-libvirt-{}", Uuid::new_v4().simple());
        if cfg!(target_os = "linux") {
            let padded = format!("\0{name:\0<width$}", width = ADDRESS_LENGTH - 1);
            return Ok(Self { listener: UnixListener::bind(padded)?, address: format!("@{name}"), file: None });
        }
        let file = std::env::temp_dir().join(name);
        Ok(Self { listener: UnixListener::bind(&file)?, address: file.display().to_string(), file: Some(file) })
    }

    /// Returns the address as libvirt's `socket` option takes it.
    pub(super) fn address(&self) -> &str {
        &self.address
    }

    /// Any process can connect to an abstract socket, and no other may use our credentials.
    pub(super) async fn accept_own_process(self) -> io::Result<UnixStream> {
        loop {
            let (client, _) = self.listener.accept().await?;
            if client.peer_cred()?.pid() == i32::try_from(std::process::id()).ok() {
                return Ok(client);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            let _ = std::fs::remove_file(file);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn another_process_that_comes_first_is_turned_away() {
        let listener = Listener::open().unwrap();
        let name = listener.address().trim_start_matches('@').to_owned();
        let script = "import socket, sys; s = socket.socket(socket.AF_UNIX); \
            s.connect(('\\0' + sys.argv[1]).ljust(108, '\\0')); s.send(b'\\1')";
        assert!(Command::new("python3").args(["-c", script, &name]).status().unwrap().success());
        let mut ours = UnixStream::connect(format!("\0{name:\0<107}")).await.unwrap();
        ours.write_u8(2).await.unwrap();
        assert_eq!(listener.accept_own_process().await.unwrap().read_u8().await.unwrap(), 2);
    }
}
