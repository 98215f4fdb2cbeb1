//! `sslmode` and `sslrootcert`, with the meanings that libpq gives them.

mod certificate;
mod chain;
mod name;

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::certificate::{Certificate, Verified, is_signature_valid, public_key};
use self::chain::ChainCheck;
use self::name::verify_name;
use crate::error::{Error, Result};

pub(super) fn configure(
    config: &mut Config,
    mode: Option<&str>,
    roots: Option<&str>,
) -> Result<MakeRustlsConnect> {
    let invalid = |problem: &str| Err(Error::Invalid(problem.to_owned()));
    let is_system = roots == Some("system");
    let mode = mode.unwrap_or(if is_system { "verify-full" } else { "prefer" });
    config.ssl_mode(match mode {
        _ if is_system && mode != "verify-full" => {
            return invalid("`sslrootcert=system` needs `sslmode=verify-full`");
        }
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return invalid("`sslmode` takes disable, prefer, require, verify-ca or verify-full"),
    });
    let certificates = match roots.map(PathBuf::from).or_else(|| default_file("root.crt")) {
        _ if is_system => Some(rustls_native_certs::load_native_certs().certs),
        None if mode.starts_with("verify") => {
            return invalid(
                "this `sslmode` needs `sslrootcert=FILE`, `sslrootcert=system` or ~/.postgresql/root.crt",
            );
        }
        // With a root certificate at hand, `require` checks the issuer too.
        Some(file) if config.get_ssl_mode() == SslMode::Require => {
            let pem = std::fs::read(&file).map_err(|error| Error::file(&file, error))?;
            let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
            Some(read.map_err(|error| {
                Error::Invalid(format!("the root certificate {}: {error}", file.display()))
            })?)
        }
        _ => None,
    };
    let roots = certificates.as_deref().map(parsable);
    // libpq would refuse the certificates that this file lists, so it cannot be passed over.
    if roots.is_some() && !is_system && default_file("root.crl").is_some() {
        return invalid(
            "revocation lists are not supported, so ~/.postgresql/root.crl cannot be obeyed; move it away",
        );
    }
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without a C++ toolchain"
    )]
    let provider = ring::default_provider();
    let verifier = Verifier {
        roots,
        checks_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let client = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(Error::store)?;
    let mut client = client
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    client.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(client))
}

/// One of libpq's files in the user's home, if it exists.
fn default_file(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|file| file.exists())
}

/// A certificate that cannot be read is left out, since the chain may not need it.
fn parsable(certificates: &[CertificateDer<'_>]) -> Vec<Certificate> {
    certificates.iter().filter_map(|der| Certificate::parse(der).ok()).collect()
}

/// In every mode, the server must prove that it has the key of the certificate that it shows.
#[derive(Debug)]
struct Verifier {
    /// `None` accepts any issuer.
    roots: Option<Vec<Certificate>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if let Some(roots) = &self.roots {
            let certificate = Certificate::parse(certificate)?;
            let sent = &parsable(intermediates);
            let chain = ChainCheck { trusted: roots, sent, algorithms: &self.algorithms, now };
            chain.verify(&certificate)?;
            if self.checks_name {
                verify_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        // In TLS 1.2 a scheme does not name the curve, so it can stand for several algorithms.
        let schemes = self.algorithms.mapping.iter();
        let used = schemes.filter(|(scheme, _)| *scheme == signature.scheme);
        let algorithms = used.flat_map(|(_, algorithms)| algorithms.iter().copied());
        let key = public_key(certificate)?;
        if !is_signature_valid(&key, algorithms, message, signature.signature()) {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
