//! The TLS settings, built once: loading the system's roots for each worker would take minutes.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use rustls_platform_verifier::Verifier;

use super::Access;
use crate::base::error::{Error, Result};
use crate::base::text;

pub(super) fn config(access: &Access) -> Result<ClientConfig> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let pinned = access.ca_cert.as_deref().map(read_certificates).transpose()?.unwrap_or_default();
    let platform = platform_verifier(access, &pinned, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::System(format!("cannot set up TLS: {error}")))?;
    let verifier = CertificateVerifier { insecure: access.insecure, pinned, platform, provider };
    let mut config =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// Checks a chain against the system's roots and `--ca-cert`.
fn platform_verifier(
    access: &Access,
    pinned: &[CertificateDer<'static>],
    provider: &Arc<CryptoProvider>,
) -> Result<Option<Verifier>> {
    // Only a proxy could need certificates for plain HTTP, and loopback has none.
    if !access.target.is_https() && access.target.is_loopback() {
        return Ok(None);
    }
    match Verifier::new_with_extra_roots(pinned.to_vec(), provider.clone()) {
        Ok(verifier) => Ok(Some(verifier)),
        Err(error) if access.target.is_https() && !access.insecure => {
            let fix = "install the system's CA certificates, or pass --ca-cert";
            Err(Error::Input(format!("no certificate can be checked ({error}): {fix}")))
        }
        // Plain HTTP must work in a container that has no root certificates.
        Err(_) => Ok(None),
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let refuse = |why: String| Error::Input(format!("--ca-cert {}: {why}", path.display()));
    let pem = text::read_file(path).map_err(|error| refuse(error.to_string()))?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(refuse("it holds no PEM certificate (-----BEGIN CERTIFICATE-----)".into())),
    }
}

#[derive(Debug)]
struct CertificateVerifier {
    insecure: bool,
    /// From `--ca-cert`.
    pinned: Vec<CertificateDer<'static>>,
    platform: Option<Verifier>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // `openssl req -x509` marks a self-signed certificate as a CA, which a chain may not end in.
        // A user who names that very certificate has pinned it.
        if self.insecure || self.pinned.contains(certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        match &self.platform {
            Some(platform) => platform.verify_server_cert(certificate, intermediates, name, ocsp, now),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
