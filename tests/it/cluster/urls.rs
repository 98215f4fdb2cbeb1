//! What a URL may say, and what is never repeated of it.

use bailiwick::*;
use bailiwick_tests::Server;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::bank::bank;
use crate::support::{assert_mentions, until};

async fn refused(url: &str) -> String {
    let message = bank().open(url).await.unwrap_err().to_string();
    assert!(!message.contains("hunter2"), "{message}");
    message
}

#[tokio::test]
async fn no_error_repeats_a_password() {
    let server = Server::new();
    let at = format!("127.0.0.1:{}", server.port);
    for (url, cause) in [
        (format!("postgres://nobody:hunter2@{at}/postgres"), "does not exist"),
        (format!("postgres://postgres:hunter2@{at}/postgres?hunter2=1"), "not supported"),
        (format!("postgres://postgres:hunter2@{at}/postgres?sslmode=allow"), "`sslmode` takes"),
        (format!("postgres://postgres:hunter2@{at}/postgres?sslmode=require"), "TLS"),
        (format!("postgres://postgres:hunter2@{at}/postgres?store=a;DROP"), "`store`"),
        (format!("mysql://postgres:hunter2@{at}/postgres"), "postgres://"),
        (format!("postgres:/postgres:hunter2@{at}/postgres"), "postgres://"),
        ("host=127.0.0.1 password=hunter2".to_owned(), "postgres://"),
    ] {
        assert_mentions(refused(&url).await, &[cause]);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let server = Server::new();
    bank().open(server.url()).await.unwrap().shutdown().await.unwrap();
    server.sql("UPDATE bailiwick.meta SET format = 3");
    assert!(
        matches!(bank().open(server.url()).await, Err(Error::Format { found, supported: 2 }) if found == "3")
    );
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn each_ssl_mode_checks_what_libpq_checks() {
    let (server, right, key) = (Server::new(), authority("right"), KeyPair::generate().unwrap());
    let certificate =
        CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &right).unwrap();
    server.write("server.crt", &certificate.pem());
    server.write("server.key", &key.serialize_pem());
    let (right, wrong) = (
        server.write("right.crt", &right.pem()),
        server.write("wrong.crt", &authority("wrong").pem()),
    );
    server.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\n");
    server.sql("ALTER SYSTEM SET ssl = on");
    server.sql("SELECT pg_reload_conf()");
    let url = |host: &str, options: &str| {
        format!("postgres://postgres@{host}:{}/postgres?{options}", server.port)
    };
    until(async || bank().open(url("127.0.0.1", "sslmode=require")).await.is_ok()).await;

    for (host, mode, root, cause) in [
        ("127.0.0.1", "prefer", &wrong, None),
        ("127.0.0.1", "disable", &right, Some("pg_hba")),
        ("127.0.0.1", "require", &wrong, Some("UnknownIssuer")),
        ("127.0.0.1", "verify-ca", &right, None),
        ("127.0.0.1", "verify-ca", &wrong, Some("UnknownIssuer")),
        ("127.0.0.1", "verify-full", &right, Some("not valid for name")),
        ("localhost", "verify-full", &right, None),
    ] {
        let url = url(host, &format!("sslmode={mode}&sslrootcert={}", root.display()));
        match cause {
            None => bank().open(url).await.unwrap().shutdown().await.unwrap(),
            Some(cause) => assert_mentions(refused(&url).await, &[cause]),
        }
    }
}
