//! Epochs and Megolm.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use vodozemac::base64_encode;
use vodozemac::megolm::{GroupSession, GroupSessionPickle, SessionConfig};

use super::{Blob, Bytes, ITEMS_PER_THREAD, Keyring, in_batch, in_shares};
use crate::device::Device;
use crate::epoch::{Epoch, EpochId, SealedKey, Wrap};
use crate::error::Result;
use crate::megolm::{self, RoomKey, decode_message};
use crate::prekey::{KeyId, Prekey};

/// A room key as Python sees it.
#[pyclass(frozen, get_all, module = "pqmatrix._core")]
pub(super) struct StoredKey {
    blob: Blob,
    session_id: String,
    index: u32,
}

#[pyclass(module = "pqmatrix._core")]
pub(super) struct OpenKey(megolm::OpenKey);

#[pymethods]
impl OpenKey {
    fn decrypt(&mut self, py: Python, ciphertext: &str) -> Result<(Vec<u8>, u32)> {
        py.detach(|| self.0.decrypt(&decode_message(ciphertext)?))
    }
}

#[pyfunction]
pub(super) fn wrap_prekey_id(wrap: &[u8]) -> Result<KeyId> {
    Ok(Wrap::decode(wrap)?.prekey_id)
}

#[pyfunction]
pub(super) fn sealed_session_id(sealed: &[u8]) -> Result<String> {
    Ok(base64_encode(SealedKey::decode(sealed)?.session_id))
}

#[pyfunction]
pub(super) fn megolm_index(ciphertext: &str) -> Result<u32> {
    Ok(decode_message(ciphertext)?.message_index())
}

impl Keyring {
    /// Stores the exported form, which loads without a signature check.
    pub(super) fn stored_key(&self, key: &RoomKey) -> Result<StoredKey> {
        let (session_id, index, _) = key.parts()?;
        let blob = self.0.save_room_key(&key.advanced_to(index)?)?;
        Ok(StoredKey { blob, session_id: base64_encode(session_id), index })
    }

    fn outbound(&self, blob: &[u8]) -> Result<GroupSession> {
        self.0.load::<GroupSessionPickle>(blob).map(GroupSession::from)
    }
}

#[pymethods]
impl Keyring {
    fn create_epoch(&self, header: &[u8]) -> Result<(EpochId, Blob)> {
        let epoch = Epoch::generate(header)?;
        Ok((epoch.id, self.0.save(&epoch)?))
    }

    fn wrap(
        &self,
        py: Python,
        epoch: &[u8],
        verified_prekeys: Vec<(Bytes, Bytes)>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let epoch: Epoch = self.0.load(epoch)?;
        let wrap = |(owner, prekey): &(Bytes, Bytes)| {
            epoch.wrap(&Device::decode(owner)?, &Prekey::already_verified(prekey)?)
        };
        Ok(in_batch(py, &verified_prekeys, |item| wrap(item).ok()))
    }

    fn unwrap(
        &self,
        py: Python,
        prekey: &[u8],
        epoch_id: EpochId,
        header: &[u8],
        wrap: &[u8],
    ) -> Result<Blob> {
        py.detach(|| {
            let (holder, prekey) = (self.0.identity.device()?, self.0.load(prekey)?);
            self.0.save(&Epoch::from_wrap(&epoch_id, header, &holder, &prekey, &Wrap::decode(wrap)?)?)
        })
    }

    fn seal(&self, epoch: &[u8], room_id: &str, key: &[u8], index: u32) -> Result<Vec<u8>> {
        let key = self.0.load_room_key(key)?.advanced_to(index)?;
        self.0.load::<Epoch>(epoch)?.seal(room_id, &self.0.identity.device()?, &key)
    }

    fn unseal(&self, epoch: &[u8], room_id: &str, sender: &[u8], sealed: &[u8]) -> Result<StoredKey> {
        let epoch: Epoch = self.0.load(epoch)?;
        self.stored_key(&epoch.unseal(room_id, &Device::decode(sender)?, &SealedKey::decode(sealed)?)?)
    }

    fn create_outbound(&self) -> Result<(Blob, StoredKey)> {
        let session = GroupSession::new(SessionConfig::version_1());
        Ok((self.0.save(&session.pickle())?, self.stored_key(&RoomKey::of(&session))?))
    }

    fn signed_key(&self, outbound: &[u8]) -> Result<Blob> {
        self.0.save_room_key(&RoomKey::of(&self.outbound(outbound)?))
    }

    fn megolm_encrypt(&self, outbound: &[u8], plaintext: &[u8]) -> Result<(Blob, String)> {
        let mut session = self.outbound(outbound)?;
        let message = session.encrypt(plaintext);
        Ok((self.0.save(&session.pickle())?, message.to_base64()))
    }

    fn open_key(&self, key: &[u8]) -> Result<OpenKey> {
        self.0.load_room_key(key)?.open().map(OpenKey)
    }

    /// Each run is a key and ciphertexts of its session. Runs may go to different cores.
    fn decrypt_runs(
        &self,
        py: Python,
        runs: Vec<(Bytes, Vec<PyBackedStr>)>,
    ) -> Vec<Option<Vec<Option<Vec<u8>>>>> {
        let events: usize = runs.iter().map(|(_, ciphertexts)| ciphertexts.len()).sum();
        let least_share = (ITEMS_PER_THREAD * runs.len()).div_ceil(events.max(1)).max(1);
        in_shares(py, &runs, least_share, |(key, ciphertexts)| {
            let mut key = self.0.load_room_key(key).ok()?.open().ok()?;
            let decrypt = |text: &PyBackedStr| Some(key.decrypt(&decode_message(text).ok()?).ok()?.0);
            Some(ciphertexts.iter().map(decrypt).collect())
        })
    }

    fn advance_key(&self, key: &[u8], index: u32) -> Result<Blob> {
        self.0.save_room_key(&self.0.load_room_key(key)?.advanced_to(index)?)
    }

    fn keys_are_connected(&self, first: &[u8], second: &[u8]) -> Result<bool> {
        self.0.load_room_key(first)?.is_connected_to(&self.0.load_room_key(second)?)
    }

    fn import_key(&self, exported: &str) -> Result<StoredKey> {
        self.stored_key(&RoomKey::from_base64(exported)?)
    }

    fn export_key(&self, key: &[u8]) -> Result<String> {
        Ok(self.0.load_room_key(key)?.to_base64().to_string())
    }
}
