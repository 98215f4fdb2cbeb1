//! Certificates as `openssl` makes them are taken and refused as psql takes and refuses them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use bailiwick::ops::Inspector;
use bailiwick_tests::Server;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, ServerConnection};
use tempfile::TempDir;

use crate::support::bank::bank;
use crate::support::{assert_mentions, until};

/// The commands of "Creating Certificates" in PostgreSQL's manual. Up to OpenSSL 3.1, the last two
/// certificates have version 1.
const MANUAL: &str = r#"
    cnf="$(openssl version -d | cut -d '"' -f 2)/openssl.cnf"
    openssl req -new -x509 -days 365 -nodes -text -out own.crt -keyout own.key -subj /CN=localhost
    openssl req -new -nodes -text -out root.csr -keyout root.key -subj /CN=root.example.com
    openssl x509 -req -in root.csr -text -days 3650 -extfile "$cnf" -extensions v3_ca \
        -signkey root.key -out root.crt
    openssl req -new -nodes -text -out middle.csr -keyout middle.key -subj /CN=middle.example.com
    openssl x509 -req -in middle.csr -text -days 1825 -extfile "$cnf" -extensions v3_ca \
        -CA root.crt -CAkey root.key -CAcreateserial -out middle.crt
    openssl req -new -nodes -text -out server.csr -keyout server.key -subj /CN=localhost
    openssl x509 -req -in server.csr -text -days 365 -CA root.crt -CAkey root.key \
        -CAcreateserial -out direct.crt
    openssl x509 -req -in server.csr -text -days 365 -CA middle.crt -CAkey middle.key \
        -CAcreateserial -out indirect.crt
"#;

/// Variations of those. `issue NAME REQUEST ISSUER KEY EXTENSIONS [DAYS]` has the request signed,
/// and `root NAME EXTENSIONS [DAYS]` makes another certificate for the root's name and key.
const VARIATIONS: &str = r#"
    issue() {
        printf "$5" > extensions
        openssl x509 -req -in $2.csr -CA $3.crt -CAkey $4.key -CAcreateserial -out $1.crt \
            -days ${6:-365} ${5:+-extfile extensions}
    }
    root() {
        printf "$2" > extensions
        openssl x509 -req -in root.csr -signkey root.key -out $1.crt -days ${3:-365} \
            ${2:+-extfile extensions}
    }
    issue common server root root basicConstraints=CA:FALSE
    issue named server root root subjectAltName=DNS:localhost
    issue elsewhere server root root subjectAltName=DNS:db.example.com
    issue address server root root subjectAltName=IP:127.0.0.1
    issue authority server root root basicConstraints=CA:TRUE
    issue expired server root root '' -1
    issue client server root root 'basicConstraints=CA:TRUE\nextendedKeyUsage=clientAuth'
    issue signer server root root keyUsage=cRLSign
    issue netscape server root root nsCertType=client
    issue critical server root root 'basicConstraints=CA:TRUE\n1.2.3.4=critical,DER:0500'
    issue middle-plain middle root root ''
    issue middle-expired middle root root basicConstraints=CA:TRUE -1
    issue middle-unsigning middle root root 'basicConstraints=CA:TRUE\nkeyUsage=cRLSign'
    root root-plain ''
    root root-expired basicConstraints=CA:TRUE -1
    root root-leaf basicConstraints=CA:FALSE
    root root-short basicConstraints=CA:TRUE,pathlen:0
    root root-narrow 'basicConstraints=CA:TRUE\nnameConstraints=critical,permitted;DNS:example.com'
    root root-local 'basicConstraints=CA:TRUE\nnameConstraints=critical,permitted;DNS:localhost'
    openssl req -new -x509 -key own.key -out root-namesake.crt -subj /CN=root.example.com
    openssl req -new -x509 -key middle.key -out own-namesake.crt -subj /CN=localhost
    openssl x509 -req -in server.csr -signkey server.key -out own-plain.crt
    openssl x509 -req -in server.csr -signkey server.key -out own-expired.crt -days -1
    openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -out curve.csr \
        -keyout curve.key -subj /CN=localhost
    issue curve curve root root ''
"#;

struct Certificates(TempDir);

