//! Checks what naming a caller depends on.

use anyhow::Context;

use super::Report;
use crate::config::Config;
use crate::sources::Sources;
use crate::sources::jwt::JwtVerifier;

pub async fn check(report: &mut Report, config: &Config, sources: &Sources) {
    if let Some(verifier) = JwtVerifier::configured(config, None).transpose() {
        let inspected = async { verifier?.inspect().await.context("check caller.jwt.jwks") };
        report.note(
            "caller.jwt",
            "there are keys to verify with",
            inspected.await,
        );
    }
    if let Some(resolver) = &sources.resolver {
        let inspected = resolver.try_out().await;
        report.note("caller.resolve", "it answers", inspected);
    }
}
