//! Real servers for images: nginx and a registry.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::*;

fn serve(folder: &Path, program: &str, arguments: &[&str], address: &str) -> Daemon {
    let log = File::create(folder.join("server.log")).unwrap();
    let daemon = Daemon(
        Command::new(program)
            .args(arguments)
            .current_dir(folder)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap(),
    );
    wait_for(program, || {
        TcpStream::connect(address).map_err(|_| fs::read_to_string(folder.join("server.log")).unwrap())
    });
    daemon
}

/// A folder with a private CA and a certificate from it for 127.0.0.1.
fn folder_with_certificate() -> TempDir {
    let folder = TempDir::new_in(env("LAB_DIR")).unwrap();
    sh(&format!(
        "cd {}; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
         $new -subj /CN=ca -keyout ca.key -out ca.crt
         $new -subj /CN=web -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        folder.path().display()
    ));
    folder
}

pub struct WebServer {
    _daemon: Daemon,
    folder: TempDir,
    pub address: String,
    pub tls_address: String,
}

impl WebServer {
    /// `/moved/x` redirects to `/x`, and `/slow/x` serves it at 2 MiB/s. It also answers as a proxy, for any host.
    pub fn start() -> Self {
        Self::start_at(free_address())
    }

    /// It listens on the lab's bridge. Files under `/v2/` make it a registry that can only be pulled from.
    pub fn start_for_guests() -> Self {
        Self::start_at(free_address().replace("127.0.0.1", "198.51.100.1"))
    }

    fn start_at(address: String) -> Self {
        let (folder, tls_address) = (folder_with_certificate(), free_address());
        let root = folder.path().display().to_string();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {root}/tmp;"))
            .join(" ");
        let config = format!(
            "daemon off; master_process off; user root; pid {root}/pid; events {{}}
             http {{ sendfile on; access_log {root}/access.log; {temporary}
               server {{
                 listen {address}; listen {tls_address} ssl; ssl_certificate {root}/tls.crt; ssl_certificate_key {root}/tls.key;
                 root {root};
                 location /slow/ {{ alias {root}/; limit_rate 2m; }}
                 location ~ ^/v2/.*/manifests/ {{ default_type application/vnd.oci.image.manifest.v1+json; }}
                 location ~ ^/moved/(.*) {{ return 302 /$1; }}
               }}
             }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let daemon = serve(folder.path(), "nginx", &["-e", "stderr", "-c", &format!("{root}/nginx.conf")], &address);
        Self { _daemon: daemon, folder, address, tls_address }
    }

    /// Runs in the folder that is served.
    pub fn sh(&self, script: &str) -> String {
        sh(&format!("cd {}; {script}", self.folder.path().display()))
    }

    pub fn checksum(&self, file: &str) -> String {
        format!("sha256:{}", self.sh(&format!("openssl dgst -sha256 -r <{file} | cut -d' ' -f1")))
    }

    /// An image's `spec.source`.
    pub fn source(&self, path: &str) -> Value {
        json!({"http": {"url": format!("http://{}/{path}", self.address), "checksum": self.checksum(path.rsplit('/').next().unwrap())}})
    }

    pub fn requests_for(&self, path: &str) -> usize {
        self.sh("cat access.log").lines().filter(|line| line.contains(&format!("GET /{path} "))).count()
    }
}

pub struct Registry {
    _daemon: Daemon,
    folder: TempDir,
    address: String,
    scheme: &'static str,
}

impl Registry {
    pub const USER: &str = "puller";
    pub const PASSWORD: &str = "marker-registry-password";

    /// A private one wants TLS and a password.
    pub fn start(private: bool) -> Self {
        let (folder, address) = (folder_with_certificate(), free_address());
        let mut config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": folder.path().join("data")}}, "http": {"addr": address}});
        if private {
            let script = format!(
                "import crypt; print('{}:' + crypt.crypt('{}', crypt.mksalt(crypt.METHOD_BLOWFISH, rounds=16)))",
                Self::USER,
                Self::PASSWORD
            );
            fs::write(folder.path().join("users"), run("/usr/bin/python3", &["-c", &script])).unwrap();
            config["auth"] = json!({"htpasswd": {"realm": "lab", "path": "users"}});
            config["http"]["tls"] = json!({"certificate": "tls.crt", "key": "tls.key"});
        }
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let daemon = serve(folder.path(), "docker-registry", &["serve", "config.yml"], &address);
        Self { _daemon: daemon, folder, address, scheme: if private { "https" } else { "http" } }
    }

    pub fn sh(&self, script: &str) -> String {
        let curl =
            format!("curl() {{ command curl -fsS --cacert ca.crt --user {}:{} \"$@\"; }}", Self::USER, Self::PASSWORD);
        sh(&format!(
            "cd {}; {curl}; repository={}://{}/v2/disks; {script}",
            self.folder.path().display(),
            self.scheme,
            self.address
        ))
    }

    fn descriptor(&self, file: &str, media_type: &str) -> Value {
        let digest = format!("sha256:{}", self.sh(&format!("openssl dgst -sha256 -r <{file} | cut -d' ' -f1")));
        json!({"mediaType": media_type, "digest": digest, "size": fs::metadata(self.folder.path().join(file)).unwrap().len()})
    }

    /// Pushes a manifest or an index, and gives its descriptor.
    pub fn push_manifest(&self, manifest: Value) -> Value {
        fs::write(self.folder.path().join("manifest"), manifest.to_string()).unwrap();
        let descriptor = self.descriptor("manifest", &text(&manifest["mediaType"]));
        let (kind, digest) = (text(&descriptor["mediaType"]), text(&descriptor["digest"]));
        self.sh(&format!(
            "curl -X PUT -H 'Content-Type: {kind}' --data-binary @manifest $repository/manifests/{digest}"
        ));
        descriptor
    }

    /// Pushes these files of its folder as the layers of an image.
    pub fn push(&self, layers: &[&str], media_type: &str) -> Value {
        self.sh("echo '{}' >config.json");
        let blob = |file: &str, media_type: &str| {
            let descriptor = self.descriptor(file, media_type);
            let start = "upload=$(curl -X POST -o /dev/null -w '%header{location}' $repository/blobs/uploads/)";
            self.sh(&format!("{start}; curl -T {file} \"$upload&digest={}\"", text(&descriptor["digest"])));
            descriptor
        };
        self.push_manifest(json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": blob("config.json", "application/vnd.oci.image.config.v1+json"),
            "layers": layers.iter().map(|file| blob(file, media_type)).collect::<Vec<_>>(),
        }))
    }

    pub fn reference(&self, descriptor: &Value) -> String {
        format!("{}/disks@{}", self.address, text(&descriptor["digest"]))
    }

    pub fn pull_secret(&self, password: &str) -> Value {
        let config = json!({"auths": {&self.address: {"username": Self::USER, "password": password}}});
        json!({".dockerconfigjson": config.to_string(), "ca.crt": self.sh("cat ca.crt")})
    }
}
