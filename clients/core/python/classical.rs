//! Stock Olm.

use pyo3::prelude::*;
use vodozemac::base64_encode;
use vodozemac::olm::{Session, SessionConfig, SessionPickle};

use super::devices::curve_key;
use super::rooms::StoredKey;
use super::{Blob, Bytes, Keyring, Pickle};
use crate::classical;
use crate::error::{Error, Result};

/// A session's id and its blob.
type SavedSession = (String, Blob);

impl Keyring {
    fn olm_session(&self, blob: &[u8]) -> Result<Session> {
        self.0.load::<SessionPickle>(blob).map(Session::from)
    }

    fn saved(&self, session: &Session) -> Result<SavedSession> {
        Ok((session.session_id(), self.0.save(&session.pickle())?))
    }
}

#[pymethods]
impl Keyring {
    fn create_olm_keys(&self, py: Python, account: &[u8], count: usize) -> Result<(Blob, Vec<String>)> {
        py.detach(|| {
            let mut account = self.account(account)?;
            let keys =
                account.generate_one_time_keys(count).created.iter().map(|key| key.to_base64()).collect();
            account.mark_keys_as_published();
            Ok((self.0.save(&account.pickle())?, keys))
        })
    }

    fn create_olm_fallback_key(&self, account: &[u8]) -> Result<(Blob, String)> {
        let mut account = self.account(account)?;
        account.generate_fallback_key();
        let key = account.fallback_key().into_values().next().ok_or(Error::Library)?;
        account.mark_keys_as_published();
        Ok((self.0.save(&account.pickle())?, key.to_base64()))
    }

    fn olm_import(&self, pickle: Pickle) -> Result<SavedSession> {
        let pickle = SessionPickle::from_encrypted(&pickle.0, &pickle.1)
            .map_err(|_| Error::Malformed("Olm pickle"))?;
        self.saved(&pickle.into())
    }

    fn olm_initiate(
        &self,
        py: Python,
        account: &[u8],
        keys: Vec<(String, String)>,
    ) -> Result<Vec<Option<SavedSession>>> {
        let account = self.account(account)?;
        let initiate = |(identity_key, one_time_key): &(String, String)| {
            let (identity_key, one_time_key) = (curve_key(identity_key).ok()?, curve_key(one_time_key).ok()?);
            let session =
                account.create_outbound_session(SessionConfig::version_1(), identity_key, one_time_key);
            self.saved(&session.ok()?).ok()
        };
        Ok(py.detach(|| keys.iter().map(initiate).collect()))
    }

    fn olm_encrypt(
        &self,
        session: &[u8],
        payload: &str,
        room_key: Option<&[u8]>,
    ) -> Result<Option<(Blob, usize, String)>> {
        let mut session = self.olm_session(session)?;
        let room_key = room_key.map(|blob| self.0.load_room_key(blob)).transpose()?;
        let (message_type, body) = match classical::encrypt(&mut session, payload, room_key.as_ref()) {
            Err(Error::NonContributory) => return Ok(None),
            result => result?.to_parts(),
        };
        Ok(Some((self.0.save(&session.pickle())?, message_type, base64_encode(body))))
    }

    fn olm_decrypt(
        &self,
        account: &[u8],
        sessions: Vec<Bytes>,
        sender_key: &str,
        message_type: usize,
        body: &str,
    ) -> Result<(Option<Blob>, SavedSession, String, Option<StoredKey>)> {
        let message = classical::decode_message(message_type, body)?;
        let mut account = self.account(account)?;
        let sessions = sessions.iter().map(|blob| self.olm_session(blob)).collect::<Result<_>>()?;
        let opened = classical::decrypt(&mut account, sessions, curve_key(sender_key)?, &message)?;
        let account = opened.is_new.then(|| self.0.save(&account.pickle())).transpose()?;
        let room_key = opened.room_key.map(|key| self.stored_key(&key)).transpose()?;
        Ok((account, self.saved(&opened.session)?, opened.payload, room_key))
    }
}
