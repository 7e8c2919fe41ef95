# Qdrant and Milvus for development and for the contract suite. Neither asks for a password, so both stay on loopback.
name: magic-vdb

services:
  qdrant:
    image: qdrant/qdrant:v1.21.0
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    ports:
      - 127.0.0.1:6333:6333
      - 127.0.0.1:6334:6334
    volumes:
      - qdrant:/qdrant/storage
    healthcheck:
      # The image has no HTTP client.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/6333 && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q ' 200 ' <&3"]
      interval: 5s
      timeout: 5s
      retries: 24

  milvus:
    image: milvusdb/milvus:v2.6.19
    command: [milvus, run, standalone]
    environment:
      DEPLOY_MODE: STANDALONE
      COMMON_STORAGETYPE: local
      ETCD_USE_EMBED: "true"
      ETCD_DATA_DIR: /var/lib/milvus/etcd
    security_opt:
      - seccomp:unconfined
    ports:
      - 127.0.0.1:19530:19530
      - 127.0.0.1:9091:9091
    volumes:
      - milvus:/var/lib/milvus
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9091/healthz"]
      interval: 10s
      timeout: 10s
      retries: 18
      start_period: 60s

volumes:
  qdrant:
  milvus:
