//! Runs a program on some input. It and all its children end when the caller stops waiting.

use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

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
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    let mut child = command.spawn()?;
    let group = child.id().map(|id| Group(Pid::from_raw(id as i32)));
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
    let end = async {
        let status = child.wait().await;
        // What it left running would keep its pipes open.
        drop(group);
        status
    };
    let ((), output, errors, status) = tokio::join!(feed, output, errors, end);
    Ok(Finished {
        succeeded: status?.success(),
        output,
        errors,
    })
}
