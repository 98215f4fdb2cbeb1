//! Whether a certificate is that of the host in the URL, by the rules of libpq.

use std::net::IpAddr;

use rustls::pki_types::ServerName;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::name::GeneralName;

use super::certificate::{Certificate, Verified, refusal};

/// Any alternative name may match. The common name counts only if none of those is of the host's
/// kind, which is either a DNS name or an address.
pub(super) fn verify_name(certificate: &Certificate, host: &ServerName<'_>) -> Verified {
    let host = host.to_str();
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let names = &certificate.alternative_names;
    let is_listed = names.iter().any(|name| match name {
        GeneralName::DnsName(name) => matches(name.as_bytes(), &host),
        GeneralName::IpAddress(listed) => address.as_deref() == Some(listed.as_bytes()),
        _ => false,
    });
    let (kind, lists_that_kind) = match address {
        Some(_) => ("IP", names.iter().any(|name| matches!(name, GeneralName::IpAddress(_)))),
        None => ("DNS", has_dns_name(certificate)),
    };
    let is_common_name = common_name(certificate).is_some_and(|name| matches(name, &host));
    if is_listed || (is_common_name && !lists_that_kind) {
        return Ok(());
    }
    Err(refusal(format!(
        "the certificate of `{}` is not valid for name `{host}`; connect by a name that it has, or {}",
        certificate.fields().subject,
        reissue_advice(&format!("{kind}:{host}")),
    )))
}

pub(super) fn has_dns_name(certificate: &Certificate) -> bool {
    certificate.alternative_names.iter().any(|name| matches!(name, GeneralName::DnsName(_)))
}

/// How to get a certificate that every client takes.
pub(super) fn reissue_advice(name: &str) -> String {
    format!(
        "reissue it with `openssl x509 -req -extfile FILE`, where FILE holds `subjectAltName={name}`"
    )
}

/// The subject's first common name.
fn common_name(certificate: &Certificate) -> Option<&[u8]> {
    let mut attributes = certificate.fields().subject.0.iter().flat_map(|part| part.0.iter());
    attributes.find(|attribute| attribute.oid == COMMON_NAME).map(|name| name.value.value())
}

/// A star at the start of a name stands for exactly one label.
fn matches(name: &[u8], host: &str) -> bool {
    match name.strip_prefix(b"*.") {
        Some([]) => false,
        Some(parent) => host
            .split_once('.')
            .is_some_and(|(_, host_parent)| parent.eq_ignore_ascii_case(host_parent.as_bytes())),
        None => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_one_label_and_case_does_not_count() {
        for name in ["db.example.com", "DB.Example.com", "*.example.com"] {
            assert!(matches(name.as_bytes(), "db.example.com"), "{name}");
        }
        for name in ["*.com", "*", "d*.example.com", "db.*.com", "*.db.example.com", "example.com"]
        {
            assert!(!matches(name.as_bytes(), "db.example.com"), "{name}");
        }
        assert!(!matches(b"db.example.com\0.other.org", "db.example.com"));
        assert!(!matches(b"*.", "db."));
    }
}
