use crate::model::{TargetKind, text};

macro_rules! methods {
    ($($variant:ident = $name:literal,)*) => {
        /// The methods that a client can send, in any revision or in the tasks extension.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Method { $($variant,)* }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn parse(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

methods! {
    CallTool = "tools/call",
    GetPrompt = "prompts/get",
    ReadResource = "resources/read",
    ListTools = "tools/list",
    ListPrompts = "prompts/list",
    ListResources = "resources/list",
    ListTemplates = "resources/templates/list",
    Complete = "completion/complete",
    Listen = "subscriptions/listen",
    Subscribe = "resources/subscribe",
    Unsubscribe = "resources/unsubscribe",
    GetTask = "tasks/get",
    UpdateTask = "tasks/update",
    CancelTask = "tasks/cancel",
    TaskResult = "tasks/result",
    ListTasks = "tasks/list",
    Discover = "server/discover",
    Initialize = "initialize",
    Initialized = "notifications/initialized",
    Ping = "ping",
    SetLevel = "logging/setLevel",
    Cancelled = "notifications/cancelled",
    Progress = "notifications/progress",
    RootsChanged = "notifications/roots/list_changed",
    TaskStatus = "notifications/tasks/status",
}

impl Method {
    /// The method that uses a tool, a prompt or a resource.
    pub fn using(kind: TargetKind) -> Self {
        match kind {
            TargetKind::Tool => Self::CallTool,
            TargetKind::Prompt => Self::GetPrompt,
            TargetKind::Resource => Self::ReadResource,
        }
    }

    pub fn can_be_about(self, kind: TargetKind) -> bool {
        match self {
            Self::Complete => kind != TargetKind::Tool,
            Self::Subscribe | Self::Unsubscribe => kind == TargetKind::Resource,
            Self::Listen => true,
            _ => self == Self::using(kind) || self.is_about_a_task(),
        }
    }

    /// Whether `name` is no known method, but a lenient server might take it for one.
    pub fn is_misspelled(name: &str) -> bool {
        let letters = |name| text::fold(name).filter(|c| c.is_alphanumeric());
        Self::parse(name).is_none()
            && Self::ALL.iter().any(|known| letters(known.name()).eq(letters(name)))
    }

    pub fn is_handshake_or_ping(self) -> bool {
        matches!(self, Self::Discover | Self::Initialize | Self::Initialized | Self::Ping)
    }

    /// What a client sends to stay connected and informed, as opposed to getting work done.
    pub fn is_housekeeping(self) -> bool {
        self.is_handshake_or_ping()
            || self == Self::Listen
            || self.name().ends_with("/list")
            || self.name().starts_with("notifications/")
    }

    pub fn is_about_a_task(self) -> bool {
        matches!(self, Self::GetTask | Self::UpdateTask | Self::CancelTask | Self::TaskResult)
    }

    /// Whether revision 2026-07-28 did away with it.
    pub fn needs_handshake(self) -> bool {
        use Method::*;
        matches!(
            self,
            Initialize | Ping | SetLevel | Subscribe | Unsubscribe | TaskResult | ListTasks
        )
    }

    /// Whether its result says how it may be cached, from 2026-07-28 on.
    pub fn is_cacheable(self) -> bool {
        use Method::*;
        matches!(self, ListTools | ListPrompts | ListResources | ListTemplates | ReadResource)
    }

    /// Whether the answer may be `input_required`, so that the call takes several round trips.
    pub fn takes_round_trips(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }
}
