//! The vault.

use pyo3::prelude::*;

use super::rooms::StoredKey;
use super::{Blob, Bytes, Keyring};
use crate::error::Result;
use crate::vault::{self, Entry, VaultWriter};

type Restored = (Vec<u8>, StoredKey);

#[pyclass(frozen, module = "pqmatrix._core")]
pub(super) struct Vault(vault::Vault);

#[pymethods]
impl Vault {
    #[staticmethod]
    fn generate(suite: u8) -> Result<Self> {
        vault::Vault::generate(suite.try_into()?).map(Self)
    }

    #[staticmethod]
    fn unlock(py: Python, slot: &[u8], secret: &str, suite: u8) -> Result<Self> {
        py.detach(|| vault::Vault::unlock(slot, secret, suite.try_into()?).map(Self))
    }

    fn lock(&self, py: Python, secret: &str, stretch: bool) -> Result<Vec<u8>> {
        py.detach(|| self.0.lock(secret, stretch))
    }

    #[getter]
    fn public(&self) -> Vec<u8> {
        self.0.writer.public()
    }
}

#[pymethods]
impl Keyring {
    fn vault_writer(&self, vault: &Vault) -> Result<Blob> {
        self.0.save(&vault.0.writer)
    }

    fn vault_pack(&self, py: Python, writer: &[u8], entries: Vec<(Vec<u8>, Bytes)>) -> Result<Vec<u8>> {
        py.detach(|| {
            let load = |(metadata, key): (Vec<u8>, Bytes)| Ok((metadata, self.0.load_room_key(&key)?));
            self.0
                .load::<VaultWriter>(writer)?
                .pack(&entries.into_iter().map(load).collect::<Result<Vec<_>>>()?)
        })
    }

    fn vault_unpack(&self, py: Python, vault: &Vault, parcel: &[u8]) -> Result<Vec<Option<Restored>>> {
        let store = |entry: Option<Entry>| {
            entry.and_then(|(metadata, key)| Some((metadata, self.stored_key(&key).ok()?)))
        };
        py.detach(|| Ok(vault.0.unpack(parcel)?.into_iter().map(store).collect()))
    }
}
