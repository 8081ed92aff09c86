//! Where context comes from: the app's database, files, URLs and a Safe multisig.

pub mod accounts;
pub mod database;
mod indexes;
mod jwks;
pub mod jwt;
pub mod resolve;
mod row_security;
pub mod safe;
pub mod segments;

use std::sync::Arc;

use crate::config::Config;
use crate::context::pii;
use accounts::Accounts;
use database::Database;
use resolve::Resolver;
use segments::Segments;

pub struct Sources {
    pub accounts: Accounts,
    pub resolver: Option<Resolver>,
    pub segments: Segments,
}

impl Sources {
    /// Connects to nothing yet, so that the proxy starts while a source is down.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        if config.masks_text() {
            pii::prepare();
        }
        let database = Arc::new(Database::new(config.database.clone())?);
        Ok(Self {
            accounts: Accounts::new(database.clone(), config.block.clone()),
            resolver: config
                .resolve
                .clone()
                .map(|settings| Resolver::new(settings, database.clone())),
            segments: Segments::new(database, config.requests.scrubber.clone()),
        })
    }
}
