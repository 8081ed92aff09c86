//! Reads the owners of a Safe multisig over JSON-RPC.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper::Method;
use proxy_core::block::tier::Wallet;
use serde_json::{Value, json};

use crate::config::SafeSettings;
use crate::web;

/// The selector of `getOwners()`.
const GET_OWNERS: &str = "0xa0e67e2b";

pub async fn owners(safe: &SafeSettings) -> anyhow::Result<HashSet<Wallet>> {
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "eth_call",
        "params": [{"to": safe.address.expose(), "data": GET_OWNERS}, "latest"]});
    let request = web::request(Method::POST, safe.rpc.expose()).json(&call);
    let response = web::send(request, Duration::from_secs(10)).await?;
    let status = response.status();
    ensure!(status.is_success(), "the RPC endpoint answered {status}");
    let answer: Value =
        serde_json::from_slice(response.body()).context("the RPC endpoint's answer is not JSON")?;
    let Some(result) = answer["result"].as_str() else {
        let code = answer["error"]["code"].as_i64().unwrap_or(0);
        bail!("RPC error {code}");
    };
    decode(result)
        .context("the answer is not a list of owners; is trust.safe.address a Safe on this chain?")
}

/// The ABI's `address[]`: 32-byte words holding an offset, a count and the addresses. A Safe always
/// has an owner, so an empty list is a failure too.
pub fn decode(result: &str) -> Option<HashSet<Wallet>> {
    let is_hex = |hex: &&str| hex.bytes().all(|digit| digit.is_ascii_hexdigit());
    let hex = result.strip_prefix("0x").filter(is_hex)?;
    let ([offset, count, addresses @ ..], []) = hex.as_bytes().as_chunks::<64>() else {
        return None;
    };
    let number = |word: &[u8; 64]| usize::from_str_radix(str::from_utf8(word).ok()?, 16).ok();
    if number(offset)? != 32 || number(count)? != addresses.len() || addresses.is_empty() {
        return None;
    }
    let wallet = |word: &[u8; 64]| {
        let digits = str::from_utf8(word.strip_prefix(&[b'0'; 24])?).ok()?;
        Some(Wallet::new(&format!("0x{digits}")))
    };
    addresses.iter().map(wallet).collect()
}
