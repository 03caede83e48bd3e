//! `serve` and `stdio`: answer at once, start the app behind, and leave cleanly.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use foundation_actors::Tree;
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::{App, Starting};
use crate::auth::Grants;
use crate::change::{Changes, Reach};
use crate::config::{Config, LogFormat};
use crate::{http, mcp};

/// How long requests in hand may take once the process is told to stop.
const DRAIN: Duration = Duration::from_secs(10);

pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()> + Send + use<>> {
    // Under nohup there is no terminal, and a hang-up must stay ignored.
    let hangup = std::io::stderr().is_terminal().then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()]
        .into_iter()
        .chain(hangup);
    let signals: Vec<_> = kinds.map(signal).collect::<Result<_, _>>()?;
    let waits = signals
        .into_iter()
        .map(|mut signal| async move { signal.recv().await }.boxed());
    Ok(futures_util::future::select_all(waits).map(drop))
}

/// What a server has before its database is open.
struct Early {
    app: Starting,
    tree: Arc<Tree>,
    changes: Arc<Changes>,
}

impl Early {
    async fn start(config: &Config, reach: Reach) -> anyhow::Result<Self> {
        let (app, tree) = (Starting::default(), Arc::new(Tree::start().await?));
        let starting = Arc::clone(&app);
        let memory = move || {
            let app = Arc::clone(&starting);
            async move {
                Some(Arc::clone(
                    &tokio::time::timeout(DRAIN, app.wait()).await.ok()?.memory,
                ))
            }
            .boxed()
        };
        Ok(Self {
            changes: Changes::new(config, reach, Arc::clone(&tree), Box::new(memory)),
            app,
            tree,
        })
    }

    fn server(&self, config: &Config, ambient: Option<Grants>) -> mcp::Server {
        mcp::Server::new(
            config,
            Arc::clone(&self.app),
            Arc::clone(&self.changes),
            ambient,
        )
    }
}

pub async fn http(config: &Config, no_auth: bool) -> anyhow::Result<()> {
    let (early, stop) = (
        Early::start(config, Reach::Nowhere).await?,
        stop_signal()?.shared(),
    );
    let listener = http::Listener::bind(config, no_auth).await?;
    announce(config, &listener)?;
    let drained = async {
        stop.clone().await;
        if let Some(app) = early.app.get() {
            app.research.end_waits();
        }
        tokio::time::sleep(DRAIN).await;
    };
    let serving = async {
        tokio::select! {
            served = listener.serve(config, Arc::clone(&early.app), early.server(config, None), Arc::clone(&early.changes), stop.clone()) => served,
            () = drained => Ok(()),
        }
    };
    run_beside_app(config, &early, serving).await
}

pub async fn stdio(config: &Config) -> anyhow::Result<()> {
    let reach = std::env::current_dir().map_or(Reach::Nowhere, Reach::Started);
    let (early, stop) = (Early::start(config, reach).await?, stop_signal()?);
    let server = early.server(config, Some(crate::auth::stdio_grants(config)?));
    let serving = async {
        tokio::select! {
            served = mcp::stdio::serve(server, config.server.max_request_bytes) => served,
            () = stop => Ok(()),
        }
    };
    run_beside_app(config, &early, serving).await
}

async fn run_beside_app(
    config: &Config,
    Early {
        app: slot, tree, ..
    }: &Early,
    serving: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let opening = App::open_under(config, Arc::clone(tree));
    tokio::pin!(serving, opening);
    let app = tokio::select! {
        app = &mut opening => app?,
        served = &mut serving => {
            // A start that is nearly done is seen through, so that PostgreSQL is not left running.
            if let Ok(app) = tokio::time::timeout(DRAIN, opening).await {
                app?.close().await;
            }
            return served;
        }
    };
    tokio::select! {
        () = app.warm_up_for_recall() => {}
        served = &mut serving => {
            app.close().await;
            return served;
        }
    }
    match &app.database.embedded {
        Some(server) => tracing::info!(database = %server.cluster_dir().display(), "ready"),
        None => tracing::info!("ready"),
    }
    app.memory.start_background_work(&app.tree).await;
    app.research.start_working(&app.tree, true).await;
    let _ = slot.set(app);
    let served = serving.await;
    slot.wait().await.close().await;
    served
}

fn announce(config: &Config, listener: &http::Listener) -> anyhow::Result<()> {
    let url = format!("http://{}{}", listener.address, config.server.path);
    let key = match listener.keys.as_ref().map(|keys| &keys.admin_file) {
        None => "none needed (--no-auth)".to_owned(),
        Some(Some(file)) => format!(
            "in {}; send it as `Authorization: Bearer KEY`",
            file.display()
        ),
        Some(None) => "as configured; send it as `Authorization: Bearer KEY`".to_owned(),
    };
    let data = match config.database.url {
        Some(_) => "in the PostgreSQL at DATABASE_URL".to_owned(),
        None => format!("in {}", config.storage.data_dir()?.display()),
    };
    let console = if config.server.console {
        "  Console  foundation open\n"
    } else {
        ""
    };
    match config.logging.format {
        LogFormat::Json => tracing::info!(url, key, data, "listening"),
        LogFormat::Text => eprintln!(
            "Foundation {} is listening at {url}\n  Key      {key}\n  Data     {data}\n{console}  \
             Connect  foundation connect claude-code --http   (or codex, cursor, gemini-cli)",
            env!("CARGO_PKG_VERSION")
        ),
    }
    Ok(())
}

/// The reference of every tool, whatever the settings would list.
pub async fn tool_reference(mut config: Config) -> anyhow::Result<String> {
    (
        config.server.tool_profile,
        config.server.expose_maintenance_tools,
        config.research.enabled,
    ) = (crate::config::ToolProfile::Full, true, true);
    (
        config.feature_flags.autonomy_sessions,
        config.feature_flags.autonomy_fidelity_gates,
    ) = (true, true);
    Ok(Early::start(&config, Reach::Nowhere)
        .await?
        .server(&config, None)
        .reference())
}
