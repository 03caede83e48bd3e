//! Autonomy sessions, in real repositories. The model that reviews is a stand-in.

mod gates;
mod sequences;
mod sessions;
mod settings;

use std::sync::Arc;

use foundation::auth::Grants;
use foundation::change::autonomy::Arguments;
use foundation::change::{Changes, Reach};
use foundation_actors::Tree;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::change::{Repo, merged};
use crate::support::generator::{Generator, KEY};
use crate::support::text;

const SPEC: &str = "shop-2027-01-02-001";
const FILE: &str = "specs/active/shop-2027-01-02-001.json";
const UNATTENDED: (&str, &str) = ("FOUNDRY_MCP_AUTONOMY_POSTURE", "unattended");
const SUPERVISED: (&str, &str) = ("FOUNDRY_MCP_AUTONOMY_POSTURE", "supervised");

fn node(kind: &str, parent: Option<&str>, children: &[String]) -> Value {
    json!({"type": kind, "title": kind, "status": "pending", "parent": parent, "children": children, "total_tasks": 1, "completed_tasks": 0, "metadata": {}})
}

/// Each phase has two tasks, of which the first waits for the second, and a check that both left a file.
fn spec(phases: usize) -> Value {
    let ids = Vec::from_iter((1..=phases).map(|at| format!("phase-{at}")));
    let mut nodes = json!({"spec-root": node("spec", None, &ids)});
    for (phase, at) in ids.iter().zip(1..) {
        let members = [
            format!("verify-{at}-1"),
            format!("task-{at}-1"),
            format!("task-{at}-2"),
        ];
        nodes[phase] = node("phase", Some("spec-root"), &members);
        nodes[&members[0]] = merged(
            node("verify", Some(phase), &[]),
            json!({"metadata": {"verification_type": "run-tests", "command": format!("cat task-{at}-1 task-{at}-2")}}),
        );
        nodes[&members[1]] = merged(
            node("task", Some(phase), &[]),
            json!({"dependencies": {"blocked_by": [members[2]]}}),
        );
        nodes[&members[2]] = node("task", Some(phase), &[]);
    }
    json!({"spec_id": SPEC, "generated": "2027-01-02T00:00:00Z", "last_updated": "2027-01-02T00:00:00Z", "hierarchy": nodes})
}

fn result_of(step: &Value, outcome: &str) -> Value {
    json!({"step_id": step["step_id"], "step_type": step["type"], "step_proof": step["step_proof"], "task_id": step["task_id"], "phase_id": step["phase_id"], "outcome": outcome})
}

/// A step's type and what it is about, or a refusal's code.
fn gist(reply: &Value) -> String {
    let step = &reply["next_step"];
    let parts = [
        &reply["error_code"],
        &step["type"],
        [&step["reason"], &step["task_id"], &step["phase_id"]]
            .into_iter()
            .find(|it| !it.is_null())
            .unwrap_or(&Value::Null),
    ];
    Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ")
}

struct Shop {
    repo: Repo,
    model: Generator,
}

/// Calls the engine in this process, under one configuration.
struct Client<'a> {
    shop: &'a Shop,
    changes: Arc<Changes>,
}

impl Shop {
    async fn new(phases: usize) -> Self {
        let (mut repo, model) = (Repo::new().await, Generator::start().await);
        repo.write(FILE, &spec(phases).to_string());
        repo.home = repo.home.with(&[
            (
                "FOUNDRY_MCP_FEATURE_FLAGS",
                "autonomy_sessions, autonomy_fidelity_gates=true",
            ),
            ("FOUNDRY_MCP_CONSULTATION_PRIORITY", "[api]openai:judge"),
            ("FOUNDRY_MCP_CONSULTATION_MAX_RETRIES", "0"),
            ("OPENAI_BASE_URL", &model.url),
            ("OPENAI_API_KEY", KEY),
        ]);
        let shop = Self { repo, model };
        shop.judges("pass");
        shop
    }

    fn judges(&self, verdict: &str) {
        let findings = if verdict == "fail" {
            json!([{"severity": "major", "message": "The cart is missing"}])
        } else {
            json!([])
        };
        self.model.script().answer = json!({"verdict": verdict, "findings": findings}).to_string();
    }

    fn edit_spec(&self, nodes: Value) {
        self.repo.write(
            FILE,
            &merged(self.repo.read_json(FILE), json!({"hierarchy": nodes})).to_string(),
        );
    }

    async fn client(&self, settings: &[(&str, &str)]) -> Client<'_> {
        let config = self.repo.home.config_with(settings);
        let changes = Changes::new(
            &config,
            Reach::Started(self.repo.root.clone()),
            Arc::new(Tree::start().await.unwrap()),
            Box::new(|| async { None }.boxed()),
        );
        Client {
            shop: self,
            changes,
        }
    }
}

impl Client<'_> {
    async fn call(&self, action: &str, arguments: Value) -> Value {
        let given: Arguments = serde_json::from_value(merged(
            json!({"action": action, "spec_id": SPEC}),
            arguments,
        ))
        .unwrap();
        let done = Box::pin(
            self.changes
                .autonomy(&Grants::owner(), given.call().unwrap(), given),
        )
        .await;
        done.unwrap_or_else(|refusal| merged(refusal.data(), json!({"message": refusal.message})))
    }

    async fn next(&self) -> Value {
        self.call("session-step-next", json!({})).await
    }

    async fn report(&self, reply: &Value, outcome: &str, more: Value) -> Value {
        self.call(
            "session-step-report",
            merged(result_of(&reply["next_step"], outcome), more),
        )
        .await
    }

    async fn review(&self, reply: &Value) -> Value {
        self.call("fidelity-gate", json!({"step_id": reply["next_step"]["step_id"], "phase_id": reply["next_step"]["phase_id"]})).await
    }

    /// Does a step as an honest client would.
    async fn answer(&self, reply: &Value) -> Value {
        let step = &reply["next_step"];
        if step["type"] == "implement_task" {
            self.shop.repo.write(&text(&step["task_id"]), "done\n");
        }
        let attempt = if step["type"] == "run_fidelity_gate" {
            self.review(reply).await["gate_attempt_id"].take()
        } else {
            Value::Null
        };
        self.report(reply, "success", json!({"gate_attempt_id": attempt}))
            .await
    }

    /// Starts a session, and works until the first gate or pause.
    async fn up_to_gate(&self, options: Value) -> Value {
        assert_eq!(
            self.call("session-start", options).await["status"],
            "running"
        );
        let mut reply = self.next().await;
        while ["implement_task", "execute_verification"]
            .iter()
            .any(|it| reply["next_step"]["type"] == *it)
        {
            reply = self.answer(&reply).await;
        }
        reply
    }
}
