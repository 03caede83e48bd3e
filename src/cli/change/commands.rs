//! The change loop's commands and options, and the request that each stands for.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};

use crate::change::doctor::Stage;
use crate::change::faults::{Text, choice};
use crate::change::policy::{MAIN_SESSION, Role};
use crate::change::request::Request;
use crate::change::rulings::{Resolution, Ruling};
use crate::change::run::{self, Approve, Choice, Through};
use crate::change::state::Family;
use crate::change::{Document, Observation, Spent};
use crate::files;

#[derive(Subcommand)]
pub enum Command {
    /// Set a project up for the change loop
    Init,
    /// Start, alter, waive or abandon a change
    #[command(subcommand)]
    Change(Change),
    /// List the changes
    Changes {
        /// Those that have landed too
        #[arg(long)]
        all: bool,
    },
    /// Take a change as far as it can go, and say what comes next
    Advance(Advance),
    /// Commit and push a proven change, and open its pull request
    #[command(subcommand)]
    Deliver(Deliver),
    /// Show a change's route, tasks, leases, usage and receipts
    Metrics { id: String },
    /// Show which model gets which work
    Models,
    /// Set up and run the quality gate
    #[command(subcommand)]
    Quality(Quality),
    /// Hand in evidence from outside
    #[command(subcommand)]
    Evidence(Evidence),
    /// Renew or release a task's lease
    #[command(subcommand)]
    Agents(Agents),
    /// Open another budget window
    #[command(subcommand)]
    Budget(Budget),
    /// Print a change's packet, or a task's or a repository's
    Packet {
        id: String,
        #[arg(long)]
        task: Option<String>,
        #[arg(long, conflicts_with = "task")]
        repo: Option<String>,
    },
    /// List a change's evidence providers
    Providers { id: String },
    /// List the project's repositories, or a change's
    Repos { id: Option<String> },
    /// Print the hash that a provider's evidence must be for
    Hash { id: String, provider: String },
}

#[derive(Args)]
pub struct Why {
    #[arg(long)]
    reason: Text,
    /// Where the user said so: a message, a ticket or a link
    #[arg(long, value_name = "REF")]
    decision_ref: Text,
}

#[derive(Args)]
pub struct Caller {
    /// build, proven or archived. Archived is the instruction to land
    #[arg(long, default_value = "proven", value_parser = choice::<Through>)]
    through: Through,
    /// Who holds the leases. Each parallel agent needs its own name
    #[arg(long)]
    owner: Option<Text>,
    /// The implementing model as provider/model, if no hook reports it
    #[arg(long)]
    implementer: Option<Family>,
}

#[derive(Args)]
pub struct Advance {
    id: String,
    #[command(flatten)]
    caller: Caller,
    /// Record the user's approval of the spec
    #[arg(long, requires = "decision_ref")]
    approve_spec: bool,
    /// Approve for this role alone
    #[arg(long, requires = "approve_spec", value_parser = choice::<Role>)]
    role: Option<Role>,
    /// The option that the user chose
    #[arg(long, requires_all = ["decision_fingerprint", "reason", "decision_ref"])]
    decision: Option<String>,
    #[arg(long, requires = "decision")]
    decision_fingerprint: Option<String>,
    #[arg(long)]
    reason: Option<Text>,
    /// Take a landing back
    #[arg(long, requires = "decision_ref", conflicts_with_all = ["approve_spec", "decision"])]
    undo_land: bool,
    /// Where the user said so: a message, a ticket or a link
    #[arg(long, value_name = "REF")]
    decision_ref: Option<Text>,
}

