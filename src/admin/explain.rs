//! How the rules and limits treat one call. It spends no budget.

use std::sync::Arc;

use anyhow::Context;

use super::Admin;
use crate::{
    app::Route,
    config::{Clause, Config, Server, did_you_mean},
    mcp::{answer::Hints, json},
    model::{
        Actor, BASE_SCOPE, Client, ClientKind, GrantType, Principal, Scopes, Target, TargetKind,
        User, member,
    },
    policy::{Arguments, Call, Explanation, Finding, Policy, Question, Verb},
};

#[derive(clap::Args)]
pub struct Inquiry {
    /// The caller, by name or email address, or client:ID for a machine
    #[arg(long)]
    pub user: String,
    /// The server [default: the only one]
    #[arg(long)]
    pub server: Option<String>,
    #[command(flatten)]
    pub subject: Subject,
    /// The call's arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    pub args: Option<String>,
    /// The client's id [default: any that the server accepts]
    #[arg(long)]
    pub client: Option<String>,
    /// The token's scopes, with spaces between [default: all]
    #[arg(long)]
    pub scope: Option<String>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Subject {
    /// Calling this tool
    #[arg(long)]
    pub tool: Option<String>,
    /// Getting this prompt
    #[arg(long)]
    pub prompt: Option<String>,
    /// Reading this resource
    #[arg(long, value_name = "URI")]
    pub resource: Option<String>,
    /// Calling a method that names none of those
    #[arg(long)]
    pub method: Option<String>,
}

impl Subject {
    pub fn call<'a>(&'a self, arguments: Option<&'a str>) -> anyhow::Result<Call<'a>> {
        let names = TargetKind::ALL.into_iter().zip([&self.tool, &self.prompt, &self.resource]);
        let targets: Vec<_> = names
            .filter_map(|(kind, name)| Some(Target { kind, name: name.as_deref()? }))
            .collect();
        let arguments = Arguments::Given(arguments);
        match (&targets[..], &self.method) {
            ([target], None) => Ok(Call { arguments, ..Call::using(*target) }),
            ([], Some(method)) => Ok(Call { verb: Verb::of(method), target: None, arguments }),
            _ => anyhow::bail!("give exactly one of `tool`, `prompt`, `resource` and `method`"),
        }
    }
}

#[derive(Default)]
pub struct Answer {
    /// What is taken for the tool's annotations, if a rule reads them.
    pub hints: Option<Hints>,
    pub findings: Vec<Line>,
    /// Why the call is refused, if it is.
    pub refusal: Option<String>,
}

/// What one rule or limit makes of the call.
pub struct Line {
    pub server: String,
    pub kind: &'static str,
    pub name: String,
    pub place: String,
    pub result: String,
}

impl Inquiry {
    /// `hints_of` is asked for a tool's annotations only if a rule reads them and no pin has them.
    pub async fn answer(
        &self,
        admin: &Admin,
        routes: &[Arc<Route>],
        hints_of: impl AsyncFnOnce(&Arc<Route>, &str, Option<&User>) -> anyhow::Result<Hints>,
    ) -> anyhow::Result<Answer> {
        let config = &*admin.config;
        let route_to = |server: &Server| {
            routes
                .iter()
                .find(|route| route.server.name == server.name)
                .context("there is no such server")
        };
        let route = route_to(named_server(config, self.server.as_deref())?)?;
        let principal = match self.user.strip_prefix(Principal::MACHINE_PREFIX) {
            Some(id) => Principal::machine(id),
            None => Principal::person(admin.user(&self.user).await?),
        };
        if let Some(Err(barrier)) = principal.user().map(|user| config.lets_in(user)) {
            return Ok(Answer { refusal: Some(barrier.to_string()), ..Answer::default() });
        }
        let (actor, any_client) = actor(config, principal, self.client.as_deref())?;
        let scope =
            self.scope.clone().unwrap_or_else(|| widest_scope(config, &route.policy, &actor));
        let call = self.subject.call(self.args.as_deref())?;
        let question =
            Question { actor: &actor, any_client, is_member: false, scope: &scope, call };

        let (member, mut steps) =
            (member_of(config, &route.server, call)?, vec![(route, question)]);
        if let Some((member, name)) = &member {
            steps.push((route_to(member)?, as_member(question, name)));
        }
        let (owner, last) = steps[steps.len() - 1];
        let is_read =
            steps.iter().any(|(route, question)| route.policy.needs_hints(config, question));
        let hints = match (last.call.tool().filter(|_| is_read), &owner.pins) {
            (Some(tool), Some(pins)) => {
                Some(pins.pin(TargetKind::Tool, tool).map(|pin| pin.hints).unwrap_or_default())
            }
            (Some(tool), None) => Some(
                hints_of(owner, tool, actor.principal.user())
                    .await
                    .context("a rule reads the tool's annotations")?,
            ),
            (None, _) => None,
        };
        let mut answer = Answer { hints, ..Answer::default() };
        for (route, question) in steps {
            let explanation = route.policy.explain(config, &question, hints.unwrap_or_default());
            answer.findings.extend(lines(&route.server, &explanation));
            answer.refusal = explanation.refusal;
            if answer.refusal.is_some() {
                break;
            }
        }
        Ok(answer)
    }
}

fn lines(server: &Server, explanation: &Explanation<'_>) -> Vec<Line> {
    let line = |kind, clause: &Clause, text: String| Line {
        server: server.name.clone(),
        kind,
        name: clause.name.clone(),
        place: clause.place.to_string(),
        result: text + if clause.is_enforced() { "" } else { " (observe only)" },
    };
    let rules = explanation.rules.iter().map(|(rule, finding)| {
        let text = match (finding, &rule.scope) {
            (Finding::Holds, Some(scope)) => format!("holds with the scope {scope}"),
            (Finding::Holds, None) => "holds".into(),
            _ => format!("refuses: {}", finding.describe(rule)),
        };
        line("rule", &rule.clause, text)
    });
    rules
        .chain(
            explanation.limits.iter().map(|limit| line("limit", &limit.clause, limit.to_string())),
        )
        .collect()
}

/// The member of a bundle that a call is for, and the name that it knows.
pub fn member_of<'a>(
    config: &'a Config,
    server: &Server,
    call: Call<'_>,
) -> anyhow::Result<Option<(&'a Arc<Server>, String)>> {
    let Some(target) = call.target.filter(|_| !server.members().is_empty()) else {
        return Ok(None);
    };
    let split = member::split(Some(target.kind), target.name)
        .filter(|(name, _)| server.members().iter().any(|member| member == name));
    let found = split.and_then(|(name, inner)| Some((config.server(name)?, inner)));
    let example = member::qualify(&server.members()[0], Some(target.kind), target.name);
    found
        .map(Some)
        .with_context(|| format!("in a bundle a name begins with its member's, as in `{example}`"))
}

