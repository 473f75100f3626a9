"""Mock providers on loopback, and Synapse set up to sign people in through them."""

import base64
import hashlib
import json
import logging
import secrets
import threading
import urllib.request
from dataclasses import dataclass, field

from flask import Flask, redirect, request
from werkzeug.serving import make_server
from yarl import URL

from pqmatrix_loadtest.homeserver import Homeserver

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
SHARED_SECRET = "between-synapse-and-the-provider"


class Site:
    """Served by a thread, since Synapse outlives each test's event loop. `user` is signed in in the browser."""

    def __init__(self):
        self.app = Flask(__name__)
        self._server = make_server("127.0.0.1", 0, self.app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.reset()

    def reset(self):
        self.user = f"user-{secrets.token_hex(4)}"

    @property
    def user_id(self):
        return f"@{self.user}:localhost"

    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()


class Cas(Site):
    """An identity provider for Matrix's single sign-on. A ticket is simply the user's name."""

    def __init__(self):
        super().__init__()
        self.app.get("/login")(self._login)
        self.app.get("/proxyValidate")(self._validate)

    def _login(self):
        return redirect(f"{request.args['service']}&ticket={self.user}")

    def _validate(self):
        success = f"<authenticationSuccess><user>{request.args['ticket']}</user></authenticationSuccess>"
        return f"<serviceResponse>{success}</serviceResponse>"


class SsoHomeserver(Homeserver):
    """Has passwords too. An access token that comes with a refresh token lasts three seconds."""

    def __init__(self, cas):
        super().__init__()
        self.provider = cas

    def config(self):
        return super().config() | {
            "public_baseurl": self.url,
            "cas_config": {"server_url": self.provider.url, "idp_name": "Campus"},
            # Spares the browser Synapse's page that asks whether to go on.
            "sso": {"client_whitelist": ["http://127.0.0.1:"]},
            "refreshable_access_token_lifetime": "3s",
        }


@dataclass
class Session:
    user: str
    scope: str
    client_id: str
    # The refresh tokens that work: the newest, and its predecessor until the newest pair has been used.
    refresh_tokens: list = field(default_factory=list)
    access_token: str = ""
    renewals: int = 0
    is_revoked: bool = False

    @property
    def device_id(self):
        return self.scope.rpartition(":device:")[2]


def refuse(error, status=400):
    return {"error": error}, status


class OAuthProvider(Site):
    """Stands in for Matrix Authentication Service, by the rules of the Matrix specification."""

    def __init__(self):
        super().__init__()
        self.homeserver = None
        self._clients, self._codes, self._tokens = {}, {}, {}
        self.app.get("/.well-known/openid-configuration")(self.metadata)
        self.app.get("/authorize")(self._authorize)
        self.app.get("/link")(self._link)
        for name in ("register", "device", "token", "revoke", "introspect"):
            self.app.post(f"/oauth2/{name}")(getattr(self, f"_{name}"))

    def reset(self):
        super().reset()
        self.sessions = []
        # Seconds from an access token's first use. Synapse asks about each token only once.
        self.lifetime = 600
        self.is_approving = True
        # An answer that the token endpoint gives to everyone, and those that it gives next.
        self.outage, self.next_answers = None, []
        self.answers_to_lose = 0
        self.token_requests = 0

    def metadata(self):
        return {
            "issuer": self.url,
            "account_management_uri": f"{self.url}/account",
            "authorization_endpoint": f"{self.url}/authorize",
            "registration_endpoint": f"{self.url}/oauth2/register",
            "device_authorization_endpoint": f"{self.url}/oauth2/device",
            "token_endpoint": f"{self.url}/oauth2/token",
            "revocation_endpoint": f"{self.url}/oauth2/revoke",
        }

    def end(self, session):
        session.is_revoked = True
        self._tell_synapse("delete_device", localpart=session.user, device_id=session.device_id)

    def _register(self):
        client = request.json
        redirects = [URL(uri) for uri in client.get("redirect_uris", [])]
        if (
            (client["application_type"], client["token_endpoint_auth_method"]) != ("native", "none")
            or not client["client_uri"].startswith("https://")
            or any((uri.scheme, uri.host, uri.explicit_port) != ("http", "127.0.0.1", None) for uri in redirects)
        ):
            return refuse("invalid_client_metadata")
        self._clients[client_id := secrets.token_hex(8)] = client
        return {"client_id": client_id}, 201

    def _authorize(self):
        asked, back = request.args.to_dict(), URL(request.args["redirect_uri"])
        is_registered = str(back.with_port(None)) in self._clients[asked["client_id"]]["redirect_uris"]
        if not is_registered or (asked["response_type"], asked["code_challenge_method"]) != ("code", "S256"):
            return refuse("invalid_request")
        self._codes[code := secrets.token_hex(8)] = asked
        outcome = {"code": code} if self.is_approving else {"error": "access_denied"}
        return redirect(str(back.with_query(state=asked["state"], iss=self.url, **outcome)))

    def _device(self):
        code = secrets.token_hex(4).upper()
        self._codes[f"device-{code}"] = request.form.to_dict() | {"error": "authorization_pending"}
        return {
            "device_code": f"device-{code}",
            "user_code": code,
            "verification_uri": f"{self.url}/link",
            "verification_uri_complete": f"{self.url}/link?code={code}",
            "expires_in": 300,
            "interval": 0,
        }

    def _link(self):
        self._codes[f"device-{request.args['code']}"]["error"] = None if self.is_approving else "access_denied"
        return "Done"

    def _token(self):
        self.token_requests += 1
        if self.outage or self.next_answers:
            return self.outage or self.next_answers.pop(0)
        form = request.form
        if form["grant_type"] not in self._clients[form["client_id"]]["grant_types"]:
            return refuse("unauthorized_client")
        if form["grant_type"] == "refresh_token":
            return self._refresh(form["refresh_token"])
        if form["grant_type"] == DEVICE_GRANT:
            asked = self._codes[form["device_code"]]
            if asked["error"]:
                return refuse(asked["error"])
        else:
            asked = self._codes.pop(form["code"])
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            if (challenge.decode().rstrip("="), form["redirect_uri"]) != (
                asked["code_challenge"],
                asked["redirect_uri"],
            ):
                return refuse("invalid_grant")
        self.sessions.append(session := Session(self.user, asked["scope"], asked["client_id"]))
        self._tell_synapse("provision_user", localpart=session.user)
        self._tell_synapse("upsert_device", localpart=session.user, device_id=session.device_id)
        return self._issue(session)

    def _refresh(self, token):
        session = self._tokens[token]
        if token not in session.refresh_tokens:
            self.end(session)  # A used token has come back, so one of its holders is a thief.
        if session.is_revoked or session.client_id != request.form["client_id"]:
            return refuse("invalid_grant")
        session.refresh_tokens = [token]
        session.renewals += 1
        answer = self._issue(session)
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            return "Gateway timeout", 504
        return answer

    def _issue(self, session):
        session.access_token, refresh_token = f"mat_{secrets.token_hex(8)}", f"mar_{secrets.token_hex(8)}"
        session.refresh_tokens.append(refresh_token)
        self._tokens |= {session.access_token: session, refresh_token: session}
        return {"access_token": session.access_token, "refresh_token": refresh_token, "token_type": "Bearer"}

    def _revoke(self):
        if self.outage:
            return self.outage
        self.end(self._tokens[request.form["token"]])
        return ""

    def _introspect(self):
        session = self._tokens.get(token := request.form["token"])
        if not session or session.is_revoked or token != session.access_token:
            return {"active": False}
        del session.refresh_tokens[:-1]
        return {"active": True, "scope": session.scope, "username": session.user, "expires_in": self.lifetime}

    def _tell_synapse(self, action, **body):
        headers = {"Authorization": f"Bearer {SHARED_SECRET}", "Content-Type": "application/json"}
        url = f"{self.homeserver.url}/_synapse/mas/{action}"
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).close()


class OAuthHomeserver(Homeserver):
    """Leaves all authentication to the provider, and so has no `/login`."""

    def __init__(self, provider):
        super().__init__()
        self.provider, provider.homeserver = provider, self

    def config(self):
        delegation = {"enabled": True, "endpoint": self.provider.url, "secret": SHARED_SECRET}
        return super().config() | {"enable_registration": False, "matrix_authentication_service": delegation}
