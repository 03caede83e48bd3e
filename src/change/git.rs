//! The `git` program. Content is compared as trees, made through a private index so that the user's never moves.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tokio::process::Command;

use super::shell;
use crate::providers::process::{self, Finished};

#[derive(Debug, Clone)]
pub struct Git {
    pub folder: PathBuf,
    /// For a folder that is no repository: one of ours that holds its objects.
    pub store: Option<PathBuf>,
    variables: Vec<(&'static str, OsString)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditKind {
    Added,
    Deleted,
    Modified,
}

#[derive(Debug, Clone)]
pub struct Edit {
    pub path: String,
    pub kind: EditKind,
}

impl Edit {
    /// From one of git's status letters.
    pub fn new(letter: &str, path: &str) -> Self {
        let kind = match letter {
            "A" | "?" => EditKind::Added,
            "D" => EditKind::Deleted,
            _ => EditKind::Modified,
        };
        Self {
            path: path.to_owned(),
            kind,
        }
    }

    pub fn is_new(&self) -> bool {
        self.kind == EditKind::Added
    }
}

pub struct Merge {
    /// Has conflict markers in each of `conflicts`.
    pub tree: String,
    pub conflicts: Vec<String>,
}

fn fields(output: &str) -> impl Iterator<Item = &str> {
    output.split_terminator('\0')
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            store: None,
            variables: Vec::new(),
        }
    }

    pub fn with(&self, variable: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.variables.push((variable, value.into()));
        git
    }

    /// As the user would run it, with hooks.
    pub fn as_user(&self) -> Command {
        let mut command = shell::command("git", &self.folder);
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .envs(self.variables.iter().cloned());
        if let Some(store) = &self.store {
            command
                .env("GIT_DIR", store)
                .env("GIT_WORK_TREE", &self.folder);
        }
        command
    }

    pub async fn attempt(
        &self,
        arguments: &[impl AsRef<OsStr>],
        input: &str,
    ) -> anyhow::Result<Finished> {
        let mut command = self.as_user();
        // Were its sandbox damaged, git would look upward and find the user's own repository.
        command.envs(
            self.folder
                .parent()
                .map(|it| ("GIT_CEILING_DIRECTORIES", it)),
        );
        for setting in [
            "core.hooksPath=/dev/null",
            "core.fsmonitor=false",
            "core.splitIndex=false",
            "core.safecrlf=false",
            "core.quotePath=false",
            "user.name=Foundation",
            "user.email=foundation@localhost",
        ] {
            command.args(["-c", setting]);
        }
        command.args(arguments);
        process::run(command, input.as_bytes())
            .await
            .with_context(|| format!("cannot run git in {}", self.folder.display()))
    }

    pub async fn fed(
        &self,
        arguments: &[impl AsRef<OsStr>],
        input: &str,
    ) -> anyhow::Result<String> {
        let finished = self.attempt(arguments, input).await?;
        let name = arguments
            .first()
            .map(|it| it.as_ref().to_string_lossy())
            .unwrap_or_default();
        ensure!(
            finished.succeeded,
            "git {name} failed in {}: {}",
            self.folder.display(),
            finished.errors.trim()
        );
        Ok(finished.output)
    }

    pub async fn run(&self, arguments: &[impl AsRef<OsStr>]) -> anyhow::Result<String> {
        Ok(self
            .fed(arguments, "")
            .await?
            .trim_end_matches('\n')
            .to_owned())
    }

    /// What a question prints, or None if the answer is no.
    pub async fn query(&self, arguments: &[&str]) -> anyhow::Result<Option<String>> {
        let finished = self.attempt(arguments, "").await?;
        Ok(finished
            .succeeded
            .then(|| finished.output.trim().to_owned()))
    }

    pub async fn head(&self) -> anyhow::Result<Option<String>> {
        match self.store {
            Some(_) => Ok(None),
            None => self.query(&["rev-parse", "-q", "--verify", "HEAD"]).await,
        }
    }

    /// Where Git keeps something, such as its hooks.
    pub async fn git_path(&self, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self
            .folder
            .join(self.run(&["rev-parse", "--git-path", name]).await?))
    }

    /// One entry for each path, each ended by a NUL.
    pub async fn status(&self, submodules: &str) -> anyhow::Result<String> {
        self.run(&[
            "status",
            "--porcelain",
            "-z",
            "-uall",
            "--no-renames",
            submodules,
        ])
        .await
    }

    /// How the files differ from the index. Ignored ones are left out.
    pub async fn unstaged(&self) -> anyhow::Result<Vec<Edit>> {
        let status = self.status("--ignore-submodules=all").await?;
        let entries = fields(&status).filter_map(|it| Some((it.get(1..2)?, it.get(3..)?)));
        // A path that ends in a slash is another repository.
        let changed = entries.filter(|(letter, path)| *letter != " " && !path.ends_with('/'));
        Ok(changed
            .map(|(letter, path)| Edit::new(letter, path))
            .collect())
    }

    pub async fn stage(&self, edits: &[Edit]) -> anyhow::Result<()> {
        let is_garbled = |it: &&Edit| {
            it.path.contains(char::REPLACEMENT_CHARACTER)
                && self.folder.join(&it.path).symlink_metadata().is_err()
        };
        if let Some(edit) = edits.iter().find(is_garbled) {
            bail!(
                "the name of {} is not UTF-8; rename or ignore it",
                edit.path
            );
        }
        for (option, is_removal) in [("--force-remove", true), ("--remove", false)] {
            let paths: String = edits
                .iter()
                .filter(|it| (it.kind == EditKind::Deleted) == is_removal)
                .map(|it| format!("{}\0", it.path))
                .collect();
            if !paths.is_empty() {
                self.fed(
                    &[
                        "update-index",
                        "--add",
                        "--replace",
                        option,
                        "-z",
                        "--stdin",
                    ],
                    &paths,
                )
                .await?;
            }
        }
        Ok(())
    }

    pub async fn commit(&self, tree: &str, parent: Option<&str>) -> anyhow::Result<String> {
        let arguments = [
            "commit-tree",
            "--no-gpg-sign",
            "-m",
            "The checkout as Foundation found it",
            tree,
        ];
        self.run(&Vec::from_iter(
            arguments
                .into_iter()
                .chain(parent.into_iter().flat_map(|it| ["-p", it])),
        ))
        .await
    }

    pub async fn edits(&self, from: &str, to: &str) -> anyhow::Result<Vec<Edit>> {
        if from == to {
            return Ok(Vec::new());
        }
        let listed = self
            .run(&[
                "diff-tree",
                "-r",
                "-z",
                "--no-renames",
                "--name-status",
                from,
                to,
            ])
            .await?;
        let fields: Vec<&str> = fields(&listed).collect();
        Ok(fields
            .chunks_exact(2)
            .map(|pair| Edit::new(pair[0], pair[1]))
            .collect())
    }

    /// A patch to read, with `context` lines around each change.
    pub async fn diff(&self, from: &str, to: &str, context: u8) -> anyhow::Result<String> {
        self.run(&[
            "diff-tree",
            "-r",
            "-p",
            "-M",
            &format!("-U{context}"),
            from,
            to,
        ])
        .await
    }

    /// A patch to apply, which is empty if the trees are equal.
    pub async fn save_patch(&self, from: &str, to: &str, file: &Path) -> anyhow::Result<()> {
        crate::files::create_parent(file)?;
        self.run(&[
            "diff-tree",
            "-r",
            "-p",
            "--binary",
            "--full-index",
            &format!("--output={}", file.display()),
            from,
            to,
        ])
        .await?;
        Ok(std::fs::File::open(file)?.sync_all()?)
    }

    /// Into the files and the index, three ways if need be.
    pub async fn apply_patch(&self, file: &Path) -> anyhow::Result<Finished> {
        self.attempt(
            &[
                "apply",
                "--3way",
                "--index",
                "--allow-empty",
                "--whitespace=nowarn",
                &file.to_string_lossy(),
            ],
            "",
        )
        .await
    }

    /// Each file of a tree, with its mode and object.
    pub async fn files(&self, tree: &str) -> anyhow::Result<Vec<(String, String)>> {
        let listed = self.run(&["ls-tree", "-r", "-z", tree]).await?;
        Ok(fields(&listed)
            .filter_map(|it| it.split_once('\t'))
            .map(|(object, path)| (path.to_owned(), object.to_owned()))
            .collect())
    }

    /// Merges two trees that both descend from the commit `base`.
    pub async fn merge(&self, base: &str, ours: &str, theirs: &str) -> anyhow::Result<Merge> {
        let (ours, theirs) = (
            self.commit(ours, Some(base)).await?,
            self.commit(theirs, Some(base)).await?,
        );
        let merged = self
            .attempt(
                &[
                    "merge-tree",
                    "--write-tree",
                    "-z",
                    "--name-only",
                    "--no-messages",
                    &ours,
                    &theirs,
                ],
                "",
            )
            .await?;
        let mut fields = fields(&merged.output).map(str::to_owned);
        let tree = fields.next().with_context(|| {
            format!(
                "git merge-tree failed; Git 2.38 or newer is needed: {}",
                merged.errors.trim()
            )
        })?;
        Ok(Merge {
            tree,
            conflicts: fields.filter(|it| !it.is_empty()).collect(),
        })
    }

    pub async fn add_worktree(&self, folder: &Path, commit: &str) -> anyhow::Result<()> {
        self.remove_worktree(folder).await?;
        let mut git = self.clone();
        // With a work tree named, the checkout would go there.
        git.folder = git.store.take().unwrap_or(git.folder);
        git.run(&[
            "worktree",
            "add",
            "-q",
            "-f",
            "-f",
            "--detach",
            &folder.to_string_lossy(),
            commit,
        ])
        .await
        .map(drop)
    }

    /// Also forgets one whose folder is gone.
    pub async fn remove_worktree(&self, folder: &Path) -> anyhow::Result<()> {
        crate::files::remove(folder)?;
        self.attempt(
            &["worktree", "remove", "-f", "-f", &folder.to_string_lossy()],
            "",
        )
        .await
        .map(drop)
    }
}
