//! `sslmode` and `sslrootcert`, with the meanings that libpq gives them.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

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
    let default_file =
        || Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|file| file.exists());
    let certificates = match roots.map(PathBuf::from).or_else(default_file) {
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
    let roots = certificates.map(|certificates| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        roots
    });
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

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any issuer.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = Result<T, rustls::Error>;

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
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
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
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
