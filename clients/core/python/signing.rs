//! ML-DSA: attestations and room events.

use pyo3::prelude::*;

use super::devices::Descriptor;
use super::{Bytes, Keyring, in_batch};
use crate::device::Device;
use crate::error::Result;
use crate::signing::{Event, Signer, verify_attestation};

type EventParts = (String, String, String);

fn event((room_id, session_id, ciphertext): &EventParts) -> Event<'_> {
    Event { room_id, session_id, ciphertext }
}

#[pyfunction]
pub(super) fn check_signer(descriptor: &[u8], key: &[u8]) -> Result<Descriptor> {
    let device = Device::decode(descriptor)?;
    Signer::new(device, key).map(|_| device.into())
}

#[pyfunction]
pub(super) fn verify_attestations(
    py: Python,
    attestations: Vec<(Bytes, Bytes)>,
) -> Vec<Option<(Vec<u8>, Vec<u8>)>> {
    let verify = |(owner, bytes): &(Bytes, Bytes)| {
        let (key, hashes) = verify_attestation(bytes, &Device::decode(owner).ok()?).ok()?;
        Some((key.to_vec(), hashes.to_vec()))
    };
    in_batch(py, &attestations, verify)
}

#[pyfunction]
pub(super) fn verify_event(
    py: Python,
    descriptor: &[u8],
    key: &[u8],
    parts: EventParts,
    signature: &[u8],
) -> Result<()> {
    py.detach(|| Signer::new(Device::decode(descriptor)?, key)?.verify_event(&event(&parts), signature))
}

#[pymethods]
impl Keyring {
    fn signing_key(&self) -> Result<Vec<u8>> {
        self.0.identity.signing_key()
    }

    fn attest(&self, hashes: &[u8]) -> Result<Vec<u8>> {
        self.0.identity.attest(hashes)
    }

    fn sign_event(&self, py: Python, parts: EventParts) -> Result<Vec<u8>> {
        py.detach(|| self.0.identity.sign_event(&event(&parts)))
    }
}
