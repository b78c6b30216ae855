//! One worker thread's gateways. They are made anew at each reload, so that a call finds its own
//! without touching anything that workers share.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use tokio::sync::watch;

use super::{Gateway, bundle::Via};
use crate::{
    app::{App, Current, Route},
    limits::SharedRates,
};

pub struct Worker {
    by_path: RefCell<HashMap<String, Rc<Gateway>>>,
    shared_rates: Option<Rc<SharedRates>>,
    stopping: watch::Receiver<bool>,
}

impl Worker {
    /// Call this on the worker's thread. `stopping` turns true at shutdown.
    pub fn start(mut current: Current, stopping: watch::Receiver<bool>) -> Rc<Self> {
        let app = current.borrow_and_update().clone();
        let shared_rates = app.redis.clone().map(|redis| Rc::new(SharedRates::new(redis)));
        let worker = Rc::new(Self { by_path: RefCell::default(), shared_rates, stopping });
        worker.take_up(&app);
        let following = worker.clone();
        actix_web::rt::spawn(async move {
            while current.changed().await.is_ok() {
                following.take_up(&current.borrow_and_update().clone());
            }
        });
        worker
    }

    /// Escapes are not decoded: a proxy in front may have judged the path as it is written.
    pub fn gateway_at(&self, path: &str) -> Option<Rc<Gateway>> {
        self.by_path.borrow().get(path.strip_suffix('/').unwrap_or(path)).cloned()
    }

    fn take_up(&self, app: &Arc<App>) {
        let pools: HashMap<_, _> =
            app.routes.iter().map(|route| (&route.server.name, route.connector.pool())).collect();
        let gateway_to = |route: &Arc<Route>, via, members| {
            Rc::new(Gateway {
                app: app.clone(),
                route: route.clone(),
                pool: pools[&route.server.name].clone(),
                _backend: route.backend.in_use(),
                shared_rates: self.shared_rates.clone(),
                tally: app.telemetry.metrics.as_ref().map(|all| all.tally(&route.server.name)),
                stopping: self.stopping.clone(),
                complained_at: Cell::default(),
                long_names: RefCell::default(),
                via,
                members,
            })
        };
        let served = app.routes.iter().filter(|route| route.server.is_served()).map(|route| {
            let members =
                route.server.members().iter().filter_map(|name| app.route(name)).enumerate();
            let via = |position| Some(Via { bundle: route.clone(), position });
            let members =
                members.map(|(position, member)| gateway_to(member, via(position), Vec::new()));
            (route.server.path.clone(), gateway_to(route, None, members.collect()))
        });
        self.by_path.replace(served.collect());
    }
}
