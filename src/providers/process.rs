//! Runs a program on some input. It and all its children end when the caller stops waiting.

use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

const MOST_OUTPUT_BYTES: u64 = 32 << 20;

pub struct Finished {
    pub succeeded: bool,
    pub output: String,
    pub errors: String,
}

struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// A program in a process group of its own, which ends when this is dropped.
pub struct Running {
    pub child: Child,
    group: Option<Group>,
}

impl Running {
    pub fn start(mut command: Command) -> std::io::Result<Self> {
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let group = child.id().map(|id| Group(Pid::from_raw(id as i32)));
        Ok(Self { child, group })
    }

    pub async fn wait(mut self) -> std::io::Result<ExitStatus> {
        let status = self.child.wait().await;
        // What it left running would keep its pipes open.
        drop(self.group);
        status
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

pub async fn run(mut command: Command, input: &[u8]) -> std::io::Result<Finished> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut running = Running::start(command)?;
    let child = &mut running.child;
    let (stdin, output, errors) = (
        child.stdin.take(),
        read_all(child.stdout.take()),
        read_all(child.stderr.take()),
    );
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A program that fails at once closes its input, and its own message is the better one.
            let _ = stdin.write_all(input).await;
        }
    };
    let ((), output, errors, status) = tokio::join!(feed, output, errors, running.wait());
    Ok(Finished {
        succeeded: status?.success(),
        output,
        errors,
    })
}
