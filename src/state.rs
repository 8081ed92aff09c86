//! All that a reload replaces, in one piece. A request keeps the state that it started with.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;

use crate::config::Config;
use crate::enrich::Enricher;
use crate::gateway::Gateway;
use crate::tls;

pub type LiveState = Arc<ArcSwap<State>>;

pub struct State {
    pub config: Arc<Config>,
    pub enricher: Enricher,
    pub gateway: Gateway,
    pub tls: Option<TlsAcceptor>,
}

impl State {
    pub fn new(config: Arc<Config>, enricher: Enricher) -> anyhow::Result<Self> {
        let tls = config.tls.as_ref().map(tls::server).transpose()?;
        Ok(Self {
            tls: tls.map(|server| Arc::new(server).into()),
            gateway: Gateway::new(&config)?,
            config,
            enricher,
        })
    }

    pub fn into_live(self) -> LiveState {
        Arc::new(ArcSwap::from_pointee(self))
    }
}
