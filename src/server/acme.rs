//! Getting and renewing the certificate (RFC 8555, with the challenge of RFC 8737). The account,
//! the certificate and the challenge are in the store, so one replica orders and any can answer.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, HttpClient,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::tls::Certificates;
use crate::{
    app::{App, Current},
    config::{Acme, Tls},
    keys::Purpose,
    model::{Digest, Time},
    outbound::{Outbound, Trust, certificates},
};

/// How soon each replica has a challenge or a certificate that another has stored.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ORDER_TIMEOUT: Duration = Duration::from_secs(120);
/// Let's Encrypt allows five failures an hour.
const FIRST_BACKOFF: Duration = Duration::from_mins(2);
const LONGEST_BACKOFF: Duration = Duration::from_hours(2);

struct Renewal<'a> {
    app: Arc<App>,
    acme: &'a Acme,
    certificates: &'a Certificates,
}

/// Call this before serving, so that the very first caller is shown the stored certificate.
pub async fn load(app: &Arc<App>, certificates: &Certificates) -> anyhow::Result<()> {
    let Some(Tls::Acme(acme)) = &app.config.tls else { return Ok(()) };
    certificates.stand_in.store(Some(self_signed(&acme.domain, None)?));
    Renewal { app: app.clone(), acme, certificates }.catch_up().await
}

