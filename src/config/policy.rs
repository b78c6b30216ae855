//! `[[rules]]` and `[[limits]]`, from how they are written to what they mean.

use std::{fmt, num::NonZeroU32, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    sections::ScopeName,
    source::{Place, did_you_mean},
    values::{Budget, Period, Text, parsed},
};
use crate::{
    mcp::Method,
    model::{Names, Patterns, Selector, TargetKind, Who, WhoList, member, text},
};

/// Adds the keys that rules and limits share. serde's `flatten` would let unknown keys through.
macro_rules! selecting {
    ($(#[$meta:meta])* struct $name:ident { $($fields:tt)* }) => {
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name {
            /// What refusals, headers and the trail call it. Default: made from its line.
            name: Option<String>,
            /// `"observe"` records what it would refuse, and refuses nothing. Default: `"enforce"`.
            #[serde(default)]
            mode: Mode,
            /// Shown to a caller whom it refuses.
            message: Option<String>,
            /// Selects these tools. Globs.
            tools: Option<Vec<String>>,
            /// Selects these prompts. Globs.
            prompts: Option<Vec<String>>,
            /// Selects these resource URIs. Globs, in which `*` crosses `/`.
            resources: Option<Vec<String>>,
            /// Leaves out these names. Globs.
            #[serde(default)]
            except: Vec<String>,
            /// Selects only these methods. Globs.
            methods: Option<Vec<String>>,
            /// Selects only these callers. Default: everyone.
            who: Option<Vec<Text<Who>>>,
            /// Leaves out these callers.
            #[serde(default)]
            unless: Vec<Text<Who>>,
            $($fields)*
        }

        impl $name {
            fn clause(&mut self, noun: &str, context: &Context<'_>, place: Place) -> Result<Clause, String> {
                let [tools, prompts, except] = [listed(&self.tools)?, listed(&self.prompts)?, &self.except]
                    .map(|patterns| context.with_members(patterns));
                let selector = Selector {
                    names: Names::new([&tools, &prompts, listed(&self.resources)?], &except)?,
                    methods: Patterns::new(listed(&self.methods)?)?,
                    who: self.who.take().map_or_else(WhoList::everyone, |who| WhoList(parsed(who))),
                    unless: WhoList(parsed(std::mem::take(&mut self.unless))),
                };
                check_selector(&selector, context.extra_methods)?;
                let line = place.line.unwrap_or_default();
                Ok(Clause {
                    is_named: self.name.is_some(),
                    name: self.name.take().map_or(Ok(format!("{noun}-{line}")), check_name)?,
                    server: context.server.map(str::to_owned),
                    mode: self.mode,
                    message: self.message.take(),
                    selector,
                    place,
                })
            }
        }
    };
}

selecting! {
    /// A call goes through when every rule that selects it holds.
    #[schemars(rename = "Rule")]
    struct RuleFile {
        /// Holds only for these callers.
        allow: Option<Vec<Text<Who>>>,
        /// Fails for these callers.
        #[serde(default)]
        deny: Vec<Text<Who>>,
        /// Holds only with this scope; a client without it is asked to step up.
        scope: Option<Text<ScopeName>>,
        /// Holds only if this CEL expression over `args`, `tool`, `user` and `client` is true.
        require: Option<String>,
        /// `"arguments"` records the arguments of the selected calls in the trail.
        audit: Option<Detail>,
        /// Keys whose values are blanked in those arguments. Globs, in any case, at any depth.
        #[serde(default)]
        redact: Vec<String>,
    }
}

selecting! {
    /// A budget for the selected calls. Give one of `rate`, `quota` and `concurrent`.
    #[schemars(rename = "Limit")]
    struct LimitFile {
        /// Calls per `s`, `min`, `hour` or `day`, refilled evenly: `"30/min"`.
        rate: Option<Text<Budget>>,
        /// How many calls of a rate may come at once. Default: the rate's count.
        burst: Option<NonZeroU32>,
        /// Calls per UTC calendar period, up to `month`, kept across restarts: `"5000/day"`.
        quota: Option<Text<Budget>>,
        /// Calls in progress at one time.
        concurrent: Option<NonZeroU32>,
        /// What has its own budget: any of `user`, `client`, `tool`, `server`, `ip` and `claim:NAME`.
        /// `[]` is one budget for everybody. Default: `["user"]`.
        per: Option<Vec<Text<Per>>>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Detail {
    Arguments,
}

/// Where in the config a rule or limit stands.
pub struct Context<'a> {
    /// `None` at the top level.
    pub server: Option<&'a str>,
    pub extra_methods: &'a [String],
    /// Those of the bundle that it belongs to.
    pub members: &'a [String],
}

impl Context<'_> {
    /// In a bundle `delete_*` also means `tracker__delete_*`, or it would select nothing.
    fn with_members(&self, patterns: &[String]) -> Vec<String> {
        let is_bare =
            |pattern: &&String| !self.members.is_empty() && !pattern.contains(member::SEPARATOR);
        let qualified =
            |pattern| format!("{{{}}}{}{pattern}", self.members.join(","), member::SEPARATOR);
        patterns.iter().cloned().chain(patterns.iter().filter(is_bare).map(qualified)).collect()
    }
}

/// What a rule and a limit have in common.
#[derive(Debug)]
pub struct Clause {
    pub name: String,
    pub is_named: bool,
    pub place: Place,
    /// `None` if it applies to every server.
    pub server: Option<String>,
    pub mode: Mode,
    pub message: Option<String>,
    pub selector: Selector,
}

impl Clause {
    pub fn is_enforced(&self) -> bool {
        self.mode == Mode::Enforce
    }
}

#[derive(Debug)]
pub struct Rule {
    pub clause: Clause,
    pub allow: Option<WhoList>,
    pub deny: WhoList,
    pub scope: Option<String>,
    pub require: Option<String>,
    /// Present if the rule records arguments: the keys to blank.
    pub redact: Option<Patterns>,
}

impl Rule {
    /// Whether it can refuse anything, as opposed to only recording.
    pub fn restricts(&self) -> bool {
        self.allow.is_some()
            || !self.deny.0.is_empty()
            || self.scope.is_some()
            || self.require.is_some()
    }
}

impl RuleFile {
    pub fn validate(mut self, context: &Context<'_>, place: Place) -> Result<Rule, String> {
        if self.audit.is_none() && !self.redact.is_empty() {
            return Err(r#"`redact` has no effect without `audit = "arguments"`"#.into());
        }
        let rule = Rule {
            clause: self.clause("rule", context, place)?,
            allow: self.allow.map(|allow| WhoList(parsed(allow))),
            deny: WhoList(parsed(self.deny)),
            scope: self.scope.map(|scope| scope.0.0),
            require: self.require,
            redact: self
                .audit
                .map(|_| Patterns::normalized(&self.redact, str::to_lowercase))
                .transpose()?,
        };
        if !rule.restricts() && rule.redact.is_none() {
            return Err(
                "this rule has no effect; give it `allow`, `deny`, `scope`, `require` or `audit`"
                    .into(),
            );
        }
        Ok(rule)
    }
}

#[derive(Debug)]
pub struct Limit {
    pub clause: Clause,
    pub allowance: Allowance,
    /// Sorted, without repeats.
    pub per: Vec<Per>,
}

#[derive(Clone, Copy, Debug)]
pub enum Allowance {
    Rate { budget: Budget, burst: NonZeroU32 },
    Quota(Budget),
    Concurrent(NonZeroU32),
}

impl Limit {
    /// A rate for each user of `server` that nobody wrote down.
    pub fn built_in(name: &str, server: &str, budget: Budget) -> Self {
        let clause = Clause {
            name: name.to_owned(),
            is_named: true,
            place: Place::built_in(),
            server: Some(server.to_owned()),
            mode: Mode::Enforce,
            message: None,
            selector: Selector::all(),
        };
        Self {
            clause,
            allowance: Allowance::Rate { budget, burst: budget.count },
            per: vec![Per::User],
        }
    }
}

/// In words: "30 calls per minute for each user and tool".
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = |count: NonZeroU32| text::counted(count.get(), "call");
        match self.allowance {
            Allowance::Rate { budget, .. } => {
                write!(f, "{} per {}", calls(budget.count), budget.period.noun())
            }
            Allowance::Quota(budget) => {
                write!(f, "{} per UTC {}", calls(budget.count), budget.period.noun())
            }
            Allowance::Concurrent(count) => write!(f, "{} at a time", calls(count)),
        }?;
        match self.per.iter().map(Per::noun).collect::<Vec<_>>() {
            nouns if nouns.is_empty() => f.write_str(" for all callers together"),
            nouns => write!(f, " for each {}", nouns.join(" and ")),
        }
    }
}