impl Certificates {
    fn make(scripts: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut shell = Command::new("sh");
        let made = shell.args(["-ec", &scripts.concat()]).current_dir(&directory).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        Self(directory)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The certificates with these names, one after the other.
    fn joined(&self, names: &str) -> String {
        let read = |name| fs::read_to_string(self.path(&format!("{name}.crt"))).unwrap();
        names.split(' ').map(read).collect()
    }
}

/// A server that takes only TLS, and has a store.
struct TlsServer {
    server: Server,
    certificates: Certificates,
    reloads: usize,
}

impl TlsServer {
    async fn new(certificates: Certificates) -> Self {
        let server = Server::new();
        bank().open(server.url()).await.unwrap().shutdown().await.unwrap();
        server.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\n");
        Self { server, certificates, reloads: 0 }
    }

    async fn serve(&mut self, chain: &str, key: &str, version: &str) {
        self.reloads += 1;
        let file = format!("{}.crt", self.reloads);
        self.server.write(&file, &self.certificates.joined(chain));
        let key = fs::read_to_string(self.certificates.path(&format!("{key}.key"))).unwrap();
        self.server.write("server.key", &key);
        let settings = format!(
            "ssl = on\nssl_cert_file = '{file}'\n\
             ssl_min_protocol_version = '{version}'\nssl_max_protocol_version = '{version}'\n"
        );
        self.server.write("postgresql.auto.conf", &settings);
        self.server.sql("SELECT pg_reload_conf()");
        let query = "SELECT current_setting('ssl_cert_file'), version FROM pg_stat_ssl \
                     WHERE pid = pg_backend_pid()";
        let url = self.server.url();
        until(async || self.psql(&url, query) == Some(format!("{file}|{version}\n"))).await;
    }

