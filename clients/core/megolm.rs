//! Megolm keys, kept in the specification's two binary forms.
//!
//! ```text
//! exported = 0x01 || u32(index) || ratchet[128] || session id[32]
//! signed   = 0x02 || u32(index) || ratchet[128] || session id[32] || signature[64]
//! ```

use vodozemac::megolm::{
    DecryptionError, ExportedSessionKey, GroupSession, InboundGroupSession, MegolmMessage, SessionConfig,
    SessionKey, SessionOrdering,
};
use vodozemac::{base64_decode, base64_encode};
use zeroize::Zeroizing;

use crate::encoding::Reader;
use crate::error::{Error, Result};

const EXPORTED: u8 = 1;
const SIGNED: u8 = 2;
const MALFORMED: Error = Error::Malformed("Megolm key");

/// The key that reads one Megolm session from some index on.
pub struct RoomKey(pub(crate) Zeroizing<Vec<u8>>);

impl RoomKey {
    /// The signed key of our own session at its current index, which is what `m.room_key` carries.
    pub fn of(session: &GroupSession) -> Self {
        Self(Zeroizing::new(session.session_key().to_bytes()))
    }

    /// Reads either form, and checks the signature of a signed one.
    pub fn from_base64(text: &str) -> Result<Self> {
        Self::checked(base64_decode(text).map_err(|_| MALFORMED)?)
    }

    /// The key as Matrix events and key exports spell it.
    pub fn to_base64(&self) -> Zeroizing<String> {
        Zeroizing::new(base64_encode(&*self.0))
    }

    pub(crate) fn from_parts(session_id: &[u8; 32], index: u32, ratchet: &[u8]) -> Result<Self> {
        Self::checked([&[EXPORTED][..], &index.to_be_bytes(), ratchet, session_id].concat())
    }

    pub(crate) fn checked(bytes: Vec<u8>) -> Result<Self> {
        let key = Self(Zeroizing::new(bytes));
        key.session()?;
        Ok(key)
    }

    /// The session id, the index and the ratchet.
    pub fn parts(&self) -> Result<([u8; 32], u32, &[u8])> {
        let mut reader = Reader::new(&self.0, "Megolm key");
        reader.byte()?;
        let (index, ratchet) = (u32::from_be_bytes(reader.array()?), reader.take(128)?);
        Ok((reader.array()?, index, ratchet))
    }

    /// Whether the session itself signed this ratchet. Anyone can make up an exported key for a session id.
    pub fn is_signed(&self) -> bool {
        self.0.first() == Some(&SIGNED)
    }

    fn session(&self) -> Result<InboundGroupSession> {
        let config = SessionConfig::version_1();
        if self.is_signed() {
            SessionKey::from_bytes(&self.0).map(|key| InboundGroupSession::new(&key, config))
        } else {
            ExportedSessionKey::from_bytes(&self.0).map(|key| InboundGroupSession::import(&key, config))
        }
        .map_err(|_| MALFORMED)
    }

    /// The exported form at `index`, which opens nothing earlier.
    pub fn advanced_to(&self, index: u32) -> Result<Self> {
        let mut session = self.session()?;
        let too_early = Error::UnknownIndex { first_known: session.first_known_index(), wanted: index };
        Ok(Self(Zeroizing::new(session.export_at(index).ok_or(too_early)?.to_bytes())))
    }

    /// Whether both keys lie on one ratchet.
    pub fn is_connected_to(&self, other: &Self) -> Result<bool> {
        Ok(self.session()?.compare(&mut other.session()?) != SessionOrdering::Unconnected)
    }

    /// Prepares the key for reading.
    pub fn open(&self) -> Result<OpenKey> {
        self.session().map(OpenKey)
    }
}

/// A key that remembers how far its ratchet has been advanced, so a run of messages costs one step each.
pub struct OpenKey(InboundGroupSession);

impl OpenKey {
    /// Returns the plaintext and its index.
    pub fn decrypt(&mut self, message: &MegolmMessage) -> Result<(Vec<u8>, u32)> {
        match self.0.decrypt(message) {
            Ok(decrypted) => Ok((decrypted.plaintext, decrypted.message_index)),
            Err(DecryptionError::UnknownMessageIndex(first_known, wanted)) => {
                Err(Error::UnknownIndex { first_known, wanted })
            }
            // vodozemac checks the signature first, so the message itself is sound.
            Err(DecryptionError::InvalidMAC(_)) => Err(Error::WrongRatchet),
            Err(_) => Err(Error::Unauthentic("Megolm message")),
        }
    }
}

/// Reads the `ciphertext` of a room event.
pub fn decode_message(text: &str) -> Result<MegolmMessage> {
    MegolmMessage::from_base64(text).map_err(|_| Error::Malformed("Megolm message"))
}
