//! What the benchmark and the soak share: a fast stand-in gateway, a client, and process accounting.
#![allow(dead_code, reason = "each program uses its own part")]

#[path = "../../tests/suite/support/authority.rs"]
pub mod authority;
pub mod client;
#[path = "../../tests/suite/support/daemon.rs"]
pub mod daemon;
pub mod gateway;
#[path = "../../tests/suite/support/postgres.rs"]
pub mod postgres;
pub mod usage;

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

/// The binary to measure: the packaged one, which the scripts name, or else Cargo's own.
pub static PROXY: LazyLock<String> = LazyLock::new(|| {
    std::env::var("CONTEXT_PROXY").unwrap_or(env!("CARGO_BIN_EXE_context-proxy").into())
});

pub fn runtime() -> Runtime {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// tungstenite's default buffer would make the load generator the bottleneck.
fn lean() -> Option<WebSocketConfig> {
    Some(
        WebSocketConfig::default()
            .read_buffer_size(4096)
            .max_frame_size(None),
    )
}

pub fn account(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) * percent / 100]
}

/// For a thread that stands in for other machines, whose work would not take the proxy's CPU.
pub fn yield_the_cpu_to_others() {
    rustix::process::setpriority_process(None, 10).unwrap();
}
