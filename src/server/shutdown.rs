//! Stopping without failing a call, also behind a balancer that never asks `/readyz`.

use std::{io, net::TcpListener, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use crate::app::Current;

/// For a connection that has just been accepted to send its request.
const LAST_ARRIVALS: Duration = Duration::from_millis(500);

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    /// The handlers are in place when this returns.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Returns whether it was Ctrl-C.
    async fn next(&mut self) -> bool {
        tokio::select! {
            _ = self.interrupt.recv() => true,
            _ = self.terminate.recv() => false,
        }
    }
}

/// Resolves when the listener is to close. Ctrl-C and a second signal skip the delay.
pub async fn drain(
    mut signals: Signals,
    current: Current,
    listener: TcpListener,
    stopping: watch::Sender<bool>,
) {
    let is_hurried = signals.next().await;
    tracing::info!("shutting down");
    current.borrow().is_draining.store(true, Relaxed);
    let delay = current.borrow().config.drain_delay;
    if !is_hurried && !delay.is_zero() && tokio::time::timeout(delay, signals.next()).await.is_err()
    {
        match ignore_new_connections(&listener) {
            Ok(()) => tokio::time::sleep(LAST_ARRIVALS).await,
            Err(error) => tracing::debug!(%error, "cannot close the listener gently"),
        }
    }
    stopping.send_replace(true);
}

/// Closing a listener resets the connections in its queue, and a proxy does not repeat a POST that
/// it may have sent. A connection that never began is refused later, and goes to the next replica.
#[cfg(target_os = "linux")]
fn ignore_new_connections(listener: &TcpListener) -> io::Result<()> {
    use socket2::{SockFilter, SockRef};
    let drop_syn = [
        SockFilter::new(0x30, 0, 0, 13),       // Load the TCP flags.
        SockFilter::new(0x45, 0, 1, 0x02),     // If SYN is set,
        SockFilter::new(0x06, 0, 0, 0),        // drop the packet,
        SockFilter::new(0x06, 0, 0, u32::MAX), // and otherwise keep it.
    ];
    SockRef::from(listener).attach_filter(&drop_syn)
}

#[cfg(not(target_os = "linux"))]
fn ignore_new_connections(_: &TcpListener) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
