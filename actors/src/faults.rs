//! Lets a trial make an actor panic or hang. Nothing happens unless the application installs a source of faults.

use std::sync::OnceLock;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Panic,
    Hang,
}

type Source = Box<dyn Fn(&str) -> Option<Fault> + Send + Sync>;

static SOURCE: OnceLock<Source> = OnceLock::new();

/// `source` is asked, with an actor's name, at each point where that actor can be struck.
pub fn install(source: Source) {
    let _ = SOURCE.set(source);
}

pub async fn strike(actor: &str) {
    match SOURCE.get().and_then(|source| source(actor)) {
        Some(Fault::Panic) => panic!("a trial struck the {actor}"),
        Some(Fault::Hang) => std::future::pending().await,
        None => {}
    }
}