impl LimitFile {
    pub fn validate(mut self, context: &Context<'_>, place: Place) -> Result<Limit, String> {
        let allowance = match (self.rate, self.burst, self.quota, self.concurrent) {
            (Some(Text(Budget { period: Period::Month, .. })), ..) => {
                return Err("a rate is per s, min, hour or day; for a month use `quota`".into());
            }
            (Some(Text(budget)), burst, None, None) => {
                let burst = burst.unwrap_or(budget.count);
                // The limiter counts in nanoseconds, of which 64 bits hold some centuries.
                if u64::from(burst.get()) > 10_000 * u64::from(budget.count.get()) {
                    return Err("`burst` is at most 10000 times the rate's count".into());
                }
                Allowance::Rate { budget, burst }
            }
            (None, Some(_), ..) => return Err("`burst` has no effect without `rate`".into()),
            (None, None, Some(Text(budget)), None) => Allowance::Quota(budget),
            (None, None, None, Some(count)) => Allowance::Concurrent(count),
            _ => return Err("a limit has exactly one of `rate`, `quota` and `concurrent`".into()),
        };
        let mut per = self.per.take().map_or(vec![Per::User], parsed);
        per.sort();
        per.dedup();
        Ok(Limit { clause: self.clause("limit", context, place)?, allowance, per })
    }
}

