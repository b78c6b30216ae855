//! What goes on in the background.

use std::{sync::Arc, time::Duration};

use futures_util::future::{OptionFuture, join_all};

use crate::{
    app::{App, Current, Route},
    model::Time,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(500);
const QUOTA_IDLE: Duration = Duration::from_mins(5);

/// Runs for as long as the gateway does.
pub async fn run(current: &Current) {
    let latest = || current.borrow().clone();
    let (redis, telemetry) = (latest().redis.clone(), latest().telemetry.clone());
    let exporting =
        telemetry.tracer.as_ref().map(|tracer| tracer.keep_exporting(|| latest().outbound.clone()));
    let tending = async {
        let mut current = current.clone();
        loop {
            let app = current.borrow_and_update().clone();
            actix_web::rt::spawn(tend(app, current.clone()));
            if current.changed().await.is_err() {
                return;
            }
        }
    };
    tokio::join!(
        tending,
        async {
            loop {
                tokio::time::sleep(sweep(latest()).await).await
            }
        },
        async {
            loop {
                sweep_backends(latest()).await;
                tokio::time::sleep(TICK).await
            }
        },
        OptionFuture::from(redis.as_ref().map(|redis| redis.watch())),
        OptionFuture::from(exporting),
    );
}

/// Looks after one app until its last call has ended, since those must still hear of revocations.
async fn tend(app: Arc<App>, mut current: Current) {
    let latest = current.clone();
    let rechecking =
        app.providers.keep_rechecking(&app.trail, || Arc::ptr_eq(&latest.borrow(), &app));
    let noting = async {
        loop {
            tokio::time::sleep(TICK).await;
            app.access.note_uses().await
        }
    };
    let retiring = async {
        let next = current.wait_for(|next| !Arc::ptr_eq(next, &app)).await.map(|next| next.clone());
        if let Ok(retirements) =
            next.map(|next| Vec::from_iter(app.routes.iter().map(|route| retire(route, &next))))
        {
            join_all(retirements).await;
        }
        while Arc::strong_count(&app) > 1 {
            tokio::time::sleep(TICK).await;
        }
    };
    tokio::select! {
            () = app.access.watch_store() => {}
    () = noting => {}
            _ = async { tokio::join!(rechecking, retiring) } => {}
        }
}

/// Ends the listeners whose terms have changed, and then the processes that `next` has no use for.
fn retire<'a>(route: &'a Arc<Route>, next: &App) -> impl Future<Output = ()> + use<'a> {
    let successor = next.route(&route.server.name);
    if !successor.is_some_and(|next| next.is_superseded.same_channel(&route.is_superseded)) {
        route.is_superseded.send_replace(true);
    }
    let is_kept = successor.is_some_and(|next| Arc::ptr_eq(&next.backend, &route.backend));
    async move {
        if !is_kept {
            route.backend.wait_until_unused().await;
            route.backend.stop().await;
        }
    }
}

/// Deletes what has expired, and says when to do so again.
async fn sweep(app: Arc<App>) -> Duration {
    let (now, unused_ttl) = (Time::now(), app.config.registration.unused_ttl.get());
    app.meters.sweep();
    let sweeping = async {
        // A minute late, so that a clock that is a little off brings no used value back.
        app.store.sweep(now - SWEEP_INTERVAL).await?;
        app.store.prune_clients(now - unused_ttl, i64::from(i32::MAX)).await?;
        app.quotas.release_idle(now - QUOTA_IDLE).await
    };
    if let Err(error) = sweeping.await {
        tracing::warn!(%error, "cannot sweep expired rows");
    }
    SWEEP_INTERVAL.min(unused_ttl)
}

/// Ends the processes and sessions that are idle, or whose user has lost their access.
async fn sweep_backends(app: Arc<App>) {
    for route in &app.routes {
        route.backend.sweep(async |grant| !app.access.has_lapsed(grant, &route.server).await).await;
    }
}
