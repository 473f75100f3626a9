"""Prometheus metrics, served by Synapse's own metrics listener."""

from prometheus_client import Counter, Gauge

claims = Counter("pqmatrix_claims", "Claims for a device, by what was given out", ["result"])
keys_uploaded = Counter("pqmatrix_one_time_keys_uploaded", "One-time keys stored")
ciphertexts = Counter("pqmatrix_ciphertexts", "Wrapped PSKs, by what happened to them", ["result"])
vault_parcels = Counter("pqmatrix_vault_parcels", "Parcels uploaded to vaults, by what happened to them", ["result"])
federation_requests = Counter("pqmatrix_federation_requests", "Requests to other servers' modules", ["result"])
policy_refusals = Counter("pqmatrix_policy_refusals", "Local events refused by a room's policy")
status = Gauge("pqmatrix_status", "The figures of the admin API's status, as of the last sweep", ["figure"])
