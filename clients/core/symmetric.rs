//! SHA-256, HKDF-SHA256 and AES-256-GCM, each bound to a purpose.
//!
//! ```text
//! label(p)        = "org.pqmatrix.v1." || p || 0x00
//! H(p, x)         = SHA-256(label(p) || x)
//! KDF(ikm, p, x)  = HKDF-SHA256(salt = none, ikm, info = label(p) || x, 32)
//! ```

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::{digest, hkdf, rand};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::{Error, Result};

pub(crate) fn label(purpose: &str) -> Vec<u8> {
    [b"org.pqmatrix.v1.", purpose.as_bytes(), &[0]].concat()
}

pub(crate) fn hash(purpose: &str, parts: &[&[u8]]) -> [u8; 32] {
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(&label(purpose));
    parts.iter().for_each(|part| context.update(part));
    let mut output = [0; 32];
    output.copy_from_slice(context.finish().as_ref());
    output
}

/// The first `N` bytes of a hash.
pub(crate) fn truncate<const N: usize>(hash: &[u8; 32]) -> [u8; N] {
    let mut output = [0; N];
    output.iter_mut().zip(hash).for_each(|(to, from)| *to = *from);
    output
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rand::fill(&mut bytes)?;
    Ok(bytes)
}

struct TwoKeys;

impl hkdf::KeyType for TwoKeys {
    fn len(&self) -> usize {
        64
    }
}

/// The two halves of 64 bytes of plain HKDF-SHA256, for Matrix's own formats.
pub(crate) fn hkdf_pair(salt: &[u8], key: &Secret, info: &[u8]) -> Result<(Secret, Secret)> {
    let mut keys = Zeroizing::new([0; 64]);
    hkdf::Salt::new(hkdf::HKDF_SHA256, salt)
        .extract(key.expose())
        .expand(&[info], TwoKeys)?
        .fill(keys.as_mut_slice())?;
    let (first, second) = keys.split_at(32);
    Ok((Secret::from_slice(first)?, Secret::from_slice(second)?))
}

/// 32 secret bytes: on the heap so that moves leave no copy, zeroized on drop, never printed.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(Box<Zeroizing<[u8; 32]>>);

impl Secret {
    /// Lets `fill` write the secret where it will live.
    pub(crate) fn filled(fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut secret = Self::default();
        fill(secret.0.as_mut_slice())?;
        Ok(secret)
    }

    pub(crate) fn random() -> Result<Self> {
        Self::filled(|bytes| Ok(rand::fill(bytes)?))
    }

    pub(crate) fn from_slice(source: &[u8]) -> Result<Self> {
        if source.len() != 32 {
            return Err(Error::Malformed("secret"));
        }
        let mut secret = Self::default();
        secret.0.copy_from_slice(source);
        Ok(secret)
    }

    pub(crate) fn derive(material: &[u8], purpose: &str, context: &[u8]) -> Result<Self> {
        let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(material);
        Self::filled(|bytes| {
            Ok(extracted.expand(&[&label(purpose), context], hkdf::HKDF_SHA256)?.fill(bytes)?)
        })
    }

    pub(crate) fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// `nonce || ciphertext || tag`, with a random nonce.
    pub(crate) fn encrypt(&self, associated: &[u8], plaintext: &[u8]) -> Result<Vec<u8>> {
        let nonce = random()?;
        Ok([nonce.as_slice(), &self.seal(nonce, associated, plaintext)?].concat())
    }

    pub(crate) fn decrypt(
        &self,
        associated: &[u8],
        bytes: &[u8],
        what: &'static str,
    ) -> Result<Zeroizing<Vec<u8>>> {
        let (nonce, ciphertext) = bytes.split_first_chunk().ok_or(Error::Malformed(what))?;
        self.open(*nonce, associated, ciphertext, what)
    }

    /// `ciphertext || tag` under a zero nonce, for a key that is derived for one plaintext.
    pub(crate) fn encrypt_once(self, plaintext: &[u8]) -> Result<Vec<u8>> {
        self.seal([0; NONCE_LEN], &[], plaintext)
    }

    pub(crate) fn decrypt_once(self, ciphertext: &[u8], what: &'static str) -> Result<Zeroizing<Vec<u8>>> {
        self.open([0; NONCE_LEN], &[], ciphertext, what)
    }

    fn cipher(&self) -> Result<LessSafeKey> {
        Ok(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, self.expose())?))
    }

    fn seal(&self, nonce: [u8; NONCE_LEN], associated: &[u8], plaintext: &[u8]) -> Result<Vec<u8>> {
        // Room for the tag up front: growing the buffer would leave the plaintext in freed memory.
        let mut buffer = Zeroizing::new(Vec::with_capacity(plaintext.len() + AES_256_GCM.tag_len()));
        buffer.extend_from_slice(plaintext);
        let nonce = Nonce::assume_unique_for_key(nonce);
        self.cipher()?.seal_in_place_append_tag(nonce, Aad::from(associated), &mut *buffer)?;
        Ok(std::mem::take(&mut buffer))
    }

    fn open(
        &self,
        nonce: [u8; NONCE_LEN],
        associated: &[u8],
        ciphertext: &[u8],
        what: &'static str,
    ) -> Result<Zeroizing<Vec<u8>>> {
        let mut buffer = Zeroizing::new(ciphertext.to_vec());
        let length = self
            .cipher()?
            .open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(associated), &mut buffer)
            .map_err(|_| Error::Unauthentic(what))?
            .len();
        buffer.truncate(length);
        Ok(buffer)
    }
}
