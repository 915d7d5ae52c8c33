"""The language server. It keeps the open documents, and two worker processes check them."""
