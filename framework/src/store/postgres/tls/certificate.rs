//! One X.509 certificate of any version, and the signatures that it has or makes.

use rustls::CertificateError;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{self, Decode, Encode, Reader, SliceReader};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName,
    SubjectKeyIdentifier,
};
use x509_cert::{TbsCertificate, Version};

pub(super) type Verified<T = ()> = Result<T, rustls::Error>;

/// An error in our own words. rustls would show a custom `CertificateError` with `Debug`.
pub(super) fn refusal(problem: String) -> rustls::Error {
    rustls::Error::Other(rustls::OtherError(crate::BoxError::from(problem).into()))
}

fn bad_encoding(_: der::Error) -> rustls::Error {
    CertificateError::BadEncoding.into()
}

#[derive(Debug)]
pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    parsed: x509_cert::Certificate,
    pub constraints: Option<BasicConstraints>,
    pub key_usage: Option<KeyUsage>,
    pub purposes: Option<ExtendedKeyUsage>,
    pub alternative_names: Vec<GeneralName>,
    key_id: Option<SubjectKeyIdentifier>,
    issuer_id: Option<AuthorityKeyIdentifier>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Verified<Self> {
        let parsed = x509_cert::Certificate::from_der(der).map_err(bad_encoding)?;
        let fields = &parsed.tbs_certificate;
        let names: Option<SubjectAltName> = decode_extension(fields)?;
        Ok(Self {
            der: der.clone().into_owned(),
            constraints: decode_extension(fields)?,
            key_usage: decode_extension(fields)?,
            purposes: decode_extension(fields)?,
            alternative_names: names.map(|names| names.0).unwrap_or_default(),
            key_id: decode_extension(fields)?,
            issuer_id: decode_extension(fields)?,
            parsed,
        })
    }

    pub fn fields(&self) -> &TbsCertificate {
        &self.parsed.tbs_certificate
    }

    pub fn is_version_1(&self) -> bool {
        self.fields().version == Version::V1
    }

    pub fn is_authority(&self) -> bool {
        self.constraints.as_ref().is_some_and(|constraints| constraints.ca)
    }

    pub fn extensions(&self) -> &[Extension] {
        self.fields().extensions.as_deref().unwrap_or_default()
    }

    pub fn extension(&self, id: ObjectIdentifier) -> Option<&Extension> {
        self.extensions().iter().find(|extension| extension.extn_id == id)
    }

    pub fn is_valid_at(&self, now: UnixTime) -> bool {
        let validity = self.fields().validity;
        let start = validity.not_before.to_unix_duration().as_secs();
        let end = validity.not_after.to_unix_duration().as_secs();
        (start..end).contains(&now.as_secs())
    }

    /// Whether all that it says of its issuer is true of `other`. This checks no signature.
    pub fn names_as_issuer(&self, other: &Self) -> bool {
        if self.fields().issuer != other.fields().subject {
            return false;
        }
        let Some(named) = &self.issuer_id else { return true };
        let mut key_ids = named.key_identifier.iter().zip(&other.key_id);
        let mut serial_numbers = named.authority_cert_serial_number.iter();
        let mut issuers = named.authority_cert_issuer.iter().flatten();
        key_ids.all(|(named, actual)| *named == actual.0)
            && serial_numbers.all(|named| *named == other.fields().serial_number)
            && issuers.all(|named| match named {
                GeneralName::DirectoryName(named) => *named == other.fields().issuer,
                _ => true,
            })
    }

    pub fn is_signed_by(&self, issuer: &Self, algorithms: &WebPkiSupportedAlgorithms) -> bool {
        let Ok((message, algorithm_id)) = self.signed_part() else { return false };
        let Some(signature) = self.parsed.signature.as_bytes() else { return false };
        let Ok(key) = public_key(&issuer.der) else { return false };
        let all = algorithms.all.iter().copied();
        let named = all.filter(|algorithm| *algorithm.signature_alg_id() == *algorithm_id);
        self.parsed.signature_algorithm == self.fields().signature
            && is_signature_valid(&key, named, message, signature)
    }

    /// The bytes that the issuer has signed, and those that name its algorithm.
    fn signed_part(&self) -> der::Result<(&[u8], &[u8])> {
        let mut parts = SliceReader::new(AnyRef::from_der(&self.der)?.value())?;
        let message = parts.tlv_bytes()?;
        let algorithm = AnyRef::decode(&mut parts)?;
        Ok((message, algorithm.value()))
    }
}

/// An extension that is malformed, or is there twice, is an error.
fn decode_extension<'a, T: Decode<'a> + AssociatedOid>(
    fields: &'a TbsCertificate,
) -> Verified<Option<T>> {
    let found = fields.get().map_err(bad_encoding)?;
    Ok(found.map(|(_is_critical, extension)| extension))
}

/// A certificate's key. rustls reads only version 3, but there it tolerates more than `x509_cert`.
pub(super) fn public_key(der: &CertificateDer<'_>) -> Verified<SubjectPublicKeyInfoDer<'static>> {
    if let Ok(parsed) = ParsedCertificate::try_from(der) {
        return Ok(parsed.subject_public_key_info());
    }
    let parsed = x509_cert::Certificate::from_der(der).map_err(bad_encoding)?;
    let key = parsed.tbs_certificate.subject_public_key_info.to_der().map_err(bad_encoding)?;
    Ok(key.into())
}

/// Whether `key` has signed `message` with one of `algorithms`.
pub(super) fn is_signature_valid<'a>(
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = &'a dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok())
}
