//! The ordinary clients, who take turns as the web app does and check every run.

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use crate::common::{self, account, client};

pub const CLIENTS: usize = 200;

#[derive(Default)]
pub struct Tally {
    pub completed: u32,
    pub refused: u32,
    pub wrong: Vec<String>,
    /// From sending a run to the gateway's `accepted`, which bounds the time that the proxy adds.
    pub accepted_ms: Vec<f64>,
    longest: Duration,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            completed,
            refused,
            wrong,
            longest,
            ..
        } = self;
        write!(
            f,
            "{completed} runs completed, {refused} refused, wrong: {wrong:?}; the longest took {longest:?}"
        )
    }
}

async fn keep_talking(port: u16, number: usize, stop: &AtomicBool, tally: &Mutex<Tally>) {
    let account = account(number);
    while !stop.load(Ordering::Relaxed) {
        // Most runs stream for up to two seconds. A few outlast the five that make a socket idle.
        let frames = if rand::random_ratio(1, 50) {
            500
        } else {
            rand::random_range(10..100)
        };
        // Half of the clients are users' own, and are also sent as many of another's frames.
        let is_user = number.is_multiple_of(2);
        let params = match is_user {
            true => json!({"message": "hi", "extraSystemPrompt": format!("{frames}/2")}),
            false => json!({"message": "hi", "frames": frames}),
        };
        let own_frames = if is_user {
            u64::div_ceil(frames, 2)
        } else {
            frames
        };
        let run = client::request("agent", &account, params);
        let started = Instant::now();
        let result = tokio::time::timeout(
            Duration::from_secs(60),
            client::turn(port, &account, &run, is_user),
        )
        .await;
        let own_block =
            format!(r"<user-context>\n  user_id: {account}\n  trust_tier: established\n");
        {
            let mut tally = tally.lock().unwrap();
            tally.longest = tally.longest.max(started.elapsed());
            match result {
                Ok(Ok(turn)) if turn.foreign_events > 0 => {
                    tally.wrong.push(format!("another's frame: {turn:?}"))
                }
                Ok(Ok(turn)) if turn.answer.contains(&own_block) && turn.events == own_frames => {
                    tally.completed += 1;
                    tally
                        .accepted_ms
                        .push(turn.accepted_after.as_secs_f64() * 1000.0);
                }
                Ok(Ok(turn)) if turn.events == 0 && turn.answer.contains(r#""retryable":true"#) => {
                    tally.refused += 1
                }
                other => tally.wrong.push(format!("{other:?}")),
            }
        }
        tokio::time::sleep(Duration::from_millis(rand::random_range(100..500))).await;
    }
}

pub fn under_load(port: u16, schedule: impl FnOnce()) -> Tally {
    let (stop, tally) = (AtomicBool::new(false), Mutex::default());
    scope(|threads| {
        threads.spawn(|| {
            common::runtime().block_on(join_all(
                (0..CLIENTS).map(|number| keep_talking(port, number, &stop, &tally)),
            ))
        });
        let scheduled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(schedule));
        stop.store(true, Ordering::Relaxed);
        scheduled.unwrap();
    });
    tally.into_inner().unwrap()
}
