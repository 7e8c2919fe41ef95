"""Read users' files: documents, tables of queries, encoded vectors and labelled sets."""
