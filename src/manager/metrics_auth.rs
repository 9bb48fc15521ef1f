//! Asks the API server who a scraper is, and whether it may read `/metrics`.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;

use crate::api::request::with_deadline;

/// Limits the reviews in flight, since anyone can ask and the API server also has the Lease to renew.
static REVIEWS: Semaphore = Semaphore::const_new(4);

/// Succeeds if the request may read the metrics, and otherwise gives the status to answer with.
pub(super) async fn check(client: Client, headers: &HeaderMap) -> Result<(), StatusCode> {
    let token = bearer_token(headers).ok_or(StatusCode::UNAUTHORIZED)?;
    let _permit = REVIEWS.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
    let user = authenticate(client.clone(), token).await?;
    authorize(client, user).await
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let header = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let token = header.strip_prefix("Bearer ")?.trim();
    if token.is_empty() { None } else { Some(token) }
}

async fn authenticate(client: Client, token: &str) -> Result<UserInfo, StatusCode> {
    let spec = TokenReviewSpec { token: Some(token.into()), audiences: None };
    let review = TokenReview { spec, ..Default::default() };
    let review: TokenReview =
        with_deadline(Api::all(client).create(&PostParams::default(), &review)).await.map_err(unavailable)?;
    match review.status {
        Some(status) if status.authenticated == Some(true) => status.user.ok_or(StatusCode::UNAUTHORIZED),
        _ => Err(StatusCode::UNAUTHORIZED),
    }
}

async fn authorize(client: Client, user: UserInfo) -> Result<(), StatusCode> {
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        non_resource_attributes: Some(NonResourceAttributes {
            path: Some("/metrics".into()),
            verb: Some("get".into()),
        }),
        resource_attributes: None,
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let review: SubjectAccessReview =
        with_deadline(Api::all(client).create(&PostParams::default(), &review)).await.map_err(unavailable)?;
    match review.status {
        Some(status) if status.allowed => Ok(()),
        _ => Err(StatusCode::FORBIDDEN),
    }
}

fn unavailable(error: anyhow::Error) -> StatusCode {
    tracing::warn!("cannot check who asks for /metrics: {error:#}");
    StatusCode::SERVICE_UNAVAILABLE
}
