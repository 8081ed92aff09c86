//! The one pipeline. WebSocket and HTTP each read a message into a [`Request`] and hand it here:
//! identify the caller → look up → derive → add segments → prepend.

mod memory;
mod segments;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::app::{App, Setup};
use crate::config::Fallback;
use crate::context::block::{AccountId, Block, Medium, Member};
use crate::context::style::{LeftOut, Style};
use crate::protocol::refusal::Refusal;
use crate::protocol::{Conversation, Request, Turn};
use crate::sources::accounts::Account;
use crate::sources::database::Failure;
use crate::telemetry::{Outcome, Run};
pub use memory::{Delivery, Memory};
pub use segments::read_segment;

/// Work on a message larger than this leaves the thread that serves the sockets.
pub const LARGE: usize = 32 * 1024;

/// A message that is ready for the gateway.
pub struct Forward {
    pub text: String,
    /// To be confirmed once the gateway has taken the run.
    pub delivery: Option<Delivery>,
    pub restarts: Option<Conversation>,
}

/// `largest` is the most that the gateway will take, context included.
pub async fn rewrite(
    app: &Arc<App>,
    setup: &Setup,
    request: Request,
    arrived: Instant,
    largest: usize,
) -> Result<Forward, Refusal> {
    app.metrics.forgeries.inc_by(request.forgeries as u64);
    let restarts = request.restarts.clone();
    if let Some(conversation) = &restarts {
        app.memory.doubt(conversation);
    }
    let Some(turn) = &request.turn else {
        return Ok(Forward {
            text: request.finish(&[]),
            delivery: None,
            restarts,
        });
    };
    let mut run = Run::new(turn, request.forgeries, arrived);
    let result = match context(app, setup, turn, &mut run).await {
        Ok((parts, delivery)) => {
            let text = off_thread(request.text.len(), move || request.finish(&parts)).await;
            let fits = text.len() <= largest;
            fits.then_some(Forward {
                text,
                delivery,
                restarts: None,
            })
            .ok_or(Refusal::TooLarge { limit: largest })
        }
        Err(refusal) => Err(refusal),
    };
    run.report(app, result.as_ref().err());
    result
}

/// The block and the segments that follow it.
async fn context(
    app: &App,
    setup: &Setup,
    turn: &Turn,
    run: &mut Run,
) -> Result<(Vec<String>, Option<Delivery>), Refusal> {
    let config = &setup.config;
    if !config.enrich {
        return Ok((Vec::new(), None));
    }
    let member = match identify(app, setup, turn, run).await {
        Ok(member) => Some(member),
        Err(refusal) => {
            let fallback = match refusal {
                Refusal::ConflictingAccounts => Fallback::Reject,
                Refusal::LookupFailed(_) => config.on_lookup_failure,
                _ => config.on_unknown,
            };
            run.cause = Some(refusal.cause());
            match fallback {
                Fallback::Reject => return Err(refusal),
                Fallback::Anonymous => None,
                Fallback::Skip => {
                    run.outcome = Outcome::Skipped;
                    return Ok((Vec::new(), None));
                }
            }
        }
    };
    run.outcome = if member.is_some() {
        Outcome::Enriched
    } else {
        Outcome::Anonymous
    };
    let mut block = Block {
        member,
        medium: turn.medium,
        injected_at: None,
    };
    (run.account, run.tier) = (block.account().cloned(), Some(block.tier()));
    if config.segments.is_empty() && config.broker.is_none() && !config.block_provenance {
        return Ok((vec![block.to_string()], None));
    }
    let added = Box::pin(segments::for_turn(app, setup, turn, block.account())).await?;
    block.injected_at = config.block_provenance.then_some(added.injected_at);
    Ok((
        [block.to_string()]
            .into_iter()
            .chain(added.segments)
            .collect(),
        added.delivery,
    ))
}

async fn identify(app: &App, setup: &Setup, turn: &Turn, run: &mut Run) -> Result<Member, Refusal> {
    let claimed = turn.caller.as_ref().map_err(Refusal::clone)?;
    let started = Instant::now();
    let found = setup
        .accounts
        .find(claimed, run.arrived + setup.config.database.timeout)
        .await;
    app.metrics
        .lookup_seconds
        .observe(started.elapsed().as_secs_f64());
    let account = found.map_err(|failure| {
        app.metrics.lookup_failures.inc();
        run.detail = Some(failure.to_string());
        Refusal::LookupFailed(failure.summary())
    })?;
    let (member, left_out) = derive(
        app,
        setup,
        &account.ok_or(Refusal::UnknownAccount)?,
        Utc::now(),
    );
    if let Some(reason) = left_out {
        app.metrics.count_style_left_out(reason);
    }
    Ok(member)
}

/// Reduces an account to what the agent may know of it, and says why if its style was left out.
pub fn derive(
    app: &App,
    setup: &Setup,
    account: &Account,
    now: DateTime<Utc>,
) -> (Member, Option<LeftOut>) {
    let stored = account.style.as_deref().unwrap_or_default();
    let style = Style::new(
        stored,
        account.owners_name.as_deref(),
        setup.config.style_words.as_ref(),
    );
    let left_out = style.as_ref().err().copied();
    let member = Member {
        account: account.id.clone(),
        tier: setup
            .config
            .tiers
            .tier(&account.standing, &app.safe_owners.load(), now),
        since: account.standing.created_at.into(),
        style: style.ok().flatten(),
    };
    (member, left_out)
}

/// A fresh block outside any run.
pub async fn block(
    app: &App,
    setup: &Setup,
    id: &AccountId,
    medium: Medium,
) -> Result<Option<Block>, Failure> {
    let now = Utc::now();
    let account = setup
        .accounts
        .find(id, setup.accounts.database.deadline())
        .await?;
    let injected_at = setup.config.block_provenance.then_some(now);
    Ok(account.map(|account| Block {
        member: Some(derive(app, setup, &account, now).0),
        medium,
        injected_at,
    }))
}

/// Does `work` here if the message is small, and on the blocking pool if it would stall other sockets.
pub async fn off_thread<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size <= LARGE {
        return work();
    }
    // Few at once, which bounds their memory and leaves threads for reading files.
    static TURNS: Semaphore = Semaphore::const_new(4);
    let turn = TURNS.acquire().await;
    let work = move || (work(), turn).0;
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests;
