//! Bringing memories from other programs.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

fn chatgpt() -> String {
    let node = |parent: Value, role: &str, time: Value, content: Value| json!({"parent": parent, "message": {"author": {"role": role}, "create_time": time, "content": content}});
    let said = |text: &str| json!({"content_type": "text", "parts": [text]});
    let mapping = json!({
        "last": node(json!("tool"), "assistant", json!(null), said("Cone six.\u{E200}cite\u{E202}turn0\u{E201}")),
        "root": {"parent": null, "message": null},
        "ask": node(json!("root"), "user", json!(1_700_000_000.5), json!({"content_type": "multimodal_text", "parts": [{"asset_pointer": "file"}, "How hot is stoneware fired?"]})),
        "retried": node(json!("ask"), "assistant", json!(1_700_000_001), said("An abandoned answer")),
        "tool": node(json!("ask"), "tool", json!(1_700_000_002), said("Search results")),
    });
    format!(
        "{:#}",
        json!([{"id": "c1", "title": "Firing", "create_time": 1_700_000_000, "current_node": "last", "mapping": mapping}])
    )
}

fn claude() -> String {
    let messages = json!([
        {"sender": "human", "created_at": "2024-03-01T10:00:00.123456Z", "text": "Read this", "content": [], "attachments": [{"extracted_content": "Glaze recipe"}]},
        {"sender": "assistant", "created_at": "2024-03-01T10:01:00+00:00", "text": "placeholder", "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "It needs more flux"}]},
    ]);
    json!([{"uuid": "u1", "name": "Glaze", "chat_messages": messages}]).to_string()
}

fn lines(records: Value) -> String {
    records
        .as_array()
        .unwrap()
        .iter()
        .map(|record| format!("{record}\n"))
        .collect()
}

fn transcript() -> String {
    let said = |kind: &str, content: Value| json!({"type": kind, "sessionId": "s1", "timestamp": "2025-06-01T08:00:00Z", "message": {"content": content}});
    lines(json!([
        {"type": "summary", "summary": "Title", "leafUuid": "x"},
        said("user", json!("<command-name>/clear</command-name>")),
        said("user", json!("Why does the build fail?<system-reminder>Be brief</system-reminder>")),
        said("assistant", json!([{"type": "tool_use", "name": "Bash", "input": {}}])),
        said("user", json!([{"type": "tool_result", "content": "a secret file"}])),
        {"type": "user", "isSidechain": true, "sessionId": "s1", "message": {"content": "For a helper"}},
        said("assistant", json!([{"type": "text", "text": "A stale lock"}])),
        {"type": "a-future-record"},
    ]))
}

fn graph() -> String {
    lines(json!([
        {"type": "entity", "name": "Lena", "entityType": "person", "observations": ["Speaks Danish"]},
        {"type": "entity", "name": "Studio", "entityType": "place", "observations": []},
        {"type": "relation", "from": "Lena", "to": "Studio", "relationType": "works_at"},
        {"type": "relation", "from": "Lena", "to": "Nobody", "relationType": "knows"},
    ]))
}

const NOTE: &str = "---\ndate: 2022-02-03\ntags: [Clay, kiln]\n---\n\n# Kiln\n\nNever:\n\n- open it hot\n\nIt takes 13 amps.\n";

async fn stored(sql: &Sql, columns: &str, namespace: &str) -> String {
    sql.one(&format!("SELECT string_agg(concat_ws(' ', {columns}), ' | ' ORDER BY sequence) FROM atoms WHERE namespace = '{namespace}'")).await
}

#[tokio::test]
async fn each_format_keeps_its_order_source_and_dates_however_the_file_was_saved() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let dated = "(created_at AT TIME ZONE 'UTC')::date, source->>'type', content";
    for (name, file, columns, expected) in [
        (
            "gpt.json",
            chatgpt(),
            dated,
            "2023-11-14 chatgpt User: How hot is stoneware fired? | 2023-11-14 chatgpt Assistant: Cone six.",
        ),
        (
            "claude.json",
            claude(),
            dated,
            "2024-03-01 claude User: Read this\n\nGlaze recipe | 2024-03-01 claude Assistant: It needs more flux",
        ),
        (
            "session.jsonl",
            transcript(),
            dated,
            "2025-06-01 claude_code User: Why does the build fail? | 2025-06-01 claude_code Assistant: A stale lock",
        ),
        (
            "memory.json",
            graph(),
            "kind, content",
            "person Lena (person) | observation Lena: Speaks Danish | concept Studio (place) | fact Lena works at Studio | fact Lena knows Nobody",
        ),
        (
            "kiln.md",
            NOTE.to_owned(),
            &format!("tags, {dated}"),
            "{clay,kiln} 2022-02-03 file Kiln:\nNever:\n\n- open it hot | {clay,kiln} 2022-02-03 file Kiln: It takes 13 amps.",
        ),
    ] {
        let windows =
            format!("\u{FEFF}\n{}\n\n", file.replace("\n\n", "\n\n\n")).replace('\n', "\r\n");
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (number, bytes) in [file.as_bytes(), windows.as_bytes(), &wide]
            .into_iter()
            .enumerate()
        {
            let (path, namespace) = (home.write(name, bytes), format!("{name}:{number}"));
            home.ok(&["import", &path, "--namespace", &namespace]).await;
            assert_eq!(
                stored(&sql, columns, &namespace).await,
                expected,
                "{namespace}"
            );
            assert_has(
                home.run(&["import", &path, &namespace], &[]).await.err,
                "Imported 0 atoms",
            );
        }
    }
    assert_eq!(
        sql.one("SELECT string_agg(DISTINCT relation_type, ' ') || count(*) FROM atom_relations")
            .await,
        "works_at3"
    );
    assert!(
        server
            .search(json!({"query": "stoneware", "namespace": "gpt.json:0"}))
            .await
            .contains(&"Assistant: Cone six.".to_owned())
    );
}

