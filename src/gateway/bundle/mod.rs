//! Bundles: several servers at one URL. A request that names something is resolved to its member
//! before anything is decided, and then goes down the pipeline as that member's. Any other is put
//! to every member, each time through that member's own checks.

mod gather;
mod inner;
mod names;
mod streams;

use std::{borrow::Cow, rc::Rc, sync::Arc};

use futures_util::future::join_all;

pub use gather::gather;
pub use names::{may_have_names, qualify_message};

use super::{Exchange, Gateway, Refusal, parse::Parsed};
use crate::{
    access::Caller,
    app::Route,
    mcp::{Method, apps},
    model::{Target, TargetKind, member},
    web::BodyError,
};

/// The bundle through which a server is reached.
pub struct Via {
    pub bundle: Arc<Route>,
    /// Among its members.
    pub position: usize,
}

impl Gateway {
    pub(super) fn is_bundle(&self) -> bool {
        !self.members.is_empty()
    }

    /// What the client calls something that the server calls `name`.
    pub(super) fn outer_name(&self, kind: Option<TargetKind>, name: &str) -> String {
        match self.via {
            Some(_) => member::qualify(&self.route.server.name, kind, name),
            None => name.to_owned(),
        }
    }

    /// What a bundle's rules know a target by. A resource keeps the URI that says what it is.
    pub(super) fn name_in_bundle<'a>(&self, target: Target<'a>) -> Cow<'a, str> {
        match target.kind {
            TargetKind::Resource => target.name.into(),
            kind => self.outer_name(Some(kind), target.name).into(),
        }
    }

    fn members_for<'a>(&'a self, caller: &'a Caller) -> impl Iterator<Item = &'a Rc<Self>> {
        self.members.iter().filter(|member| member.standing(caller).admitted)
    }
}

/// The gateway that is to judge the request, which is given the name that its server knows.
pub async fn resolve<'g>(
    gateway: &'g Rc<Gateway>,
    caller: &Caller,
    parsed: &mut Parsed<'_>,
    exchange: &mut Exchange,
) -> Result<&'g Rc<Gateway>, Box<Refusal>> {
    let Some((kind, name)) = parsed.message.subject().filter(|_| gateway.is_bundle()) else {
        return Ok(gateway);
    };
    let unknown = |name: &str, cause| match kind {
        Some(kind) => Refusal::Unknown(kind, name.to_owned(), cause),
        None => Refusal::UnknownTask,
    };
    let named = member::split(kind, name).and_then(|(member, inner)| {
        Some((
            gateway.members.iter().find(|candidate| candidate.route.server.name == member)?,
            inner,
        ))
    });
    let (member, inner) = match named {
        Some(named) => named,
        None => match Box::pin(find_owners(gateway, caller, parsed, exchange)).await?[..] {
            [member] => (member, name.to_owned()),
            [] => return Err(unknown(name, "it names no member of the bundle").into()),
            _ => return Err(Refusal::SeveralMembers.into()),
        },
    };
    exchange.is_unqualified = inner == name;
    exchange.gateway = member.clone();
    exchange.target = kind.map(|kind| (kind, inner.clone()));
    if !member.standing(caller).admitted {
        return Err(unknown(&inner, "not in the member's `allow` or `clients`").into());
    }
    if parsed.body.len() > member.route.server.max_request {
        return Err(Refusal::Body(BodyError::TooLarge(member.route.server.max_request)).into());
    }
    parsed.message.rename(inner);
    Ok(member)
}

/// An App knows its tools and resources by their own names, since nobody can rewrite its code.
async fn find_owners<'g>(
    gateway: &'g Gateway,
    caller: &Caller,
    parsed: &Parsed<'_>,
    exchange: &Exchange,
) -> Result<Vec<&'g Rc<Gateway>>, Box<Refusal>> {
    let (Some(Method::CallTool | Method::ReadResource), Some(target)) =
        (parsed.message.known, parsed.message.targets().next())
    else {
        return Ok(Vec::new());
    };
    let session = gateway.session_of(caller, parsed)?;
    let owns = async |member: &Rc<Gateway>| {
        let tools = member.route.backend.catalogue(TargetKind::Tool);
        if target.kind == TargetKind::Resource && !apps::is_template(target.name) {
            return gather::lists_resource(member, parsed, exchange, target.name).await;
        }
        // A member that is slow or down is judged by what it said last.
        _ = tokio::time::timeout(
            gateway.route.server.timeout,
            member.learn_tools(caller, parsed, session.as_deref()),
        )
        .await;
        match target {
            Target { kind: TargetKind::Tool, name } => {
                let is_for_apps = tools.known(name).filter(|tool| !tool.ui.hidden_from_apps);
                is_for_apps.is_some_and(|tool| {
                    (tool.ui.hidden_from_model || tools.has_apps())
                        && member.shows(caller, target, tool.hints)
                }) && !member.strips_apps()
            }
            _ => !tools.linking_to(target).is_empty(),
        }
    };
    let members = gateway.members.iter().filter(|member| member.standing(caller).admitted);
    let verdicts = join_all(members.map(async |member| owns(member).await.then_some(member))).await;
    Ok(verdicts.into_iter().flatten().collect())
}
