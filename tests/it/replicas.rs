//! Several processes on one database: overload, draining, upgrades and faults.

use std::path::Path;
use std::time::Duration;

use foundation::db::migrate::LATEST;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const WAITERS: &str = "SELECT count(*) FROM pg_locks WHERE NOT granted";

#[tokio::test]
async fn a_full_server_sheds_and_a_stopping_one_answers_what_it_holds() {
    let home = Home::new();
    let (mut server, other) = (
        home.serve(&[("MAX_CONCURRENT_REQUESTS", "1")]).await,
        home.serve(&[]).await,
    );
    let (client, sql) = (server.with_key(ADMIN_KEY), home.sql().await);
    let mut holder = sql.0.begin().await.unwrap();
    sqlx::query("LOCK atoms IN EXCLUSIVE MODE")
        .execute(&mut *holder)
        .await
        .unwrap();
    let meanwhile = async {
        eventually("the write waits", async || sql.one(WAITERS).await != "0").await;
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "memory_recall", "arguments": {"query": "kiln"}}});
        let shed = client.post(call.to_string()).send().await.unwrap();
        assert_eq!(
            (
                shed.status().as_u16(),
                shed.headers().contains_key("retry-after")
            ),
            (503, true)
        );
        assert_eq!(client.get_json("/live").await["ok"], true);
        let release = async {
            eventually("the port closes", async || {
                client.web.get(client.at("/live")).send().await.is_err()
            })
            .await;
            holder.rollback().await.unwrap();
        };
        assert!(tokio::join!(server.process.end(Signal::SIGTERM), release).0);
    };
    tokio::join!(client.remember("The kiln is cold"), meanwhile);
    assert_has(other.recall("kiln").await, "The kiln is cold");
}

/// Sends a request on a connection that stays open, and returns the answer's status.
async fn ask(stream: &mut TcpStream, request: &str) -> String {
    let mut answer = [0; 2000];
    stream.write_all(request.as_bytes()).await.unwrap();
    assert!(stream.read(&mut answer).await.unwrap() > 12);
    String::from_utf8_lossy(&answer[9..12]).into_owned()
}

#[tokio::test]
async fn at_the_connection_limit_one_idle_client_makes_room_and_probes_still_pass() {
    const LIVE: &str = "GET /live HTTP/1.1\r\nhost: localhost\r\n\r\n";
    let home = Home::new();
    let server = home.serve(&[("MAX_CONNECTIONS", "16")]).await;
    let root = server.at("/");
    let address = root.trim_start_matches("http://").trim_end_matches('/');
    let connect = async || TcpStream::connect(address).await.unwrap();
    let mut clients = Vec::new();
    for _ in 0..17 {
        let mut client = connect().await;
        assert_eq!(ask(&mut client, LIVE).await, "200");
        clients.push(client);
    }
    assert_eq!(clients[0].read(&mut [0]).await.unwrap(), 0);
    let upload = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {ADMIN_KEY}\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n"
    );
    for client in &mut clients[1..] {
        assert_eq!(ask(client, &upload).await, "100");
    }
    assert_eq!(ask(&mut connect().await, LIVE).await, "200");
    assert_eq!(ask(&mut connect().await, &upload).await, "503");
}

#[tokio::test]
async fn an_old_process_serves_on_until_a_migration_shuts_it_out() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let ready = async || server.web.get(server.at("/ready")).send().await.unwrap();
    server.remember("The kiln is cold").await;
    sql.run(&format!(
        "ALTER TABLE atoms ADD COLUMN later text;
         INSERT INTO foundation_schema SELECT (jsonb_populate_record(last, '{{\"version\": {}}}')).* FROM foundation_schema last WHERE version = {LATEST}",
        LATEST + 1
    ))
    .await;
    assert_eq!(ready().await.status(), 200);
    server.remember("The kiln is hot").await;
    assert_has(server.recall("kiln").await, "The kiln is hot");
    sql.run(&format!(
        "UPDATE foundation_schema SET oldest_reader = version WHERE version > {LATEST}"
    ))
    .await;
    assert_has(ready().await.text().await.unwrap(), "too new");
}

#[tokio::test(flavor = "multi_thread")]
async fn three_replicas_lose_nothing_under_each_kind_of_fault() {
    let program = Path::new(env!("CARGO_BIN_EXE_foundation"));
    foundation_loadtests::faults::run(program, Duration::from_secs(16), 7)
        .await
        .unwrap();
}
