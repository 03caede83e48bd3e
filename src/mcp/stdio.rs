//! MCP over standard input and output, one message a line.
//!
//! The library's own transport drops a line that it cannot read, which leaves the client waiting.
//! This one answers it, and finishes the calls in hand when input ends.

use std::collections::HashSet;
use std::io::{self, BufRead, Read, Write};

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::{Server, wire};

pub async fn serve(server: Server, most_bytes: usize) -> anyhow::Result<()> {
    let (sender, incoming) = mpsc::channel(16);
    // A thread of its own, since a blocked read would keep the runtime from ending.
    std::thread::spawn(move || read_lines(&sender, most_bytes));
    match server
        .serve(Lines {
            incoming,
            unanswered: watch::Sender::default(),
        })
        .await
    {
        Ok(running) => Ok(running.waiting().await.map(drop)?),
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(_) => anyhow::bail!("the client did not start with a valid MCP request"),
    }
}

fn write_line(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let mut output = io::stdout().lock();
    output.write_all(&line)?;
    output.flush()
}

fn read_lines(sender: &mpsc::Sender<ClientJsonRpcMessage>, most_bytes: usize) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if (&mut input)
            .take(most_bytes as u64 + 1)
            .read_until(b'\n', &mut line)?
            == 0
        {
            return Ok(());
        }
        if line.len() > most_bytes && !line.ends_with(b"\n") {
            let id = wire::id_of(line.chain(RestOfLine(&mut input)));
            input.skip_until(b'\n')?;
            write_line(&wire::error(
                id,
                wire::INVALID_REQUEST,
                &wire::too_large(most_bytes),
            ))?;
            continue;
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        match wire::screen(&line).map(|json| (ClientJsonRpcMessage::deserialize(&json), json)) {
            Ok((Ok(message), _)) => sender.blocking_send(message).map_err(io::Error::other)?,
            Ok((Err(_), json)) if json.get("id").is_none() => {}
            Ok((Err(_), json)) => write_line(&wire::error(
                json["id"].clone(),
                wire::INVALID_REQUEST,
                "This is not a JSON-RPC 2.0 request",
            ))?,
            Err(refusal) => write_line(&refusal)?,
        }
    }
}

/// Reads up to the next newline, and leaves that unread.
struct RestOfLine<R>(R);

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let ready = self.0.fill_buf()?.iter().take(target.len());
        let count = ready.take_while(|byte| **byte != b'\n').count();
        self.0.read(&mut target[..count])
    }
}

struct Lines {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    unanswered: watch::Sender<HashSet<RequestId>>,
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let unanswered = self.unanswered.clone();
        let answers = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            JsonRpcMessage::Error(error) => error.id.clone(),
            _ => None,
        };
        async move {
            let written = tokio::task::spawn_blocking(move || write_line(&message)).await?;
            unanswered.send_if_modified(|ids| answers.is_some_and(|id| ids.remove(&id)));
            written
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let Some(message) = self.incoming.recv().await else {
            let _ = self
                .unanswered
                .subscribe()
                .wait_for(HashSet::is_empty)
                .await;
            return None;
        };
        self.unanswered.send_if_modified(|ids| match &message {
            JsonRpcMessage::Request(request) => {
                request.request.method() == "tools/call" && ids.insert(request.id.clone())
            }
            JsonRpcMessage::Notification(notice) => match &notice.notification {
                ClientNotification::CancelledNotification(cancel) => cancel
                    .params
                    .request_id
                    .as_ref()
                    .is_some_and(|id| ids.remove(id)),
                _ => false,
            },
            _ => false,
        });
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
