//! Where a NATS server is and how to get in. No message here holds a secret: the URL may carry
//! one, so only its host and port are ever named.

use crate::BusError;
use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr, rustls};
use percent_encoding::percent_decode_str;
use std::{env, error::Error, fs, io, path::PathBuf};

const URL_FORM: &str = "--nats takes a URL like nats://127.0.0.1:4222";

pub struct Access {
    address: ServerAddr,
    login: Login,
}

enum Login {
    Anonymous,
    /// `from` says where the secret was given.
    Password {
        user: String,
        password: String,
        from: &'static str,
    },
    Token {
        token: String,
        from: &'static str,
    },
    /// The text of a `.creds` file.
    Credentials(String),
}

fn unusable(message: impl Into<String>) -> BusError {
    BusError::BadAddress(message.into())
}

/// Compose files and Helm charts pass on an unset variable as an empty one.
fn variable(name: &str) -> Result<Option<String>, BusError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(env::VarError::NotPresent) => Ok(None),
        Err(env::VarError::NotUnicode(_)) => Err(unusable(format!("{name} is not UTF-8"))),
    }
}

/// The file that the variable names, and its text. The path stays out of messages, since a common
/// mistake is to put the file's content in its place.
fn file(name: &str) -> Result<Option<(PathBuf, String)>, BusError> {
    let Some(path) = variable(name)? else { return Ok(None) };
    let text = fs::read_to_string(&path)
        .map_err(|error| unusable(format!("cannot read the file that {name} names: {error}")))?;
    Ok(Some((path.into(), text)))
}

fn pem_file(name: &str, holding: &str) -> Result<Option<PathBuf>, BusError> {
    match file(name)? {
        Some((path, text)) if !text.contains(&format!("{holding}-----")) => {
            Err(unusable(format!("{name}: {} holds no {holding} in PEM form", path.display())))
        }
        found => Ok(found.map(|(path, _)| path)),
    }
}

impl Login {
    /// The URL wins. A user without a password is a token, as for the `nats` command.
    fn find(address: &ServerAddr) -> Result<Self, BusError> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let password = match variable("NATS_PASSWORD")? {
            None => file("NATS_PASSWORD_FILE")?.map(|(_, text)| text.trim_end().to_owned()),
            stated => stated,
        };
        if let Some(user) = address.username().map(decoded) {
            let own = address.password().map(|password| (decoded(password), "the URL"));
            return Ok(match own.or(password.map(|password| (password, "NATS_PASSWORD"))) {
                Some((password, from)) => Self::Password { user, password, from },
                None => Self::Token { token: user, from: "the URL, which has no password" },
            });
        }
        let (user, token) = (variable("NATS_USER")?, variable("NATS_TOKEN")?);
        match (user, password, token, file("NATS_CREDS")?) {
            (None, None, None, None) => Ok(Self::Anonymous),
            (Some(user), Some(password), None, None) => {
                Ok(Self::Password { user, password, from: "NATS_USER and NATS_PASSWORD" })
            }
            (_, None, Some(token), None) => Ok(Self::Token { token, from: "NATS_TOKEN" }),
            (_, None, None, Some((_, text))) => Ok(Self::Credentials(text)),
            (Some(token), None, None, None) => {
                Ok(Self::Token { token, from: "NATS_USER; NATS_PASSWORD is not set" })
            }
            (None, Some(_), None, None) => Err(unusable("NATS_PASSWORD needs NATS_USER")),
            _ => Err(unusable("set only one of NATS_PASSWORD, NATS_TOKEN and NATS_CREDS")),
        }
    }

    fn add_to(&self, options: ConnectOptions) -> Result<ConnectOptions, BusError> {
        Ok(match self {
            Self::Anonymous => options,
            Self::Password { user, password, .. } => {
                options.user_and_password(user.clone(), password.clone())
            }
            Self::Token { token, .. } => options.token(token.clone()),
            Self::Credentials(text) => options.credentials(text).map_err(|_| {
                unusable("the file that NATS_CREDS names must hold a user's JWT and NKey seed")
            })?,
        })
    }

    fn refusal(&self) -> String {
        match self {
            Self::Anonymous => {
                "needs credentials: set NATS_USER and NATS_PASSWORD, NATS_TOKEN or NATS_CREDS"
                    .to_owned()
            }
            Self::Password { from, .. } => format!("refused the user or password (from {from})"),
            Self::Token { from, .. } => format!("refused the token (from {from})"),
            Self::Credentials(_) => "refused the credentials (from NATS_CREDS)".to_owned(),
        }
    }
}

fn add_tls_files(mut options: ConnectOptions) -> Result<ConnectOptions, BusError> {
    if let Some(authority) = pem_file("NATS_CA", "CERTIFICATE")? {
        options = options.add_root_certificates(authority);
    }
    match (pem_file("NATS_CERT", "CERTIFICATE")?, pem_file("NATS_KEY", "PRIVATE KEY")?) {
        (Some(certificate), Some(key)) => Ok(options.add_client_certificate(certificate, key)),
        (None, None) => Ok(options),
        _ => Err(unusable("NATS_CERT and NATS_KEY must be set together")),
    }
}

impl Access {
    /// Takes what the URL leaves open from the environment.
    pub fn new(url: &str) -> Result<Self, BusError> {
        // With a bare `/`, `?` or `#` in a password, the start of the secret would pass for the host.
        let is_plain = |address: &ServerAddr| {
            let url = address.clone().into_inner();
            url.has_host() && url.path().len() <= 1 && url.query().or(url.fragment()).is_none()
        };
        let address = url.parse().ok().filter(is_plain).ok_or_else(|| {
            unusable(format!("{URL_FORM}, or tls://HOST:PORT; percent-encode a password in it"))
        })?;
        Ok(Self { login: Login::find(&address)?, address })
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.address.host(), self.address.port())
    }

    pub async fn connect(&self, options: ConnectOptions) -> Result<Client, BusError> {
        // Dependencies compile in two providers, and rustls panics unless one is chosen.
        #[allow(deprecated, reason = "ring is the provider that async-nats is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let options = add_tls_files(self.login.add_to(options)?)?;
        options.connect(self.address.clone()).await.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &ConnectError) -> BusError {
        let place = self.place();
        let tls_error = error.source().and_then(|source| {
            source.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<rustls::Error>()
        });
        unusable(match (error.kind(), tls_error) {
            (ConnectErrorKind::AuthorizationViolation, _) => {
                format!("NATS at {place} {}", self.login.refusal())
            }
            (_, Some(cause @ rustls::Error::InvalidCertificate(_))) => format!(
                "the certificate of NATS at {place} is not trusted ({cause}); NATS_CA names the authority to trust"
            ),
            (_, Some(cause @ rustls::Error::AlertReceived(_))) => format!(
                "NATS at {place} refused the TLS handshake ({cause}); NATS_CERT and NATS_KEY name this client's certificate"
            ),
            (ConnectErrorKind::Tls | ConnectErrorKind::Configuration, _) => {
                format!("cannot secure the connection to NATS at {place}: {error}")
            }
            _ => return BusError::Broker(format!("cannot reach NATS at {place}: {error}")),
        })
    }
}
