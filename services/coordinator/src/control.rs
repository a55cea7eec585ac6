//! How other commands reach a live coordinator: a Unix socket in the run's folder, one request for
//! each connection. It needs no broker, and only those who may write the run can use it.

use crate::{Answer, Command, Opened, Waiting};
use anyhow::{Context, Result, bail};
use reroll_journal::JournalError;
use reroll_protocol::{RunFolder, decode, encode};
use std::io::{self, Read, Write};
use std::os::{fd::AsRawFd, unix::fs::MetadataExt, unix::net};
use std::{fs, net::Shutdown, path::Path, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

const SOCKET: &str = "control.sock";
/// This is large because a command may list all of a run's data files.
const REQUEST_BYTES_MAX: u64 = 64 << 20;
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Control {
    /// None if the client only asks what the run is waiting for.
    pub command: Option<Command>,
    pub client: oneshot::Sender<Answer>,
}

/// A socket's path may have only about 100 bytes, so on Linux it goes through an open descriptor.
fn at_socket<T>(folder: &RunFolder, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if !cfg!(target_os = "linux") {
        return open(&folder.0.join(SOCKET));
    }
    let handle = fs::File::open(&folder.0)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", handle.as_raw_fd()).as_ref())
}

/// Only the holder of the run's lease may listen.
pub fn listen(folder: &RunFolder) -> Result<mpsc::Receiver<Control>> {
    let path = folder.0.join(SOCKET);
    let _ = fs::remove_file(&path);
    let listener = at_socket(folder, |path| UnixListener::bind(path));
    let listener = listener.with_context(|| format!("cannot create {}", path.display()))?;
    let inode = folder.0.metadata()?.ino();
    let (controls, receiver) = mpsc::channel(16);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream, inode, controls.clone()));
        }
    });
    Ok(receiver)
}

async fn answer(mut stream: UnixStream, inode: u64, controls: mpsc::Sender<Control>) -> Result<()> {
    let mut request = Vec::new();
    (&mut stream).take(REQUEST_BYTES_MAX).read_to_end(&mut request).await?;
    let (client, answer) = oneshot::channel();
    let answer = match decode::<(u64, _)>(&request) {
        // A snapshot that is made of hard links has this very socket, and no coordinator.
        Ok((asked_about, _)) if asked_about != inode => return Ok(()),
        Ok((_, command)) => {
            let _ = controls.send(Control { command, client }).await;
            answer.await?
        }
        _ => Answer::Refused(
            "the command is past the limit of 64 MiB, or from another version".to_owned(),
        ),
    };
    Ok(stream.write_all(&encode(&answer)).await?)
}

/// Sends one request and reads its answer. None if the run has no coordinator.
fn exchange(
    folder: &RunFolder,
    command: Option<&Command>,
    timeout: Duration,
) -> Result<Option<Answer>> {
    let Ok(mut stream) = at_socket(folder, |path| net::UnixStream::connect(path)) else {
        return Ok(None);
    };
    let mut answer = Vec::new();
    let mut talk = || {
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        stream.write_all(&encode(&(folder.0.metadata()?.ino(), command)))?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_end(&mut answer)
    };
    if talk().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        bail!(
            "the coordinator of {} did not answer in {} s",
            folder.0.display(),
            timeout.as_secs()
        );
    }
    Ok(decode(&answer).ok())
}

/// What the run's coordinator waits for; None if it has none.
pub fn ask_coordinator(folder: &RunFolder) -> Result<Option<Vec<Waiting>>> {
    match exchange(folder, None, QUESTION_TIMEOUT)? {
        Some(Answer::Waiting(waiting)) => Ok(Some(waiting)),
        _ => Ok(None),
    }
}

/// Has the coordinator log the command or, if there is none, logs it. Says what happened, and
/// whether the run is live.
pub fn send_command(folder: &RunFolder, command: &Command) -> Result<(String, bool)> {
    let give_up = std::time::Instant::now() + COMMAND_TIMEOUT;
    loop {
        if let Some(answer) = exchange(folder, Some(command), COMMAND_TIMEOUT)? {
            return Ok((answer.into_message()?, true));
        }
        match Opened::existing(folder) {
            Ok(_) if matches!(command, Command::Stop) => return Ok((String::new(), false)),
            Ok(mut run) => return Ok((run.command(command.clone())?, false)),
            // A coordinator is starting, and does not listen yet.
            Err(error)
                if matches!(error.downcast_ref(), Some(JournalError::Held { .. }))
                    && std::time::Instant::now() < give_up => {}
            Err(error) => return Err(error),
        }
    }
}
