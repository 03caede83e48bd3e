//! A change's worktree in one repository, and the hash of what is in it.
//!
//! Its base is the user's checkout as it stood, uncommitted edits included. The change is the
//! difference between that base and the worktree's files, whatever has been committed there.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::git::{Edit, Git};
use super::plan::documents::{Repository, RepositoryKind};
use super::plan::tasks::ROOT;
use super::project::CHANGES;
use super::shell::{self, Ran};
use super::{Project, digest};
use crate::files;

const SETUP_ATTEMPTS: usize = 2;
const INSTALLS: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
    ("bun.lock", "bun install --frozen-lockfile"),
    ("bun.lockb", "bun install --frozen-lockfile"),
    ("yarn.lock", "yarn install --frozen-lockfile"),
    ("package-lock.json", "npm ci"),
    ("npm-shrinkwrap.json", "npm ci"),
];

/// The checkout at one moment.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Base {
    pub commit: String,
    pub tree: String,
    pub head: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sandbox {
    pub base: Base,
    /// The project's mark of its latest Land, when the base was taken.
    pub landed: u64,
    pub is_set_up: bool,
    /// Where the worktree was made, since a project can be moved.
    pub folder: PathBuf,
    /// The files that a replay left in conflict, with their stamps.
    pub conflicts: BTreeMap<String, String>,
    /// Files that Foundation's own runs left, with their stamps. Until someone edits one, it is no part of the change.
    pub by_products: BTreeMap<String, String>,
}

/// Each repository's tree.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content(pub BTreeMap<String, String>);

impl Content {
    pub fn hash(&self) -> String {
        digest(self)
    }

    pub fn tree(&self, repository: &str) -> &str {
        self.0.get(repository).map_or("", String::as_str)
    }
}

/// Where a repository's checkout and a change's worktree are.
#[derive(Debug, Clone)]
pub struct Place {
    pub repository: Repository,
    pub checkout: Git,
    pub folder: PathBuf,
    /// Holds the private indexes and logs.
    own: PathBuf,
}

pub struct SetupFailure {
    pub command: String,
    pub log: PathBuf,
    pub ran: Ran,
}

/// Change folders, and the caches that no project wants tracked.
fn is_left_out(path: &str) -> bool {
    Path::new(path).starts_with(CHANGES)
        || path.split('/').any(|it| {
            [
                "node_modules",
                "__pycache__",
                ".pytest_cache",
                ".foundation",
                ".DS_Store",
            ]
            .contains(&it)
        })
}

async fn unstaged(git: &Git) -> anyhow::Result<Vec<Edit>> {
    let mut changed = git.unstaged().await?;
    changed.retain(|it| {
        !is_left_out(&it.path) || !(it.is_new() || Path::new(&it.path).starts_with(CHANGES))
    });
    Ok(changed)
}

impl Place {
    pub fn of(project: &Project, change: &str, repository: &str) -> anyhow::Result<Self> {
        let name = if repository == ROOT {
            change.to_owned()
        } else {
            format!("{change}@{repository}")
        };
        let repository = project.repository(repository)?;
        let mut checkout = Git::at(&repository.path);
        if repository.kind == RepositoryKind::External || !repository.path.join(".git").exists() {
            checkout.store = Some(project.state("git").join(&repository.id));
        }
        Ok(Self {
            folder: project.state("sandboxes").join(name),
            own: project.state("changes").join(change),
            repository,
            checkout,
        })
    }

    pub fn file(&self, suffix: &str) -> PathBuf {
        self.own.join(format!("{}.{suffix}", self.repository.id))
    }

    /// For a caller that holds the change's lock, so any lock on the index is from a process that died.
    pub fn indexed(&self, git: &Git, name: &str) -> anyhow::Result<Git> {
        files::create_parent(&self.file(name))?;
        files::remove(&self.file(&format!("{name}.lock")))?;
        Ok(git.with("GIT_INDEX_FILE", self.file(name)))
    }

    pub fn git(&self) -> anyhow::Result<Git> {
        self.indexed(&Git::at(&self.folder), "index")
    }

    /// Change folders are left out, so that neither a tick nor a new proposal moves any change's base.
    pub async fn base_now(&self) -> anyhow::Result<Base> {
        self.base_without(&[]).await
    }

