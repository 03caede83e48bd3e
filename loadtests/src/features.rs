//! Times each feature through the interface by which users call it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::Instant;

use crate::client::Client;
use crate::mix::percentile;
use crate::prose::Prose;
use crate::server::{ADMIN_KEY, Install, Server};
use crate::stand_in::{KEY, StandIn};

type Variables<'a> = &'a [(&'a str, &'a str)];

/// An embedder that costs next to nothing, so that Foundation's own time shows.
const INSTANT: Variables = &[
    ("EMBEDDING_PROVIDER", "openai"),
    ("EMBEDDING_DIMENSIONS", "384"),
    ("OPENAI_API_KEY", KEY),
];
const TIME_FOR_EACH: Duration = Duration::from_secs(1);
const KINDS: [&str; 4] = ["fact", "note", "event", "task"];

/// Runs `action` from 3 to 200 times, and prints its median.
async fn time(
    name: &str,
    mut action: impl AsyncFnMut(usize) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Duration>> {
    let (mut times, deadline) = (Vec::new(), Instant::now() + TIME_FOR_EACH);
    while times.len() < 3 || (times.len() < 200 && Instant::now() < deadline) {
        let began = Instant::now();
        action(times.len()).await.with_context(|| name.to_owned())?;
        times.push(began.elapsed());
    }
    println!(
        "{name}: {:.1?} (the first {:.1?})",
        percentile(&times, 0.5),
        times[0]
    );
    Ok(times)
}

async fn once<T>(name: &str, action: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let began = Instant::now();
    let result = action.await.with_context(|| name.to_owned())?;
    println!("{name}: {:.1?}", began.elapsed());
    Ok(result)
}

struct Bench {
    server: Server,
    client: Client,
    install: Install,
    variables: Variables<'static>,
    prose: Prose,
    _stand_in: StandIn,
}

/// Stores `count` notes, a hundred at a time, and returns their ids.
async fn fill(
    client: &Client,
    prose: &mut Prose,
    count: usize,
    namespace: impl Fn(usize) -> String,
) -> anyhow::Result<Vec<Value>> {
    let mut ids = Vec::new();
    for start in (0..count).step_by(100) {
        let item = |at: usize| json!({"content": prose.note(), "namespace": namespace(at), "kind": KINDS[at % KINDS.len()], "tags": [format!("shelf-{}", at % 300)]});
        let stored = client
            .call(
                "atom_bulk_create",
                json!({"items": Vec::from_iter((start..count.min(start + 100)).map(item))}),
            )
            .await?;
        ids.extend(
            stored["results"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| it["atom"]["id"].clone()),
        );
    }
    Ok(ids)
}

impl Bench {
    async fn start(program: &Path, variables: Variables<'static>) -> anyhow::Result<Self> {
        let stand_in = StandIn::start().await?;
        let install = Install::new(program, &stand_in, "", &std::env::temp_dir())?;
        let server = Server::start(&install, variables).await?;
        Ok(Self {
            client: server.client.clone(),
            server,
            install,
            variables,
            prose: Prose::new(7),
            _stand_in: stand_in,
        })
    }

    async fn tool(
        &mut self,
        name: &str,
        tool: &str,
        arguments: impl Fn(&mut Prose, usize) -> Value,
    ) -> anyhow::Result<Vec<Duration>> {
        time(name, async |turn| {
            Ok(self
                .client
                .call(tool, arguments(&mut self.prose, turn))
                .await
                .map(drop)?)
        })
        .await
    }

    async fn recall(&mut self, name: &str) -> anyhow::Result<Vec<Duration>> {
        self.tool(
            name,
            "memory_recall",
            |prose, _| json!({"query": prose.question()}),
        )
        .await
    }

    async fn run(&self, arguments: &[&str], more: Variables<'_>) -> anyhow::Result<()> {
        let output = self
            .install
            .command(&[self.variables, more].concat())?
            .args(arguments)
            .output()
            .await?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    async fn tools(&mut self, ids: &[Value]) -> anyhow::Result<()> {
        let id = |turn: usize| &ids[turn % ids.len()];
        self.recall("recall").await?;
        self.tool(
            "recall by tag",
            "atom_context",
            |prose, _| json!({"query": prose.question(), "tagsAny": ["shelf-7"]}),
        )
        .await?;
        self.tool(
            "recall with a date",
            "memory_recall",
            |prose, _| json!({"query": format!("{} last week", prose.question())}),
        )
        .await?;
        self.tool(
            "remember",
            "memory_remember",
            |prose, _| json!({"text": prose.note()}),
        )
        .await?;
        let then =
            self.client.call("foundation_health", json!({})).await?["database"]["server_time"]
                .take();
        self.tool(
            "update",
            "atom_update",
            |prose, turn| json!({"id": id(turn), "content": prose.note()}),
        )
        .await?;
        self.tool(
            "merge",
            "atom_merge",
            |_, turn| json!({"targetAtomID": id(turn), "sourceAtomIDs": [id(turn + 200)]}),
        )
        .await?;
        self.tool(
            "recall asOf",
            "memory_recall",
            |prose, _| json!({"query": prose.question(), "asOf": then}),
        )
        .await?;
        self.tool("history", "atom_history", |_, turn| json!({"id": id(turn)}))
            .await?;
        self.tool(
            "find similar",
            "atom_find_similar",
            |_, turn| json!({"id": id(turn)}),
        )
        .await?;
        self.tool("list", "atom_list", |_, _| json!({})).await?;
        self.tool(
            "list at a deep offset",
            "atom_list",
            |_, _| json!({"offset": ids.len() * 7 / 10}),
        )
        .await?;
        self.tool("stats", "atom_stats", |_, _| json!({})).await?;
        self.tool("health", "foundation_health", |_, _| json!({}))
            .await?;
        self.tool(
            "lifecycle suggestions",
            "atom_lifecycle_suggestions",
            |_, _| json!({}),
        )
        .await?;
        self.tool("consolidate", "atom_consolidate", |_, _| json!({}))
            .await?;
        let long = |prose: &mut Prose| {
            String::from_iter((0..1000).map(|_| prose.note() + " "))[..100_000].to_owned()
        };
        self.tool(
            "remember 100,000 characters",
            "memory_remember",
            |prose, _| json!({"text": long(prose), "namespace": "long"}),
        )
        .await?;
        self.tool(
            "store 100,000 characters whole",
            "atom_create",
            |prose, _| json!({"content": long(prose), "namespace": "whole"}),
        )
        .await?;
        self.tool(
            "recall among those",
            "memory_recall",
            |prose, _| json!({"query": prose.question(), "namespace": "whole"}),
        )
        .await
        .map(drop)
    }

    async fn pages(&mut self, ids: &[Value]) -> anyhow::Result<()> {
        let web = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let at = |path: &str| format!("{}/console{path}", self.client.url);
        let entering = web
            .post(at("/enter"))
            .header("content-type", "application/x-www-form-urlencoded");
        let entered = entering.body(format!("key={ADMIN_KEY}")).send().await?;
        let cookie = entered
            .headers()
            .get("set-cookie")
            .context("no session")?
            .clone();
        let (deep, atom) = (
            format!("?page={}", ids.len() * 7 / 250),
            format!("/memory/{}", ids[0].as_str().unwrap_or_default()),
        );
        for path in [
            "",
            "?kind=task&tag=shelf-7&from=2020-01-01",
            "?show=everything",
            &deep,
            "?namespace=default&q=",
            &atom,
            "/review",
            "/research",
            "/system",
        ] {
            let get = async |_| {
                let typed = if path.ends_with("q=") {
                    self.prose.words(5)
                } else {
                    String::new()
                };
                let page = web
                    .get(at(path) + &typed)
                    .header("cookie", &cookie)
                    .send()
                    .await?;
                Ok(page.error_for_status()?.bytes().await.map(drop)?)
            };
            time(&format!("page /console{path}"), get).await?;
        }
        Ok(())
    }

    /// From the start of a new process to its list of tools, and to its first recall.
    async fn stdio(&mut self, state: &str) -> anyhow::Result<()> {
        let (began, mut command) = (Instant::now(), self.install.command(self.variables)?);
        let mut child = command
            .arg("stdio")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .context("no pipes")?;
        let mut lines = BufReader::new(output).lines();
        let mut ask = async |method: &str, params: Value| {
            input
                .write_all(
                    format!(
                        "{}\n",
                        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
                    )
                    .as_bytes(),
                )
                .await?;
            let reply: Value =
                serde_json::from_str(&lines.next_line().await?.context("no reply")?)?;
            ensure!(
                reply["result"].is_object() && reply["result"]["isError"] != true,
                "{reply}"
            );
            Ok(())
        };
        let recall = |prose: &mut Prose| json!({"name": "memory_recall", "arguments": {"query": prose.question()}});
        ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "trial", "version": "1"}})).await?;
        ask("tools/list", json!({})).await?;
        let listed = began.elapsed();
        ask("tools/call", recall(&mut self.prose)).await?;
        println!(
            "stdio, {state}: tools/list at {listed:.1?}, first recall at {:.1?}",
            began.elapsed()
        );
        time("stdio recall", async |_| {
            ask("tools/call", recall(&mut self.prose)).await
        })
        .await?;
        drop(input);
        Ok(child.wait().await.map(drop)?)
    }

    /// With the server's PostgreSQL running, and then with nothing running.
    async fn starts(&mut self) -> anyhow::Result<()> {
        for state in ["database running", "database stopped"] {
            self.stdio(state).await?;
            let (question, note) = (self.prose.question(), self.prose.note());
            once(
                &format!("foundation recall, {state}"),
                self.run(&["recall", &question], &[]),
            )
            .await?;
            once(
                &format!("foundation remember, {state}"),
                self.run(&["remember", &note], &[]),
            )
            .await?;
            let _ = self.server.stop(Signal::SIGTERM).await;
        }
        Ok(())
    }
}

