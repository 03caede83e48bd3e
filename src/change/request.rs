//! The change loop's operations as one value, so that the command line and the MCP tool share them.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::answer::Answer;
use super::autonomy::ReasonCode;
use super::doctor::Stage;
use super::faults::Text;
use super::rulings::{Resolution, Ruling};
use super::run::{Advance, Through};
use super::{Authoring, Changes, Document, HookEvent, Observation, Spent};
use crate::auth::Grants;
use crate::config::{Role, Setting};

/// A `String` that comes first is a change's id.
pub enum Request {
    Init,
    Meter(HookEvent),
    Template,
    Doctor(Stage),
    List {
        includes_archived: bool,
    },
    Models,
    Repositories(Option<String>),
    Investigate(String, Text),
    Start(Document),
    Revise(String, Document),
    Amend(String, Document),
    Advance(String, Advance),
    UndoLand(String, Text),
    Deliver(String, Advance),
    Review {
        id: String,
        request_id: String,
        review: Document,
        then: Advance,
    },
    Waive {
        id: String,
        capability: String,
        revokes: bool,
        ruling: Ruling,
    },
    Resolve(String, Resolution, Text),
    Abandon(String, Ruling),
    ContinueBudget(String, Ruling),
    Usage(String, Spent),
    Heartbeat {
        id: String,
        task: String,
        owner: String,
        generation: Option<u64>,
    },
    Release {
        id: String,
        task: String,
        owner: String,
        ruling: Ruling,
    },
    Status(String),
    Providers(String),
    Packet {
        id: String,
        task: Option<String>,
        repository: Option<String>,
    },
    Hash(String, String),
    VerifyCi(String, String, Document),
    Record(String, String, Observation),
    QualityInit {
        writes: bool,
    },
    QualityBaseline {
        writes: bool,
    },
    QualityDebt,
    QualityReport(String),
}

pub enum Reply {
    Answer(Box<Answer>),
    View(Value),
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self::Answer(Box::new(answer))
    }
}

impl Reply {
    pub fn json(&self) -> Value {
        match self {
            Self::Answer(answer) => json!(answer),
            Self::View(view) => view.clone(),
        }
    }
}

fn view(value: impl serde::Serialize) -> Reply {
    Reply::View(json!(value))
}

impl Request {
    /// The change that it would alter under an autonomy session's feet.
    fn alters(&self) -> Option<&str> {
        match self {
            Self::Revise(id, _)
            | Self::Amend(id, _)
            | Self::Advance(id, _)
            | Self::Deliver(id, _)
            | Self::Abandon(id, _)
            | Self::Waive { id, .. }
            | Self::Review { id, .. } => Some(id),
            _ => None,
        }
    }

    /// Whatever speaks for the user needs a maintainer.
    fn least_role(&self) -> Role {
        match self {
            Self::Meter(_)
            | Self::Template
            | Self::Doctor(_)
            | Self::List { .. }
            | Self::Models
            | Self::Repositories(_)
            | Self::Status(_)
            | Self::Providers(_)
            | Self::Packet { .. }
            | Self::Hash(..)
            | Self::QualityDebt => Role::Observer,
            Self::Advance(_, then) | Self::Review { then, .. }
                if then.approve.is_none() && then.choice.is_none() =>
            {
                Role::Runner
            }
            Self::Init
            | Self::Investigate(..)
            | Self::Start(_)
            | Self::Deliver(..)
            | Self::Usage(..)
            | Self::Heartbeat { .. }
            | Self::VerifyCi(..)
            | Self::QualityReport(_) => Role::Runner,
            _ => Role::Maintainer,
        }
    }

    /// Whether it lets a change land with less evidence than the policy asks for.
    fn waives(&self) -> bool {
        match self {
            Self::Advance(_, then) | Self::Review { then, .. } => {
                then.choice.as_ref().is_some_and(|it| {
                    ["human-verdict", "land-unmeasured"].contains(&it.option.as_str())
                })
            }
            other => matches!(
                other,
                Self::Waive { revokes: false, .. }
                    | Self::Resolve(_, Resolution::CiNotRequired | Resolution::ForgetFailures, _)
            ),
        }
    }
}

impl Changes {
    fn check_posture(&self, request: &Request) -> anyhow::Result<()> {
        let (posture, least) = (&self.posture, request.least_role());
        anyhow::ensure!(
            posture.allows_change_waiver || !request.waives(),
            "waivers are closed by the unattended posture or by allow_gate_waiver = false"
        );
        anyhow::ensure!(
            posture.role >= least,
            "this needs the role {}, and the process has {}; see FOUNDRY_MCP_ROLE",
            least.show(),
            posture.role.show()
        );
        Ok(())
    }

