# Synapse with the pqmatrix module, on PostgreSQL. Put SERVER_NAME and POSTGRES_PASSWORD in .env.
services:
  synapse:
    build:
      context: .
      dockerfile: deploy/synapse.Dockerfile
    environment:
      SYNAPSE_SERVER_NAME: ${SERVER_NAME:?set SERVER_NAME}
      SYNAPSE_REPORT_STATS: "no"
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    entrypoint: [sh, -c]
    command:
      - /start.py generate && exec /start.py run -c /data/homeserver.yaml -c /etc/pqmatrix.yaml
    volumes:
      - synapse:/data
      - ./deploy/synapse.yaml:/etc/pqmatrix.yaml:ro
    ports:
      - 127.0.0.1:8008:8008
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: synapse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, synapse]
      interval: 5s

volumes:
  synapse:
  postgres:
