//! The `task` and `review` tools, each behind its feature flag.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::arguments;
use super::slow_calls::SlowCalls;
use super::tool::{Envelope, Failure, Hint, Tool};
use crate::change::Changes;
use crate::change::autonomy::{Arguments, Call, Code, GateArguments, Result};
use crate::config::FeatureFlags;

pub const TASK: &str = "task";
pub const REVIEW: &str = "review";

const TASK_DESCRIPTION: &str = "Run a spec step by step. Call session start with a spec_id (action specs lists them), then session-step next. \
Do each next_step, and send its step_id, step_type, step_proof and your outcome as last_step_result of the following next, with heartbeat true. \
During a long step, send session-step heartbeat every few minutes. Stop when loop_signal is set. If you lose a step, replay repeats it. \
The server runs verification commands itself. Never edit the spec.";
const REVIEW_DESCRIPTION: &str = "Have models compare a phase's work with its spec, when a session hands out run_fidelity_gate. Report the gate_attempt_id with that step's result.";

pub fn all(flags: &FeatureFlags, changes: &Arc<Changes>) -> impl Iterator<Item = Tool> + use<> {
    let task = flags.autonomy_sessions.then(|| {
        tool::<Arguments>(
            TASK,
            Hint::Destructive,
            TASK_DESCRIPTION,
            Arc::clone(changes),
        )
    });
    task.into_iter()
        .chain(flags.autonomy_fidelity_gates.then(|| {
            tool::<GateArguments>(
                REVIEW,
                Hint::OpenWorld,
                REVIEW_DESCRIPTION,
                Arc::clone(changes),
            )
        }))
}

fn enveloped(result: Result) -> Envelope {
    match result {
        Ok(data) => Envelope { data, error: None },
        Err(refusal) => Envelope {
            data: refusal.data(),
            error: Some(refusal.message),
        },
    }
}

fn tool<A: DeserializeOwned + JsonSchema + Into<Arguments>>(
    name: &'static str,
    hint: Hint,
    description: &'static str,
    changes: Arc<Changes>,
) -> Tool {
    let slow = SlowCalls::default();
    Tool::unchecked::<A, _>(
        name,
        &[hint],
        description,
        move |_, grants, schema, given| {
            let (changes, slow, key) = (
                Arc::clone(&changes),
                slow.clone(),
                json!([grants.may_change, given]).to_string(),
            );
            let given = arguments::read::<A>(&schema, given)
                .map(Into::<Arguments>::into)
                .map_err(|fault| {
                    Code::ValidationError.because(crate::text::size::prefix(&fault, 1000))
                });
            let work = async move {
                let given = given?;
                let call = given.call()?;
                Code::ValidationError.unless(
                    (call == Call::FidelityGate) == (name == REVIEW),
                    format!("that action is not the {name} tool's"),
                )?;
                changes.autonomy(&grants, call, given).await
            };
            async move {
                let answer = slow
                    .join_or_start(key, async { Ok(enveloped(work.await)) })
                    .await;
                answer
                    .unwrap_or_else(|| {
                        Ok(enveloped(Err(Code::OperationInProgress.because(
                            "Foundation is still at work; make this very call again",
                        ))))
                    })
                    .map_err(Failure::Other)?
                    .into_reply()
            }
        },
    )
}
