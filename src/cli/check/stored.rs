//! Looks for stored conversations that their users cannot open.

use proxy_core::run::SessionKey;
use serde_json::json;

use super::Report;
use crate::config::Config;
use crate::gateway::client::{GatewayClient, SessionRow};
use crate::gateway::pages;
use crate::sources::Sources;

const SUBJECT: &str = "conversations";
/// Each costs a history. Those from before the proxy are the oldest, and are read first.
const MAX_READ: usize = 200;
/// The gateway's reasons for archiving one that nobody asked it to.
const MAINTENANCE: [&str; 3] = ["age-retention", "stale-dashboard", "active-session-cap"];

pub async fn check(
    report: &mut Report,
    client: &mut GatewayClient,
    config: &Config,
    sources: &Sources,
    fix: bool,
) -> anyhow::Result<()> {
    let rows = client.sessions(json!({})).await?;
    let was_cleared =
        |row: &&SessionRow| MAINTENANCE.contains(&row.archived_for.as_deref().unwrap_or_default());
    let archived = Vec::from_iter(rows.iter().filter(was_cleared));
    for row in archived.iter().filter(|_| fix) {
        let restoring =
            json!({"key": row.key, "archived": false, "expectedSessionId": row.session_id});
        client.call("sessions.patch", restoring).await?;
    }
    match archived.len() {
        0 => {}
        count if fix => report.pass(SUBJECT, &format!("restored {count} that the gateway had archived")),
        count => report.fail(SUBJECT, &format!("the gateway has archived {count}, which refuse their users' turns; `check --fix` will restore them")),
    }

    let ownership = &config.conversations.ownership;
    if ownership.allows_claims {
        return Ok(());
    }
    let keys = rows.iter().filter_map(|row| SessionKey::parse(&row.key));
    let is_undecided = |key: &SessionKey| ownership.is_undecided(key) && !key.is_sub_agent();
    let mut count = 0;
    for key in keys.rev().filter(is_undecided).take(MAX_READ) {
        if !sources.accounts.leads(&key).await
            && pages::stored(client, &key.to_string())
                .await?
                .has_no_block()
        {
            count += 1;
        }
    }
    if count > 0 {
        let warning = format!(
            "at least {count} have no block, and so are the operator's; to give each to the first account that sends \
             a turn with its key, set conversations.claim, which is safe only if no key can be guessed"
        );
        report.warn(SUBJECT, &warning);
    }
    Ok(())
}
