//! `check`: tests everything that the proxy depends on, and names the fix for each failure.

mod callers;

use anyhow::{Context, anyhow, bail, ensure};
use hyper::{Request, StatusCode};
use serde_json::json;

use super::client::Client;
use super::say;
use crate::config::{self, Config};
use crate::protocol::reply::{self, Answer, Interest, Reply};
use crate::proxy::{Gateway, full};
use crate::sources::accounts::{Accounts, NO_STYLE};
use crate::sources::database::Failure;
use crate::sources::segments::{Segments, UrlAnswered};
use crate::sources::{Sources, safe};
use crate::telemetry::hints;
use crate::tls;

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn note<T>(&mut self, subject: &str, passed: &str, result: anyhow::Result<T>) -> Option<T> {
        match &result {
            Ok(_) => say(&format!("ok    {subject}: {passed}")),
            Err(error) => say(&format!("FAIL  {subject}: {error:#}")),
        }
        .ok();
        self.failures += usize::from(result.is_err());
        result.ok()
    }

    fn warn(&self, subject: &str, warning: &str) {
        say(&format!("warn  {subject}: {warning}")).ok();
    }
}

pub async fn run(config: Config, gateway_token: Option<&str>) -> anyhow::Result<()> {
    let mut report = Report::default();
    report.note("configuration", "valid", Ok(()));
    for warning in config.warnings() {
        report.warn("configuration", warning);
    }
    if let Some(settings) = &config.tls {
        let checked = tls::server(settings).and_then(|_| tls::ensure_in_date(&settings.cert));
        report.note(
            "certificates",
            "they load, match their key and are in date",
            checked,
        );
    }
    match Sources::new(&config) {
        Ok(sources) => {
            check_database(&mut report, &sources.accounts).await;
            callers::check(&mut report, &config, &sources).await;
            check_segments(&mut report, &config.segments, &sources.segments).await;
        }
        Err(error) => drop(report.note::<()>("database", "", Err(error))),
    }
    if let Some(settings) = &config.safe {
        report.note(
            "safe",
            "its owners can be read",
            safe::owners(settings).await.context("check trust.safe"),
        );
    }
    if let Some(gateway) = report.note("gateway", "it answers", reach_gateway(&config).await) {
        match gateway_token {
            Some(token) => check_backend(&mut report, &gateway, &config, token).await,
            None => report.warn(
                "gateway",
                "scopes and outboundHeaders were not tested; give --gateway-token",
            ),
        }
    }
    ensure!(
        report.failures == 0,
        "{} of the checks failed",
        report.failures
    );
    Ok(())
}

fn with_fix(failure: Failure) -> anyhow::Error {
    let fix = match &failure {
        Failure::Unreachable(why) if why.contains("CaUsedAsEndEntity") => {
            "the server's certificate is marked as a CA; issue one with basicConstraints=CA:FALSE"
        }
        Failure::Unreachable(_) | Failure::TimedOut => {
            "check database.url, its sslmode and sslrootcert, and that the server is up"
        }
        _ if failure.is_about_privilege() => {
            "grant the role SELECT on those columns, as deploy/postgres/role.sql does"
        }
        Failure::Refused { code, .. } if code == "25006" => "queries run read-only",
        Failure::Refused { .. } | Failure::Shape(_) => {
            "fit database.query to the app's tables; see docs/database.md"
        }
        Failure::Hidden(_) | Failure::Overloaded => return failure.into(),
    };
    anyhow!("{failure}; {fix}")
}

async fn check_database(report: &mut Report, accounts: &Accounts) {
    let inspected = accounts.inspect().await.map_err(with_fix);
    let Some(plan) = report.note(
        "database",
        "the query runs, and no table is hidden",
        inspected,
    ) else {
        return;
    };
    if plan.lacks_style_column {
        report.warn("database", NO_STYLE);
    }
    for table in accounts.partly_hidden(&plan).await.unwrap_or_default() {
        report.warn(
            "database",
            &format!("a row-level security policy may hide some rows of {table}"),
        );
    }
    let indexed = async {
        let scanned = accounts.scanned(&plan).await.map_err(with_fix)?;
        ensure!(
            scanned.is_empty(),
            "every look-up would read all of {}; index the column that it is searched by, \
             as in CREATE INDEX receipts_by_account ON charge_receipts (billing_account_id)",
            scanned.join(", ")
        );
        Ok(())
    };
    report.note("index", "the query needs no full scan", indexed.await);
}