#[tokio::test]
async fn a_folder_or_an_archive_brings_what_is_known_and_names_the_rest() {
    let home = Home::new();
    let (_server, sql) = (home.serve(&[]).await, home.sql().await);
    let files = [
        ("a/2021-04-05 walk.txt", "A long walk".to_owned()),
        ("conversations.json", claude()),
        ("users.json", r#"[{"uuid": "u"}]"#.to_owned()),
        ("photo.png", "x".to_owned()),
        (".git/notes.md", "Hidden".to_owned()),
    ];
    let mut archive = zip::ZipWriter::new(std::fs::File::create(home.path("export.zip")).unwrap());
    for (name, contents) in &files {
        home.write(&format!("export/{name}"), contents);
        archive
            .start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(contents.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
    for name in ["export", "export.zip"] {
        let output = home
            .run(
                &[
                    "import",
                    home.path(name).to_str().unwrap(),
                    "--namespace",
                    name,
                ],
                &[],
            )
            .await;
        assert!(
            output.success && output.err.contains("users.json") && output.err.contains("photo.png"),
            "{}",
            output.err
        );
        assert_eq!(
            stored(&sql, "(created_at AT TIME ZONE 'UTC')::date", name).await,
            "2021-04-05 | 2024-03-01 | 2024-03-01"
        );
    }
}

#[tokio::test]
async fn a_broken_file_names_its_line_and_the_rest_is_kept() {
    let home = Home::new();
    let (_server, sql) = (home.serve(&[]).await, home.sql().await);
    let atom = |fields: &str| format!(r#"{{"type": "atom", "atom": {{{fields}}}}}"#);
    let dangling = json!({"type": "relation", "relation": {"from_atom_id": uuid::Uuid::nil(), "to_atom_id": uuid::Uuid::max(), "relation_type": "x"}});
    let export = [
        atom(r#""content": "good""#),
        String::new(),
        "{broken".to_owned(),
        atom(r#""content": "x", "kind": "rumour""#),
        atom(r#""content": "\u0000""#),
        dangling.to_string(),
        atom(r#""content": "also good""#),
    ];
    let said = home
        .fails(
            &["import", &home.write("export.jsonl", export.join("\r\n"))],
            &[],
        )
        .await;
    for part in [
        "line 3: this is not valid JSON",
        "line 4: kind: unknown variant",
        "line 5: it contains a NUL",
        "line 6: it names the atom",
        "4 failed",
    ] {
        assert_has(&said, part);
    }
    assert_eq!(stored(&sql, "content", "default").await, "good | also good");

    let cut = chatgpt().lines().take(9).collect::<Vec<_>>().join("\n");
    for (name, bytes, fault) in [
        ("cut.json", cut.as_bytes(), "line 9: this is not valid JSON"),
        ("latin.md", b"fine\n\nK\xF6ln", "line 3: this is not UTF-8"),
        (
            "other.json",
            b"[1, 2]",
            "not a format that Foundation can import",
        ),
        (
            "newer.jsonl",
            br#"{"type": "foundation_export", "version": 2}"#,
            "upgrade Foundation",
        ),
    ] {
        assert_has(
            home.fails(&["import", &home.write(name, bytes)], &[]).await,
            fault,
        );
    }
    assert_has(
        home.fails(&["import", "absent.md"], &[]).await,
        "absent.md: No such file",
    );
}

#[tokio::test]
async fn importing_again_keeps_an_edit_and_a_dry_run_counts_each_text_once() {
    let home = Home::new();
    let (server, sql) = (home.serve(&[]).await, home.sql().await);
    let paragraphs: String = (0..400)
        .map(|it| format!("Shelf {it} is full.\n\n"))
        .collect();
    let repeated = home.write("repeated.md", paragraphs.repeat(3));
    let counted = home.run(&["import", &repeated, "--dry-run"], &[]).await;
    assert_has(counted.err, "Would import 400 atoms (800 were");

    let note = home.write("note.md", "The kiln code is 1234.");
    home.ok(&["import", &note]).await;
    let id = sql.one("SELECT id::text FROM atoms").await;
    server
        .call(
            "memory_update",
            json!({"id": id, "text": "The kiln code is 9999."}),
        )
        .await;
    home.ok(&["import", &note]).await;
    assert_eq!(
        stored(&sql, "content", "default").await,
        "The kiln code is 9999."
    );
}

#[tokio::test]
async fn half_an_emoji_or_a_retired_copy_hides_nothing() {
    let home = Home::new();
    let (_server, sql) = (home.serve(&[]).await, home.sql().await);
    let cut = claude().replace("more flux", r"more\ud83d flux \ud83d\udd25 \\ud83d");
    home.ok(&["import", &home.write("cut.json", cut), "cut"])
        .await;
    assert_has(stored(&sql, "content", "cut").await, r"more flux 🔥 \ud83d");

    let copy = |namespace, status| json!({"type": "atom", "atom": {"id": uuid::Uuid::new_v4(), "content": "Same", "namespace": namespace, "status": status}});
    let export = lines(
        json!([{"type": "foundation_export", "version": 1}, copy("a", "deleted"), copy("b", "active")]),
    );
    home.ok(&["import", &home.write("export.txt", export), "all"])
        .await;
    assert_eq!(stored(&sql, "content, status", "all").await, "Same active");
}
