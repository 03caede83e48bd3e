//! The change loop, against real git. The reviewers and `gh` are stand-ins.

mod budgets;
mod building;
mod evidence;
mod landing;
mod policy;
mod quality;
mod review;
mod serving;
mod specs;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Home, text};

pub const PASS: &str = r#"{"verdict":"pass"}"#;
const REF: &str = "--reason because --decision-ref chat";

/// A project of shell scripts with one commit, in a folder whose name has a space.
pub struct Repo {
    pub home: Home,
    pub root: PathBuf,
}

pub fn draft() -> Value {
    json!({
        "id": "greet", "title": "Greet warmly", "intent": "Visitors find the greeting cold.", "capability": "greeting",
        "requirements": [{"name": "Warm", "description": "It SHALL say hello.", "scenarios": [{"name": "Run", "when": "it runs", "then": "it says hello"}]}],
        "tasks": [{"outcome": "It says hello", "verify": "sh tests/greet.sh", "paths": ["greet.sh", "tests/greet.sh"]}],
    })
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    for (name, value) in patch.as_object().unwrap() {
        base[name] = if value.is_object() && base[name].is_object() {
            merged(base[name].take(), value.clone())
        } else {
            value.clone()
        };
    }
    base
}

#[track_caller]
pub fn assert_next(answer: &Value, expected: &str) {
    assert_eq!(
        format!("{} {}", text(&answer["action"]), text(&answer["reason"])),
        expected,
        "{answer:#}"
    );
}

pub fn put(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

impl Repo {
    pub async fn new() -> Self {
        Self::with_policy(json!({"telemetry": {"requireUsage": false}})).await
    }

    pub async fn with_policy(patch: Value) -> Self {
        let home = Home::new();
        let stand_ins = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/change/stand_ins");
        std::fs::create_dir(home.path("bin")).unwrap();
        for (name, script) in [("claude", "reviewer"), ("codex", "reviewer"), ("gh", "gh")] {
            std::os::unix::fs::symlink(stand_ins.join(script), home.path("bin").join(name))
                .unwrap();
        }
        home.write(
            ".gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        );
        let path = format!(
            "{}:{}",
            home.path("bin").display(),
            std::env::var("PATH").unwrap()
        );
        let repo = Self {
            root: home.path("my project"),
            home: home.with(&[("PATH", &path)]),
        };
        repo.write("greet.sh", "echo hi\n");
        repo.write("read me.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
        repo.sh("git init -q");
        repo.json("init").await;
        repo.policy(patch);
        repo.sh("git add -A && git commit -qm start");
        repo
    }

    pub fn policy(&self, patch: Value) {
        self.write(
            "foundation.json",
            &merged(self.read_json("foundation.json"), patch).to_string(),
        );
    }

    pub fn write(&self, path: &str, content: &str) {
        put(&self.root.join(path), content);
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.root.join(path))
            .unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn read_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    pub fn replace(&self, path: &str, old: &str, new: &str) {
        assert!(
            self.read(path).contains(old),
            "{old} is not in {}",
            self.read(path)
        );
        self.write(path, &self.read(path).replace(old, new));
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    /// Writes in the workspace of `greet`.
    pub fn edit(&self, path: &str, content: &str) {
        self.write(&format!(".foundation/sandboxes/greet/{path}"), content);
    }

    pub fn receipt(&self, name: &str) -> Value {
        self.read_json(&format!(".foundation/receipts/greet/{name}.json"))
    }

    pub fn lines(&self, file_in_home: &str) -> Vec<String> {
        std::fs::read_to_string(self.home.path(file_in_home))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = std::process::Command::new("sh")
            .args(["-ec", script])
            .env("HOME", self.home.path(""))
            .current_dir(&self.root)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout)
            .unwrap()
            .trim_end()
            .to_owned()
    }

    pub fn command(&self, line: &str) -> tokio::process::Command {
        let words = shlex::split(line.trim_start_matches("foundation ")).unwrap();
        let mut command = self
            .home
            .command(&Vec::from_iter(words.iter().map(String::as_str)), &[]);
        command.current_dir(&self.root);
        command
    }

    pub async fn json(&self, line: &str) -> Value {
        let output = self.command(line).arg("--json").output().await.unwrap();
        serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{line}: {}", String::from_utf8_lossy(&output.stderr)))
    }

    pub async fn refusal(&self, line: &str) -> String {
        let output = self.command(line).output().await.unwrap();
        assert!(
            !output.status.success(),
            "{line} succeeded: {}",
            String::from_utf8_lossy(&output.stdout)
        );
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    pub async fn author(&self, verb: &str, draft: Value) -> Value {
        self.json(&format!(
            "change {verb} {}",
            self.home.write("draft.json", draft.to_string())
        ))
        .await
    }

    /// Starts and approves `greet` with `patch` over its draft, and returns the answer to that.
    pub async fn begin(&self, patch: Value) -> Value {
        let started = self.author("start", merged(draft(), patch)).await;
        assert_next(&started, "ASK_USER approval");
        self.json(&format!(
            "advance {} --approve-spec --decision-ref chat",
            text(&started["change"])
        ))
        .await
    }

    pub fn implement(&self) {
        self.edit("greet.sh", "echo hello\n");
        self.edit("tests/greet.sh", "sh greet.sh | grep -q hello\n");
    }

    pub async fn built(&self, patch: Value) -> Value {
        assert_next(&self.begin(patch).await, "EDIT task");
        self.implement();
        self.advance().await
    }

    pub async fn advance(&self) -> Value {
        self.json("advance greet").await
    }

    pub async fn land(&self) -> Value {
        self.json("advance greet --through archived").await
    }

    /// Runs the command that a question offers for an option.
    pub async fn choose(&self, question: &Value, option: &str) -> Value {
        let offer = question["options"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["option"] == option)
            .unwrap();
        self.json(&text(&offer["command"])).await
    }
}
