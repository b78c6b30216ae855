//! One line of the audit trail. Its JSON is a stored format: add fields, never rename them.

use std::{borrow::Cow, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Id, RequestId, Time, User};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event<'a> {
    /// When the request began.
    pub time: Time,
    pub request_id: RequestId,
    pub kind: Kind,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Cow<'a, str>>,
    /// What a provider calls the user, whose name here is only their subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Cow<'a, str>>,
    /// The bundle through which the server was reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Cow<'a, str>>,
    /// The MCP method of a call; for other kinds, the act.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Cow<'a, str>>,
    /// The tool, prompt or resource; for an administrative act, what it was done to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    /// The rule or limit that refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Cow<'a, str>>,
    /// The rules and limits in `observe` mode that would have refused.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub observed: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Cow<'a, serde_json::Value>>,
}

impl<'a> Event<'a> {
    pub fn new(request_id: RequestId, kind: Kind) -> Self {
        Self {
            time: request_id.time(),
            request_id,
            kind,
            outcome: Outcome::Ok,
            user: None,
            login: None,
            client: None,
            grant: None,
            server: None,
            bundle: None,
            method: None,
            name: None,
            reason: None,
            rule: None,
            observed: Cow::Borrowed(&[]),
            duration_us: None,
            address: None,
            arguments: None,
        }
    }

    pub fn set_user(&mut self, user: &User) {
        (self.user, self.login) =
            (Some(user.name.clone().into()), user.login.clone().map(Cow::from));
    }

    pub fn refuse(&mut self, outcome: Outcome, reason: impl Into<Cow<'a, str>>) {
        self.outcome = outcome;
        self.reason = Some(reason.into());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A request to an MCP server
    Call,
    /// A sign-in or a sign-out
    Signin,
    /// An authorization request, and the person's answer
    Consent,
    /// A token issued, refreshed, revoked or inspected
    Token,
    /// A client registering, or changing its registration
    Client,
    /// Something withheld because it is not as pinned
    Pin,
    /// An administrative act
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It went through
    Ok,
    /// It went through, and the server answered with an error
    Error,
    /// It went through, and ended before the answer did
    Cancelled,
    /// A rule, a scope, `allow` or the person said no
    Denied,
    /// It was over a limit
    Limited,
    /// The token, password or secret was missing or wrong
    Unauthenticated,
    /// The request was malformed
    Invalid,
    /// The server or the store could not be reached
    Failed,
}

impl Kind {
    pub fn name(self) -> &'static str {
        serde_variant::to_variant_name(&self).unwrap_or_default()
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        serde_variant::to_variant_name(&self).unwrap_or_default()
    }
}
