//! Reading in the trail how far a person's last attempt to connect got.

use std::time::Duration;

use super::{Fault, Finding, fault};
use crate::{
    admin::Admin,
    audit::Query,
    cli::output::moment,
    model::{Event, Kind, Outcome, Time},
};

/// How far back to look for a failure that came before anyone knew whose it was.
const LATELY: Duration = Duration::from_hours(1);
/// Signing out, an administrator's acts and the like are no steps of connecting.
const ASIDE: [&str; 8] = [
    "sign out",
    "revoke",
    "introspect",
    "disconnect",
    "(end session)",
    "(open stream)",
    "recheck",
    "account",
];

pub async fn trace(admin: &Admin, who: &str) -> anyhow::Result<Vec<Finding>> {
    let (store, user) = (&admin.store, admin.user(who).await.ok());
    let newest = async |query: Query, count| {
        query.newest(store, store.latest_audit_block().await?, count).await
    };
    let name = admin.name_in_trail(Some(who.to_owned())).await;
    let mut events = newest(Query { user: name, ..Query::default() }, 200).await?;
    events.retain(|event| {
        !matches!(event.kind, Kind::Admin | Kind::Pin)
            && !event.method.as_deref().is_some_and(|act| ASIDE.contains(&act))
    });

    let mut findings = Vec::new();
    if let Some(Err(barrier)) = user.as_ref().map(|user| admin.config.lets_in(user)) {
        let fix = "See `mcpgate user list`; enable them, or change the provider's `allow`.";
        findings.push(Finding::of(who, Err(fault(barrier, fix))));
    }
    let Some(last) = events.last() else {
        let cause = if user.is_some() {
            "they have not signed in, as far back as the trail goes"
        } else {
            "nobody of that name has signed in"
        };
        findings.push(Finding::of(
            who,
            Err(fault(cause, "Run `mcpgate doctor`, and check the URL in their client.")),
        ));
        findings.extend(unowned(admin, Time::now() - LATELY).await?);
        return Ok(findings);
    };
    let through =
        last.client.as_ref().map(|client| format!(" through {client}")).unwrap_or_default();
    let at = last.server.as_ref().map(|server| format!(" to {server}")).unwrap_or_default();
    let outcome = stage(last);
    let has_stalled = outcome.is_err() && last.outcome == Outcome::Ok;
    findings.push(Finding::of(
        format!("{who}{through}{at}, {} (request {})", moment(last.time), last.request_id),
        outcome,
    ));
    if has_stalled {
        findings.extend(unowned(admin, last.time).await?);
    }
    Ok(findings)
}

fn stage(last: &Event<'_>) -> Result<String, Fault> {
    let (act, reason) =
        (last.method.as_deref().unwrap_or("a request"), last.reason.as_deref().unwrap_or_default());
    let failed = |what: &str, fix| Err(fault(format!("{what}: {reason}"), fix));
    match (last.kind, last.outcome) {
        (Kind::Call, Outcome::Ok | Outcome::Cancelled) => {
            Ok(format!("connected; the last call, {act}, went through"))
        }
        (Kind::Call, Outcome::Error) => {
            Ok(format!("connected; the last call, {act}, reached the server: {reason}"))
        }
        (Kind::Call, Outcome::Limited) => {
            failed("connected, but over a limit", "Wait, or raise the limit.")
        }
        (Kind::Call, Outcome::Denied) => failed(
            &format!("connected, but {act} was refused"),
            "See `mcpgate explain` for that call.",
        ),
        (Kind::Call, Outcome::Failed) => {
            failed("connected, but the call failed", "Run `mcpgate doctor`.")
        }
        (Kind::Call, _) => failed(
            "connected, but the request was not valid",
            "Update the client, and run `mcpgate doctor` to rule out a proxy.",
        ),
        (Kind::Token, Outcome::Ok) => Err(fault(
            "token issued, never used",
            "The client has the token and sends no call with it, or a proxy drops Authorization. Run `mcpgate doctor`, and check the server's URL in the client.",
        )),
        (Kind::Token, _) => failed(
            "the token request was refused",
            "Have them remove the server from their client and add it again.",
        ),
        (Kind::Consent, Outcome::Ok) if last.grant.is_some() => Err(fault(
            "access allowed, but the code was never exchanged for a token",
            "The browser did not get back to the client, or the client cannot reach /token. Try again on the machine that runs the client.",
        )),
        (Kind::Consent, Outcome::Ok) => Err(fault(
            "allowed, but connecting their own account at the server was not finished",
            "Have them connect it at /account, and try again.",
        )),
        (Kind::Consent, _) => failed(
            "signed in, but access was not given",
            "If they did not choose that, see the server's `allow` and `clients`.",
        ),
        (_, Outcome::Ok) if !reason.is_empty() => failed(
            "the sign-in was not finished",
            "Have them give the code; if the app is lost, run `mcpgate user reset-totp`.",
        ),
        (_, Outcome::Ok) => Err(fault(
            "signed in, but no application was allowed since",
            "Have them connect from their client, and press Allow.",
        )),
        _ => failed(
            "the sign-in failed",
            "For a local user, `mcpgate user reset` gives a link to a new password.",
        ),
    }
}

/// The latest failures since then that name no user, any of which may be theirs.
async fn unowned(admin: &Admin, since: Time) -> anyhow::Result<Vec<Finding>> {
    let (mut findings, last_block) = (Vec::new(), admin.store.latest_audit_block().await?);
    for kind in [Kind::Client, Kind::Consent, Kind::Signin, Kind::Token, Kind::Call] {
        let query = Query {
            kind: Some(kind),
            since: Some(since),
            outcome: (kind == Kind::Call).then_some(Outcome::Unauthenticated),
            ..Query::default()
        };
        let events = query.newest(&admin.store, last_block, 200).await?;
        if let Some(event) =
            events.iter().rfind(|event| event.user.is_none() && event.outcome != Outcome::Ok)
        {
            let (act, reason) = (
                event.method.as_deref().unwrap_or("a call"),
                event.reason.as_deref().unwrap_or_default(),
            );
            let client =
                event.client.as_ref().map(|client| format!(" of {client}")).unwrap_or_default();
            findings.push(Finding::warning(
                format!("perhaps theirs, {}", moment(event.time)),
                fault(format!("{act}{client} failed: {reason}"), ""),
            ));
        }
    }
    Ok(findings)
}
