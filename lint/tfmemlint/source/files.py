"""Reads files once per check, preferring text that is not on disk yet."""

import io
import os
import tokenize
from collections.abc import Mapping, Sequence
from functools import cached_property

from tfmemlint.errors import SourceError
from tfmemlint.findings import Edit, Span
from tfmemlint.source.document import Document
from tfmemlint.source.kinds import kind_of

MIB = 1024 * 1024
MAX_FILE_BYTES = 4 * MIB
MAX_NOTEBOOK_BYTES = 128 * MIB  # outputs make notebooks large


class SourceFile:
    """A file's text, without its BOM, and the encoding that gives its bytes back."""

    def __init__(self, path: str, text: str, encoding: str = "utf-8") -> None:
        self.path, self.text, self.encoding = path, text, encoding
        self.kind = kind_of(path) or "python"

    @classmethod
    def decode(cls, path: str, data: bytes) -> "SourceFile":
        try:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            return cls(path, data.decode(encoding), encoding)
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise SourceError(path, f"can't be decoded: {error}") from error

    @property
    def data(self) -> bytes:
        return self.text.encode(self.encoding)

    @cached_property
    def documents(self) -> dict[int | None, Document]:
        """A notebook's code cells by number, or the whole file under None."""
        return {None: Document(self.path, None, self.text)}

    def edited(self, edits: Sequence[Edit]) -> "SourceFile":
        return SourceFile(self.path, self.documents[None].edited(edits), self.encoding)


class Files:
    """Files by absolute path. `buffers` stand in for the disk: unsaved text, standard input, earlier fixes."""

    def __init__(self, buffers: Mapping[str, SourceFile] | None = None) -> None:
        self.buffers = dict(buffers or {})
        self._read: dict[str, SourceFile] = dict(self.buffers)

    def read(self, path: str) -> SourceFile:
        if path not in self._read:
            self._read[path] = SourceFile.decode(path, read_bytes(path))
        return self._read[path]

    def document(self, span: Span) -> Document:
        return self.read(span.path).documents[span.cell]


def read_bytes(path: str) -> bytes:
    limit = MAX_NOTEBOOK_BYTES if kind_of(path) == "notebook" else MAX_FILE_BYTES
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise SourceError(path, f"is larger than the limit of {limit // MIB} MiB")
            return file.read()
    except OSError as error:
        raise SourceError(path, f"can't be read: {error.strerror}") from error