#[derive(Subcommand)]
pub enum Change {
    /// Look into a problem first, without changing code
    Investigate { id: String, question: Text },
    /// Compile a draft, in JSON or YAML, into a change. - reads standard input
    Start {
        #[arg(required_unless_present = "template")]
        draft: Option<PathBuf>,
        /// Print a draft to start from
        #[arg(long, conflicts_with = "draft")]
        template: bool,
    },
    /// Replace a change's requirements and tasks, before Build
    Revise { id: String, draft: PathBuf },
    /// Alter some of them, until Land starts
    Amend { id: String, draft: PathBuf },
    /// Drop one kind of evidence, for the workspace as it is
    Waive {
        id: String,
        #[arg(long)]
        capability: String,
        #[arg(long)]
        revoke: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Remove a change's workspaces, and keep its work as patches
    Abandon {
        id: String,
        #[command(flatten)]
        why: Why,
    },
    /// Record a decision without advancing
    #[command(group = clap::ArgGroup::new("what").required(true))]
    Resolve {
        id: String,
        #[arg(long, group = "what")]
        approve_spec: bool,
        #[arg(long, requires = "approve_spec", value_parser = choice::<Role>)]
        role: Option<Role>,
        #[arg(long, group = "what")]
        ci_not_required: bool,
        /// This hand-off is done
        #[arg(long, group = "what")]
        handoff: Option<String>,
        /// The machine was at fault, so a pass after a failure is no flake
        #[arg(long, group = "what")]
        forget_failures: bool,
        #[arg(long, value_name = "REF")]
        decision_ref: Text,
    },
    /// Hand in the review that the calling agent was asked for
    Review {
        id: String,
        #[arg(long)]
        request: String,
        review: PathBuf,
        #[command(flatten)]
        caller: Caller,
    },
    /// Add usage that was measured elsewhere
    Usage {
        id: String,
        #[arg(long)]
        tokens: Option<u64>,
        #[arg(long)]
        requests: Option<u64>,
    },
    #[command(hide = true)]
    Hook,
}

#[derive(Subcommand)]
pub enum Deliver {
    /// Deliver, or go on with a delivery that stopped
    Advance { id: String },
}

#[derive(Subcommand)]
pub enum Budget {
    /// Record the user's decision to spend more
    Continue {
        id: String,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Subcommand)]
pub enum Agents {
    /// Renew a lease
    Heartbeat {
        id: String,
        task: String,
        #[arg(long, default_value = MAIN_SESSION)]
        owner: String,
        #[arg(long)]
        generation: Option<u64>,
    },
    /// End the live lease that an owner holds
    Release {
        id: String,
        task: String,
        #[arg(long, default_value = MAIN_SESSION)]
        owner: String,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Subcommand)]
pub enum Evidence {
    /// Check a CI system's signed result, and file it
    VerifyCi {
        id: String,
        provider: String,
        envelope: PathBuf,
    },
    /// File what someone observed, for an external provider
    Record {
        id: String,
        provider: String,
        #[arg(long, value_parser = ["pass", "fail"])]
        status: String,
        #[arg(long)]
        observation: Text,
        /// Who or what saw it
        #[arg(long)]
        source: Text,
        #[arg(long)]
        artifact: Option<PathBuf>,
        #[arg(long)]
        reference: Option<Text>,
    },
}

#[derive(Subcommand)]
pub enum Quality {
    /// Print a configuration that suits the project
    #[command(alias = "discover")]
    Init {
        /// Save it as quality/foundation-quality.json
        #[arg(long)]
        write: bool,
    },
    /// Check the configuration
    Doctor,
    /// Measure a change's workspace
    #[command(alias = "report")]
    Run { id: String },
    /// Measure the checkout
    Baseline {
        /// Save the scores, which changes may then not worsen
        #[arg(long)]
        write: bool,
    },
    /// List the functions over the limit, and the exceptions
    Debt,
}

fn document(path: PathBuf) -> anyhow::Result<Document> {
    let name = path.display().to_string();
    let text = match name.as_str() {
        "-" => std::io::read_to_string(files::decoded(std::io::stdin()))
            .context("cannot read standard input")?,
        _ => files::read_text(&path)?,
    };
    Ok(Document { name, text })
}

impl From<Why> for Ruling {
    fn from(
        Why {
            reason,
            decision_ref,
        }: Why,
    ) -> Self {
        Self {
            reason,
            decision_ref,
        }
    }
}

impl From<Caller> for run::Advance {
    fn from(caller: Caller) -> Self {
        Self {
            through: caller.through,
            owner: caller.owner,
            stated_family: caller.implementer,
            ..Self::default()
        }
    }
}

impl Advance {
    fn request(self) -> Request {
        let Some(decision_ref) = self.decision_ref else {
            return Request::Advance(self.id, self.caller.into());
        };
        if self.undo_land {
            return Request::UndoLand(self.id, decision_ref);
        }
        let approve = self.approve_spec.then(|| Approve {
            role: self.role,
            decision_ref: decision_ref.clone(),
        });
        let chosen = self
            .decision
            .zip(self.decision_fingerprint)
            .zip(self.reason);
        let choice = chosen.map(|((option, fingerprint), reason)| Choice {
            option,
            fingerprint,
            ruling: Ruling {
                reason,
                decision_ref,
            },
        });
        Request::Advance(
            self.id,
            run::Advance {
                approve,
                choice,
                ..self.caller.into()
            },
        )
    }
}

impl Change {
    fn request(self) -> anyhow::Result<Request> {
        Ok(match self {
            Self::Investigate { id, question } => Request::Investigate(id, question),
            Self::Start {
                draft: Some(draft), ..
            } => Request::Start(document(draft)?),
            Self::Start { .. } => Request::Template,
            Self::Revise { id, draft } => Request::Revise(id, document(draft)?),
            Self::Amend { id, draft } => Request::Amend(id, document(draft)?),
            Self::Waive {
                id,
                capability,
                revoke,
                why,
            } => Request::Waive {
                id,
                capability,
                revokes: revoke,
                ruling: why.into(),
            },
            Self::Abandon { id, why } => Request::Abandon(id, why.into()),
            Self::Resolve {
                id,
                role,
                ci_not_required,
                handoff,
                forget_failures,
                decision_ref,
                ..
            } => {
                let resolution = match handoff {
                    Some(handoff) => Resolution::HandoffDone(handoff),
                    None if ci_not_required => Resolution::CiNotRequired,
                    None if forget_failures => Resolution::ForgetFailures,
                    None => Resolution::Approve(role),
                };
                Request::Resolve(id, resolution, decision_ref)
            }
            Self::Review {
                id,
                request,
                review,
                caller,
            } => Request::Review {
                id,
                request_id: request,
                review: document(review)?,
                then: caller.into(),
            },
            Self::Usage {
                id,
                tokens,
                requests,
            } => Request::Usage(id, Spent { tokens, requests }),
            Self::Hook => Request::Meter(
                serde_json::from_reader(std::io::stdin())
                    .context("the hook takes its event as JSON on standard input")?,
            ),
        })
    }
}

impl Command {
    pub fn request(self) -> anyhow::Result<Request> {
        Ok(match self {
            Self::Init => Request::Init,
            Self::Change(change) => change.request()?,
            Self::Changes { all } => Request::List {
                includes_archived: all,
            },
            Self::Advance(advance) => advance.request(),
            Self::Deliver(Deliver::Advance { id }) => Request::Deliver(id, run::Advance::default()),
            Self::Metrics { id } => Request::Status(id),
            Self::Models => Request::Models,
            Self::Quality(Quality::Init { write }) => Request::QualityInit { writes: write },
            Self::Quality(Quality::Doctor) => Request::Doctor(Stage::Change),
            Self::Quality(Quality::Run { id }) => Request::QualityReport(id),
            Self::Quality(Quality::Baseline { write }) => {
                Request::QualityBaseline { writes: write }
            }
            Self::Quality(Quality::Debt) => Request::QualityDebt,
            Self::Evidence(Evidence::VerifyCi {
                id,
                provider,
                envelope,
            }) => Request::VerifyCi(id, provider, document(envelope)?),
            Self::Evidence(Evidence::Record {
                id,
                provider,
                status,
                observation,
                source,
                artifact,
                reference,
            }) => Request::Record(
                id,
                provider,
                Observation {
                    passed: status == "pass",
                    observation,
                    source,
                    artifact,
                    reference,
                },
            ),
            Self::Agents(Agents::Heartbeat {
                id,
                task,
                owner,
                generation,
            }) => Request::Heartbeat {
                id,
                task,
                owner,
                generation,
            },
            Self::Agents(Agents::Release {
                id,
                task,
                owner,
                why,
            }) => Request::Release {
                id,
                task,
                owner,
                ruling: why.into(),
            },
            Self::Budget(Budget::Continue { id, why }) => Request::ContinueBudget(id, why.into()),
            Self::Packet { id, task, repo } => Request::Packet {
                id,
                task,
                repository: repo,
            },
            Self::Providers { id } => Request::Providers(id),
            Self::Repos { id } => Request::Repositories(id),
            Self::Hash { id, provider } => Request::Hash(id, provider),
        })
    }
}
