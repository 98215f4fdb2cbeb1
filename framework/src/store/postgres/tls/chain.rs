//! From a server's certificate to a trusted root, by the rules of OpenSSL, which libpq uses.
//!
//! rustls alone would not do. It refuses certificates of version 1 and those that are their own
//! root, and PostgreSQL's manual makes both. And it trusts a root that has expired, or is no root.
//! So every chain is checked here, and then by rustls too wherever that can read it.

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::UnixTime;
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};
use x509_cert::der::Decode;
use x509_cert::der::asn1::{BitStringRef, ObjectIdentifier};
use x509_cert::der::oid::db::rfc5280 as oid;

use super::certificate::{Certificate, Verified, refusal};
use super::name::{has_dns_name, reissue_advice};

/// The most certificates in a chain, as in rustls. It also ends a circle of issuers.
const MAX_CHAIN_LENGTH: usize = 8;

/// A certificate that marks any other extension as critical must not be used.
const UNDERSTOOD_EXTENSIONS: [ObjectIdentifier; 6] = [
    oid::ID_CE_BASIC_CONSTRAINTS,
    oid::ID_CE_CERTIFICATE_POLICIES,
    oid::ID_CE_EXT_KEY_USAGE,
    oid::ID_CE_KEY_USAGE,
    oid::ID_CE_NAME_CONSTRAINTS,
    oid::ID_CE_SUBJECT_ALT_NAME,
];

/// An old form of the extended key usage, which OpenSSL still obeys, and its bit for servers.
const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");
const NETSCAPE_SERVER_BIT: usize = 1;

pub(super) struct ChainCheck<'a> {
    /// The content of the root file, which may hold intermediates too.
    pub trusted: &'a [Certificate],
    /// What the server has sent besides its own certificate.
    pub sent: &'a [Certificate],
    pub algorithms: &'a WebPkiSupportedAlgorithms,
    pub now: UnixTime,
}

impl<'a> ChainCheck<'a> {
    pub fn verify(&self, server: &'a Certificate) -> Verified {
        let chain = self.build(server)?;
        for certificate in &chain {
            self.check_usable(certificate)?;
        }
        check_may_serve(server)?;
        let issuers = &chain[1..];
        for (intermediates_below, issuer) in issuers.iter().enumerate() {
            check_may_issue(issuer, intermediates_below)?;
        }

        let has_name_constraints =
            issuers.iter().any(|issuer| issuer.extension(oid::ID_CE_NAME_CONSTRAINTS).is_some());
        let is_for_rustls = !server.is_version_1() && !server.is_authority();
        // Only rustls checks name constraints, and it does not apply them to a common name.
        if has_name_constraints && !(is_for_rustls && has_dns_name(server)) {
            let advice = reissue_advice("DNS:HOST");
            return Err(unfit(server, &format!("has an issuer with name constraints; {advice}")));
        }
        if is_for_rustls && let Some((root, intermediates)) = issuers.split_last() {
            self.verify_with_rustls(server, intermediates, root)?;
        }
        Ok(())
    }

    /// The server's certificate, and then each one's issuer, up to a trusted one that is its own.
    fn build(&self, server: &'a Certificate) -> Verified<Vec<&'a Certificate>> {
        let mut chain = vec![server];
        let mut last = server;
        while !last.names_as_issuer(last) && chain.len() < MAX_CHAIN_LENGTH {
            last = self.issuer_of(last)?;
            chain.push(last);
        }
        if !last.names_as_issuer(last) || !self.is_trusted(last) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        Ok(chain)
    }

    fn is_trusted(&self, certificate: &Certificate) -> bool {
        self.trusted.iter().any(|trusted| trusted.der == certificate.der)
    }

    fn issuer_of(&self, certificate: &Certificate) -> Verified<&'a Certificate> {
        // Once a chain has reached the root file, it must go on there.
        let sent = if self.is_trusted(certificate) { &[] } else { self.sent };
        let mut named: Vec<_> = self.trusted.iter().chain(sent).collect();
        named.retain(|issuer| certificate.names_as_issuer(issuer));
        if named.is_empty() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        // An authority that has been renewed can be there twice.
        named.sort_by_key(|issuer| !issuer.is_valid_at(self.now));
        let signer =
            named.into_iter().find(|issuer| certificate.is_signed_by(issuer, self.algorithms));
        signer.ok_or_else(|| {
            unfit(
                certificate,
                "is not signed by its issuer's key, or only with a weak algorithm; reissue it with \
                 `openssl x509 -req -sha256`, and keys of at least 2048 bits",
            )
        })
    }

    /// The rules for every certificate of a chain.
    fn check_usable(&self, certificate: &Certificate) -> Verified {
        if !certificate.is_valid_at(self.now) {
            let validity = certificate.fields().validity;
            let period = format!("from {} to {}", validity.not_before, validity.not_after);
            return Err(unfit(certificate, &format!("is valid only {period}; reissue it")));
        }
        let purposes = certificate.purposes.as_ref();
        if purposes.is_some_and(|purposes| !purposes.0.contains(&oid::ID_KP_SERVER_AUTH)) {
            let problem = "is not for servers; reissue it with `extendedKeyUsage=serverAuth`";
            return Err(unfit(certificate, problem));
        }
        for extension in certificate.extensions() {
            let id = extension.extn_id;
            if extension.critical && !UNDERSTOOD_EXTENSIONS.contains(&id) {
                let problem = format!("has the critical extension {id}; reissue it without that");
                return Err(unfit(certificate, &problem));
            }
        }
        Ok(())
    }

    fn verify_with_rustls(
        &self,
        server: &Certificate,
        intermediates: &[&Certificate],
        root: &Certificate,
    ) -> Verified {
        let mut roots = RootCertStore::empty();
        roots.add(root.der.clone())?;
        let intermediates: Vec<_> = intermediates.iter().map(|one| one.der.clone()).collect();
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&server.der)?,
            &roots,
            &intermediates,
            self.now,
            self.algorithms.all,
        )
    }
}

fn check_may_serve(server: &Certificate) -> Verified {
    let has_key_for_tls = server.key_usage.is_none_or(|usage| {
        usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
    });
    if !has_key_for_tls {
        let problem = "is not for servers; reissue it with `keyUsage=digitalSignature`";
        return Err(unfit(server, problem));
    }
    if let Some(extension) = server.extension(NETSCAPE_TYPE) {
        let types = BitStringRef::from_der(extension.extn_value.as_bytes());
        if !types.is_ok_and(|types| types.bits().nth(NETSCAPE_SERVER_BIT) == Some(true)) {
            return Err(unfit(server, "is not for servers; reissue it without `nsCertType`"));
        }
    }
    Ok(())
}

fn check_may_issue(issuer: &Certificate, intermediates_below: usize) -> Verified {
    let is_authority = match &issuer.constraints {
        Some(constraints) => {
            let limit = constraints.path_len_constraint.map_or(usize::MAX, usize::from);
            constraints.ca && intermediates_below <= limit
        }
        // Only a root may leave it unsaid: one of version 1, or one whose key usage says as much.
        None => {
            issuer.names_as_issuer(issuer) && (issuer.is_version_1() || issuer.key_usage.is_some())
        }
    };
    if !is_authority || issuer.key_usage.is_some_and(|usage| !usage.key_cert_sign()) {
        let problem = "may not issue this chain; reissue it with `-extensions v3_ca`";
        return Err(unfit(issuer, problem));
    }
    Ok(())
}

fn unfit(certificate: &Certificate, problem: &str) -> rustls::Error {
    refusal(format!("the certificate of `{}` {problem}", certificate.fields().subject))
}