async fn check_segments(report: &mut Report, segments: &[config::Segment], sources: &Segments) {
    for segment in segments {
        let subject = format!("segment {}", segment.name);
        match sources.inspect(segment).await {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(UrlAnswered(StatusCode::NOT_FOUND))
                ) =>
            {
                report.warn(
                    &subject,
                    "the URL answers 404 for a made-up account; `preview` tries a real one",
                );
            }
            result => drop(report.note(&subject, "its source can be read", result)),
        }
    }
}

async fn reach_gateway(config: &Config) -> anyhow::Result<Gateway> {
    let (gateway, timeout) = (Gateway::new(&config.gateway)?, config.limits.handshake);
    let asking = async {
        match gateway
            .send(Request::get("/").body(full(""))?, timeout)
            .await
        {
            Ok(response) => Ok(response.status()),
            // A server that speaks only WebSocket, as the demo's does, hangs up on that.
            Err(error) => {
                let opened =
                    Client::open(gateway.connect(timeout).await?, &gateway.authority).await;
                opened
                    .map(|_| StatusCode::SWITCHING_PROTOCOLS)
                    .map_err(|_| error)
            }
        }
    };
    let answered = tokio::time::timeout(timeout, asking)
        .await
        .context("no answer in time")
        .and_then(|answer| answer);
    let status = answered.context(hints::GATEWAY_DOWN)?;
    ensure!(
        !matches!(status.as_u16(), 502 | 504),
        "something in front of it answers {status}; start it, or check gateway.url"
    );
    Ok(gateway)
}

async fn check_backend(report: &mut Report, gateway: &Gateway, config: &Config, token: &str) {
    let connected = async {
        let mut client = Client::open(
            gateway.connect(config.limits.handshake).await?,
            &gateway.authority,
        )
        .await?;
        let frame = client.connect(token).await?;
        let hello = answer(&frame)?;
        ensure!(
            hello.ok,
            "`connect` was refused ({}); check the token",
            hello.error().replace(token, "…")
        );
        ensure!(!hello.grants_no_scopes(), hints::LOST_SCOPES);
        Ok(client)
    };
    let Some(mut client) = report.note(
        "backend",
        "it connects and keeps its scopes",
        connected.await,
    ) else {
        return;
    };
    let accepts_field = async {
        // With no message this cannot start a run, and the gateway lists all that is wrong with it.
        let frame = client.call("agent", json!({"outboundHeaders": {}})).await?;
        let verdict = answer(&frame)?;
        ensure!(
            !verdict.error().contains("missing scope"),
            hints::LOST_SCOPES
        );
        anyhow::Ok(!verdict.rejects_outbound_headers())
    };
    let (passed, result) = match (accepts_field.await, config.requests.remove_outbound_headers) {
        (Ok(true), true) => {
            return report.warn(
                "outboundHeaders",
                "the gateway accepts it, and may need it for billing, but it is removed",
            );
        }
        (Ok(true), false) => ("the gateway accepts it", Ok(())),
        (Ok(false), true) => ("the gateway rejects it, and the proxy removes it", Ok(())),
        (Ok(false), false) => ("", Err(anyhow!(hints::OUTBOUND_HEADERS))),
        (Err(error), _) => ("", Err(error)),
    };
    report.note("outboundHeaders", passed, result);
}

fn answer(frame: &str) -> anyhow::Result<Answer<'_>> {
    match reply::read(
        frame.as_bytes(),
        &Interest {
            run_endings: false,
            compactions: false,
        },
    ) {
        Some(Reply::Answer(answer)) => Ok(answer),
        _ => bail!("the answer is not an OpenClaw gateway's; check gateway.url"),
    }
}
