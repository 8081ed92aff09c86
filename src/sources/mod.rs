//! Where context comes from: the app's database and API, files, URLs and a Safe multisig.

pub mod accounts;
pub mod database;
mod endpoint;
mod file_thread;
mod finding;
pub mod jwt;
pub mod resolve;
pub mod safe;
pub mod segments;
mod shares;

use std::sync::Arc;

use accounts::Accounts;
use database::Database;
pub use finding::{Finding, Verdict};
use proxy_core::block::pii;
use resolve::Resolver;
use segments::Segments;

use crate::config::Config;

pub struct Sources {
    pub accounts: Accounts,
    pub resolver: Option<Resolver>,
    pub segments: Segments,
    /// About settings that are not followed to the letter.
    pub warnings: Vec<String>,
}

impl Sources {
    /// Connects to nothing yet, so that the proxy starts while a source is down.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        if config.masks_text() {
            pii::prepare();
        }
        let database = config.database.clone().map(Database::new);
        let database = database.transpose()?.map(Arc::new);
        let warnings = database.as_ref().map(|database| database.warnings.clone());
        Ok(Self {
            warnings: warnings.unwrap_or_default(),
            accounts: Accounts::new(config, database.clone())?,
            resolver: config
                .resolve
                .clone()
                .map(|settings| Resolver::new(settings, database.clone())),
            segments: Segments::new(config, database)?,
        })
    }
}
