//! The console, as a client without script sees it, and in Chromium.

mod access;
mod browser;
mod chromium;
mod pages;

use dom_query::Document;
use serde_json::{Value, json};

use crate::support::connector::{Fields, encoded};
use crate::support::*;

const MARKUP: &str = r#"<img src=x onerror="document.title='owned'"> </textarea><script>document.title='owned'</script> [a](javascript:alert(1))"#;

/// What `foundation open` prints for this server.
async fn link(home: &Home, server: &Http, arguments: &[&str], settings: Fields<'_>) -> String {
    let port = url::Url::parse(&server.url)
        .unwrap()
        .port()
        .unwrap()
        .to_string();
    let output = home
        .run(
            &[&["open"], arguments].concat(),
            &[&[("PORT", port.as_str())], settings].concat(),
        )
        .await;
    assert!(output.success, "{}", output.err);
    output.out.trim().to_owned()
}

struct Page {
    status: u16,
    location: String,
    html: String,
}

impl Page {
    async fn of(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let location = response
            .headers()
            .get("location")
            .map_or("", |it| it.to_str().unwrap())
            .to_owned();
        Self {
            status: response.status().as_u16(),
            location,
            html: response.text().await.unwrap(),
        }
    }

    fn texts(&self, selector: &str) -> Vec<String> {
        Document::from(&*self.html)
            .select(selector)
            .iter()
            .map(|it| it.text().trim().to_owned())
            .collect()
    }

    fn text(&self) -> String {
        self.texts("main").concat()
    }

    fn attribute(&self, selector: &str, name: &str) -> String {
        Document::from(&*self.html)
            .select(selector)
            .attr(name)
            .unwrap_or_else(|| panic!("no {selector} in {}", self.html))
            .to_string()
    }
}

#[derive(Clone)]
struct Visitor {
    server: Http,
    cookie: String,
    token: String,
}

impl Visitor {
    async fn with_key(server: &Http, key: &str) -> Self {
        let entered = connector::form(server, "/console/enter", &[&[("key", key)]])
            .send()
            .await
            .unwrap();
        let cookie = entered.headers()["set-cookie"]
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .to_owned();
        let mut visitor = Self {
            server: server.clone(),
            cookie,
            token: String::new(),
        };
        visitor.token = visitor.get("/").await.attribute("[name=token]", "value");
        visitor
    }

    async fn get(&self, path: &str) -> Page {
        Page::of(
            self.server
                .web
                .get(self.server.at(path))
                .header("cookie", &self.cookie),
        )
        .await
    }

    fn posting(&self, path: &str, fields: Fields) -> reqwest::RequestBuilder {
        connector::form(&self.server, path, &[&[("token", &self.token)], fields])
            .header("cookie", &self.cookie)
    }

    async fn post(&self, path: &str, fields: Fields<'_>) -> Page {
        Page::of(self.posting(path, fields)).await
    }

    /// Sends a form that must succeed, and follows it.
    async fn act(&self, path: &str, fields: Fields<'_>) -> Page {
        let sent = self.post(path, fields).await;
        assert_eq!(sent.status, 303, "{}", sent.text());
        self.get(&sent.location).await
    }

    async fn cards(&self, fields: Fields<'_>) -> Vec<String> {
        self.get(&format!("/console?{}", encoded(&[fields])))
            .await
            .texts(".card > .text")
    }
}

async fn atom(server: &Http, id: &str) -> Value {
    server
        .call("atom_get", json!({"id": id, "includeDetails": true}))
        .await["atom"]
        .take()
}
