use std::time::Duration;

use http::StatusCode;

/// `Display` is for the caller. The causes, which may name internal hosts, are for the operator.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BackendError {
    /// Nothing was sent.
    #[error("cannot be reached")]
    Unreachable(String),
    #[error("could not be started")]
    Unstartable(String),
    #[error("broke off its answer")]
    Interrupted(String),
    #[error("exited before it answered")]
    Exited(String),
    #[error("is running as many processes as it may; try again later")]
    Full(&'static str),
    #[error("did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("refused the gateway")]
    Refused(StatusCode),
    /// It turned a message away unread, as it does with a lost session or another era.
    #[error("did not accept the request")]
    Declined(String),
    #[error("answered with a redirect")]
    Redirected(StatusCode),
    #[error("sent an answer that is too large")]
    TooLarge,
    #[error("sent an answer that the gateway cannot read")]
    Unreadable(&'static str),
}

impl BackendError {
    /// Whether it is certain that the server did nothing.
    pub fn is_before_sending(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unstartable(_) | Self::Full(_))
    }

    /// What went wrong and what to change, for the log and the trail.
    pub fn diagnosis(&self) -> String {
        format!("the server {self}: {}", self.detail())
    }

    pub(super) fn detail(&self) -> String {
        match self {
            Self::Unreachable(cause)
            | Self::Unstartable(cause)
            | Self::Interrupted(cause)
            | Self::Exited(cause)
            | Self::Declined(cause) => cause.clone(),
            Self::Timeout(_) => "see `timeout`".into(),
            Self::Refused(status @ StatusCode::UNAUTHORIZED) => {
                format!("{status}; check its `auth` and `headers`")
            }
            Self::Refused(status) => {
                format!(
                    "{status}; check its `auth`, or if it only accepts certain hosts, set `Host` in `headers`"
                )
            }
            Self::Redirected(status) => {
                format!("{status}; set `url` to the address that it redirects to")
            }
            Self::TooLarge => "see `max_response`".into(),
            Self::Full(cause) | Self::Unreadable(cause) => (*cause).into(),
        }
    }
}
