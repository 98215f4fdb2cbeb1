//! A store's URL. No message here repeats any of it, because it can hold a password.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::error::{Error, Result};

const MALFORMED: &str = "the PostgreSQL URL is malformed, or has an option that is not supported; write \
    postgres://user:password@host:port/database?store=name&sslmode=verify-full, with special \
    characters percent-encoded";

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct StoreUrl {
    /// Each is tried by itself, so that one which hangs can be given up.
    pub hosts: Vec<(Config, MakeRustlsConnect)>,
    /// It is kept from the client, whose own covers only the TCP handshake, and runs on a clock that a
    /// test can pause.
    pub connect_timeout: Duration,
    /// The URL without `store`. Stores for which this is equal can share connections.
    pub server: String,
    pub store: Option<String>,
}

impl StoreUrl {
    pub fn parse(url: &str) -> Result<Self> {
        let (server, options) = url.split_once('?').unwrap_or((url, ""));
        let mut store = None;
        let mut mode = None;
        let mut roots = None;
        let mut others = Vec::new();
        let mut connect_timeout = DEFAULT_CONNECT_TIMEOUT;
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "store" => store = Some(value),
                "sslmode" => mode = Some(value),
                "sslrootcert" => roots = Some(value),
                "connect_timeout" => connect_timeout = parse_timeout(&value)?,
                _ => others.push(option),
            }
        }
        let (scheme, rest) = server.split_once("://").unwrap_or_default();
        let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (hosts, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host = |host| {
            let url = format!("{scheme}://{login}{host}{database}?{}", others.join("&"));
            let mut config: Config = url.parse().map_err(|_| Error::Invalid(MALFORMED.into()))?;
            let tls = tls::configure(&mut config, mode.as_deref(), roots.as_deref())?;
            // Of several hosts, only the primary will do.
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            if config.get_application_name().is_none() {
                config.application_name("bailiwick");
            }
            Ok((config, tls))
        };
        Ok(Self {
            hosts: hosts.split(',').map(host).collect::<Result<_>>()?,
            server: format!("{server} {mode:?} {roots:?} {connect_timeout:?} {others:?}"),
            connect_timeout,
            store: store.map(checked_name).transpose()?,
        })
    }
}

/// Reads a number of seconds. Without a positive one, the default holds.
fn parse_timeout(seconds: &str) -> Result<Duration> {
    match seconds.parse::<i64>() {
        Ok(seconds @ 1..) => Ok(Duration::from_secs(seconds as u64)),
        Ok(_) => Ok(DEFAULT_CONNECT_TIMEOUT),
        Err(_) => Err(Error::Invalid(MALFORMED.into())),
    }
}

/// The name can become part of a schema's, which cannot be a bound parameter. So it is kept to
/// characters that need no quoting.
fn checked_name(store: String) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if !(1..=50).contains(&store.len()) || !store.bytes().all(is_plain) {
        return Err(Error::Invalid(
            "`store` in the URL takes 1 to 50 characters of a to z, 0 to 9 and _".into(),
        ));
    }
    Ok(store)
}
