//! The `change` tool: the whole change loop in one listing.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments;
use super::slow_calls::SlowCalls;
use super::tool::{Failure, Hint, Tool};
use crate::auth::{Denied, Grants};
use crate::change::autonomy::ReasonCode;
use crate::change::doctor::Stage;
use crate::change::faults::Text;
use crate::change::policy::{MAIN_SESSION, Role};
use crate::change::request::Request;
use crate::change::rulings::{Resolution, Ruling};
use crate::change::run::{Advance, Approve, Choice, Through};
use crate::change::{Changes, Document, Observation, Spent};

pub const NAME: &str = "change";

const DESCRIPTION: &str = "Specify, build, prove and land a code change. Get a draft's shape from template, pass yours to start as document, \
then call advance until it answers DONE, WAIT or ASK_USER. Do what each answer says: on EDIT or REPAIR work only in its workspace, and never tick a task. \
Commands in answers map to these arguments: --through is through, and so on. Approve, decide, waive, land (through archived) and deliver only on the user's word, and cite it in decision_ref.";

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Template,
    Investigate,
    Start,
    Revise,
    Amend,
    Advance,
    Deliver,
    UndoLand,
    Review,
    Waive,
    Resolve,
    Abandon,
    ContinueBudget,
    Usage,
    Heartbeat,
    Release,
    VerifyCi,
    Record,
    List,
    Status,
    Packet,
    Doctor,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    /// The change's id.
    change: Option<String>,
    /// The project's folder, if the server has several.
    workspace: Option<PathBuf>,
    /// A draft, a review, a CI envelope, or for record {status, observation, source, reference}.
    document: Option<JsonObject>,
    #[serde(default)]
    through: Through,
    /// Each parallel agent needs its own.
    owner: Option<Text>,
    /// Your model, as provider/model.
    implementer: Option<String>,
    #[serde(default)]
    approve_spec: bool,
    role: Option<Role>,
    decision: Option<String>,
    decision_fingerprint: Option<String>,
    /// For investigate, the question.
    reason: Option<Text>,
    decision_ref: Option<Text>,
    /// What the action is about: a task, capability, provider, hand-off or review request. For resolve, also ci-not-required or forget-failures.
    target: Option<String>,
    #[serde(default)]
    revoke: bool,
    /// Lets a maintainer alter a change that an autonomy session is running.
    bypass_reason_code: Option<ReasonCode>,
    tokens: Option<u64>,
    requests: Option<u64>,
}

#[derive(Deserialize)]
struct Seen {
    status: crate::change::Verdict,
    observation: Text,
    source: Text,
    reference: Text,
}

fn need<T: Clone>(value: &Option<T>, name: &str) -> anyhow::Result<T> {
    value
        .clone()
        .with_context(|| format!("this action needs {name}"))
}