pub async fn on_one_namespace(program: &Path, atoms: usize) -> anyhow::Result<()> {
    let mut bench = Bench::start(program, INSTANT).await?;
    let ids = once(
        &format!("store {atoms}"),
        fill(&bench.client, &mut bench.prose, atoms, |_| {
            "default".to_owned()
        }),
    )
    .await?;
    bench.tools(&ids).await?;
    bench.pages(&ids).await?;
    bench.starts().await?;
    let [export, pdf, other] = ["export.jsonl", "papers/long.pdf", "other"]
        .map(|name| bench.install.path(name).display().to_string());
    once("export", bench.run(&["export", &export], &[])).await?;
    once(
        "import, with vectors",
        bench.run(&["import", &export], &[("FOUNDRY_DATA_DIR", &other)]),
    )
    .await?;
    once(
        "reembed",
        bench.run(
            &["reembed"],
            &[("EMBEDDING_MODEL", "text-embedding-3-large")],
        ),
    )
    .await?;
    let papers = bench.install.path("papers");
    std::fs::create_dir(&papers)?;
    std::fs::write(&pdf, bench.prose.pdf(300))?;
    std::fs::write(
        bench.install.path(".foundry-mcp.toml"),
        format!("[research]\ndeep_research_providers = [\"folders\"]\nfolders = [{papers:?}]"),
    )?;
    let question = bench.prose.question();
    once(
        "research in a PDF of 300 pages",
        bench.run(&["research", &question], &[("EMBEDDING_PROVIDER", "none")]),
    )
    .await
}

