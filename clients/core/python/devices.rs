//! Devices and their prekeys.

use pyo3::prelude::*;
use vodozemac::{Curve25519PublicKey, Ed25519PublicKey, Ed25519Signature, base64_decode, base64_encode};

use super::{Blob, Bytes, Keyring, in_batch};
use crate::device::{Device, Digest};
use crate::error::{Error, Result};
use crate::prekey::{KeyId, Prekey, PrekeySecret};

pub(super) fn curve_key(text: &str) -> Result<Curve25519PublicKey> {
    Curve25519PublicKey::from_base64(text).map_err(|_| Error::Malformed("Curve25519 key"))
}

fn signing_key(text: &str) -> Result<Ed25519PublicKey> {
    Ed25519PublicKey::from_base64(text).map_err(|_| Error::Malformed("Ed25519 key"))
}

#[pyclass(frozen, get_all, module = "pqmatrix._core")]
#[derive(Clone)]
pub(super) struct Descriptor {
    encoded: Vec<u8>,
    digest: Digest,
    fingerprint: [u8; 32],
    user_id: String,
    device_id: String,
    ed25519: String,
    curve25519: String,
    pq_identity: String,
}

impl From<Device<'_>> for Descriptor {
    fn from(device: Device) -> Self {
        Self {
            encoded: device.descriptor.to_vec(),
            digest: device.digest(),
            fingerprint: device.fingerprint(),
            user_id: device.user_id.into(),
            device_id: device.device_id.into(),
            ed25519: base64_encode(device.ed25519),
            curve25519: base64_encode(device.curve25519),
            pq_identity: base64_encode(device.pq_identity),
        }
    }
}

#[pymethods]
impl Descriptor {
    #[new]
    fn new(
        user_id: &str,
        device_id: &str,
        ed25519: &str,
        curve25519: &str,
        pq_identity: &str,
    ) -> Result<Self> {
        let pq_identity =
            base64_decode(pq_identity).map_err(|_| Error::Malformed("post-quantum identity"))?;
        let encoded = Device::describe(
            user_id,
            device_id,
            &signing_key(ed25519)?,
            &curve_key(curve25519)?,
            &pq_identity,
        )?;
        Device::decode(&encoded).map(Into::into)
    }
}

#[pyclass(frozen, get_all, module = "pqmatrix._core")]
pub(super) struct PrekeyInfo {
    encoded: Vec<u8>,
    id: KeyId,
    kind: u8,
    suite: u8,
    created: u64,
}

#[pyfunction]
pub(super) fn verify_prekeys(py: Python, prekeys: Vec<(Bytes, Bytes)>) -> Vec<Option<PrekeyInfo>> {
    let verify = |(owner, encoded): &(Bytes, Bytes)| {
        let Prekey { id, kind, suite, created, .. } =
            Prekey::verify(encoded, &Device::decode(owner).ok()?).ok()?;
        Some(PrekeyInfo { encoded: encoded.to_vec(), id, kind: kind as u8, suite: suite.into(), created })
    };
    in_batch(py, &prekeys, verify)
}

#[pyfunction]
pub(super) fn verify_signatures(py: Python, signed: Vec<(String, Bytes, String)>) -> Vec<bool> {
    let verify = |(key, message, signature): &(String, Bytes, String)| {
        signing_key(key).ok()?.verify(message, &Ed25519Signature::from_base64(signature).ok()?).ok()
    };
    py.detach(|| signed.iter().map(|item| verify(item).is_some()).collect())
}

#[pymethods]
impl Keyring {
    fn create_prekeys(
        &self,
        py: Python,
        account: &[u8],
        kind: u8,
        suite: u8,
        created: u64,
        count: usize,
    ) -> Result<Vec<(KeyId, Vec<u8>, Blob)>> {
        py.detach(|| {
            let (account, owner) = (self.account(account)?, self.0.identity.device()?);
            let create = |_| {
                let (secret, public) =
                    PrekeySecret::generate(&account, &owner, kind.try_into()?, suite.try_into()?, created)?;
                Ok((secret.id, public, self.0.save(&secret)?))
            };
            (0..count).map(create).collect()
        })
    }
}