    pub async fn perform(
        self: &Arc<Self>,
        grants: &Grants,
        workspace: Option<&Path>,
        request: Request,
        bypass: Option<ReasonCode>,
    ) -> anyhow::Result<Reply> {
        self.check_posture(&request)?;
        if let Some(id) = request.alters() {
            let lands = matches!(
                &request,
                Request::Deliver(..)
                    | Request::Advance(
                        _,
                        Advance {
                            through: Through::Archived,
                            ..
                        }
                    )
                    | Request::Review {
                        then: Advance {
                            through: Through::Archived,
                            ..
                        },
                        ..
                    }
            );
            self.project(grants, workspace)?
                .check_write_lock(id, lands, bypass)
                .await?;
        }
        let project = || self.project(grants, workspace);
        Ok(match request {
            Request::Init => view(self.init(grants, workspace)?),
            Request::Meter(event) => view(
                self.project(grants, event.cwd.as_deref().or(workspace))?
                    .meter(&event)?,
            ),
            Request::Template => Reply::View(serde_json::from_str(super::plan::draft::TEMPLATE)?),
            Request::Doctor(stage) => view(self.doctor(grants, workspace, stage).await?),
            Request::List { includes_archived } => {
                view(json!({"changes": project()?.list(includes_archived)?}))
            }
            Request::Models => view(project()?.models()),
            Request::Repositories(id) => view(project()?.repositories(id.as_deref())?),
            Request::Investigate(id, question) => {
                project()?.investigate(&id, &question).await?.into()
            }
            Request::Start(draft) => project()?.author(Authoring::Start, &draft).await?.into(),
            Request::Revise(id, draft) => project()?
                .author(Authoring::Revise(&id), &draft)
                .await?
                .into(),
            Request::Amend(id, draft) => project()?
                .author(Authoring::Amend(&id), &draft)
                .await?
                .into(),
            Request::Advance(id, advance) => project()?.advance(&id, advance).await?.into(),
            Request::UndoLand(id, decision_ref) => {
                project()?.undo_land(&id, &decision_ref).await?.into()
            }
            Request::Deliver(id, advance) => project()?.deliver(&id, advance).await?.into(),
            Request::Review {
                id,
                request_id,
                review,
                then,
            } => project()?
                .submit_review(&id, &request_id, &review.value()?, then)
                .await?
                .into(),
            Request::Waive {
                id,
                capability,
                revokes: false,
                ruling,
            } => project()?.waive(&id, &capability, ruling).await?.into(),
            Request::Waive {
                id,
                capability,
                ruling,
                ..
            } => project()?
                .revoke_waiver(&id, &capability, ruling)
                .await?
                .into(),
            Request::Resolve(id, resolution, decision_ref) => project()?
                .resolve(&id, resolution, decision_ref)
                .await?
                .into(),
            Request::Abandon(id, ruling) => project()?.abandon(&id, ruling).await?.into(),
            Request::ContinueBudget(id, ruling) => {
                project()?.continue_budget(&id, ruling).await?.into()
            }
            Request::Usage(id, spent) => view(json!({"total": project()?.add_usage(&id, spent)?})),
            Request::Heartbeat {
                id,
                task,
                owner,
                generation,
            } => view(
                project()?
                    .heartbeat(&id, &task, &owner, generation)
                    .await?
                    .pop(),
            ),
            Request::Release {
                id,
                task,
                owner,
                ruling,
            } => view(json!({"released": project()?.release(&id, &task, &owner, ruling).await?})),
            Request::Status(id) => view(project()?.overview(&id).await?),
            Request::Providers(id) => view(project()?.providers(&id)?),
            Request::Packet {
                id,
                task,
                repository,
            } => view(project()?.packet(&id, task.as_deref(), repository.as_deref())?),
            Request::Hash(id, provider) => {
                view(json!({"workspaceHash": project()?.hash(&id, &provider).await?}))
            }
            Request::VerifyCi(id, provider, envelope) => view(
                project()?
                    .verify_ci(&id, &provider, &envelope.value()?)
                    .await?,
            ),
            Request::Record(id, provider, seen) => {
                view(project()?.record(&id, &provider, seen).await?)
            }
            Request::QualityInit { writes } => view(project()?.quality_init(writes)?),
            Request::QualityBaseline { writes } => view(project()?.quality_baseline(writes).await?),
            Request::QualityDebt => view(project()?.quality_debt()?),
            Request::QualityReport(id) => view(project()?.quality_report(&id).await?),
        })
    }
}