pub async fn on_many_namespaces(program: &Path) -> anyhow::Result<()> {
    let mut bench = Bench::start(program, INSTANT).await?;
    let ids = fill(&bench.client, &mut bench.prose, 50_000, |at| {
        format!("tenant:{}", at / 5)
    })
    .await?;
    bench.recall("recall over 10,000 namespaces").await?;
    let then =
        bench.client.call("foundation_health", json!({})).await?["database"]["server_time"].take();
    bench
        .tool(
            "the same asOf",
            "memory_recall",
            |prose, _| json!({"query": prose.question(), "asOf": then}),
        )
        .await?;
    bench.pages(&ids).await?;
    bench.server.stop(Signal::SIGTERM).await
}

pub async fn with_local_models(program: &Path) -> anyhow::Result<()> {
    for variables in [&[("RERANKER", "none")], &[("RERANKER", "auto")]] {
        println!("RERANKER={}", variables[0].1);
        let mut bench = Bench::start(program, variables).await?;
        let megabytes = async |client: &Client| {
            anyhow::Ok(client.metrics().await?("process_resident_memory_bytes") / 1048576.0)
        };
        println!(
            "memory at the start: {:.0} MB",
            megabytes(&bench.client).await?
        );
        once(
            "store 2,000",
            fill(&bench.client, &mut bench.prose, 2000, |_| {
                "default".to_owned()
            }),
        )
        .await?;
        let idle = percentile(&bench.recall("recall").await?, 0.95);
        let (client, mut prose) = (bench.client.clone(), Prose::new(8));
        let (busy, imported) = tokio::join!(
            bench.recall("recall during a bulk import"),
            fill(&client, &mut prose, 2000, |_| "default".to_owned())
        );
        imported?;
        println!(
            "p95 idle {idle:.1?}, and during the import {:.1?}",
            percentile(&busy?, 0.95)
        );
        println!(
            "memory after use: {:.0} MB",
            megabytes(&bench.client).await?
        );
        bench.starts().await?;
    }
    Ok(())
}
