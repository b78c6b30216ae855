//! `require`: a CEL expression, bounded in cost, for which anything but `true` denies.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use cel::{
    Context, Deadline, Env, ExecutionError, IdedExpr, Program, RuntimeOptions, Value,
    common::{
        ast::{EntryExpr, Expr, LiteralValue, operators},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};
use serde_json::json;

use super::{Arguments, Finding, arguments};
use crate::{
    config::did_you_mean,
    mcp::answer::Hints,
    model::{Actor, User},
};

const MAX_LENGTH: usize = 4096;
const MAX_ITERATIONS: u64 = 10_000;
/// Catches loops whose few iterations each scan megabytes.
const MAX_TIME: Duration = Duration::from_millis(250);

const FIELDS: [(&str, &[&str]); 3] = [
    ("tool", &["name", "read_only", "destructive", "idempotent", "open_world"]),
    ("user", &["id", "name", "email", "groups", "claims"]),
    ("client", &["id", "kind"]),
];

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

pub type Variable = Option<Box<dyn Val>>;

pub struct Inputs<'a> {
    pub arguments: Arguments<'a>,
    pub tool: Option<(&'a str, Hints)>,
    /// `user` and `client`.
    pub caller: &'a [Variable; 2],
}

pub struct Condition {
    program: Program,
    reads: Reads,
    pub reads_hints: bool,
    /// If it reads nothing but a tool's four hints, its value for each combination of them.
    by_hints: Option<[OnceLock<bool>; 16]>,
}

/// What an expression looks at.
#[derive(Default)]
struct Reads {
    /// Each variable, with the field that is read, or `None` where it is used whole.
    variables: Vec<(String, Option<String>)>,
    /// What it may look up in the arguments.
    keys: Vec<String>,
    /// Its other strings, which a loop may compare with keys.
    strings: Vec<String>,
    loops: bool,
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("`require` has at most {MAX_LENGTH} bytes"));
        }
        let program = ENVIRONMENT
            .compile(source)
            .map_err(|error| format!("`require` is not valid CEL: {error}"))?;
        let mut reads = Reads::default();
        reads.visit(program.expression(), &mut Vec::new());
        reads.check()?;
        if reads.loops {
            reads.keys.append(&mut reads.strings);
        }
        let is_hint = |(name, field): &(String, Option<String>)| {
            name == "tool" && field.as_deref() != Some("name")
        };
        let only_hints = reads.variables.iter().all(|read| is_hint(read) && read.1.is_some());
        Ok(Self {
            reads_hints: reads.variables.iter().any(is_hint),
            by_hints: only_hints.then(Default::default),
            program,
            reads,
        })
    }

    pub fn evaluate(&self, inputs: &Inputs<'_>) -> Finding {
        // A list asks this of every tool in turn.
        if let (Some(values), Some((_, hints))) = (&self.by_hints, inputs.tool) {
            let flags = [hints.read_only, hints.destructive, hints.idempotent, hints.open_world];
            let index = flags.into_iter().fold(0, |index, flag| index * 2 + usize::from(flag));
            let holds = *values[index].get_or_init(|| matches!(self.run(inputs), Finding::Holds));
            return if holds { Finding::Holds } else { Finding::Unmet };
        }
        self.run(inputs)
    }

    fn run(&self, inputs: &Inputs<'_>) -> Finding {
        let reads_arguments = self.reads.has("args");
        let arguments = match inputs.arguments {
            Arguments::Given(json) if reads_arguments => {
                match arguments::read(
                    json,
                    &|key| self.reads.has_field("args", key),
                    &self.reads.keys,
                ) {
                    Ok(value) => value.try_into().ok(),
                    Err(malformed) => return Finding::Ambiguous(malformed),
                }
            }
            Arguments::Unknown
                if self.reads.variables.iter().all(|(name, _)| name == "args")
                    && reads_arguments =>
            {
                return Finding::Holds;
            }
            _ => None,
        };
        let tool = inputs.tool.filter(|_| self.reads.has("tool")).and_then(tool_variable);
        let variables = Variables { arguments, tool, caller: inputs.caller };
        let deadline = self.reads.loops.then(|| Deadline::after(MAX_TIME));
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.set_variable_resolver(&variables);
        if let Some(deadline) = &deadline {
            context.set_interrupt(deadline);
        }
        match self.program.execute(&context) {
            Ok(Value::Bool(true)) => Finding::Holds,
            Ok(Value::Bool(false)) => Finding::Unmet,
            // Without `args`, CEL still finds `false && args.x` false; an error means it depends.
            Err(_) if reads_arguments && matches!(inputs.arguments, Arguments::Unknown) => {
                Finding::Holds
            }
            Ok(_) => Finding::Failed("its value is not a boolean"),
            Err(error) => Finding::Failed(cause(&error)),
        }
    }
}