/// What a limit counts separately. The order is from fewest to most people sharing a budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Per {
    User,
    Ip,
    Claim(String),
    Client,
    Tool,
    Server,
}

impl Per {
    pub fn noun(&self) -> &str {
        match self {
            Self::User => "user",
            Self::Ip => "address",
            Self::Claim(name) => name,
            Self::Client => "client",
            Self::Tool => "tool",
            Self::Server => "server",
        }
    }
}

impl FromStr for Per {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match (text, text.strip_prefix("claim:")) {
            ("user", _) => Self::User,
            ("ip", _) => Self::Ip,
            ("client", _) => Self::Client,
            ("tool", _) => Self::Tool,
            ("server", _) => Self::Server,
            (_, Some(name)) if !name.is_empty() => Self::Claim(name.to_owned()),
            _ => {
                return Err(format!(
                    "`{text}` is none of user, client, tool, server, ip and claim:NAME"
                ));
            }
        })
    }
}

fn listed(list: &Option<Vec<String>>) -> Result<&[String], String> {
    match list.as_deref() {
        Some([]) => Err("an empty list selects nothing; leave it out, or name something".into()),
        list => Ok(list.unwrap_or_default()),
    }
}

/// Names go into the `RateLimit` header as they are.
fn check_name(name: String) -> Result<String, String> {
    let is_allowed = |c: char| c == ' ' || c.is_ascii_graphic() && !matches!(c, '"' | '\\');
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err("`name` has 1 to 64 ASCII characters, without quotes or backslashes".into());
    }
    Ok(name)
}

fn check_selector(selector: &Selector, extra_methods: &[String]) -> Result<(), String> {
    let excludes_everyone = selector.unless.0.iter().any(|who| matches!(who, Who::Everyone));
    if selector.who.0.is_empty() || excludes_everyone {
        return Err("`who` and `unless` select nobody".into());
    }
    if !selector.names.is_empty()
        && selector.names.except().written().iter().any(|name| name == "*")
    {
        return Err("`except` leaves out every name".into());
    }
    let methods =
        || Method::ALL.iter().map(|m| m.name()).chain(extra_methods.iter().map(String::as_str));
    for pattern in selector.methods.written() {
        let alone = Patterns::new(std::slice::from_ref(pattern))?;
        if !methods().any(|method| alone.matches(method)) {
            let hint = did_you_mean(pattern, methods());
            return Err(format!("`{pattern}` is no MCP method, nor in `extra_methods`{hint}"));
        }
    }
    for kind in TargetKind::ALL.into_iter().filter(|kind| !selector.names.of(*kind).is_empty()) {
        let mut about_kind = Method::ALL.iter().filter(|method| method.can_be_about(kind));
        if !selector.methods.is_empty() && !about_kind.any(|m| selector.methods.matches(m.name())) {
            return Err(format!(
                "none of these `methods` names a {0}, so `{0}s` selects nothing",
                kind.noun()
            ));
        }
    }
    Ok(())
}