/// Runs for as long as the gateway does, if it has `acme`.
pub async fn keep_certified(current: &Current, certificates: &Certificates) {
    let Some(Tls::Acme(acme)) = current.borrow().config.tls.clone() else { return };

    let (mut backoff, mut retry_at) = (FIRST_BACKOFF, Instant::now());
    loop {
        let renewal = Renewal { app: current.borrow().clone(), acme: &acme, certificates };
        // A store that is away is reported elsewhere.
        if renewal.is_due()
            && renewal.catch_up().await.is_ok()
            && renewal.is_due()
            && Instant::now() >= retry_at
        {
            match renewal.order_in_turn().await {
                Ok(()) => backoff = FIRST_BACKOFF,
                Err(error) => {
                    let wait = humantime::format_duration(backoff);
                    tracing::error!(
                        "cannot get a certificate for {}; trying again in {wait}: {error:#}",
                        acme.domain
                    );
                    (retry_at, backoff) =
                        (Instant::now() + backoff, LONGEST_BACKOFF.min(backoff * 2));
                }
            }
        }
        drop(renewal);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

impl Renewal<'_> {
    /// When two thirds of its life are over.
    fn is_due(&self) -> bool {
        self.certificates
            .validity()
            .is_none_or(|life| Time::now() > life.end - life.end.since(life.start) / 3)
    }

    /// Takes up what this or another replica has stored.
    async fn catch_up(&self) -> anyhow::Result<()> {
        if let Some(digest) =
            self.read::<Vec<u8>>("challenge").await?.filter(|digest| digest.len() == 32)
        {
            self.certificates.challenge.store(Some(self_signed(&self.acme.domain, Some(&digest))?));
        }
        if let Some([chain, key]) = self.read::<[String; 2]>("certificate").await? {
            let chain =
                CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
            self.certificates.set(CertifiedKey::from_der(chain, key, &certificates::provider())?);
        }
        Ok(())
    }

    /// Does nothing while another replica is ordering.
    async fn order_in_turn(&self) -> anyhow::Result<()> {
        let (store, turn) = (&self.app.store, Digest::of(self.name("turn")));
        if self.app.config.database.is_some()
            && !store.use_once(&turn, Time::now() + ORDER_TIMEOUT).await?
        {
            tracing::debug!("another replica is ordering the certificate");
            return Ok(());
        }
        let ordered = tokio::time::timeout(ORDER_TIMEOUT, self.order()).await;
        store.undo_use(&turn).await?;
        ordered.context("the authority took too long")?
    }

    async fn order(&self) -> anyhow::Result<()> {
        // Whoever had the turn before may have just finished.
        self.catch_up().await?;
        if !self.is_due() {
            return Ok(());
        }
        let identifiers = [Identifier::Dns(self.acme.domain.clone())];
        let mut order =
            match self.account(false).await?.new_order(&NewOrder::new(&identifiers)).await {
                Err(instant_acme::Error::Api(problem))
                    if problem
                        .r#type
                        .as_deref()
                        .is_some_and(|kind| kind.ends_with(":accountDoesNotExist")) =>
                {
                    self.account(true).await?.new_order(&NewOrder::new(&identifiers)).await?
                }
                order => order?,
            };
        self.prove(&mut order).await?;
        let key = order.finalize().await?;
        let chain = order.poll_certificate(&RetryPolicy::new().timeout(ORDER_TIMEOUT)).await?;
        self.write("certificate", &[chain, key]).await?;
        self.catch_up().await?;
        anyhow::ensure!(!self.is_due(), "the new certificate is due already; check the clock");
        tracing::info!(domain = self.acme.domain, "got a certificate");
        Ok(())
    }

    async fn prove(&self, order: &mut Order) -> anyhow::Result<()> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
            let mut challenge =
                challenge.context("the authority offers no tls-alpn-01 challenge")?;
            self.write("challenge", &challenge.key_authorization().digest().as_ref()).await?;
            self.catch_up().await?;
            if self.app.config.database.is_some() {
                tokio::time::sleep(POLL_INTERVAL * 3).await;
            }
            challenge.set_ready().await?;
        }
        let status = order.poll_ready(&RetryPolicy::new().timeout(ORDER_TIMEOUT)).await;
        if matches!(status, Ok(OrderStatus::Ready)) {
            return Ok(());
        }
        let mut authorizations = order.authorizations();
        let mut authorization = authorizations.next().await.context("the order is invalid")??;
        match authorization
            .refresh()
            .await?
            .challenges
            .iter()
            .find_map(|tried| tried.error.as_ref())
        {
            Some(problem) => {
                anyhow::bail!("the authority could not reach this gateway on port 443: {problem}")
            }
            None => anyhow::bail!("the order is {:?}", status?),
        }
    }

    async fn account(&self, anew: bool) -> anyhow::Result<Account> {
        let builder = Account::builder_with_http(Box::new(Through(self.app.outbound.clone())));
        if let Some(credentials) = self.read("account").await?.filter(|_| !anew) {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = self.acme.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = contact.as_deref();
        let new = NewAccount {
            contact: contact.as_slice(),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) =
            builder.create(&new, self.acme.directory.clone(), None).await?;
        self.write("account", &credentials).await.map(|()| account)
    }

    /// These names and their values' JSON are a stored format.
    fn name(&self, what: &str) -> String {
        format!("acme {what} {} {}", self.acme.domain, self.acme.directory)
    }

    async fn read<T: DeserializeOwned>(&self, what: &str) -> anyhow::Result<Option<T>> {
        let (name, keys) = (self.name(what), &self.app.keys);
        let sealed = self.app.store.own_secret(&name).await?;
        Ok(sealed
            .and_then(|sealed| keys.open_value(Purpose::Own, name.as_bytes(), Time(0), &sealed)))
    }

    async fn write(&self, what: &str, value: &impl Serialize) -> anyhow::Result<()> {
        let name = self.name(what);
        let sealed = self.app.keys.seal_value(Purpose::Own, name.as_bytes(), Time(i64::MAX), value);
        Ok(self.app.store.set_own_secret(&name, &sealed).await?)
    }
}

/// With `challenge`, the certificate of RFC 8737 §3.
fn self_signed(domain: &str, challenge: Option<&[u8]>) -> anyhow::Result<Arc<CertifiedKey>> {
    let (mut params, key) =
        (rcgen::CertificateParams::new([domain.to_owned()])?, rcgen::KeyPair::generate()?);
    params.custom_extensions.extend(challenge.map(rcgen::CustomExtension::new_acme_identifier));
    let certificate = params.self_signed(&key)?.der().clone();
    let key = certificates::provider().key_provider.load_private_key(key.into())?;
    Ok(Arc::new(CertifiedKey::new(vec![certificate], key)))
}

/// So that the authority too is reached with the operator's proxy and trust.
struct Through(Arc<Outbound>);

impl HttpClient for Through {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, instant_acme::Error>> {
        let outbound = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let request = http::Request::from_parts(head, body.to_bytes());
            match outbound.fetch(request, Trust::Operator, 1 << 20).await {
                Ok(response) => Ok(response.map(Full::new).into()),
                Err(error) => Err(instant_acme::Error::Other(error.into())),
            }
        })
    }
}
