# Read together with site.yaml, which init.py writes. Paths are relative to the data volume.
modules:
  - module: pqmatrix_synapse.Module
    config: {}

listeners:
  - port: 8008
    type: http
    bind_addresses: [0.0.0.0]
    x_forwarded: true
    resources:
      - names: [client, federation]

# Other servers then come in on port 443.
serve_server_wellknown: true
signing_key_path: signing.key
media_store_path: media
trusted_key_servers: []
report_stats: false
