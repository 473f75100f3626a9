//! A person's keys. They live for one operation; only the user-signing key can be stored on the device.

use std::num::NonZeroU32;

use pyo3::prelude::*;
use vodozemac::{Ed25519SecretKey, base64_encode};

use super::{Blob, Bytes, Keyring, in_batch};
use crate::cross_signing::{self, Encrypted};
use crate::device::Device;
use crate::error::Result;
use crate::person::{self, verify_certificate};

#[pyclass(frozen, module = "pqmatrix._core")]
pub(super) struct CrossSigningKey(Ed25519SecretKey);

#[pymethods]
impl CrossSigningKey {
    #[new]
    fn new() -> Self {
        Self(Ed25519SecretKey::new())
    }

    #[getter]
    fn public(&self) -> String {
        self.0.public_key().to_base64()
    }

    fn sign(&self, message: &[u8]) -> String {
        self.0.sign(message).to_base64()
    }
}

#[pyclass(frozen, module = "pqmatrix._core")]
pub(super) struct StorageKey(cross_signing::StorageKey);

#[pymethods]
impl StorageKey {
    #[new]
    fn new(bytes: &[u8]) -> Result<Self> {
        cross_signing::StorageKey::new(bytes).map(Self)
    }

    #[staticmethod]
    fn from_passphrase(py: Python, passphrase: &str, salt: &str, rounds: NonZeroU32) -> Result<Self> {
        py.detach(|| cross_signing::StorageKey::from_passphrase(passphrase, salt, rounds).map(Self))
    }

    fn export(&self) -> [u8; 32] {
        *self.0.expose()
    }

    fn check_value(&self) -> Result<Encrypted> {
        self.0.check_value()
    }

    fn check(&self, iv: [u8; 16], mac: &[u8]) -> Result<()> {
        self.0.check(iv, mac)
    }

    fn store(&self, name: &str, key: &CrossSigningKey) -> Result<Encrypted> {
        self.0.store(name, &key.0)
    }

    fn load(&self, name: &str, encrypted: Encrypted) -> Result<CrossSigningKey> {
        self.0.load(name, &encrypted).map(CrossSigningKey)
    }
}

#[pyclass(frozen, module = "pqmatrix._core")]
pub(super) struct KeyBox(person::KeyBox);

#[pymethods]
impl KeyBox {
    #[new]
    fn new(master: &CrossSigningKey, storage_key: &StorageKey, earlier: Option<&Self>) -> Result<Self> {
        let master = *master.0.public_key().as_bytes();
        person::KeyBox::new(master, &storage_key.0, earlier.map(|earlier| &earlier.0)).map(Self)
    }

    #[staticmethod]
    fn unlock(slot: &[u8], secret: &[u8], content: &[u8]) -> Result<Self> {
        person::KeyBox::unlock(slot, secret, content).map(Self)
    }

    fn slot(&self, secret: &[u8]) -> Result<Vec<u8>> {
        self.0.slot(secret)
    }

    fn content(&self) -> Result<Vec<u8>> {
        self.0.content()
    }

    #[getter]
    fn master(&self) -> String {
        base64_encode(self.0.master)
    }

    #[getter]
    fn storage_key(&self) -> Result<StorageKey> {
        self.0.storage_key().map(StorageKey)
    }

    #[getter]
    fn key_hash(&self) -> Result<[u8; 32]> {
        self.0.key_hash()
    }

    fn certify(&self, descriptor: &[u8]) -> Result<Vec<u8>> {
        self.0.certify(&Device::decode(descriptor)?)
    }
}

#[pyfunction]
pub(super) fn verify_certificates(py: Python, certificates: Vec<(Bytes, Bytes)>) -> Vec<Option<[u8; 32]>> {
    in_batch(py, &certificates, |(device, bytes)| {
        verify_certificate(bytes, &Device::decode(device).ok()?).ok()
    })
}

#[pymethods]
impl Keyring {
    fn save_user_signing_key(&self, key: &CrossSigningKey) -> Result<Blob> {
        self.0.save(&key.0)
    }

    fn load_user_signing_key(&self, blob: &[u8]) -> Result<CrossSigningKey> {
        self.0.load(blob).map(CrossSigningKey)
    }
}