pub fn as_member<'a>(question: Question<'a>, name: &'a str) -> Question<'a> {
    let target = question.call.target.map(|target| Target { name, ..target });
    Question { is_member: true, call: Call { target, ..question.call }, ..question }
}

pub fn named_server<'a>(config: &'a Config, name: Option<&str>) -> anyhow::Result<&'a Arc<Server>> {
    let Some(name) = name else {
        return config.default_server().context("there are several servers; name one");
    };
    let names = config.servers.iter().map(|server| server.name.as_str());
    config
        .server(name)
        .with_context(|| format!("there is no server `{name}`{}", did_you_mean(name, names)))
}

/// The actor, and whether any client will do. A machine is its own client.
pub fn actor(
    config: &Config,
    principal: Principal,
    client_id: Option<&str>,
) -> anyhow::Result<(Actor, bool)> {
    let machine = principal.key().strip_prefix(Principal::MACHINE_PREFIX);
    if let Some(id) = machine {
        let is_machine = config
            .clients
            .get(id)
            .is_some_and(|client| client.grants().contains(&GrantType::ClientCredentials));
        anyhow::ensure!(is_machine, "no client {id} has the `client_credentials` grant");
    }
    let client_id = machine.or(client_id).map(str::to_owned);
    let client_kind = match client_id.as_deref() {
        Some(Client::PERSONAL) => ClientKind::Personal,
        Some(id) if config.clients.contains_key(id) => ClientKind::Configured,
        Some(id) if id.starts_with("https://") => ClientKind::Document,
        _ => ClientKind::Registered,
    };
    let any_client = client_id.is_none();
    Ok((Actor { principal, client_id: client_id.unwrap_or_default(), client_kind }, any_client))
}

/// All that a token of this actor could have.
pub fn widest_scope(config: &Config, policy: &Policy, actor: &Actor) -> String {
    match config.clients.get(&actor.client_id).filter(|_| actor.principal.user().is_none()) {
        Some(machine) => machine
            .scopes
            .iter()
            .map(String::as_str)
            .chain([BASE_SCOPE])
            .collect::<Scopes>()
            .to_string(),
        None => policy.scopes().to_string(),
    }
}

pub fn json_object(text: &str) -> Result<String, String> {
    json::validate(text.as_bytes()).map_err(|error| error.to_string())?;
    Some(text.trim().to_owned())
        .filter(|text| text.starts_with('{'))
        .ok_or("it must be a JSON object".into())
}
