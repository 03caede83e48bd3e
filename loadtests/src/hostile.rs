//! Clients that are slow or send too much, and a disk that fills.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::mix::{Mix, Shape, percentile};
use crate::server::{ADMIN_KEY, Install, Server};
use crate::stand_in::StandIn;

const CLIENTS: usize = 300;
const MOST_MEGABYTES: u64 = 250;
const BESIDE: Shape = Shape {
    per_second: 20.0,
    namespaces: 10,
    job_every: usize::MAX,
    has_reader: false,
};

/// Sends some bytes and then nothing. Returns the status that came, if any, and how soon the server answered or hung up.
async fn stall(address: &str, bytes: &[u8]) -> anyhow::Result<(String, Duration)> {
    let (mut stream, began, mut reply) =
        (TcpStream::connect(address).await?, Instant::now(), [0; 12]);
    let talk = async {
        let _ = stream.write_all(bytes).await;
        stream.read_exact(&mut reply).await.is_ok()
    };
    let has_answered = timeout(Duration::from_secs(20), talk)
        .await
        .context("the server kept a stalled client for 20 s")?;
    Ok((
        if has_answered {
            String::from_utf8_lossy(&reply[9..]).into_owned()
        } else {
            "closed".to_owned()
        },
        began.elapsed(),
    ))
}

pub async fn slow_and_large(program: &Path) -> anyhow::Result<()> {
    let install = Install::new(program, &StandIn::start().await?, "", &std::env::temp_dir())?;
    let mut server = Server::start(&install, &[("EMBEDDING_PROVIDER", "none")]).await?;
    let (address, mix) = (
        server.client.url.trim_start_matches("http://"),
        Mix::new(vec![server.client.clone()], 1),
    );
    mix.fill(BESIDE.namespaces).await?;
    let head = |framing: String| {
        format!(
            "POST /mcp HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {ADMIN_KEY}\r\ncontent-type: application/json\r\n{framing}\r\n\r\n"
        )
    };
    let sized = |length: usize| head(format!("content-length: {length}"));
    let kinds = [
        ("half a header", "POST /mcp HTTP/1.1\r\nhost: ".to_owned()),
        (
            "endless headers",
            format!("POST /mcp HTTP/1.1\r\nx: {}", "x".repeat(200_000)),
        ),
        (
            "a body that stops just short of 1 MB",
            sized(1_000_000) + &" ".repeat(999_000),
        ),
        ("a body said to be 1 GB", sized(1 << 30)),
        (
            "a chunked body past the limit",
            head("transfer-encoding: chunked".to_owned()) + "200000\r\n" + &" ".repeat(1_200_000),
        ),
        (
            "nesting 100,000 deep",
            sized(100_000) + &"[".repeat(100_000),
        ),
    ];
    for (name, bytes) in kinds {
        let (ends, beside) = tokio::join!(
            join_all((0..CLIENTS).map(|_| stall(address, bytes.as_bytes()))),
            mix.run(BESIDE, Duration::from_secs(1))
        );
        let (mut statuses, times): (Vec<String>, Vec<Duration>) =
            ends.into_iter().collect::<anyhow::Result<_>>()?;
        statuses.sort();
        statuses.dedup();
        println!(
            "{CLIENTS} clients with {name}: {statuses:?} within {:.1?}; recall beside them p95 {:.1?}",
            percentile(&times, 1.0),
            percentile(beside.times("recall"), 0.95)
        );
        ensure!(
            !statuses.contains(&"200".to_owned())
                && beside.failures.is_empty()
                && beside.times("shed").is_empty(),
            "other clients suffered: {:?}",
            beside.failures
        );
    }
    println!("peak memory {} MB", server.peak_megabytes());
    ensure!(
        server.peak_megabytes() <= MOST_MEGABYTES,
        "that is over {MOST_MEGABYTES} MB"
    );
    server.stop(Signal::SIGTERM).await
}

/// `folder` must be on a small file system of its own, since this fills it.
pub async fn full_disk(program: &Path, folder: &Path) -> anyhow::Result<()> {
    let disk = nix::sys::statvfs::statvfs(folder)?;
    ensure!(
        disk.blocks() as f64 * disk.fragment_size() as f64 <= 1e9,
        "{} is on a file system of over 1 GB; mount a small one",
        folder.display()
    );
    let install = Install::new(program, &StandIn::start().await?, "", folder)?;
    let mut server = Server::start(&install, &[("EMBEDDING_PROVIDER", "none")]).await?;
    let (mix, shape) = (
        Mix::new(vec![server.client.clone()], 1),
        Shape {
            per_second: 200.0,
            namespaces: 100,
            ..BESIDE
        },
    );
    mix.fill(shape.namespaces).await?;
    for has_crash in [false, true] {
        let mut ballast = std::fs::File::create(install.path("ballast"))?;
        while ballast.write_all(&[0; 4096]).is_ok() {}
        // A full disk under the log of writes stops PostgreSQL, which then cannot start.
        if has_crash {
            nix::sys::signal::kill(
                install.postgres().context("PostgreSQL is not running")?.pid,
                Signal::SIGKILL,
            )?;
        }
        let full = mix.run(shape, Duration::from_secs(8)).await;
        println!(
            "with the disk full{}: {}",
            if has_crash {
                " and PostgreSQL ended"
            } else {
                ""
            },
            full.summary(Duration::from_secs(8))
        );
        ensure!(
            full.violations.is_empty() && server.client.is_ok("/live").await,
            "the server misbehaved: {:?}",
            full.violations
        );
        ensure!(
            full.failures.keys().any(|it| it.contains("space")),
            "no error named the cause"
        );
        ballast.set_len(0)?;
        let freed = Instant::now();
        while server
            .client
            .call("memory_remember", json!({"text": "There is room again"}))
            .await
            .is_err()
        {
            ensure!(
                freed.elapsed() < Duration::from_secs(60),
                "writes did not come back"
            );
            sleep(Duration::from_millis(100)).await;
        }
        println!(
            "writing again {:.1?} after space returned; {}",
            freed.elapsed(),
            mix.audit(Duration::ZERO).await?
        );
    }
    server.stop(Signal::SIGTERM).await
}
