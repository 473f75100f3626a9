//! The Python face of the core; `_core.pyi` describes it.
//!
//! State comes in and goes out as encrypted blobs, so Python holds no secret and a failed call has
//! nothing to undo. Batch calls release the GIL and give `None` for an item that a peer spoiled.

mod bundles;
mod classical;
mod cross_signing;
mod devices;
mod kem;
mod pairwise;
mod rooms;
mod signing;
mod vault;

use std::sync::{LazyLock, Mutex};
use std::thread;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes as Bytes;
use pyo3::{create_exception, pymodule};
use vodozemac::olm::{Account, AccountPickle};

use crate::at_rest;
use crate::device::Identity;
use crate::error::{Error, Result};

create_exception!(pqmatrix._core, CryptoError, PyValueError);
create_exception!(pqmatrix._core, DamagedSecretError, CryptoError);
create_exception!(pqmatrix._core, DuplicateError, CryptoError);
create_exception!(pqmatrix._core, OutOfStepError, CryptoError);
create_exception!(pqmatrix._core, UnknownIndexError, CryptoError);
create_exception!(pqmatrix._core, UnknownStepError, CryptoError);
create_exception!(pqmatrix._core, WrongRatchetError, CryptoError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::DamagedSecret => DamagedSecretError::new_err(message),
            Error::Duplicate => DuplicateError::new_err(message),
            Error::OutOfStep => OutOfStepError::new_err(message),
            Error::UnknownIndex { .. } => UnknownIndexError::new_err(message),
            Error::UnknownStep { .. } => UnknownStepError::new_err(message),
            Error::WrongRatchet => WrongRatchetError::new_err(message),
            _ => CryptoError::new_err(message),
        }
    }
}

type Blob = Vec<u8>;

/// Below this many items for each thread, starting one costs more than it saves.
const ITEMS_PER_THREAD: usize = 25;

/// Works through a batch without the GIL, on several cores if it is large.
fn in_batch<T: Sync, R: Send>(
    py: Python,
    items: &[T],
    work: impl Fn(&T) -> Option<R> + Sync,
) -> Vec<Option<R>> {
    in_shares(py, items, ITEMS_PER_THREAD, work)
}

/// As [`in_batch`], with at least `least_share` items for each thread.
fn in_shares<T: Sync, R: Send>(
    py: Python,
    items: &[T],
    least_share: usize,
    work: impl Fn(&T) -> Option<R> + Sync,
) -> Vec<Option<R>> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let share = items.len().div_ceil(*CORES).max(least_share);
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let helpers = items.len().div_ceil(share).saturating_sub(1);
    let parts = Mutex::new(items.chunks(share).zip(results.chunks_mut(share)));
    let drain = || {
        while let Some((items, results)) = parts.lock().ok().and_then(|mut parts| parts.next()) {
            items.iter().zip(results).for_each(|(item, result)| *result = work(item));
        }
    };
    py.detach(|| {
        thread::scope(|scope| {
            // A thread that cannot start leaves its part to the others.
            (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, drain)));
            drain();
        });
    });
    results
}

/// An encrypted vodozemac pickle and its key.
type Pickle = (String, [u8; 32]);

#[pyclass(frozen, module = "pqmatrix._core")]
struct Keyring(at_rest::Keyring);

impl Keyring {
    fn account(&self, blob: &[u8]) -> Result<Account> {
        self.0.load::<AccountPickle>(blob).map(Account::from)
    }
}

#[pymethods]
impl Keyring {
    #[staticmethod]
    fn create(user_id: &str, device_id: &str, existing_account: Option<Pickle>) -> Result<(Self, Blob)> {
        let account = match existing_account {
            Some((pickle, key)) => AccountPickle::from_encrypted(&pickle, &key)
                .map_err(|_| Error::Malformed("account pickle"))?
                .into(),
            None => Account::new(),
        };
        let keyring = at_rest::Keyring::new(Identity::generate(&account, user_id, device_id)?)?;
        let blob = keyring.save(&account.pickle())?;
        Ok((Self(keyring), blob))
    }

    fn lock(&self, py: Python, passphrase: &str, rounds: u32) -> Result<Blob> {
        py.detach(|| self.0.lock(passphrase, rounds))
    }

    #[staticmethod]
    fn unlock(py: Python, locked: &[u8], passphrase: &str) -> Result<Self> {
        py.detach(|| at_rest::Keyring::unlock(locked, passphrase).map(Self))
    }

    #[getter]
    fn device(&self) -> Result<devices::Descriptor> {
        self.0.identity.device().map(Into::into)
    }

    fn sign(&self, py: Python, account: &[u8], messages: Vec<Bytes>) -> Result<Vec<String>> {
        py.detach(|| {
            let account = self.account(account)?;
            Ok(messages.iter().map(|message| account.sign(message).to_base64()).collect())
        })
    }
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::bundles::encrypt_attachment;
    #[pymodule_export]
    use super::cross_signing::{CrossSigningKey, KeyBox, StorageKey, verify_certificates};
    #[pymodule_export]
    use super::devices::{Descriptor, PrekeyInfo, verify_prekeys, verify_signatures};
    #[pymodule_export]
    use super::kem::{KemSecret, kem_decapsulate, kem_encapsulate, kem_generate, set_kem_provider};
    #[pymodule_export]
    use super::pairwise::{MessageInfo, inspect_message};
    #[pymodule_export]
    use super::rooms::{OpenKey, StoredKey, megolm_index, sealed_session_id, wrap_prekey_id};
    #[pymodule_export]
    use super::signing::{check_signer, verify_attestations, verify_event};
    #[pymodule_export]
    use super::vault::Vault;
    #[pymodule_export]
    use super::{
        CryptoError, DamagedSecretError, DuplicateError, Keyring, OutOfStepError, UnknownIndexError,
        UnknownStepError, WrongRatchetError,
    };
}
