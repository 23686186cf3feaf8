//! Serving a connection over a tokio stream.
//!
//! Input is read while a write has to wait, so a client that sends everything before it reads
//! cannot deadlock.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::offload::CloseGuard;
use crate::Connection;
use crate::command::{Next, Responder, check_backlog, recycle};
use crate::sync::{Arc, Oneshot};

const READ_SIZE: usize = 16 << 10;

impl Connection {
    /// [`serve`](Self::serve) for a task: speaks RESP over any tokio stream until the connection
    /// ends, and then shuts the stream down.
    ///
    /// Needs the feature `tokio`.
    ///
    /// Commands run on the task. One that blocks, or waits for the disk, suspends the task and not
    /// the thread. So does closing a durable keyspace, if this was its last handle. Dropping the
    /// future closes the connection.
    ///
    /// # Errors
    ///
    /// If reading or writing fails, or if the client sends 1 GiB while it leaves its replies unread.
    ///
    /// # Examples
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
    /// let mut output = Vec::new();
    /// let stream = tokio::io::join(&b"SET a 1\r\nGET a\r\n"[..], &mut output);
    /// Keyspace::new().connect().serve_async(stream).await?;
    /// assert_eq!(output, b"+OK\r\n$1\r\n1\r\n");
    /// # Ok(()) }
    /// ```
    pub async fn serve_async(self, stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let close_guard = CloseGuard::of(self.keyspace());
        let mut transport = Transport {
            stream: pin!(stream),
            requests: Vec::new(),
            input_ended: false,
        };
        let answered = transport.answer(self).await;
        close_guard.finish().await?;
        answered?;
        // It fails if the client has gone, which is one of the ways to end.
        let _ = transport.stream.shutdown().await;
        Ok(())
    }
}

struct Transport<'a, S> {
    stream: Pin<&'a mut S>,
    /// Read, and not yet given to the responder.
    requests: Vec<u8>,
    input_ended: bool,
}

impl<S: AsyncRead + AsyncWrite> Transport<'_, S> {
    async fn answer(&mut self, connection: Connection) -> io::Result<()> {
        let woken = Arc::new(Oneshot::default());
        let mut responder = Responder::new(connection, woken.clone().into());
        let mut replies = Vec::new();
        loop {
            woken.take();
            let next = responder.respond(&mut replies);
            if !replies.is_empty() {
                self.send(&replies).await?;
                recycle(&mut replies);
            }
            match next {
                Next::Respond => {}
                Next::Wait => woken.wait().await,
                Next::Confirm => poll_fn(|context| responder.poll_log(context.waker())).await,
                Next::Receive if self.wait(&woken).await? => {
                    responder.receive(&self.requests);
                    recycle(&mut self.requests);
                }
                Next::Receive | Next::Close => return Ok(()),
            }
        }
    }

    async fn send(&mut self, mut replies: &[u8]) -> io::Result<()> {
        poll_fn(|context| {
            let sent = self.poll_send(context, &mut replies);
            while sent.is_pending() && !self.input_ended {
                ready!(self.poll_receive(context))?;
            }
            sent
        })
        .await
    }

    /// Waits for input or a wake-up. False at the end of input.
    async fn wait(&mut self, woken: &Oneshot<()>) -> io::Result<bool> {
        let mut wake_up = pin!(woken.wait());
        poll_fn(|context| {
            // The end goes first, or a client that has left might still be sent an element.
            if self.requests.is_empty()
                && !self.input_ended
                && self.poll_receive(context)?.is_pending()
            {
                return wake_up.as_mut().poll(context).map(|()| Ok(true));
            }
            Poll::Ready(Ok(!self.requests.is_empty()))
        })
        .await
    }

    fn poll_send(&mut self, context: &mut Context, unsent: &mut &[u8]) -> Poll<io::Result<()>> {
        while !unsent.is_empty() {
            match ready!(self.stream.as_mut().poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => *unsent = &unsent[len..],
            }
        }
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        check_backlog(self.requests.len())?;
        self.requests.reserve(READ_SIZE);
        let len = ready!(pin!(self.stream.read_buf(&mut self.requests)).poll(context))?;
        self.input_ended = len == 0;
        Poll::Ready(Ok(()))
    }
}
