"""Synapse set up in the ways that admins run it: federating, with metrics, on workers."""

import datetime
import io
import shutil
import socket
import urllib.request
from contextlib import chdir, redirect_stdout

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from pqmatrix_loadtest.homeserver import Homeserver
from pqmatrix_loadtest.processes import Process, free_port
from pqmatrix_synapse._cli import main
from support.services import require


def listener(port, *resources, **options):
    return {
        "port": port,
        "bind_addresses": ["127.0.0.1"],
        "type": "http",
        "resources": [{"names": list(resources)}],
        **options,
    }


def admin_command(server, *arguments):
    """Returns what it printed, and its error message. In this process, since importing Synapse takes seconds."""
    with chdir(server.folder), redirect_stdout(output := io.StringIO()):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return output.getvalue(), stop.code
    return output.getvalue(), None


class Observed(Homeserver):
    def __init__(self, **options):
        super().__init__(**options)
        self._metrics_port = free_port()

    def config(self):
        config = super().config() | {"enable_metrics": True}
        config["listeners"].append(listener(self._metrics_port, "metrics"))
        return config

    def metric(self, name, **labels):
        with urllib.request.urlopen(f"http://127.0.0.1:{self._metrics_port}/_synapse/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(s.value for family in families for s in family.samples if s.name == name and s.labels == labels)

    @property
    def log(self):
        return (self.folder / "log").read_text()


class Federating(Observed):
    """Federates with `peers` alone, over TLS on loopback."""

    def __init__(self, **options):
        super().__init__(**options)
        self.federation_port = free_port()
        # Synapse refuses IP literals as server names here.
        self.name = f"localhost:{self.federation_port}"
        self.peers = []

    def config(self):
        key, name, now = (
            ec.generate_private_key(ec.SECP256R1()),
            x509.Name.from_rfc4514_string("CN=localhost"),
            datetime.datetime.now(),
        )
        day = datetime.timedelta(days=1)
        certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(
            key, hashes.SHA256()
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / "tls.pem").write_bytes(certificate.public_bytes(pem) + private)
        config = super().config()
        config["listeners"].append(listener(self.federation_port, "federation", tls=True))
        return config | {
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


class WithWorkers(Observed):
    """A main process and two workers, which start at the same instant."""

    def __init__(self, postgres):
        require(shutil.which("redis-server"), "Redis")
        super().__init__(postgres=postgres, max_claims_per_hour_per_pair=1000)
        self._redis_port, self._replication_port = free_port(), free_port()
        self.ports = [self.port, free_port(), free_port()]
        self._others = []

    def config(self):
        config = super().config()
        config["listeners"].append(listener(self._replication_port, "replication"))
        return config | {
            "redis": {"enabled": True, "host": "127.0.0.1", "port": self._redis_port},
            "instance_map": {"main": {"host": "127.0.0.1", "port": self._replication_port}},
        }

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self._redis_port, "--save", ""]
        self._others = [Process("Redis", command, self.folder / "redis.log", cwd=self.folder)]
        self._others[0].wait_until(lambda: is_listening(self._redis_port))
        # Workers need Synapse's own tables, so it runs once without the module.
        self.has_module = False
        super().start()
        super().stop()
        self.has_module = True
        self.write_config()
        for port in self.ports[1:]:
            worker = {
                "worker_app": "synapse.app.generic_worker",
                "worker_name": f"w{port}",
                "worker_log_config": "log.yaml",
            }
            (self.folder / f"{port}.yaml").write_text(
                yaml.safe_dump(worker | {"worker_listeners": [listener(port, "client")]})
            )
        self.process = self.launch("homeserver")
        self._others += [self.launch("generic_worker", "-c", f"{port}.yaml") for port in self.ports[1:]]
        for process, port in zip([self.process, *self._others[1:]], self.ports, strict=True):
            process.wait_until(lambda port=port: self.is_up(port))

    def stop(self):
        for process in filter(None, [self.process, *self._others]):
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
