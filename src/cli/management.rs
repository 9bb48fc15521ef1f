//! The management cluster, as the operator's kubeconfig reaches it, and through it the hosts.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{ApiResource, DynamicObject, ListParams, PostParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::output::print_stderr;
use crate::api::latest::LibvirtHost;
use crate::api::request::{Server, with_deadline};
use crate::api::{Object, PROVIDER_NAMESPACE};
use crate::hypervisor::{Connector, Credentials, Endpoint, Hypervisor, Libvirt};
use crate::model::{Key, Sensitive, suggestion};

const PAGE: u32 = 500;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Target {
    /// The management cluster's kubeconfig [default: as kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace of a cluster or a machine [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// Where the manager and the hosts' credentials are
    #[arg(long, global = true, default_value = PROVIDER_NAMESPACE, value_name = "NAMESPACE")]
    pub provider_namespace: String,
}

/// A connection to the management cluster.
pub(super) struct Management {
    pub client: Client,
    /// The namespace of `-n`, or else of the context.
    pub namespace: String,
    /// The namespace of `-n`, if that was given.
    only_namespace: Option<String>,
    pub provider_namespace: String,
}

pub(super) fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404)
}

/// The API server's refusal of a request for which the caller has no right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Forbidden(String);

pub(super) fn is_forbidden(error: &anyhow::Error) -> bool {
    error.is::<Forbidden>()
}

/// Makes a request. An error has `what` and the API server's own sentence, without kube's dump of the whole answer.
pub(super) async fn request<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    with_deadline(request).await.map_err(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.code == 403 => Forbidden(format!("{what}: {}", status.message)).into(),
        Some(kube::Error::Api(status)) if status.code != 404 => anyhow!("{what}: {}", status.message),
        Some(kube::Error::Api(_)) => error.context(format!("{what}: it was not found")),
        _ => anyhow!("{what}: {}", error.root_cause()),
    })
}

impl Target {
    pub(super) fn of_kubeconfig(path: PathBuf) -> Self {
        let provider_namespace = PROVIDER_NAMESPACE.to_owned();
        Self { kubeconfig: Some(path), context: None, namespace: None, provider_namespace }
    }
}

impl Management {
    pub(super) async fn connect(target: &Target) -> Result<Self> {
        let server = Server::own(target.kubeconfig.as_deref(), target.context.as_deref()).await;
        let mut server = server.map_err(|error| anyhow!("cannot use the kubeconfig: {error:#}"))?;
        server.config.default_retry = false;
        Ok(Self {
            namespace: target.namespace.clone().unwrap_or(server.config.default_namespace.clone()),
            only_namespace: target.namespace.clone(),
            provider_namespace: target.provider_namespace.clone(),
            client: server.client()?,
        })
    }

    /// Returns whether the command is about this namespace, as it is about all of them without `-n`.
    pub(super) fn is_asked_about(&self, namespace: &str) -> bool {
        self.only_namespace.as_deref().is_none_or(|only| only == namespace)
    }

    /// Fails if `-n` names a namespace that does not exist, since an empty answer would pass for a good one.
    pub(super) async fn check_namespace(&self) -> Result<()> {
        match &self.only_namespace {
            Some(name) => self.require_namespace(name).await.context("--namespace"),
            None => Ok(()),
        }
    }

    pub(super) async fn check_provider_namespace(&self) -> Result<()> {
        self.require_namespace(&self.provider_namespace).await.context("--provider-namespace")
    }

