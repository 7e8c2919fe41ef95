"""From files to answers: indexing documents, searching them, and calibrating on them."""
