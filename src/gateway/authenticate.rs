//! Authenticate: the token ends here, and a [`Caller`] goes on. It comes before anything about the
//! body, so that a client without a token always learns where to get one.

use std::rc::Rc;

use super::{Exchange, Gateway, Refusal, route::Token};
use crate::{access::Caller, app::Route, policy::Standing, web};

pub async fn authenticate(
    gateway: &Gateway,
    token: Token<'_>,
    exchange: &mut Exchange,
) -> Result<Rc<Caller>, Box<Refusal>> {
    let token = token
        .into_header()
        .and_then(|header| web::credentials(header, "Bearer"))
        .ok_or(Refusal::NoToken)?;
    let caller =
        gateway.app.access.authenticate(token, &gateway.route.server, exchange.id.time()).await;
    let caller = Rc::new(caller.map_err(Refusal::Token)?);
    exchange.caller = Some(caller.clone());
    if !gateway.standing(&caller).admitted {
        return Err(Refusal::NotAdmitted.into());
    }
    Ok(caller)
}

impl Gateway {
    pub(super) fn standing<'c>(&self, caller: &'c Caller) -> &'c Standing {
        let (policy, config) = (&self.route.policy, &self.app.config);
        match &self.via {
            Some(via) => caller
                .standing(Some(via.position), |actor| policy.standing_as_member(config, actor)),
            None => caller.standing(None, |actor| policy.standing(config, actor)),
        }
    }

    /// The routes whose policies judge a call, each with the caller's standing there: the server's,
    /// and that of the bundle through which it is reached.
    pub(super) fn judges<'a>(
        &'a self,
        caller: &'a Caller,
    ) -> impl Iterator<Item = (&'a Route, &'a Standing)> {
        let bundle = self.via.as_ref().map(|via| &*via.bundle);
        let bundle = bundle.map(|route| {
            (route, caller.standing(None, |actor| route.policy.standing(&self.app.config, actor)))
        });
        [(&*self.route, self.standing(caller))].into_iter().chain(bundle)
    }
}