    /// Someone who may not read the namespace is not told whether it exists, and meets a refusal later.
    pub(super) async fn require_namespace(&self, name: &str) -> Result<()> {
        match self.find::<Namespace>(&Key::global(name)).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => {
                let Ok(all) = self.list::<Namespace>().await else { bail!("there is no namespace {name}") };
                let names = all.iter().filter_map(|namespace| namespace.metadata.name.as_deref());
                bail!("there is no namespace {name}; {}", suggestion(name, names))
            }
            Err(error) if is_forbidden(&error) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Asks the API server whether the caller has a right.
    pub(super) async fn may(&self, verb: &str, kind: &ApiResource, namespace: Option<String>) -> Result<bool> {
        let right = ResourceAttributes {
            namespace,
            group: Some(kind.group.clone()),
            resource: Some(kind.plural.clone()),
            verb: Some(verb.to_owned()),
            ..ResourceAttributes::default()
        };
        let mut question = SelfSubjectAccessReview::default();
        question.spec.resource_attributes = Some(right);
        let reviews = Api::<SelfSubjectAccessReview>::all(self.client.clone());
        let answer = request("checking your rights", reviews.create(&PostParams::default(), &question)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    pub(super) fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    /// Returns the API of a kind. An empty namespace is all of them, or none for a cluster-scoped kind.
    pub(super) fn api(&self, kind: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client.clone(), kind),
            _ => Api::namespaced_with(self.client.clone(), namespace, kind),
        }
    }

    /// Lists objects page by page, without parsing them.
    pub(super) async fn list_raw(
        &self,
        kind: &ApiResource,
        namespace: &str,
        mut params: ListParams,
    ) -> Result<Vec<DynamicObject>> {
        let api = self.api(kind, namespace);
        let what = format!("listing {}", kind.plural);
        let mut all = Vec::new();
        params.limit = Some(PAGE);
        loop {
            let page = request(&what, api.list(&params)).await?;
            all.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Lists a kind in all namespaces.
    pub(super) async fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Result<Vec<Arc<K>>> {
        self.list_in("").await
    }

    /// Lists a kind in one namespace. An object that cannot be parsed is named and left out.
    pub(super) async fn list_in<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        namespace: &str,
    ) -> Result<Vec<Arc<K>>> {
        let kind = ApiResource::erase::<K>(&());
        let objects = match self.list_raw(&kind, namespace, ListParams::default()).await {
            Ok(objects) => objects,
            Err(error) if is_not_found(&error) => {
                bail!("the cluster has no kind {}; run `capi-libvirt doctor`", kind.kind)
            }
            Err(error) => return Err(error),
        };
        let mut parsed = Vec::new();
        for object in objects {
            let key = object.key();
            match object.try_parse() {
                Ok(object) => parsed.push(Arc::new(object)),
                Err(error) => print_stderr(format!("ignoring {} {key}: {error}", kind.kind)),
            }
        }
        Ok(parsed)
    }

    pub(super) async fn find<K: Resource<DynamicType = ()> + DeserializeOwned + Debug>(
        &self,
        key: &Key,
    ) -> Result<Option<K>> {
        let kind = ApiResource::erase::<K>(&());
        let what = format!("reading {} {key}", kind.kind);
        match request(&what, self.api(&kind, &key.namespace).get(&key.name)).await {
            // The parser's error could quote a Secret.
            Ok(object) => object.try_parse().map(Some).map_err(|_| anyhow!("{what}: it cannot be parsed")),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn get<K: Resource<DynamicType = ()> + DeserializeOwned + Debug>(&self, key: &Key) -> Result<K> {
        self.find(key).await?.with_context(|| format!("there is no {} {key}", K::kind(&())))
    }

    /// Reads a LibvirtHost, or says which names there are.
    pub(super) async fn host(&self, name: &str) -> Result<LibvirtHost> {
        if let Some(host) = self.find(&Key::global(name)).await? {
            return Ok(host);
        }
        let Ok(all) = self.list::<LibvirtHost>().await else { bail!("there is no LibvirtHost {name}") };
        let names = all.iter().filter_map(|host| host.metadata.name.as_deref());
        bail!("there is no LibvirtHost {name}; {}", suggestion(name, names))
    }

    /// Reads a Secret in the provider's namespace.
    pub(super) async fn credentials(&self, name: &str) -> Result<Credentials> {
        let secret: Secret = self.get(&Key::new(&self.provider_namespace, name)).await?;
        Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, Sensitive(value.0))).collect())
    }

    /// Connects to a host from this machine, with the manager's credentials.
    pub(super) async fn reach(&self, host: &LibvirtHost) -> Result<Arc<dyn Hypervisor>> {
        let mut credentials = None;
        if let Some(reference) = &host.spec.credentials_ref {
            credentials = Some(self.credentials(&reference.name).await?);
        }
        connect_to_host(&host.spec.uri, credentials.as_ref())
            .await
            .with_context(|| format!("reaching LibvirtHost {} from here", host.key()))
    }
}

pub(super) async fn connect_to_host(uri: &str, credentials: Option<&Credentials>) -> Result<Arc<dyn Hypervisor>> {
    let endpoint = Endpoint::new(uri, credentials).map_err(|problem| anyhow!(problem.message))?;
    let opening = tokio::task::spawn_blocking(move || Libvirt.connect(&endpoint, None));
    opening.await?.map_err(|problem| anyhow!(problem.message))
}
