FROM matrixdotorg/synapse:v1.163.2
COPY LICENSE /src/LICENSE
COPY migrations /src/migrations
COPY module /src/module
RUN pip install --no-cache-dir /src/module && rm -r /src