    pub async fn base_without(&self, folders: &[String]) -> anyhow::Result<Base> {
        if let Some(store) = self
            .checkout
            .store
            .as_ref()
            .filter(|it| !it.join("HEAD").exists())
        {
            std::fs::create_dir_all(store)?;
            Git::at(store).run(&["init", "-q", "--bare"]).await?;
        }
        let (git, head) = (
            self.indexed(&self.checkout, "checkout-index")?,
            self.checkout.head().await?,
        );
        git.run(
            &head
                .as_deref()
                .map_or(vec!["read-tree", "--empty"], |head| {
                    vec!["read-tree", "--reset", head]
                }),
        )
        .await?;
        git.stage(&unstaged(&git).await?).await?;
        let removal = [
            "--literal-pathspecs",
            "rm",
            "-r",
            "-q",
            "-f",
            "--cached",
            "--sparse",
            "--ignore-unmatch",
            "--",
            CHANGES,
        ];
        git.run(&Vec::from_iter(
            removal
                .into_iter()
                .chain(folders.iter().map(String::as_str)),
        ))
        .await?;
        let tree = git.run(&["write-tree"]).await?;
        let commit = match &head {
            Some(head) if git.run(&["rev-parse", &format!("{head}^{{tree}}")]).await? == tree => {
                head.clone()
            }
            _ => git.commit(&tree, head.as_deref()).await?,
        };
        Ok(Base { commit, tree, head })
    }

    pub async fn create(&self, base: &Base) -> anyhow::Result<()> {
        self.checkout
            .add_worktree(&self.folder, &base.commit)
            .await?;
        let git = self.git()?;
        files::remove(&self.file("index"))?;
        git.run(&["read-tree", &base.commit]).await?;
        git.unstaged().await.map(drop)
    }

    /// Makes the worktree's files those of `tree`, on top of `base`.
    pub async fn switch(&self, base: &Base, tree: &str) -> anyhow::Result<()> {
        self.git()?
            .run(&["read-tree", "--reset", "-u", tree])
            .await?;
        Git::at(&self.folder)
            .run(&["reset", "-q", &base.commit])
            .await
            .map(drop)
    }

    /// The tree at the last look, which outlives the worktree.
    pub async fn last_tree(&self) -> anyhow::Result<String> {
        anyhow::ensure!(
            self.file("index").exists(),
            "the workspace of {} has no index",
            self.repository.id
        );
        self.indexed(&self.checkout, "index")?
            .run(&["write-tree"])
            .await
    }

    /// Whether the worktree is there, and was neither half made nor half removed.
    pub fn is_whole(&self) -> bool {
        self.folder.join(".git").exists() && self.file("index").exists()
    }

    /// Ties the worktree to its repository again after the project was moved or copied.
    pub async fn reattach(&self, sandbox: &mut Sandbox) -> anyhow::Result<()> {
        if sandbox.folder != self.folder && self.is_whole() {
            let (link, common) = (
                self.folder.join(".git"),
                self.checkout.git_path("worktrees").await?,
            );
            let own = common.join(
                files::read_text(&link)?
                    .trim_end()
                    .rsplit('/')
                    .next()
                    .unwrap_or_default(),
            );
            files::write(&link, format!("gitdir: {}\n", own.display()))?;
            files::write(&own.join("gitdir"), format!("{}\n", link.display()))?;
        }
        sandbox.folder.clone_from(&self.folder);
        Ok(())
    }

    /// Work that no tree of this repository holds: in a submodule or a nested repository, or tracked though ignored.
    pub async fn stranded(&self) -> anyhow::Result<Vec<String>> {
        let git = self.git()?;
        let status = git.status("--ignore-submodules=none").await?;
        let changed = status
            .split('\0')
            .filter(|it| it.get(1..2).is_some_and(|it| it != " " && it != "D"))
            .filter_map(|it| it.get(3..));
        let mut stranded = Vec::from_iter(
            changed
                .filter(|it| {
                    self.folder
                        .join(it)
                        .symlink_metadata()
                        .is_ok_and(|it| it.is_dir())
                })
                .map(str::to_owned),
        );
        let known: BTreeMap<String, String> = git
            .files(&self.last_tree().await?)
            .await?
            .into_iter()
            .collect();
        let is_filled = |folder: PathBuf| {
            !folder.join(".git").exists()
                && folder.read_dir().is_ok_and(|mut it| it.next().is_some())
        };
        stranded.extend(
            known
                .iter()
                .filter(|(path, object)| {
                    object.starts_with("160000") && is_filled(self.folder.join(path))
                })
                .map(|it| it.0.clone()),
        );
        let forced = Git::at(&self.folder)
            .run(&[
                "ls-files",
                "-z",
                "--cached",
                "--ignored",
                "--exclude-standard",
            ])
            .await?;
        stranded.extend(
            forced
                .split_terminator('\0')
                .filter(|it| !known.contains_key(*it) && self.folder.join(it).exists())
                .map(str::to_owned),
        );
        stranded.retain(|it| !is_left_out(it));
        Ok(stranded)
    }

