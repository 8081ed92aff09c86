//! Where context comes from: the app's database and API, files, URLs, token keys and a Safe multisig.

pub mod accounts;
mod app;
pub mod database;
mod file_thread;
mod finding;
pub mod jwt;
pub mod resolve;
pub mod safe;
pub mod segments;
mod shares;

use std::sync::Arc;

use accounts::Accounts;
use anyhow::Context;
use app::App;
pub use app::{AppError, AppRequest};
use database::Database;
pub use finding::{Depth, Finding, Verdict};
use jwt::JwtVerifier;
use proxy_core::block::pii;
use proxy_core::run::caller::ClaimSource;
use resolve::Resolver;
use segments::Segments;

use crate::config::Config;

pub struct Sources {
    pub accounts: Accounts,
    pub jwt: Option<JwtVerifier>,
    resolver: Option<Resolver>,
    pub segments: Segments,
    pub app: Arc<App>,
    database: Option<Arc<Database>>,
}

impl Sources {
    /// Connects to nothing yet, so that the proxy starts while a source is down. On a reload, the
    /// token keys that `previous` has read are kept.
    pub fn new(config: &Config, previous: Option<&Self>) -> anyhow::Result<Self> {
        if config.masks_text() {
            pii::prepare();
        }
        let database = config.database.clone().map(Database::new);
        let database = database.transpose()?.map(Arc::new);
        let app = Arc::new(App::new(&config.app_urls()));
        let resolver = |settings| Resolver::new(settings, &database, &app);
        let previous_jwt = previous.and_then(|previous| previous.jwt.as_ref());
        Ok(Self {
            accounts: Accounts::new(config, &database, &app)?,
            jwt: JwtVerifier::configured(config, previous_jwt)?,
            resolver: config.resolve.clone().map(resolver).transpose()?,
            segments: Segments::new(config, database.clone(), app.clone())?,
            app,
            database,
        })
    }

    /// The resolver, if `caller.resolve` covers keys from `source`.
    pub fn resolver_for(&self, source: &ClaimSource) -> Option<&Resolver> {
        let resolver = self.resolver.as_ref();
        resolver.filter(|resolver| resolver.settings.covers(source))
    }

    /// Tries each source, and names the fix for each fault.
    pub async fn check(&self, config: &Config, depth: Depth) -> Vec<Finding> {
        let warnings = self.database.iter().flat_map(|database| &database.warnings);
        let finding = |warning: &String| Verdict::Warning(warning.clone()).about("configuration");
        let mut findings: Vec<Finding> = warnings.map(finding).collect();
        findings.extend(self.accounts.check(config, depth).await);
        if let Some(verifier) = &self.jwt {
            findings.extend(verifier.check().await);
        }
        if let Some(resolver) = &self.resolver {
            // The values of one query's sample mean nothing to another.
            let accounts = (!config.accounts_use_values()).then_some(&self.accounts);
            findings.extend(resolver.check(accounts, depth).await);
        }
        for segment in &config.segments {
            findings.extend(self.segments.check(segment, depth).await);
        }
        if let Some(settings) = config.safe.as_ref().filter(|_| depth == Depth::Thorough) {
            let owners = safe::owners(settings).await.context("check trust.safe");
            findings.push(Verdict::of(owners, "its owners can be read").about("safe"));
        }
        findings
    }
}
