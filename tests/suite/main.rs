//! The product as its users meet it: the built binary, over real sockets.
//!
//! `quick` needs nothing but Cargo. `live` needs the peers that `scripts/test` provides.
#![cfg_attr(
    not(feature = "live"),
    allow(dead_code, reason = "the live tests use the rest of `support`")
)]

mod support;

mod quick {
    mod broker;
    mod browser;
    pub mod callers;
    mod cli;
    mod conversations;
    mod discord;
    mod fields;
    mod http;
    mod jwt;
    mod layers;
    mod lifecycle;
    mod neighbours;
    mod plugin;
    mod released;
    mod scrubbing;
    mod segments;
    mod socket;
    pub mod sources;
    mod telemetry;
    mod tls;
}

#[cfg(feature = "live")]
mod live {
    mod autobahn;
    mod callers;
    mod check;
    mod clients;
    mod context;
    mod conversations;
    mod crowding;
    mod database;
    mod examples;
    mod features;
    mod forgery;
    mod gateway;
    mod lists;
    mod methods;
    mod model;
    mod namespaces;
    mod ownership;
    mod plugin;
    mod postgres;
    mod scaling;
    mod shop;
    mod sweep;
    mod transparency;
    mod turns;
}
