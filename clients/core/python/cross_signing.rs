//! Cross-signing. These keys live for one operation, and are never stored on the device.

use std::num::NonZeroU32;

use pyo3::prelude::*;
use vodozemac::Ed25519SecretKey;

use crate::cross_signing::{self, Encrypted};
use crate::error::Result;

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
