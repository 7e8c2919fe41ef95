name: Contract suite on real servers

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  contract:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      MAGIC_VDB_TEST_QDRANT: http://127.0.0.1:6333
      MAGIC_VDB_TEST_MILVUS: http://127.0.0.1:19530
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: docker compose up --detach --wait
      - run: scripts/test -n 0 -k docker
      - if: failure()
        run: docker compose logs --tail 200