    pub fn stamp(&self, path: &str) -> String {
        let found = self.folder.join(path).symlink_metadata();
        found
            .map(|it| format!("{} {}.{}", it.size(), it.mtime(), it.mtime_nsec()))
            .unwrap_or_default()
    }

    pub async fn tree_now(&self, sandbox: &Sandbox) -> anyhow::Result<String> {
        if let Ok(tree) = self.update_tree(sandbox).await {
            return Ok(tree);
        }
        // `git gc` may have pruned what only the private index refers to.
        self.git()?
            .run(&["read-tree", &sandbox.base.commit])
            .await?;
        self.update_tree(sandbox).await
    }

    async fn update_tree(&self, sandbox: &Sandbox) -> anyhow::Result<String> {
        let git = self.git()?;
        let mut changed = unstaged(&git).await?;
        if changed.iter().any(|it| {
            it.path.ends_with(".gitignore") && !sandbox.by_products.contains_key(&it.path)
        }) {
            // What was taken in before it was ignored must go again.
            git.run(&["read-tree", "--reset", &sandbox.base.commit])
                .await?;
            changed = unstaged(&git).await?;
        }
        changed.retain(|it| {
            !it.is_new() || sandbox.by_products.get(&it.path) != Some(&self.stamp(&it.path))
        });
        git.stage(&changed).await?;
        git.run(&["write-tree"]).await
    }

    /// Call it after running commands, with `tree_now` before them. Files in `declared` are wanted.
    pub async fn note_by_products(
        &self,
        sandbox: &mut Sandbox,
        declared: &[&String],
    ) -> anyhow::Result<()> {
        let fresh = unstaged(&self.git()?)
            .await?
            .into_iter()
            .filter(|it| it.is_new() && !declared.contains(&&it.path));
        sandbox.by_products = fresh
            .map(|it| (it.path.clone(), self.stamp(&it.path)))
            .collect();
        Ok(())
    }

    pub fn setup_command(&self, project: &Project, folder: &Path) -> Option<String> {
        let policy = &project.policy.sandbox;
        let for_root = policy
            .setup_command
            .as_ref()
            .filter(|_| self.repository.id == ROOT);
        let install = INSTALLS
            .iter()
            .find(|(lockfile, _)| policy.install_dependencies && folder.join(lockfile).exists());
        let configured = self
            .repository
            .setup_command
            .as_ref()
            .or(for_root)
            .map(ToString::to_string);
        configured.or(install.map(|it| it.1.to_owned()))
    }

    /// Prepares `folder`, which is this worktree or another of the same repository.
    pub async fn set_up(
        &self,
        project: &Project,
        folder: &Path,
    ) -> anyhow::Result<Option<SetupFailure>> {
        let Some(command) = self.setup_command(project, folder) else {
            return Ok(None);
        };
        let (log, limit) = (
            self.file("setup.log"),
            Duration::from_millis(project.policy.sandbox.setup_timeout_ms.get() as u64),
        );
        let mut failure = None;
        for _ in 0..SETUP_ATTEMPTS {
            let ran = shell::run(
                shell::command_of(&shell::words(&command), folder),
                &log,
                limit,
            )
            .await?;
            if ran.succeeded() {
                return Ok(None);
            }
            failure = Some(SetupFailure {
                command: command.clone(),
                log: log.clone(),
                ran,
            });
        }
        Ok(failure)
    }

    /// A second worktree, for runs that must not disturb the first.
    pub fn spare_folder(&self) -> PathBuf {
        self.folder.with_file_name(format!(
            "{}+spare",
            self.folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
        ))
    }

    pub async fn remove(&self) -> anyhow::Result<()> {
        self.checkout.remove_worktree(&self.spare_folder()).await?;
        self.checkout.remove_worktree(&self.folder).await?;
        ["index", "checkout-index", "land-index"]
            .into_iter()
            .try_for_each(|name| files::remove(&self.file(name)))
    }
}