/// CEL's own messages quote values, and arguments must reach the trail only where a rule asks.
fn cause(error: &ExecutionError) -> &'static str {
    match error {
        ExecutionError::NoSuchKey(_) => "a key that it reads is missing",
        ExecutionError::UndeclaredReference(_) => {
            "it uses an unknown function, or `tool` where there is none"
        }
        ExecutionError::IterationBudgetExceeded { .. } | ExecutionError::Interrupted => {
            "it costs too much"
        }
        _ => "a value has another type or range than it expects",
    }
}

impl Reads {
    fn has(&self, variable: &str) -> bool {
        self.variables.iter().any(|(name, _)| name == variable)
    }

    fn has_field(&self, variable: &str, key: &str) -> bool {
        self.variables
            .iter()
            .any(|(name, field)| name == variable && field.as_ref().is_none_or(|f| f == key))
    }

    /// `bound` holds the variables of the loops around `node`.
    fn visit(&mut self, node: &IdedExpr, bound: &mut Vec<String>) {
        match &node.expr {
            Expr::Ident(name) if !bound.contains(name) => self.variables.push((name.clone(), None)),
            Expr::Select(select) => {
                if !is_about_caller_or_tool(node) {
                    self.keys.push(select.field.clone());
                }
                match &select.operand.expr {
                    Expr::Ident(name) if !bound.contains(name) => {
                        self.variables.push((name.clone(), Some(select.field.clone())));
                    }
                    _ => self.visit(&select.operand, bound),
                }
            }
            Expr::Literal(LiteralValue::String(text)) => self.strings.push(text.inner().to_owned()),
            Expr::Call(call) => {
                // The key in `map[key]` and in `key in map`.
                if let (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [map, key])
                | (operators::IN, [key, map]) = (&*call.func_name, &call.args[..])
                    && let Expr::Literal(LiteralValue::String(key)) = &key.expr
                    && !is_about_caller_or_tool(map)
                {
                    self.keys.push(key.inner().to_owned());
                }
                call.target
                    .as_deref()
                    .into_iter()
                    .chain(&call.args)
                    .for_each(|e| self.visit(e, bound));
            }
            Expr::List(list) => list.elements.iter().for_each(|element| self.visit(element, bound)),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.visit(&entry.key, bound);
                        self.visit(&entry.value, bound);
                    }
                }
            }
            Expr::Comprehension(each) => {
                self.loops = true;
                self.visit(&each.iter_range, bound);
                let outer = bound.len();
                bound.extend(
                    [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned(),
                );
                for part in [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result] {
                    self.visit(part, bound);
                }
                bound.truncate(outer);
            }
            _ => {}
        }
    }

    /// A misspelt name would deny every call, so it is an error in the config.
    fn check(&self) -> Result<(), String> {
        const OTHER_NAMES: &str =
            "args bool bytes double int list map null_type optional string type uint";
        for (name, field) in &self.variables {
            match (FIELDS.iter().find(|(variable, _)| variable == name), field) {
                (Some((_, fields)), Some(field)) if !fields.contains(&field.as_str()) => {
                    let hint = did_you_mean(field, fields.iter().copied());
                    return Err(format!(
                        "`require` reads `{name}.{field}`, which does not exist{hint}"
                    ));
                }
                (None, _) if !OTHER_NAMES.split(' ').any(|other| other == name) => {
                    return Err(format!(
                        "`require` reads `{name}`, but has only `args`, `tool`, `user` and `client`"
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_about_caller_or_tool(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Select(select) => is_about_caller_or_tool(&select.operand),
        Expr::Ident(name) => FIELDS.iter().any(|(variable, _)| variable == name),
        _ => false,
    }
}

struct Variables<'a> {
    arguments: Variable,
    tool: Variable,
    caller: &'a [Variable; 2],
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let variable = match name {
            "args" => &self.arguments,
            "tool" => &self.tool,
            "user" => &self.caller[0],
            "client" => &self.caller[1],
            _ => return None,
        };
        Some(CowVal::Borrowed(variable.as_deref()?))
    }
}

fn tool_variable((name, hints): (&str, Hints)) -> Variable {
    let fields = HashMap::from([
        ("name", Value::from(name)),
        ("read_only", hints.read_only.into()),
        ("destructive", hints.destructive.into()),
        ("idempotent", hints.idempotent.into()),
        ("open_world", hints.open_world.into()),
    ]);
    Value::from(fields).try_into().ok()
}

pub fn caller_variables(actor: &Actor) -> [Variable; 2] {
    let (principal, machine) = (&actor.principal, User::named(String::new()));
    let person = principal.user().unwrap_or(&machine);
    let mut user = json!({
        "id": principal.key(),
        "name": principal.label(),
        "email": person.email.as_deref().unwrap_or_default(),
        "claims": person.claims,
    });
    // Reading a key that is missing is an error, which denies.
    if !person.groups_unknown {
        user["groups"] = json!(person.groups);
    }
    // The client's name is left out: it chooses that itself.
    let client = json!({ "id": actor.client_id, "kind": actor.client_kind });
    [user, client]
        .map(|json| arguments::read(Some(&json.to_string()), &|_| true, &[]).ok()?.try_into().ok())
}
