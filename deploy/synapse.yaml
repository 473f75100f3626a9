modules:
  - module: pqmatrix_synapse.Module
    config: {}

# The password comes from PGPASSWORD.
database:
  name: psycopg2
  args: {host: postgres, user: synapse, dbname: synapse}
