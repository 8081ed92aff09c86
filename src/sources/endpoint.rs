//! Asks one of the app's URLs about an account.

use anyhow::ensure;
use hyper::{Method, StatusCode};
use proxy_core::block::AccountId;
use reqwest::RequestBuilder;
use url::{Url, form_urlencoded};

use crate::config::UrlSource;
use crate::web;

#[derive(Debug, thiserror::Error)]
#[error("the URL answered {0}")]
pub struct UrlAnswered(pub StatusCode);

/// A GET with the account in place of `{account}`, or else as `?account=`.
pub fn get(endpoint: &UrlSource, account: &AccountId) -> anyhow::Result<RequestBuilder> {
    // However they are encoded, these two would lead to another path.
    ensure!(
        !matches!(account.as_str(), "." | ".."),
        UrlAnswered(StatusCode::NOT_FOUND)
    );
    let template = endpoint.template.expose();
    let encoded: String = form_urlencoded::byte_serialize(account.as_str().as_bytes()).collect();
    let mut url = Url::parse(&template.replace("{account}", &encoded))?;
    if !template.contains("{account}") {
        url.query_pairs_mut()
            .append_pair("account", account.as_str());
    }
    Ok(web::request(Method::GET, &url).headers(endpoint.headers.expose().clone()))
}

/// The account with which a source is tried.
pub fn made_up_account() -> AccountId {
    AccountId::new("00000000-0000-0000-0000-000000000000").expect("a UUID is an account's id")
}
