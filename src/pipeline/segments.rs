//! Assembles the segments of one run.

use chrono::Utc;
use futures_util::future::join_all;

use super::memory::{Added, Offers, RunKey};
use crate::app::{App, Setup};
use crate::broker;
use crate::config::{Deliver, Segment};
use crate::context::block::AccountId;
use crate::protocol::Turn;
use crate::protocol::refusal::Refusal;
use crate::sources::segments::Content;

pub async fn for_turn(
    app: &App,
    setup: &Setup,
    turn: &Turn,
    account: Option<&AccountId>,
) -> Result<Added, Refusal> {
    let key = RunKey::new(turn, account);
    if let Some(added) = key.and_then(|key| app.memory.repeat(key, Utc::now())) {
        return Ok(added);
    }
    let is_pushed = |segment: &&Segment| {
        segment.deliver != Deliver::OnDemand
            && segment.is_for(|agent| agent == turn.agent, turn.medium)
    };
    let pushed = setup.config.segments.iter().filter(is_pushed);
    let readings = join_all(pushed.map(|segment| async move {
        (
            segment,
            read_segment(app, setup, segment, account, &[]).await,
        )
    }));

    let mut offers = Offers {
        list: Vec::new(),
        budget: setup.config.limits.segment_chars,
    };
    for (segment, reading) in readings.await {
        match reading {
            Some(content) => offers.list.push((segment, content)),
            None if segment.required => return Err(Refusal::SegmentFailed(segment.name.clone())),
            None => {}
        }
    }
    let now = Utc::now();
    let token = setup
        .config
        .broker
        .as_ref()
        .zip(account)
        .map(|(settings, account)| {
            broker::segment(
                settings,
                app.broker_address.unwrap_or(settings.listen),
                turn,
                account,
                now,
            )
        });
    let count = |name: &str, outcome| app.metrics.count_segment(name, outcome);
    Ok(app.memory.choose(turn, key, offers, token, now, count))
}

/// `None` is a failure, which has been logged and counted.
pub async fn read_segment(
    app: &App,
    setup: &Setup,
    segment: &Segment,
    account: Option<&AccountId>,
    arguments: &[Option<&str>],
) -> Option<Content> {
    let reading = setup
        .segments
        .read(segment, account, arguments, &setup.accounts.database)
        .await;
    if let Err(error) = &reading {
        app.metrics.count_segment(&segment.name, "failed");
        tracing::warn!(
            segment = segment.name,
            error = format!("{error:#}"),
            "a segment could not be read"
        );
    }
    reading.ok()
}
