//! Headless Chromium, driven through ChromeDriver. Both are found on `PATH`.

use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::{eventually, text};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Child,
    web: reqwest::Client,
    url: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let log = profile.path().join("driver.log");
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", profile.path())
            .process_group(0);
        let driver = command
            .stdout(std::fs::File::create(&log).unwrap())
            .stderr(Stdio::null())
            .spawn()
            .expect("chromedriver is on PATH");
        let port = || {
            Some(
                std::fs::read_to_string(&log)
                    .ok()?
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        };
        eventually("the driver starts", async || port().is_some()).await;
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": which::which("chromium").expect("chromium is on PATH"), "args": flags});
        let web = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser = Self {
            driver,
            web,
            url: format!("http://127.0.0.1:{}/session", port().unwrap()),
            _profile: profile,
        };
        let session = browser
            .send(
                "",
                json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}),
            )
            .await
            .unwrap();
        browser.url = format!("{}/{}", browser.url, text(&session["sessionId"]));
        browser
    }

    async fn send(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = self
            .web
            .post(format!("{}{path}", self.url))
            .json(&body)
            .send()
            .await
            .unwrap();
        let is_ok = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value) }
    }

    pub async fn open(&self, url: &str) {
        self.send("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.send(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
        .await
        .unwrap_or_else(|error| error)
    }

    pub async fn wait_for(&self, selector: &str, part: &str) {
        let shown = format!(
            "document.querySelector({})?.innerText.includes({})",
            json!(selector),
            json!(part)
        );
        eventually(&shown, async || self.value(&shown).await == true).await;
    }

    pub async fn click(&self, selector: &str) {
        let found = self
            .send(
                "/element",
                json!({"using": "css selector", "value": selector}),
            )
            .await
            .unwrap();
        let id = text(found.as_object().unwrap().values().next().unwrap());
        self.send(&format!("/element/{id}/click"), json!({}))
            .await
            .unwrap();
    }

    /// Types wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = Vec::from_iter(keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        }));
        self.send(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        )
        .await
        .unwrap();
    }

    pub async fn tab_to(&self, selector: &str) {
        for _ in 0..60 {
            if self
                .value(&format!(
                    "document.activeElement.matches({})",
                    json!(selector)
                ))
                .await
                == true
            {
                return;
            }
            self.press(TAB).await;
        }
        panic!("the keyboard does not reach {selector}");
    }

    pub async fn become_a_phone(&self) {
        let metrics = json!({"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": false});
        self.send(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}),
        )
        .await
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(
            Pid::from_raw(self.driver.id().unwrap() as i32),
            Signal::SIGKILL,
        );
    }
}
