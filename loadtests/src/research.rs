//! The research benchmark: one job's speed, a crowd of jobs, and a kill at each step.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::server::{Install, Server};
use crate::stand_in::model::INVENTED;
use crate::stand_in::{Script, StandIn};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

pub const UNLIMITED: &str = "per_provider_rate_limits = { tavily = 0 }\n";
const JOBS: usize = 100;

pub fn usual_pace() -> Script {
    Script {
        model_time: Duration::from_secs(2),
        search_time: Duration::from_millis(500),
        ..Script::default()
    }
}

pub async fn measure(name: &str, program: &Path) -> anyhow::Result<()> {
    let (stand_in, lease) = (
        &StandIn::start().await?,
        if name == "kills" {
            "lease_seconds = 1"
        } else {
            ""
        },
    );
    let settings = if name == "speed" {
        String::new()
    } else {
        format!("{UNLIMITED}{lease}")
    };
    let install = Install::new(program, stand_in, &settings, &std::env::temp_dir())?;
    let mut server = Server::start(&install, &[]).await?;
    let measured = match name {
        "speed" => speed(&server, stand_in).await,
        "crowd" => crowd(&server, stand_in).await,
        _ => kills(&mut server, stand_in).await,
    };
    server.stop(Signal::SIGTERM).await?;
    measured
}

async fn speed(server: &Server, stand_in: &StandIn) -> anyhow::Result<()> {
    for (query, iterations) in [("desalination plants", 1), ("coastal reservoirs", 3)] {
        *stand_in.script() = usual_pace();
        let started = Instant::now();
        let report = server
            .client
            .report(&server.client.begin(query, iterations).await?)
            .await?;
        let (time, script) = (started.elapsed(), stand_in.script());
        let facts = script.pages.values().filter_map(|page| {
            str::from_utf8(&page.bytes)
                .ok()?
                .split(". ")
                .find(|it| it.contains("litres"))
        });
        let reached = facts
            .filter(|fact| script.prompt_texts().any(|prompt| prompt.contains(fact)))
            .count();
        println!(
            "{iterations} iteration(s): {time:.1?}, {} model calls, {} prompt characters; {reached} of {} deep facts reached a model; invented number delivered: {}",
            script.prompts.len(),
            script
                .prompt_texts()
                .map(|it| it.chars().count())
                .sum::<usize>(),
            script.pages.len(),
            report.contains(INVENTED),
        );
    }
    Ok(())
}

async fn crowd(server: &Server, stand_in: &StandIn) -> anyhow::Result<()> {
    *stand_in.script() = usual_pace();
    for shelf in 0..200 {
        server
            .client
            .call(
                "memory_remember",
                json!({"text": format!("Shelf {shelf} holds the glaze batch {}", shelf * 37)}),
            )
            .await?;
    }
    let started = Instant::now();
    let watched = server.client.begin("inland wells", 1).await?;
    server.client.report(&watched).await?;
    let (alone, started) = (started.elapsed(), Instant::now());
    let job = async |number: usize| {
        server
            .client
            .report(
                &server
                    .client
                    .begin(&format!("district{number} aquifers"), 1)
                    .await?,
            )
            .await
    };
    let (mut statuses, mut recalls) = (Vec::new(), Vec::new());
    let probing = async {
        for round in 0.. {
            let timed = async |tool: &str, arguments: Value| {
                let asked = Instant::now();
                server
                    .client
                    .call(tool, arguments)
                    .await
                    .map(|_| asked.elapsed())
            };
            statuses.push(
                timed(
                    "research",
                    json!({"action": "deep-research-status", "research_id": watched}),
                )
                .await?,
            );
            recalls.push(
                timed(
                    "memory_recall",
                    json!({"query": format!("Which glaze is on shelf {round}?")}),
                )
                .await?,
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        anyhow::Ok(Vec::new())
    };
    let reports = tokio::select! {
        reports = try_join_all((0..JOBS).map(job)) => reports?,
        failed = probing => failed?,
    };
    let p95 = |times: &mut Vec<Duration>| {
        times.sort();
        times
            .get(times.len() * 95 / 100)
            .copied()
            .unwrap_or_default()
    };
    println!(
        "{} jobs at once: {:.1?} against {alone:.1?} for one; status p95 {:.1?}, recall p95 {:.1?}; invented number delivered {} times",
        reports.len(),
        started.elapsed(),
        p95(&mut statuses),
        p95(&mut recalls),
        reports.iter().filter(|it| it.contains(INVENTED)).count(),
    );
    Ok(())
}

/// Ends the server while each call of a job is in flight, in turn.
async fn kills(server: &mut Server, stand_in: &StandIn) -> anyhow::Result<()> {
    *stand_in.script() = Script::default();
    server
        .client
        .report(&server.client.begin("undisturbed springs", 1).await?)
        .await?;
    let steps = stand_in.script().calls();
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let (mut delivered, mut most_repeated) = (0, 0);
        for step in 1..=steps {
            *stand_in.script() = Script {
                hangs_at: Some(step),
                ..Script::default()
            };
            let id = server
                .client
                .begin(&format!("{signal} springs{step}"), 1)
                .await?;
            while stand_in.script().calls() < step {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            server.restart(signal).await?;
            delivered += usize::from(
                server
                    .client
                    .report(&id)
                    .await
                    .inspect_err(|error| eprintln!("step {step}: {error:#}"))
                    .is_ok(),
            );
            most_repeated = most_repeated.max(stand_in.script().calls().saturating_sub(steps));
        }
        println!(
            "{signal} at each of {steps} steps: {delivered} reports delivered; at most {most_repeated} calls repeated"
        );
    }
    Ok(())
}