    /// What psql prints, or `None` if it cannot connect.
    fn psql(&self, url: &str, query: &str) -> Option<String> {
        let program = PathBuf::from(std::env::var_os("PG_BIN").unwrap_or_default()).join("psql");
        let mut psql = Command::new(program);
        psql.args(["--no-psqlrc", "--tuples-only", "--no-align", "--command", query, url]);
        let output = psql.env("HOME", self.certificates.0.path()).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn url(&self, host: &str, mode: &str, roots: Option<&str>) -> String {
        let port = self.server.port;
        let mut url = format!("postgres://postgres@{host}:{port}/postgres?sslmode={mode}");
        if let Some(roots) = roots {
            let file = self.certificates.path("trusted");
            fs::write(&file, self.certificates.joined(roots)).unwrap();
            url += &format!("&sslrootcert={}", file.display());
        }
        url
    }

    /// Requires that we and psql both connect or, given our message, both refuse.
    async fn expect(&self, host: &str, mode: &str, roots: Option<&str>, refusal: Option<&str>) {
        // Stores with the same URL share connections, and the last one may still be closing.
        let url = format!("{}&application_name={}", self.url(host, mode, roots), fastrand::u64(..));
        let case = format!("certificate {}, {host}, {mode}, {roots:?}", self.reloads);
        assert_eq!(self.psql(&url, "SELECT").is_some(), refusal.is_none(), "psql: {case}");
        match (Inspector::open(&url).await, refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(refusal)) => assert_mentions(format!("{case}: {error}"), &[refusal]),
            (outcome, _) => panic!("{case}: {outcome:?}"),
        }
    }
}

#[tokio::test]
async fn the_certificates_of_the_manual_work_in_every_mode() {
    let mut server = TlsServer::new(Certificates::make(&[MANUAL, VARIATIONS])).await;
    for version in ["TLSv1.2", "TLSv1.3"] {
        for (chain, key, root) in [
            ("own", "own", "own"),
            ("direct", "server", "root"),
            ("indirect middle", "server", "root"),
            ("common", "server", "root"),
            ("curve", "curve", "root"),
        ] {
            server.serve(chain, key, version).await;
            for mode in ["prefer", "require"] {
                server.expect("127.0.0.1", mode, None, None).await;
            }
            for mode in ["require", "verify-ca"] {
                server.expect("127.0.0.1", mode, Some(root), None).await;
                server.expect("127.0.0.1", mode, Some("own-namesake"), Some("UnknownIssuer")).await;
            }
            server.expect("localhost", "verify-full", Some(root), None).await;
            let advice = "subjectAltName=IP:127.0.0.1";
            server.expect("127.0.0.1", "verify-full", Some(root), Some(advice)).await;
        }
    }
}

#[tokio::test]
async fn chains_and_names_are_judged_as_psql_judges_them() {
    let mut server = TlsServer::new(Certificates::make(&[MANUAL, VARIATIONS])).await;
    let mut served = "";
    for (chain, roots, refusal) in [
        ("own-plain", "own-plain", None),
        ("own-expired", "own-expired", Some("is valid only from")),
        ("direct root", "root", None),
        ("direct root", "own", Some("UnknownIssuer")),
        ("direct", "direct", Some("UnknownIssuer")),
        ("direct", "root-namesake", Some("certificate")),
        ("direct", "root-plain", None),
        ("direct", "root-expired root", None),
        ("direct", "root-leaf", Some("may not issue")),
        ("expired", "root", Some("is valid only from")),
        ("authority", "root", None),
        ("client", "root", Some("serverAuth")),
        ("signer", "root", Some("digitalSignature")),
        ("netscape", "root", Some("nsCertType")),
        ("critical", "root", Some("1.2.3.4")),
        ("indirect", "root", Some("UnknownIssuer")),
        ("indirect", "middle root", None),
        ("indirect middle", "middle", Some("UnknownIssuer")),
        ("indirect middle", "root-short", Some("may not issue")),
        ("indirect middle-plain", "root", Some("may not issue")),
        ("indirect middle-unsigning", "root", Some("may not issue")),
        ("indirect middle-expired", "root", Some("is valid only from")),
        ("named", "root-expired", Some("is valid only from")),
        ("named", "root-leaf", Some("may not issue")),
        ("named", "root-local", None),
        ("named", "root-narrow", Some("NameConstraintViolation")),
        ("elsewhere", "root", Some("subjectAltName=DNS:localhost")),
        // With no DNS name listed, the common name counts.
        ("address", "root", None),
    ] {
        // A reload takes longer than a connection, so it is spared where it can be.
        if served != chain {
            server.serve(chain, "server", "TLSv1.3").await;
            served = chain;
        }
        server.expect("localhost", "verify-full", Some(roots), refusal).await;
    }
    server.expect("127.0.0.1", "verify-full", Some("root"), None).await;

    // Here we are stricter than psql: a common name is never held against name constraints.
    server.serve("direct", "server", "TLSv1.3").await;
    let refused = Inspector::open(server.url("localhost", "verify-ca", Some("root-narrow"))).await;
    assert_mentions(refused.unwrap_err(), &["name constraints", "subjectAltName"]);
}

/// PostgreSQL does not start with a key that is not its certificate's, so a mock shakes hands.
#[tokio::test]
async fn a_server_without_the_key_of_its_certificate_is_refused_in_every_mode() {
    let certificates = Certificates::make(&[MANUAL]);
    let root = certificates.path("root.crt");
    let verifying = format!("verify-ca&sslrootcert={}", root.display());
    for version in [&TLS12, &TLS13] {
        for mode in ["prefer", "require", &verifying] {
            for (key, is_its_own) in [("server.key", true), ("own.key", false)] {
                let (port, mock) = shake_hands_once(&certificates, key, version);
                let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode={mode}");
                let error = Inspector::open(url).await.unwrap_err().to_string();
                assert_eq!(error.contains("BadSignature"), !is_its_own, "{error}");
                assert_eq!(mock.join().unwrap(), is_its_own, "{error}");
            }
        }
    }
}

/// Shows `direct.crt` to one client, and signs with `key`. The thread tells whether the client has
/// finished the handshake.
fn shake_hands_once(
    certificates: &Certificates,
    key: &str,
    version: &'static rustls::SupportedProtocolVersion,
) -> (u16, std::thread::JoinHandle<bool>) {
    #[allow(deprecated, reason = "it is the provider that the framework builds")]
    let provider = rustls::crypto::ring::default_provider();
    let key = PrivateKeyDer::from_pem_file(certificates.path(key)).unwrap();
    let key = provider.key_provider.load_private_key(key).unwrap();
    let certificate = CertificateDer::from_pem_file(certificates.path("direct.crt")).unwrap();
    let shown = SingleCertAndKey::from(CertifiedKey::new(vec![certificate], key));
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(shown));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mock = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        // The client asks for TLS in 8 bytes, and `S` agrees.
        socket.read_exact(&mut [0; 8]).unwrap();
        socket.write_all(b"S").unwrap();
        ServerConnection::new(Arc::new(config)).unwrap().complete_io(&mut socket).is_ok()
    });
    (port, mock)
}
