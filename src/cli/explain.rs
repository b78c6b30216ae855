//! `mcpgate explain`.

use std::sync::Arc;

use anyhow::Context;
use clap::Args;

use super::{
    Files,
    admin::Admin,
    output::{Table, say},
    reach::Reach,
};
use crate::{
    config::{Clause, Config, Server, did_you_mean},
    mcp::{answer::Hints, json},
    model::{
        Actor, BASE_SCOPE, Client, ClientKind, GrantType, Principal, Scopes, Target, TargetKind,
        User, member,
    },
    policy::{Arguments, Call, Explanation, Finding, Policy, Question, Verb},
};

#[derive(Args)]
#[command(
    after_help = "Example:\n  mcpgate explain --user alice --server tracker --tool create_issue --args '{\"project\":\"ENG-1\"}'"
)]
pub struct Explain {
    /// The caller, by name or email address, or client:ID for a machine
    #[arg(long)]
    user: String,
    /// The server [default: the only one]
    #[arg(long)]
    server: Option<String>,
    #[command(flatten)]
    subject: Subject,
    /// The call's arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    args: Option<String>,
    /// The client's id [default: any that the server accepts]
    #[arg(long)]
    client: Option<String>,
    /// The token's scopes, with spaces between [default: all]
    #[arg(long)]
    scope: Option<String>,
}

#[derive(Args)]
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

impl Explain {
    /// Returns whether the call would go through.
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<bool> {
        files.load_with(files.overrides())?;
        let admin = Admin::open(files).await?;
        let (config, server) =
            (&admin.config, named_server(&admin.config, self.server.as_deref())?);
        let policy = Policy::new(config, server)?;
        let principal = match self.user.strip_prefix(Principal::MACHINE_PREFIX) {
            Some(id) => Principal::machine(id),
            None => Principal::person(admin.user(&self.user).await?),
        };
        if let Some(Err(barrier)) = principal.user().map(|user| config.lets_in(user)) {
            return Ok(say!("Denied: {barrier}.").map(|()| false)?);
        }
        let (actor, any_client) = actor(config, principal, self.client.as_deref())?;
        let scope = self.scope.unwrap_or_else(|| widest_scope(config, &policy, &actor));
        let call = self.subject.call(self.args.as_deref())?;
        let question =
            Question { actor: &actor, any_client, is_member: false, scope: &scope, call };

        let member = member_of(config, server, call)?;
        let mut steps = vec![(server, policy, question)];
        if let Some((member, name)) = &member {
            steps.push((member, Policy::new(config, member)?, as_member(question, name)));
        }
        let (owner, _, last) = &steps[steps.len() - 1];
        let is_read =
            steps.iter().any(|(_, policy, question)| policy.needs_hints(config, question));
        let hints = match last.call.tool().filter(|_| is_read) {
            Some(tool) => ask_for_hints(config, owner, tool, actor.principal.user()).await?,
            None => Hints::default(),
        };
        for (server, policy, question) in &steps {
            if steps.len() > 1 {
                say!("{}At {}:", if question.is_member { "\n" } else { "" }, server.name)?;
            }
            let explanation = policy.explain(config, question, hints);
            print(&explanation)?;
            if explanation.refusal.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }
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

async fn ask_for_hints(
    config: &Arc<Config>,
    server: &Server,
    tool: &str,
    user: Option<&User>,
) -> anyhow::Result<Hints> {
    let reach = Reach::open(config, user.map(|user| user.name.as_str())).await?;
    let route = reach.prepared.route(server);
    if let Some(pins) = &route.pins {
        return Ok(pins.pin(TargetKind::Tool, tool).map(|pin| pin.hints).unwrap_or_default());
    }
    let listed = route
        .backend
        .entry(&reach.behalf(route).await?, Target { kind: TargetKind::Tool, name: tool })
        .await;
    reach.close().await;
    let listed = listed.map_err(|error| {
        anyhow::anyhow!("a rule reads the tool's annotations, but {}", error.diagnosis())
    })?;
    let hints = listed.as_ref().map(|tool| tool.hints).unwrap_or_default();
    let source =
        if listed.is_some() { "The server says" } else { "The server does not list the tool, so" };
    say!("{source}: read_only = {}, destructive = {}\n", hints.read_only, hints.destructive)?;
    Ok(hints)
}

fn print(explanation: &Explanation<'_>) -> std::io::Result<()> {
    let row = |kind: &str, clause: &Clause, text: String| {
        let mode = if clause.is_enforced() { "" } else { " (observe only)" };
        [kind.to_owned(), clause.name.clone(), clause.place.to_string(), text + mode]
    };
    let rules = explanation.rules.iter().map(|(rule, finding)| {
        let text = match (finding, &rule.scope) {
            (Finding::Holds, Some(scope)) => format!("holds with the scope {scope}"),
            (Finding::Holds, None) => "holds".into(),
            _ => format!("refuses: {}", finding.describe(rule)),
        };
        row("rule", &rule.clause, text)
    });
    let limits =
        explanation.limits.iter().map(|limit| row("limit", &limit.clause, limit.to_string()));
    Table::new(["KIND", "NAME", "WHERE", "RESULT"]).print(rules.chain(limits))?;
    match &explanation.refusal {
        Some(reason) => say!("\nDenied: {reason}."),
        None => say!("\nAllowed."),
    }
}

fn json_object(text: &str) -> Result<String, String> {
    json::validate(text).map_err(|error| error.to_string())?;
    Some(text.trim().to_owned())
        .filter(|text| text.starts_with('{'))
        .ok_or("it must be a JSON object".into())
}
