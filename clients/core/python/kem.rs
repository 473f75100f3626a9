//! KEMs: the provider that Python supplies, and the bare operations for benchmarks and cross-checks.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::kem::{self, KeyPair, Provider, Suite};
use crate::symmetric::{Secret, hash};

struct PythonProvider(Py<PyAny>);

impl PythonProvider {
    fn with<T>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| call(self.0.bind(py))).map_err(|_| Error::Library)
    }
}

/// Moves a secret out of a `bytearray`.
fn take(array: &Bound<PyByteArray>) -> PyResult<Zeroizing<Vec<u8>>> {
    let secret = Zeroizing::new(array.to_vec());
    // An assignment of the same length is done in place.
    array
        .set_item(pyo3::types::PySlice::full(array.py()), PyBytes::new(array.py(), &vec![0; secret.len()]))?;
    Ok(secret)
}

fn public_and_secret(pair: Bound<PyAny>) -> PyResult<(Vec<u8>, Zeroizing<Vec<u8>>)> {
    let (public, secret): (Vec<u8>, Bound<PyByteArray>) = pair.extract()?;
    Ok((public, take(&secret)?))
}

impl Provider for PythonProvider {
    fn generate(&self, name: &str) -> Result<(Vec<u8>, Zeroizing<Vec<u8>>)> {
        self.with(|provider| public_and_secret(provider.call_method1("generate", (name,))?))
    }

    fn encapsulate(&self, name: &str, public_key: &[u8]) -> Result<(Vec<u8>, Zeroizing<Vec<u8>>)> {
        self.with(|provider| public_and_secret(provider.call_method1("encapsulate", (name, public_key))?))
    }

    fn decapsulate(&self, name: &str, secret_key: &[u8], ciphertext: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        self.with(|provider| {
            let lent = PyByteArray::new(provider.py(), secret_key);
            let shared = provider.call_method1("decapsulate", (name, &lent, ciphertext));
            take(&lent)?;
            take(shared?.cast()?)
        })
    }
}

#[pyfunction]
pub(super) fn set_kem_provider(provider: Py<PyAny>) {
    kem::set_provider(PythonProvider(provider));
}

#[pyclass(frozen, module = "pqmatrix._core")]
pub(super) struct KemSecret(Suite, KeyPair);

fn digest(shared: &Secret) -> [u8; 32] {
    hash("kem-check", &[shared.expose()])
}

#[pyfunction]
pub(super) fn kem_generate(suite: u8) -> Result<(Vec<u8>, KemSecret)> {
    let suite = Suite::try_from(suite)?;
    let key_pair = suite.kem().generate()?.1;
    Ok((key_pair.public.to_vec(), KemSecret(suite, key_pair)))
}

#[pyfunction]
pub(super) fn kem_encapsulate(suite: u8, public_key: &[u8]) -> Result<(Vec<u8>, [u8; 32])> {
    let (ciphertext, shared) = Suite::try_from(suite)?.kem().encapsulate(public_key)?;
    Ok((ciphertext, digest(&shared)))
}

#[pyfunction]
pub(super) fn kem_decapsulate(secret: &KemSecret, ciphertext: &[u8]) -> Result<[u8; 32]> {
    Ok(digest(&secret.0.kem().decapsulate(&secret.1, ciphertext)?))
}
