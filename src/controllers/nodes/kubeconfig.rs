//! A workload cluster's kubeconfig, which a tenant can write.

use std::time::Duration;

use kube::Client;
use kube::config::Kubeconfig;
use tokio::time::timeout;

use crate::api::request::{Server, vet_server};
use crate::controllers::services::Services;
use crate::model::Key;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether a workload cluster can be asked.
pub(crate) enum Access {
    NoKubeconfig,
    Refused(String),
    Granted(Client),
}

pub(crate) async fn access(services: &Services, cluster: &Key) -> anyhow::Result<Access> {
    let secret = services.api.secret(cluster.sibling(&format!("{}-kubeconfig", cluster.name))).await?;
    let Some(text) = secret.and_then(|secret| secret.data?.remove("value")) else {
        return Ok(Access::NoKubeconfig);
    };
    Ok(match client(&text.0).await {
        Ok(client) => Access::Granted(client),
        Err(cause) => Access::Refused(cause),
    })
}

/// Gives a client, or says why the kubeconfig is refused.
async fn client(text: &[u8]) -> Result<Client, String> {
    let unusable = |error: anyhow::Error| format!("{error:#}");
    let mut server = Server::tenants(vetted(text)?).await.map_err(unusable)?;
    // Each connection is vetted too, so a name that is slow to resolve gains nothing.
    if let Ok(Err(forbidden)) = timeout(CONNECT_TIMEOUT, vet_server(&server.config.cluster_url)).await {
        return Err(format!("its server is refused: {forbidden}"));
    }
    server.config.connect_timeout = Some(CONNECT_TIMEOUT);
    server.config.default_retry = false;
    // The cause could quote a key.
    server.client().map_err(|_| "its certificates or its key cannot be used".to_owned())
}

/// It must not make the manager run a program, send one of its own files, or talk to a third party.
fn vetted(text: &[u8]) -> Result<Kubeconfig, &'static str> {
    // The parser's own error would quote the credentials.
    let config = std::str::from_utf8(text)
        .ok()
        .and_then(|text| Kubeconfig::from_yaml(text).ok())
        .ok_or("it is not a kubeconfig")?;
    let users = || config.auth_infos.iter().filter_map(|user| user.auth_info.as_ref());
    let clusters = || config.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    if users().any(|user| user.exec.is_some() || user.auth_provider.is_some()) {
        return Err("it has an exec or auth-provider plugin");
    }
    if users().any(|user| user.token_file.is_some() || user.client_certificate.is_some() || user.client_key.is_some())
        || clusters().any(|cluster| cluster.certificate_authority.is_some())
    {
        return Err("it refers to a file; put the data itself in it");
    }
    if clusters().any(|cluster| cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty())) {
        return Err("it has a proxy-url; only the manager's own HTTPS_PROXY is used");
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_may_hold_only_data() {
        let config = |cluster: &str, user: &str| {
            vetted(
                format!("clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]")
                    .as_bytes(),
            )
        };
        assert!(config("certificate-authority-data: AAAA", "token: t").is_ok());
        assert!(config("certificate-authority: /ca", "token: t").is_err());
        assert!(config("proxy-url: 'http://proxy.example'", "").is_err_and(|cause| cause.contains("proxy-url")));
        for user in [
            "exec: {command: id}",
            "auth-provider: {name: gcp}",
            "tokenFile: /t",
            "client-certificate: /c",
            "client-key: /k",
        ] {
            assert!(config("", user).is_err_and(|cause| cause != "it is not a kubeconfig"), "{user}");
        }
    }
}
