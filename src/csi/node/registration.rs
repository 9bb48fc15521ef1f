//! The service by which a plugin announces itself to the kubelet.

use std::convert::Infallible;
use std::task::{Context, Poll};

use anyhow::anyhow;
use futures::future::{BoxFuture, ready};
use tokio::sync::mpsc;
use tonic::body::BoxBody;
use tonic::codec::ProstCodec;
use tonic::codegen::http;
use tonic::server::{Grpc, NamedService};
use tonic::transport::Body;
use tonic::{Request, Response, Status};
use tower::{Service, service_fn};

use crate::api::CSI_DRIVER;
use crate::csi::server::Endpoint;

#[derive(Clone, prost::Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Clone, prost::Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    is_registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

#[derive(Clone)]
pub(super) struct Registration {
    info: PluginInfo,
    refusals: mpsc::UnboundedSender<String>,
}

impl Registration {
    /// Also gives a future that ends if the kubelet refuses the driver. The Pod's restarts then show that.
    pub(super) fn new(driver: &Endpoint) -> (Self, impl Future<Output = anyhow::Error> + use<>) {
        let info = PluginInfo {
            kind: "CSIPlugin".to_owned(),
            name: CSI_DRIVER.to_owned(),
            endpoint: driver.0.display().to_string(),
            supported_versions: vec!["1.0.0".to_owned()],
        };
        let (refusals, mut received) = mpsc::unbounded_channel();
        let refusal =
            async move { anyhow!("the kubelet has refused the driver: {}", received.recv().await.unwrap_or_default()) };
        (Self { info, refusals }, refusal)
    }

    async fn answer(self, request: http::Request<Body>) -> http::Response<BoxBody> {
        let get_info = service_fn(|_: Request<()>| ready(Ok::<_, Status>(Response::new(self.info.clone()))));
        let take_status = service_fn(|request: Request<RegistrationStatus>| {
            let status = request.into_inner();
            if !status.is_registered {
                let _ = self.refusals.send(status.error);
            }
            ready(Ok::<_, Status>(Response::new(())))
        });
        match request.uri().path().rsplit('/').next() {
            Some("GetInfo") => Grpc::new(ProstCodec::default()).unary(get_info, request).await,
            Some("NotifyRegistrationStatus") => Grpc::new(ProstCodec::default()).unary(take_status, request).await,
            _ => Status::unimplemented("").to_http(),
        }
    }
}

impl NamedService for Registration {
    const NAME: &'static str = "pluginregistration.Registration";
}

impl Service<http::Request<Body>> for Registration {
    type Response = http::Response<BoxBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move { Ok(this.answer(request).await) })
    }
}
