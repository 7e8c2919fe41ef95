"""Stores for LangChain and LlamaIndex. Each is a thin layer over `TextStore`."""
