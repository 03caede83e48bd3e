//! The project's leases, kept in one file for the lease tracker.

use std::time::{Duration, SystemTime};

use foundation_actors::leases::{Claim, Denied, Lease, Request, Store, Table, Tracker};

use super::Project;

#[derive(Clone)]
pub struct LeaseFile(Box<Project>);

impl Store for LeaseFile {
    fn transact<T>(&self, edit: impl FnOnce(&mut Table, Duration) -> T) -> Result<T, String> {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.0
            .update("leases.json", |table| edit(table, now()))
            .map_err(|error| format!("{error:#}"))
    }
}

pub struct Leases<'a> {
    tracker: &'a Tracker<LeaseFile>,
    file: LeaseFile,
}

impl Project {
    pub(super) async fn leases(&self) -> Leases<'_> {
        let changes = &self.changes;
        let tracker = changes
            .tracker
            .get_or_init(|| Tracker::start(&changes.tree))
            .await;
        Leases {
            tracker,
            file: LeaseFile(Box::new(self.clone())),
        }
    }
}

/// A lease's key says whose it is.
pub fn key(subject: &str, name: &str) -> String {
    format!("{subject}/{name}")
}

pub fn resource_scopes<'a>(resources: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    resources
        .into_iter()
        .map(|it| format!("resource {it}"))
        .collect()
}

impl Leases<'_> {
    pub async fn grant(&self, claim: Claim) -> Result<Lease, Denied> {
        self.tracker.grant(&self.file, claim).await
    }

    pub async fn renew(&self, generation: u64, term: Duration) -> Result<Vec<Lease>, Denied> {
        self.tracker
            .ask(&self.file, Request::Renew { generation, term })
            .await
    }

    pub async fn keep<T>(
        &self,
        lease: &Lease,
        term: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, Denied> {
        self.tracker
            .keep(&self.file, lease.generation, term, work)
            .await
    }

    /// The live leases of a change or a session.
    pub async fn of(&self, subject: &str) -> Result<Vec<Lease>, Denied> {
        let mut live = self.tracker.ask(&self.file, Request::List).await?;
        live.retain(|it| it.key.starts_with(&key(subject, "")));
        Ok(live)
    }

    pub async fn held_by(&self, subject: &str, holder: &str) -> Result<Vec<Lease>, Denied> {
        let mut held = self.of(subject).await?;
        held.retain(|it| it.holder == holder);
        Ok(held)
    }

    /// One that has expired meanwhile is gone just the same.
    pub async fn release(&self, lease: &Lease) -> Result<(), Denied> {
        match self
            .tracker
            .ask(
                &self.file,
                Request::Release {
                    generation: lease.generation,
                },
            )
            .await
        {
            Ok(_) | Err(Denied::Fenced) => Ok(()),
            Err(denied) => Err(denied),
        }
    }

    pub async fn release_all(&self, subject: &str) -> Result<(), Denied> {
        for lease in self.of(subject).await? {
            self.release(&lease).await?;
        }
        Ok(())
    }
}
