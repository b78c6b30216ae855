//! Authenticate: the token ends here, and a [`Caller`] goes on. It comes before anything about the
//! body, so that a client without a token always learns where to get one.

use std::rc::Rc;

use super::{Exchange, Gateway, Refusal, route::Token};
use crate::{access::Caller, policy::Standing, web};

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
        caller.standing(|actor| self.route.policy.standing(&self.app.config, actor))
    }
}