impl Arguments {
    fn advance(&self) -> anyhow::Result<Advance> {
        anyhow::ensure!(
            self.approve_spec || self.role.is_none(),
            "role needs approve_spec"
        );
        let stated_family = self
            .implementer
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|fault| anyhow!("implementer: {fault}"))?;
        let approve = self.approve_spec.then(|| {
            anyhow::Ok(Approve {
                role: self.role,
                decision_ref: need(&self.decision_ref, "decision_ref")?,
            })
        });
        let choice = self.decision.clone().map(|option| {
            anyhow::Ok(Choice {
                option,
                fingerprint: need(&self.decision_fingerprint, "decision_fingerprint")?,
                ruling: self.ruling()?,
            })
        });
        Ok(Advance {
            through: self.through,
            owner: self.owner.clone(),
            stated_family,
            approve: approve.transpose()?,
            choice: choice.transpose()?,
            ..Advance::default()
        })
    }

    fn ruling(&self) -> anyhow::Result<Ruling> {
        Ok(Ruling {
            reason: need(&self.reason, "reason")?,
            decision_ref: need(&self.decision_ref, "decision_ref")?,
        })
    }

    fn request(&self) -> anyhow::Result<Request> {
        let (id, target, reference) = (
            need(&self.change, "change"),
            need(&self.target, "target"),
            need(&self.decision_ref, "decision_ref"),
        );
        let document = need(&self.document, "document").map(|it| Document {
            name: "document".to_owned(),
            text: json!(it).to_string(),
        });
        let owner = self.owner.as_deref().unwrap_or(MAIN_SESSION).to_owned();
        Ok(match self.action {
            Action::Template => Request::Template,
            Action::Investigate => {
                Request::Investigate(id?, need(&self.reason, "the question as reason")?)
            }
            Action::Start => Request::Start(document?),
            Action::Revise => Request::Revise(id?, document?),
            Action::Amend => Request::Amend(id?, document?),
            Action::Advance => Request::Advance(id?, self.advance()?),
            Action::Deliver => Request::Deliver(id?, Advance::default()),
            Action::UndoLand => Request::UndoLand(id?, reference?),
            Action::Review => Request::Review {
                id: id?,
                request_id: target?,
                review: document?,
                then: self.advance()?,
            },
            Action::Waive => Request::Waive {
                id: id?,
                capability: target?,
                revokes: self.revoke,
                ruling: self.ruling()?,
            },
            Action::Resolve if self.approve_spec => {
                Request::Resolve(id?, Resolution::Approve(self.role), reference?)
            }
            Action::Resolve => match target?.as_str() {
                "ci-not-required" => Request::Resolve(id?, Resolution::CiNotRequired, reference?),
                "forget-failures" => Request::Resolve(id?, Resolution::ForgetFailures, reference?),
                handoff => {
                    Request::Resolve(id?, Resolution::HandoffDone(handoff.to_owned()), reference?)
                }
            },
            Action::Abandon => Request::Abandon(id?, self.ruling()?),
            Action::ContinueBudget => Request::ContinueBudget(id?, self.ruling()?),
            Action::Usage => Request::Usage(
                id?,
                Spent {
                    tokens: self.tokens,
                    requests: self.requests,
                },
            ),
            Action::Heartbeat => Request::Heartbeat {
                id: id?,
                task: target?,
                owner,
                generation: None,
            },
            Action::Release => Request::Release {
                id: id?,
                task: target?,
                owner,
                ruling: self.ruling()?,
            },
            Action::VerifyCi => Request::VerifyCi(id?, target?, document?),
            Action::Record => {
                let Seen {
                    status,
                    observation,
                    source,
                    reference,
                } = arguments::parse(document?.value()?)
                    .map_err(|fault| anyhow!("document: {fault}"))?;
                Request::Record(
                    id?,
                    target?,
                    Observation {
                        passed: status == crate::change::Verdict::Pass,
                        observation,
                        source,
                        artifact: None,
                        reference: Some(reference),
                    },
                )
            }
            Action::List => Request::List {
                includes_archived: false,
            },
            Action::Status => Request::Status(id?),
            Action::Packet => Request::Packet {
                id: id?,
                task: self.target.clone(),
                repository: None,
            },
            Action::Doctor => Request::Doctor(Stage::Prove),
        })
    }
}

pub fn tool(changes: Arc<Changes>) -> Tool {
    let slow = SlowCalls::default();
    Tool::unchecked::<Arguments, _>(
        NAME,
        &[Hint::Destructive],
        DESCRIPTION,
        move |_, grants, schema, given| {
            let (changes, slow) = (Arc::clone(&changes), slow.clone());
            async move { call(changes, slow, grants, &schema, given).await }
        },
    )
}

async fn call(
    changes: Arc<Changes>,
    slow: SlowCalls,
    grants: Grants,
    schema: &JsonObject,
    given: JsonObject,
) -> Result<String, Failure> {
    grants
        .may_change
        .then_some(())
        .ok_or(crate::memory::Error::from(Denied::Change))?;
    let invalid =
        |fault: String| Failure::Arguments(format!("Invalid arguments for {NAME}: {fault}"));
    let key = json!(given).to_string();
    let given: Arguments = arguments::read(schema, given).map_err(invalid)?;
    let request = given
        .request()
        .map_err(|error| invalid(format!("{error:#}")))?;
    let (worker, caller, workspace) = (
        Arc::clone(&changes),
        grants.clone(),
        given.workspace.clone(),
    );
    let work = async move {
        Ok(worker
            .perform(
                &caller,
                workspace.as_deref(),
                request,
                given.bypass_reason_code,
            )
            .await?
            .json()
            .to_string())
    };
    let working = || {
        let mut answer = changes
            .project(&grants, given.workspace.as_deref())?
            .working(&need(&given.change, "change")?, &Advance::default())?;
        "Make this very call again.".clone_into(&mut answer.resume);
        anyhow::Ok(json!(answer).to_string())
    };
    let answer = slow.join_or_start(key, work).await;
    answer
        .unwrap_or_else(|| {
            working()
                .map_err(|_| "Foundation is still at work; make this very call again".to_owned())
        })
        .map_err(Failure::Other)
}
