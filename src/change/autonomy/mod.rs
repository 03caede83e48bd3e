//! Autonomy sessions: a driver that hands out a spec's steps under a posture.
//!
//! It has no runner, reviewer, lease or receipt of its own; those are the change loop's. A phase
//! completes only with a signed clearance, and [`gates`] is the one place that makes those.

mod calls;
mod driver;
mod gates;
mod lifecycle;
mod outline;
mod refusal;
mod results;
mod review;
mod session;
mod spec_file;
mod spec_json;
mod steps;
mod views;
mod work;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

pub use self::calls::{Arguments, Call, GateArguments, ReasonCode};
use self::driver::Driver;
pub use self::refusal::{Code, Refusal, Result};
use self::session::Status;
use super::faults::{Faults, spelled};
use super::{Changes, Project, policy};
use crate::auth::Grants;
use crate::config::{Posture, Role, Setting};
use crate::sync::lock;

const MOST_DENIALS: usize = 10;
const DENIAL_WINDOW: Duration = Duration::from_secs(60);
const COOLING: Duration = Duration::from_secs(5);

/// When each call was last denied, so that a runner that keeps trying is slowed.
#[derive(Default)]
pub struct Denials(Mutex<HashMap<Call, VecDeque<Instant>>>);

impl Denials {
    fn check(&self, call: Call, role: Role) -> Result<()> {
        if call.is_open_to(role) {
            return Ok(());
        }
        let mut all = lock(&self.0);
        let times = all.entry(call).or_default();
        times.retain(|it| it.elapsed() < DENIAL_WINDOW);
        let is_cooling =
            times.len() >= MOST_DENIALS && times.back().is_some_and(|it| it.elapsed() < COOLING);
        Code::RateLimited.unless(!is_cooling, "this call has been denied too often; wait 5 s")?;
        times.push_back(Instant::now());
        Err(Code::Authorization.because(format!(
            "the role {} may not call {}",
            role.show(),
            spelled(call)
        )))
    }
}

fn check_bypass(posture: &Posture) -> Result<()> {
    Code::Authorization.unless(
        posture.role == Role::Maintainer && posture.allows_lock_bypass,
        "bypassing the write lock needs the role maintainer and allow_lock_bypass",
    )
}

impl Changes {
    /// A workspace needs no `foundation.json` for JSON specs.
    pub async fn autonomy(
        self: &Arc<Self>,
        grants: &Grants,
        call: Call,
        given: Arguments,
    ) -> Result {
        Code::Authorization.unless(grants.may_change, crate::auth::Denied::Change.to_string())?;
        self.denials.check(call, self.posture.role)?;
        let open = || {
            let (root, mut faults) = (
                self.locate(grants, given.workspace.as_deref())?,
                Faults::default(),
            );
            let project = if root.join(policy::FILE).exists() {
                Project::open(self, root, &mut faults)
            } else {
                Project::bare(self, root)
            };
            faults.check().and(project)
        };
        let project =
            open().map_err(|error| Code::ValidationError.because(format!("{error:#}")))?;
        match call {
            Call::Specs => return project.list_specs(),
            Call::Info => return project.describe_task(&given),
            Call::SessionList => return project.list_sessions(&given).await,
            Call::SessionEvents => return project.events(&given),
            Call::SessionStatus => {
                return Ok(project.watched(project.find_session(&given)?).await?.view());
            }
            Call::SessionReset
                if given.session_id.as_ref().is_some_and(|id| {
                    driver::plain(id).is_ok() && project.read_session(id).is_err()
                }) =>
            {
                return project.delete_session(&given);
            }
            Call::SessionStart => return project.start_session(&given).await,
            _ => {}
        }
        let mut driver = Driver::open(&project, &project.find_session(&given)?).await?;
        let reply = match call {
            Call::SessionReset => return driver.reset(&given).await,
            Call::SessionPause => driver.pause_for_user(&given).await,
            Call::SessionResume => driver.resume(&given).await,
            Call::SessionRebase => driver.rebase(given.force).await,
            Call::SessionEnd => driver.end(&given).await,
            Call::GateWaiver => driver.waive_gate(&given),
            Call::FidelityGate => driver.review(&given.flat).await,
            Call::SessionStepHeartbeat => driver.heartbeat(&given).await,
            Call::SessionStepReplay => driver.replay().await,
            Call::SessionStepReport => driver.next(&given, Some(&given.flat)).await,
            _ => driver.next(&given, given.last_step_result.as_ref()).await,
        };
        // A refusal can pause or fail the session too.
        driver.save()?;
        if driver.session.is_change && driver.session.status != Status::Running {
            driver.release_tasks(&driver.session.session_id).await?;
        }
        reply
    }
}

impl Project {
    /// A change that a session is running may be altered only by that session, and does not land while its gate is open.
    pub(super) async fn check_write_lock(
        &self,
        id: &str,
        lands: bool,
        bypass: Option<ReasonCode>,
    ) -> anyhow::Result<()> {
        let as_error =
            |refusal: Refusal| anyhow::anyhow!("{}: {}", spelled(refusal.code), refusal.message);
        let Some(session) = self
            .latest_session(id)?
            .filter(|it| it.is_change && !it.is_over())
        else {
            return Ok(());
        };
        let session = self.watched(session).await.map_err(as_error)?;
        let is_running = session.status == Status::Running
            && session.stop_conditions.enforce_autonomy_write_lock;
        let skips_gate = lands && !session.missing_required_gates().is_empty();
        match bypass {
            _ if !is_running && !skips_gate => Ok(()),
            None if skips_gate => Err(as_error(Code::RequiredGateUnsatisfied.because(format!(
                "the session {} has not passed its gate; finish or end it first",
                session.session_id
            )))),
            None => Err(as_error(Code::AutonomyWriteLockActive.because(format!(
                "the session {} is running this change; pause it first",
                session.session_id
            )))),
            Some(code) => {
                check_bypass(&self.changes.posture).map_err(as_error)?;
                self.record_override(
                    &session.session_id,
                    "lock_bypassed",
                    json!({"reason_code": code}),
                )
            }
        }
    }
}
