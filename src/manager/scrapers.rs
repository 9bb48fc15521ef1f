//! Asks the API server who a scraper is, and whether it may read `/metrics`.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;

use crate::api::request::with_deadline;

/// Anyone can ask, and the API server also has the Lease to renew.
static REVIEWS: Semaphore = Semaphore::const_new(4);

pub async fn admit(client: Client, headers: &HeaderMap) -> Result<(), StatusCode> {
    let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = token.map(str::trim).filter(|token| !token.is_empty()).ok_or(StatusCode::UNAUTHORIZED)?;
    let _turn = REVIEWS.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
    let unavailable = |error: anyhow::Error| {
        tracing::warn!("cannot check who asks for /metrics: {error:#}");
        StatusCode::SERVICE_UNAVAILABLE
    };

    let review =
        TokenReview { spec: TokenReviewSpec { token: Some(token.into()), audiences: None }, ..Default::default() };
    let review: TokenReview =
        with_deadline(Api::all(client.clone()).create(&PostParams::default(), &review)).await.map_err(unavailable)?;
    let status = review.status.filter(|status| status.authenticated == Some(true));
    let user = status.and_then(|status| status.user).ok_or(StatusCode::UNAUTHORIZED)?;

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
    review.status.filter(|status| status.allowed).map(drop).ok_or(StatusCode::FORBIDDEN)
}
