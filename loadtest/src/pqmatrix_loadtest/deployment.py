"""A throwaway Synapse that may also federate with others like it, and run workers."""

import datetime
import shutil
import socket
from functools import partial
from typing import Any

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .homeserver import Homeserver
from .processes import Process, ServerError, free_port


def listener(port: int, *resources: str, **options: object) -> dict[str, Any]:
    names = [{"names": list(resources)}]
    return {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": names, **options}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Deployment(Homeserver):
    def __init__(self, *, federates: bool = False, workers: int = 0, **options: Any) -> None:
        """It federates with `peers` alone, over TLS on loopback. Workers need PostgreSQL and Redis."""
        if workers and not shutil.which("redis-server"):
            raise ServerError("Synapse's workers need Redis: redis-server was not found")
        super().__init__(**options)
        self.peers: list[Homeserver] = []
        self.federation_port = free_port() if federates else None
        if federates:
            # Synapse refuses IP literals as server names here.
            self.name = f"localhost:{self.federation_port}"
        # The client ports of the main process and of each worker.
        self.ports = [self.port, *(free_port() for _ in range(workers))]
        self.workers: list[Process] = []
        self._redis: Process | None = None
        self._redis_port, self._replication_port = free_port(), free_port()

    def config(self) -> dict[str, Any]:
        config = super().config()
        if self.federation_port:
            config["listeners"].append(listener(self.federation_port, "federation", tls=True))
            (self.folder / "tls.pem").write_bytes(_self_signed())
            config |= {
                "tls_certificate_path": "tls.pem",
                "tls_private_key_path": "tls.pem",
                "federation_verify_certificates": False,
                "federation_domain_whitelist": [peer.name for peer in self.peers],
                "ip_range_whitelist": ["127.0.0.1"],
                "rc_federation": {"sleep_limit": 1000, "concurrent": 100},
                "federation": {
                    "destination_min_retry_interval": 200,
                    "destination_max_retry_interval": 200,
                    "max_short_retries": 0,
                    "max_long_retries": 0,
                },
            }
        if self.ports[1:]:
            config["listeners"].append(listener(self._replication_port, "replication"))
            config |= {
                "redis": {"enabled": True, "host": "127.0.0.1", "port": self._redis_port},
                "instance_map": {"main": {"host": "127.0.0.1", "port": self._replication_port}},
            }
        return config

    def start(self) -> None:
        """All processes start at the same instant, and so race for the module's migration."""
        if not self.ports[1:]:
            super().start()
            return
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self._redis_port, "--save", ""]
        self._redis = Process("Redis", command, self.folder / "redis.log", cwd=self.folder)
        self._redis.wait_until(partial(is_listening, self._redis_port))
        if not self.process:
            # Workers need Synapse's own tables, so it first runs alone and without the module.
            has_module, self.has_module = self.has_module, False
            super().start()
            super().stop()
            self.has_module = has_module
        self.write_config()
        self.process = self.launch("homeserver")
        for port in self.ports[1:]:
            config = {
                "worker_app": "synapse.app.generic_worker",
                "worker_name": f"w{port}",
                "worker_log_config": "log.yaml",
                "worker_listeners": [listener(port, "client")],
            }
            (self.folder / f"{port}.yaml").write_text(yaml.safe_dump(config))
            self.workers.append(self.launch("generic_worker", "-c", f"{port}.yaml"))
        for process, port in zip([self.process, *self.workers], self.ports, strict=True):
            process.wait_until(partial(self.is_up, port))

    def stop(self) -> None:
        while self.workers:
            self.workers.pop().kill()
        super().stop()
        if self._redis:
            self._redis.kill()


def _self_signed() -> bytes:
    """A certificate and its key, in PEM."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day, pem = datetime.datetime.now(), datetime.timedelta(days=1), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.sign(key, hashes.SHA256()).public_bytes(pem) + private
